"""Works out the edits behind the page's larger steps: renaming, adding to the pool, and mending a problem.

The page applies them to its draft. They move values by their place, so a secret never has to be sent.
"""

import re
from contextlib import suppress
from typing import Any

from msgspec import Struct

from acp_adapter.config.kimi import env_names, table_in
from acp_adapter.config.pool import slot_place
from acp_adapter.config.problems import KeyPath, Problem, dotted
from acp_adapter.config.schema import PoolSection, ProviderConfig, SlotConfig
from acp_adapter.errors import Failure
from acp_adapter.jsontext import Json
from acp_adapter.settings.providers import Provider
from acp_adapter.web.draft import DraftConfig
from acp_adapter.web.form import POOL_SECTIONS
from acp_adapter.web.references import parts_of, references


class Edit(Struct, frozen=True, omit_defaults=True):
    """Sets a place to `value`, or moves what is there `to` another. With neither, it removes what is there."""

    place: KeyPath
    value: Any = None
    to: KeyPath | None = None


class Fix(Struct, frozen=True):
    """A button beside a problem."""

    label: str
    edit: Edit


def rename(draft: DraftConfig, section: str, old: str, new: str) -> list[Edit]:
    """Renames a provider, a model or an agent, and each use of it."""
    if new in table_in(draft.data, section):
        raise Failure(f'"{new}" is taken; choose another name')
    pool, edits = draft.settings.pool, _provider_as_it_is(draft, old, new) if section == "providers" else []
    for use in references(draft.data, draft.settings.registry).get((section, old), ()):
        name = new + use.suffix
        edits.append(Edit(use.place, to=(*use.place[:-1], name)) if use.is_key else Edit(use.place, name))
        if use.is_key and use.place == (pool.section, "models", pool.default):  # It may be the default by being first.
            edits.append(Edit((pool.section, "default_model"), name))
    return [*edits, Edit((section, old), to=(section, new))]


def _provider_as_it_is(draft: DraftConfig, old: str, new: str) -> list[Edit]:
    """A preset's name implies a URL, a format and the names in `env`, which must outlast a change of name."""
    with suppress(Failure):
        before = draft.settings.registry.provider(old)
        after = Provider(new, draft.settings.file.providers.get(old))
        facts = {"base_url": (before.url, after.url), "type": (before.type or "openai", after.type or "openai")}
        implied = {key: was for key, (was, now) in facts.items() if was and was != now}
        table, env = table_in(table_in(draft.data, "providers"), old), ("providers", old, "env")
        kind = draft.settings.file.providers.get(old, ProviderConfig.model_construct()).type
        variables = zip(env_names(old, kind), env_names(new, implied.get("type", kind)), strict=True)
        return [
            *(Edit(("providers", old, key), value) for key, value in implied.items()),
            *(
                Edit((*env, was), to=(*env, now))
                for was, now in variables
                if was != now and was in table_in(table, "env")
            ),
        ]
    return []


def add_to_pool(draft: DraftConfig, name: str, *, is_slot: bool) -> list[Edit]:
    """Adds a slot or an entry, so that the other members, the default and the route all stay as they are."""
    settings, pool = draft.settings, draft.settings.pool
    edits = _secondary_pool_moved(draft) if is_slot and pool.section == "secondary_model" else []
    home = "subagent" if is_slot else pool.section
    default = pool.members.get(pool.default or "")
    if not is_slot or (default and default.place[0] != "subagent_models"):
        edits.append(Edit((home, "default_model"), pool.default or name))
    if not is_slot and default and default.place == (home, "default_model"):  # A table of entries must list it.
        edits.append(Edit((home, "models", default.name), {}))
    if settings.file.subagent.route != "fixed":  # The pool that needs no config has its own route.
        edits.append(Edit(("subagent", "route"), settings.file.subagent.route))
    new = Edit(slot_place(name), {"model": settings.default_model}) if is_slot else Edit((home, "models", name), {})
    return [*edits, new]


def _secondary_pool_moved(draft: DraftConfig) -> list[Edit]:
    """A slot would switch off a pool in [secondary_model], so that pool first moves to [subagent]."""
    written, taken = table_in(draft.data, "secondary_model"), table_in(draft.data, "subagent")
    keys = [key for key in written if key in PoolSection.model_fields and taken.get(key) in (None, "", [], {})]
    edits = [Edit(("secondary_model", key), to=("subagent", key)) for key in keys]
    for member in draft.settings.pool.members.values():
        place = slot_place(member.name) if member.is_slot else ("subagent", "models", member.name)
        if member.is_slot:
            edits += [
                Edit(("secondary_model", key), to=(*place, key)) for key in written if key in SlotConfig.model_fields
            ]
            edits.append(Edit((*place, "model"), member.model))
        if member.effort:  # The section's own effort held for every member.
            edits.append(Edit((*place, "effort"), member.effort))
    return [*edits, Edit(("secondary_model",))]


def fixes(problem: Problem, data: Json) -> list[Fix]:
    """The ways to mend a problem with one click. They change only the key or the list's item that it names."""
    if not (found := _find(problem.key, data)):
        return []
    place, value = found
    meant = re.search(r'did you mean "(.+)"\?', problem.message)
    is_pool_entry = len(place) == 3 and place[0] in POOL_SECTIONS and place[1] == "models"
    if meant and problem.message.startswith(f'"{place[-1]}" ' if is_pool_entry else "is not a known key"):
        to = (*place[:-1], meant[1])
        mends = [] if _find(dotted(to), data) else [Fix(f"Rename to {meant[1]}", Edit(place, to=to))]
        return mends if meant[1] == "base_url" else [*mends, Fix("Remove", Edit(place))]
    if place[-1] == "base_url":  # Without one, the requests would go to a default host.
        return []
    for index, item in enumerate(value) if isinstance(value, list) else ():
        if isinstance(item, str) and _is_about(problem, item):
            place, value = (*place, index), item
            break
    remove = Fix("Remove", Edit(place))
    if meant and problem.message.startswith(f'"{value}" '):
        return [Fix(f"Use {meant[1]}", Edit(place, meant[1])), remove]
    return [remove]


def _is_about(problem: Problem, item: str) -> bool:
    """A message opens with the name that it is about, which for `provider:model` may be the provider alone."""
    return problem.message.startswith((f'"{item}" ', f'"{item.partition(":")[0]}" is not a provider'))


def _find(key: str, parent: object) -> tuple[KeyPath, Any] | None:
    """Names may hold dots, so a problem's key is matched against the names that exist."""
    for name, value in parts_of(parent).items():
        if key == str(name):
            return (name,), value
        if key.startswith(f"{name}.") and (found := _find(key.removeprefix(f"{name}."), value)):
            return (name, *found[0]), found[1]
    return None
