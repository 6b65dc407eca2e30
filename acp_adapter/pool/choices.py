"""The models that the user can pick for subagents: for one session, or with /secondary-model as the saved default."""

from acp_adapter.config.pool import PRIMARY, RESERVED, PoolMember, is_derived
from acp_adapter.errors import Failure
from acp_adapter.events import Choice
from acp_adapter.jsontext import Json
from acp_adapter.pool.choose import pool_default
from acp_adapter.settings.settings import Settings, collision
from acp_adapter.settings.validate import ValidationReport


def pool_choices(settings: Settings) -> tuple[Choice, ...]:
    """What the session's `subagent_model` option offers."""
    if pool_default(settings) is None:
        return ()
    main = PoolMember(name=PRIMARY, model=PRIMARY, hint="The main model")
    return tuple(_choice(main if name == PRIMARY else settings.member(name)) for name in settings.offered)


def default_choices(settings: Settings) -> tuple[Choice, ...]:
    """What /secondary-model offers: the pool, then every other model that could join it."""
    members = settings.pool.members
    others = (choice for choice in settings.models if choice.value not in members and choice.value not in RESERVED)
    agents = (Choice(name, name, "Another agent") for name in settings.file.agents if name not in members)
    allowed = (choice for choice in others if settings.allows(choice.value))
    return (*(_choice(member) for member in members.values() if not settings.collides(member)), *allowed, *agents)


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


def _choice(member: PoolMember) -> Choice:
    return Choice(member.name, member.label, member.hint)
