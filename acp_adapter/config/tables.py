"""Reads, compares and changes a config as plain data. It has not been validated, so any value may be of any type."""

from collections.abc import Iterator
from typing import Any

from acp_adapter.jsontext import Json

KeyPath = tuple[str | int, ...]  # the keys and indexes that lead to a value
Rename = tuple[tuple[str, ...], str]  # a key's path, and its new name


def parts_of(value: object) -> dict[Any, Any]:
    """A table's values by name, or a list's by index."""
    return value if isinstance(value, dict) else dict(enumerate(value)) if isinstance(value, list) else {}


def value_at(data: Any, *place: str | int) -> Any:
    """None if there is nothing at that place."""
    for step in place:
        if isinstance(data, dict):
            data = data.get(step)
        else:
            data = data[step] if isinstance(data, list) and isinstance(step, int) and step < len(data) else None
    return data


def table_in(data: object, *place: str | int) -> Json:
    """Empty if there is no table at that place."""
    return value if isinstance(value := value_at(data, *place), dict) else {}


def matches(data: Json, *patterns: str, kind: type = object) -> Iterator[tuple[KeyPath, Any]]:
    """The places and values of a `kind` that match dotted patterns, in which * stands for any name or any index."""
    for pattern in patterns:
        found: list[tuple[KeyPath, Any]] = [((), data)]
        for step in pattern.split("."):
            if step == "*":
                found = [((*place, name), part) for place, value in found for name, part in parts_of(value).items()]
            else:
                found = [((*place, step), value[step]) for place, value in found if step in parts_of(value)]
        yield from ((place, value) for place, value in found if isinstance(value, kind))


def same_value(one: object, other: object) -> bool:
    """Unlike ==, this tells 1 from true."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one is other or (one.keys() == other.keys() and all(same_value(one[key], other[key]) for key in one))
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same_value, one, other))
    return repr(one) == repr(other)


def merged(data: object, patch: Json) -> Json:
    """A JSON merge patch applied to a copy of the data. None deletes."""
    result = dict(table_in(data))
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = merged(result.get(key), value) if isinstance(value, dict) else value
    return result
