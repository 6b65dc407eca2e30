"""Reads the pool of subagent models from the three ways to write it.

`[subagent]` lists entries, `[subagent_models]` has named slots, and `[secondary_model]` counts if those two are empty.
"""

import os
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from acp_adapter.config.pool import PoolMember, is_derived, tuning_of
from acp_adapter.config.problems import Finding, listing
from acp_adapter.config.schema import ConfigFile, PoolEntry, PoolSection, SlotConfig, Tuning
from acp_adapter.config.tables import KeyPath
from acp_adapter.errors import Failure, did_you_mean
from acp_adapter.jsontext import Json

SLOTS = "subagent_models"
SECTIONS = ("subagent", "subagents", SLOTS, "secondary_model")
ENTRIES = ("subagent.models.*", "secondary_model.models.*")
ALLOW_LISTS = (("subagent", "allowed_models"), ("subagents", "allowed_models"))
_SECONDARY = "secondary"
_MODEL_VARIABLE = "KIMI_SECONDARY_MODEL"
_IGNORED = (
    "[secondary_model] is ignored, because [subagent] or [subagent_models] defines the pool. "
    "Move its models there, or delete it."
)


class Pool:
    """The members, their default and the allow-list, however the config spells them."""

    def __init__(self, file: ConfigFile) -> None:
        self._file, self.section, options = file, "subagent", file.subagent
        slots = [_slot(name, slot) for name, slot in file.subagent_models.items()]
        self.members: Mapping[str, PoolMember] = _members(file, "subagent", options, slots)  # entries, then slots
        defaults = [options.default_model, *self._marked_default(), *file.subagent_models]
        if not self.members and (members := _secondary_members(file)):
            self.section, self.members = "secondary_model", members
            defaults = [_SECONDARY if _variable(_MODEL_VARIABLE) else file.secondary_model.default_model]
            # What [subagent] says of the pool still holds.
            inherited = PoolSection.model_fields.keys() - options.model_fields_set
            options = options.model_copy(update={key: getattr(file.secondary_model, key) for key in inherited})
        self.default = next(filter(None, [*defaults, *self.members]), None)
        self.force, self.rule, self.follow_main = options.force, options.rule.strip(), options.follow_main
        # Each `allowed_models` item as it is written, with its place.
        self.allow_list = [(place, pair) for place in ALLOW_LISTS for pair in getattr(file, place[0]).allowed_models]
        tuned: tuple[Tuning, ...] = (*file.subagent_models.values(), file.secondary_model)
        self.declared_efforts = [level for table in tuned for level in table.support_efforts or ()]

    @property
    def is_secondary(self) -> bool:
        return self.section == "secondary_model"

    def findings(self) -> Iterator[Finding]:
        """What is wrong with the way in which the pool is written."""
        file, place, names = self._file, (self.section, "default_model"), listing(self.members)
        if self.default and self.default not in self.members:
            message = f'"{self.default}" is not in the pool ({names}){did_you_mean(self.default, self.members)}'
            yield Finding(place, message, ((self.section, "models", self.default), (SLOTS, self.default)))
        if file.subagent.models and not file.subagent.default_model and not file.subagent_models:
            yield Finding(place, f"is required with a models table ({names})", ((SLOTS,),))
        if self.force and not self.default:
            yield Finding(place, "is required with force", (("subagent",), (SLOTS,), ("secondary_model",)))
        marked = self._marked_default()
        for name in marked[1:]:
            yield Finding((SLOTS, name, "default"), f'"{marked[0]}" is already the default slot')
        yield from self._section_findings("subagent", file.subagent)
        if self.is_secondary or not self.members:
            yield from self._section_findings("secondary_model", file.secondary_model)

    def warnings(self) -> list[str]:
        other = self._file.secondary_model
        is_written = other.model or other.default_model or other.models or other.providers
        return [_IGNORED] if is_written and not self.is_secondary else []

    def default_patch(self, name: str) -> Json:
        """The merge patch that makes `name` the default, in the spelling that the config already uses."""
        is_slot = name in self.members and self.members[name].is_slot
        # A default in [subagent] would switch off a pool that is kept in [secondary_model], and the limits on its use.
        other = self._file.secondary_model
        has_more = other.models or other.providers or other.force or other.rule or not other.follow_main
        stays = self.is_secondary and (is_slot or has_more)
        if stays and _variable(_MODEL_VARIABLE) and name != _SECONDARY:
            raise Failure(f"{_MODEL_VARIABLE} is set, and would override this default. Unset it and restart first.")
        key, section = ("secondary_model", other) if stays else ("subagent", self._file.subagent)
        if "models" in section.model_fields_set and name not in section.models and not is_slot:
            return {key: {"default_model": name, "models": {name: ""}}}
        return {key: {"default_model": name}}

    def _marked_default(self) -> list[str]:
        return [name for name, slot in self._file.subagent_models.items() if slot.default]

    def _section_findings(self, name: str, section: PoolSection) -> Iterator[Finding]:
        with_aliases = {model.provider for model in self._file.models.values()}
        for provider in section.providers:
            may_get_aliases = provider in self._file.providers and self.members
            if provider not in with_aliases and not may_get_aliases:
                message = f'"{provider}" is not the provider of any alias{did_you_mean(provider, with_aliases)}'
                yield Finding((name, "providers"), message, (("models",),))
        for entry in section.models:
            if (member := self.members[entry]).is_slot:
                yield Finding(member.place, f'"{entry}" names both a slot and an entry of {name}.models; rename one')


def is_entry(place: KeyPath) -> bool:
    return len(place) == 3 and f"{place[0]}.{place[1]}.*" in ENTRIES


def _members(file: ConfigFile, name: str, section: PoolSection, slots: list[PoolMember]) -> dict[str, PoolMember]:
    members = {key: _entry(key, key, (name, "models", key), entry) for key, entry in section.models.items()}
    members |= {slot.name: slot for slot in slots}
    implied = [(section.default_model, "default_model")] if section.default_model and not section.models else []
    aliases = (alias for alias, model in file.models.items() if model.provider in section.providers)
    for model, key in implied + [(alias, "providers") for alias in aliases if not is_derived(alias)]:
        members.setdefault(model, PoolMember(name=model, model=model, place=(name, key), model_place=(name, key)))
    return members


def _secondary_members(file: ConfigFile) -> dict[str, PoolMember]:
    section, slots = file.secondary_model, []
    if model := _variable(_MODEL_VARIABLE) or section.model:
        place = (_MODEL_VARIABLE,) if _variable(_MODEL_VARIABLE) else ("secondary_model", "model")
        patch = {key: value for key, value in tuning_of(section).items() if key != "default_effort"}
        entry = _entry(_SECONDARY, model, ("secondary_model",), section)
        slots.append(replace(entry, model_place=place, is_slot=True, patch=patch))
    members = _members(file, "secondary_model", section, slots)
    override, usual = _variable("KIMI_SECONDARY_EFFORT").lower(), section.effort or section.default_effort
    return {name: replace(member, effort=override or member.effort or usual) for name, member in members.items()}


def _slot(name: str, slot: SlotConfig) -> PoolMember:
    return replace(
        _entry(name, slot.model, (SLOTS, name), slot),
        model_place=(SLOTS, name, "model"),
        is_slot=True,
        recommended_for=tuple(slot.recommended_for),
        effort=slot.effort or slot.default_effort,
        patch=tuning_of(slot),
    )


def _entry(name: str, model: str, place: KeyPath, entry: PoolEntry) -> PoolMember:
    return PoolMember(
        name=name,
        model=model,
        place=place,
        model_place=place,
        hint=" ".join(entry.description.split()),
        effort=entry.effort or None,
        fallback=None if entry.fallback is None else tuple(entry.fallback),
        escalate_to=entry.escalate_to,
    )


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()
