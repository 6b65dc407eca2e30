"""The choices that /secondary-model offers, and the change to the config that it saves."""

from acp_adapter.config.pool import RESERVED, is_derived
from acp_adapter.errors import Failure
from acp_adapter.events import Choice
from acp_adapter.jsontext import Json
from acp_adapter.pool.choose import member_choice
from acp_adapter.settings.settings import Settings, collision
from acp_adapter.settings.validate import ValidationReport


def default_choices(settings: Settings) -> tuple[Choice, ...]:
    """What the picker offers: the pool, then every other model that could join it."""
    members = settings.pool.members
    others = (choice for choice in settings.models if choice.value not in members and choice.value not in RESERVED)
    agents = (Choice(name, name, "Another agent") for name in settings.file.agents if name not in members)
    allowed = (choice for choice in others if settings.allows(choice.value))
    return (*(member_choice(member) for member in members.values() if not settings.collides(member)), *allowed, *agents)


def set_default_patch(data: Json, name: str) -> Json:
    """The merge patch that makes `name` the subagents' default."""
    if name in RESERVED:
        raise Failure(f'"{name}" is reserved for the main model. If a model has that alias, rename it first.')
    if is_derived(name):
        raise Failure(f'"{name}" is an internal id. Name the slot or the model itself.')
    settings = ValidationReport(data).settings
    member = settings.pool.members.get(name)
    if member and settings.collides(member):
        raise Failure(f"{collision(member)}.")
    if member is None and name not in settings.file.agents:
        settings.registry.model(name).provider.endpoint()  # refuses a model that does not exist or cannot run
    return settings.pool.default_patch(name)
