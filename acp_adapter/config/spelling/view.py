"""Shows a config in the one shape that a form can edit, and writes the edited view back in the file's own spelling.

In the view, synonyms have given way to our keys, each rule has a `pattern`, and each pool entry is a table.
"""

from collections.abc import Iterable
from copy import deepcopy

from acp_adapter.config.spelling.normalise import move, our_rule, synonyms_in, with_our_keys
from acp_adapter.config.spelling.pool import ENTRIES
from acp_adapter.config.tables import KeyPath, Rename, matches, value_at
from acp_adapter.jsontext import Json

_RULES = "permission.rules.*"


def view_of(written: Json) -> Json:
    view = with_our_keys(written)
    for place, hint in matches(view, *ENTRIES, kind=str):
        _replace(view, place, {"description": hint} if hint else {})
    for place, rule in matches(view, _RULES):
        _replace(view, place, our_rule(rule))
    return view


def as_written(view: Json, written: Json, renames: Iterable[Rename] = ()) -> Json:
    """The config that an edited view of `written` stands for. Only an edited rule changes its spelling."""
    data = deepcopy(view)
    for theirs, ours in synonyms_in(written):
        move(data, _renamed(ours, renames), _renamed(theirs, renames))
    for place, entry in matches(data, *ENTRIES, kind=dict):
        if entry.keys() <= {"description"} and not isinstance(value_at(written, *place), dict):
            _replace(data, place, entry.get("description", ""))  # A hint stays bare until it has more to say.
    spellings = {repr(sorted(our_rule(rule).items())): rule for _, rule in matches(written, _RULES, kind=dict)}
    for place, rule in matches(data, _RULES, kind=dict):
        _replace(data, place, spellings.get(repr(sorted(rule.items())), rule))
    # A section may have been in the view only to hold our key for a synonym.
    return {name: section for name, section in data.items() if section != {} or name in written}


def _replace(data: Json, place: KeyPath, value: object) -> None:
    value_at(data, *place[:-1])[place[-1]] = value


def _renamed(place: KeyPath, renames: Iterable[Rename]) -> KeyPath:
    for path, name in renames:
        if path and place[: len(path)] == path:
            place = (*path[:-1], name, *place[len(path) :])
    return place
