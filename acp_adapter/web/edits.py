"""Works out the edits behind the page's larger steps: renaming, adding to the pool, and mending a problem.

The page applies them to its draft. They move values by their place, so a secret never has to be sent.
"""

import re
from contextlib import suppress
from typing import Any

from msgspec import Struct

from acp_adapter.config.problems import Problem, dotted
from acp_adapter.config.spelling.edits import Edit, add_entry, add_slot, rename_uses, rename_variables
from acp_adapter.config.spelling.pool import is_entry
from acp_adapter.config.tables import KeyPath, parts_of, table_in
from acp_adapter.errors import Failure
from acp_adapter.jsontext import Json
from acp_adapter.settings.providers import Provider
from acp_adapter.web.draft import DraftConfig


class Fix(Struct, frozen=True):
    """A button beside a problem."""

    label: str
    edit: Edit


def rename(draft: DraftConfig, section: str, old: str, new: str) -> list[Edit]:
    """Renames a provider, a model or an agent, and each use of it."""
    if new in table_in(draft.data, section):
        raise Failure(f'"{new}" is taken; choose another name')
    kept = _provider_as_it_is(draft, old, new) if section == "providers" else []
    uses = rename_uses(draft.uses.get((section, old), []), new, draft.settings.pool)
    return [*kept, *uses, Edit((section, old), to=(section, new))]


def _provider_as_it_is(draft: DraftConfig, old: str, new: str) -> list[Edit]:
    """A preset's name implies a URL, a format and the names in `env`, which must outlast a change of name."""
    with suppress(Failure):
        config = draft.settings.file.providers.get(old)
        before, after = draft.settings.registry.provider(old), Provider(new, config)
        facts = {"base_url": (before.url, after.url), "type": (before.type or "openai", after.type or "openai")}
        implied = {key: was for key, (was, now) in facts.items() if was and was != now}
        edits = [Edit(("providers", old, key), value) for key, value in implied.items()]
        kind = config.type if config else None
        return edits + rename_variables(draft.view, old, new, kind, implied.get("type", kind))
    return []


def add_to_pool(draft: DraftConfig, name: str, *, is_slot: bool) -> list[Edit]:
    pool, main, route = draft.settings.pool, draft.settings.default_model, draft.settings.file.subagent.route
    edits = add_slot(pool, name, main, draft.view) if is_slot else add_entry(pool, name)
    # The pool that needs no config has its own route, which must outlast it.
    return edits if route == "fixed" else [*edits, Edit(("subagent", "route"), route)]


def fixes(problem: Problem, data: Json) -> list[Fix]:
    """The ways to mend a problem with one click. They change only the key or the list's item that it names."""
    if not (found := _find(problem.key, data)):
        return []
    place, value = found
    meant = re.search(r'did you mean "(.+)"\?', problem.message)
    if meant and problem.message.startswith(f'"{place[-1]}" ' if is_entry(place) else "is not a known key"):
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
