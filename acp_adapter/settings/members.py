"""Three spellings, one pool."""

import os
from collections.abc import Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from acp_adapter.config.problems import Location
from acp_adapter.config.schema import ConfigFile, PoolEntry, PoolSection, SecondarySection, SlotConfig, Tuning
from acp_adapter.jsontext import Json

PRIMARY = "primary"
RESERVED = (PRIMARY, "inherit")
SECONDARY = "secondary"
DERIVED_PREFIX = "__sm__"
MODEL_VARIABLE = "KIMI_SECONDARY_MODEL"


class Member(Struct, frozen=True, kw_only=True):
    """A name that the main agent can choose."""

    name: str
    model: str  # an alias, `provider:model`, or an [agents] name
    place: Location = ()  # where the config declares it
    is_slot: bool = False
    hint: str = ""
    recommended_for: tuple[str, ...] = ()
    effort: str | None = None
    fallback: tuple[str, ...] | None = None  # None leaves the model's own list
    escalate_to: str | None = None
    patch: Json = {}  # tuning fields, for this slot alone

    @property
    def label(self) -> str:
        return f"{self.name} ({self.model})" if self.is_slot else self.name

    @property
    def id(self) -> str:
        return DERIVED_PREFIX + self.name if self.patch else self.model


class Pool(Struct, frozen=True, kw_only=True):
    section: str  # the one in force
    members: Mapping[str, Member]  # entries, then slots, in file order
    default: str | None
    force: bool
    rule: str
    follow_main: bool


def load_pool(file: ConfigFile) -> Pool:
    main, secondary = file.subagent, file.secondary_model
    slots = [_slot(name, slot) for name, slot in file.subagent_models.items()]
    if members := _members(file, "subagent", main, slots):
        marked = (name for name, slot in file.subagent_models.items() if slot.default)
        default = main.default_model or next(marked, None) or (slots[0].name if slots else next(iter(members)))
        return _pool("subagent", members, default, main)
    if not (members := _secondary_members(file)):
        return _pool("subagent", {}, None, main)
    default = SECONDARY if variable(MODEL_VARIABLE) else secondary.default_model or next(iter(members))
    # What [subagent] says of the pool still holds.
    options = secondary.model_copy(update={key: getattr(main, key) for key in main.model_fields_set})
    return _pool("secondary_model", members, default, options)


def tuning_of(table: Tuning | None) -> Json:
    """The tuning fields that this table sets."""
    return {key: getattr(table, key) for key in table.model_fields_set if key in Tuning.model_fields} if table else {}


def _pool(section: str, members: Mapping[str, Member], default: str | None, options: PoolSection) -> Pool:
    return Pool(
        section=section,
        members=members,
        default=default,
        force=options.force,
        rule=options.rule.strip(),
        follow_main=options.follow_main,
    )


def _members(file: ConfigFile, name: str, section: PoolSection, slots: list[Member]) -> dict[str, Member]:
    members = {key: _entry(key, key, (name, "models", key), entry) for key, entry in section.models.items()}
    members |= {slot.name: slot for slot in slots}
    for implied in _implied(file, name, section):
        members.setdefault(implied.name, implied)
    return members


def _implied(file: ConfigFile, name: str, section: PoolSection) -> Iterator[Member]:
    if section.default_model and not section.models:
        yield Member(name=section.default_model, model=section.default_model, place=(name, "default_model"))
    for alias, model in file.models.items():
        if model.provider in section.providers and not is_derived(alias):
            yield Member(name=alias, model=alias, place=(name, "providers"))


def _secondary_members(file: ConfigFile) -> dict[str, Member]:
    section = file.secondary_model
    model = variable(MODEL_VARIABLE) or section.model
    members = _members(file, "secondary_model", section, [_secondary_slot(model, section)] if model else [])
    override, usual = variable("KIMI_SECONDARY_EFFORT").lower(), section.effort or section.default_effort
    return {name: replace(member, effort=override or member.effort or usual) for name, member in members.items()}


def _secondary_slot(model: str, section: SecondarySection) -> Member:
    patch = {key: value for key, value in tuning_of(section).items() if key != "default_effort"}
    return replace(_entry(SECONDARY, model, ("secondary_model",), section), is_slot=True, patch=patch)


def _slot(name: str, slot: SlotConfig) -> Member:
    return replace(
        _entry(name, slot.model, ("subagent_models", name), slot),
        is_slot=True,
        recommended_for=tuple(slot.recommended_for),
        effort=slot.effort or slot.default_effort,
        patch=tuning_of(slot),
    )


def _entry(name: str, model: str, place: Location, entry: PoolEntry) -> Member:
    return Member(
        name=name,
        model=model,
        place=place,
        hint=" ".join(entry.description.split()),
        effort=entry.effort or None,
        fallback=None if entry.fallback is None else tuple(entry.fallback),
        escalate_to=entry.escalate_to,
    )


def is_derived(name: str) -> bool:
    return name.startswith(DERIVED_PREFIX) or name == "__secondary__"


def variable(name: str) -> str:
    return os.environ.get(name, "").strip()
