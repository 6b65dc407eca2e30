"""Finds the places where the config names a provider, a model or an agent."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from acp_adapter.config.kimi import table_in
from acp_adapter.config.problems import KeyPath
from acp_adapter.jsontext import Json
from acp_adapter.settings.models import ModelRegistry
from acp_adapter.web.form import POOL_SECTIONS

# In these patterns, * stands for any name in a table or any item of a list.
_MEMBERS = ("subagent.models.*", "secondary_model.models.*", "subagent_models.*", "secondary_model")
FALLBACKS = ("models.*.fallback.*", *(f"{member}.fallback.*" for member in _MEMBERS))
_MODEL_NAMES = (
    "default_model",
    "subagent_models.*.model",
    "secondary_model.model",
    "subagent.allowed_models.*",
    "subagents.allowed_models.*",
    *FALLBACKS,
)
_MEMBER_NAMES = (
    "subagent.default_model",
    "secondary_model.default_model",
    *(f"{each}.escalate_to" for each in _MEMBERS),
)
_PROVIDER_NAMES = (
    "default_provider",
    "models.*.provider",
    "models.*.provider_id",
    "subagent.providers.*",
    "secondary_model.providers.*",
)


class Reference(Struct, frozen=True):
    """One use of a name."""

    place: KeyPath
    suffix: str = ""  # what follows a provider's name in `provider:model`
    is_key: bool = False  # A pool entry names its model by its own key.


def references(data: Json, registry: ModelRegistry) -> dict[tuple[str, str], list[Reference]]:
    """The uses of each name, by the section that would declare it and the name. Pool entries' keys come last."""
    found: dict[tuple[str, str], list[Reference]] = {}

    def add(place: KeyPath, name: str, *, is_key: bool = False) -> None:
        section = next((each for each in ("models", "agents") if name in table_in(data, each)), None)
        if section:
            found.setdefault((section, name), []).append(Reference(place, is_key=is_key))
        elif pair := registry.split(name):
            found.setdefault(("providers", pair[0]), []).append(Reference(place, f":{pair[1]}", is_key))

    for place, name in names_at(data, _PROVIDER_NAMES):
        found.setdefault(("providers", name), []).append(Reference(place))
    for place, name in names_at(data, _MODEL_NAMES):
        add(place, name)
    for place, name in names_at(data, _MEMBER_NAMES):
        if name not in table_in(data, "subagent_models"):
            add(place, name)
    for section in POOL_SECTIONS:
        for name in table_in(table_in(data, section), "models"):
            add((section, "models", name), name, is_key=True)
    return found


def names_at(data: Json, patterns: tuple[str, ...]) -> Iterator[tuple[KeyPath, str]]:
    for pattern in patterns:
        yield from _matches(data, pattern.split("."), ())


def parts_of(value: object) -> dict[Any, Any]:
    """A table's values by name, or a list's by index."""
    return value if isinstance(value, dict) else dict(enumerate(value)) if isinstance(value, list) else {}


def _matches(value: object, steps: list[str], place: KeyPath) -> Iterator[tuple[KeyPath, str]]:
    if steps:
        for name, part in parts_of(value).items():
            if steps[0] in ("*", name):
                yield from _matches(part, steps[1:], (*place, name))
    elif isinstance(value, str):
        yield place, value
