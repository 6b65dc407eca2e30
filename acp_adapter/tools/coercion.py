"""Fits a call's arguments to a tool's JSON Schema, where a wrong name or type can mean only one thing.

What cannot be fitted is left as it is, for the tool's own validation to refuse.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from acp_adapter.errors import did_you_mean
from acp_adapter.jsontext import Json, dumps, loads_lenient, resolve_reference
from acp_adapter.tools.base import ToolError
from acp_adapter.tools.names import fold_name

_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
_WRAPPERS = ("arguments", "args", "parameters", "params", "input")
_MAX_DEPTH = 16  # A schema may refer to itself.
_NEVER_JSON = r"(?i)path|file|command|pattern|glob|url|id$|name|_string|verify"
# Names that agents use for the same argument, in the form that `fold_name` gives.
_SYNONYMS = (
    ("path", "filepath", "file", "filename", "absolutepath", "targetfile"),
    ("content", "contents", "text", "filetext"),
    ("oldstring", "oldstr", "oldtext"),
    ("newstring", "newstr", "newtext"),
    ("command", "cmd"),
    ("pattern", "regex"),
)
_VALUE_SYNONYMS = {
    "status": (("completed", "complete", "done"), ("pending", "todo", "notstarted")),
    "subagent_type": (("coder", "generalpurpose", "general"),),
}


def invalid_arguments(problem: str, valid: Iterable[str]) -> ToolError:
    return ToolError(f"Invalid arguments: {problem}. The valid arguments are: {', '.join(valid) or 'none'}.")


class Coercion:
    """Fits values to one tool's schema. `aliases` maps more folded names to the tool's own, or to None to drop them."""

    def __init__(self, schema: Json, aliases: Mapping[str, str | None]) -> None:
        self._root = schema
        self._aliases = aliases

    def names(self, given: Json) -> Json:
        """The arguments under the tool's own names, taken out of a wrapper such as `{"arguments": {...}}`."""
        keys = given.keys() - {"name"}
        if len(keys) == 1 and (key := keys.pop()) in _WRAPPERS and not _is_open(self._root):
            inner = self.value(given[key], {"type": "object"})
            if isinstance(inner, dict) and not any(_meant(name, _properties(self._root)) for name in given):
                given = inner
        return self._renamed(given, self._root)

    def types(self, arguments: Json) -> Json:
        return self._fitted_fields(arguments, self._root, 0)

    def value(self, value: Any, schema: Any, name: str = "", depth: int = 0) -> Any:
        options = list(self._options(schema)) if depth < _MAX_DEPTH else []
        for candidate in _readings(value, name):
            if fitting := [option for option in options if _allows(option, candidate)]:
                return self._fitted(candidate, fitting[0], name, depth + 1) if len(fitting) == 1 else candidate
        return value

    def _fitted(self, value: Any, schema: Json, name: str, depth: int) -> Any:
        if isinstance(value, dict):
            return self._fitted_fields(self._renamed(value, schema), schema, depth)
        if isinstance(value, list) and "prefixItems" not in schema:
            return [self.value(item, schema.get("items"), name, depth) for item in value]
        if isinstance(value, str) and isinstance(choices := schema.get("enum"), list):
            words = [choice for choice in choices if isinstance(choice, str)]
            return _meant(value, words, _VALUE_SYNONYMS.get(name, ())) or value
        return value

    def _fitted_fields(self, given: Json, schema: Json, depth: int) -> Json:
        properties, required = _properties(schema), schema.get("required")
        fitted = {}
        for name, value in given.items():
            rule = properties.get(name, schema.get("additionalProperties"))
            value = self.value(value, rule, name, depth)
            optional = name in properties and not (isinstance(required, list) and name in required)
            blank = value in (None, "", "null", "None")
            if not (optional and blank and not any(_allows(option, value) for option in self._options(rule))):
                fitted[name] = value
        return fitted

    def _renamed(self, given: Json, schema: Json) -> Json:
        if _is_open(schema):
            return given
        properties = _properties(schema)
        renamed: Json = {}
        unknown = []
        for key, value in given.items():
            name = _meant(key, properties) or self._aliases.get(fold_name(key), "")
            if name is None or (value is None and key not in properties):
                continue
            if not name:
                unknown.append(name := key)
            if renamed.get(name) is None:
                renamed[name] = value
            elif value not in (None, renamed[name]):
                raise invalid_arguments(f"{name} is given twice, under two names", properties)
        for key in unknown:
            # A server may ignore a name that it does not know, and a misspelt option would pass for its default.
            hint = did_you_mean(key, properties.keys() - renamed.keys())
            if given[key] != "" and (hint or schema.get("additionalProperties") is False):
                raise invalid_arguments(f"{key[:100]}: no such argument{hint.rstrip('?')}", properties)
        return renamed

    def _options(self, schema: Any) -> Iterator[Json]:
        """The alternatives that a schema allows. One that is not understood allows anything."""
        pending = [schema]
        for _ in range(_MAX_DEPTH * 4):
            if not pending:
                return
            if not isinstance(schema := pending.pop(), dict):
                yield {}
            elif isinstance(reference := schema.get("$ref"), str):
                pending.append(resolve_reference(self._root, reference))
            elif isinstance(alternatives := schema.get("anyOf") or schema.get("oneOf"), list):
                pending += alternatives
            else:
                yield schema
        yield {}


def _properties(schema: Json) -> Json:
    return properties if isinstance(properties := schema.get("properties"), dict) else {}


def _is_open(schema: Json) -> bool:
    """Whether names besides its properties have a meaning, so that none of them can be taken for a slip."""
    more = ("patternProperties", "allOf", "anyOf", "oneOf", "$ref")
    return (
        not _properties(schema)
        or schema.get("additionalProperties", False) is not False
        or any(keyword in schema for keyword in more)
    )


def _meant(name: str, known: Collection[str], groups: Iterable[tuple[str, ...]] = _SYNONYMS) -> str | None:
    """The one known name that is this name, another spelling of it, or a synonym."""
    if name in known:
        return name
    folded = fold_name(name)
    synonyms = next((group for group in groups if folded in group), ())
    found = [each for each in known if fold_name(each) == folded] or [
        each for each in known if fold_name(each) in synonyms
    ]
    return found[0] if len(found) == 1 else None


def _allows(schema: Json, value: Any) -> bool:
    kind, allowed = _TYPES.get(type(value), "null"), schema.get("type")
    kinds = allowed if isinstance(allowed, list) else [allowed]
    if value is None and schema.get("nullable"):
        return True
    return allowed is None or kind in kinds or (kind == "integer" and "number" in kinds)


def _readings(value: Any, name: str) -> Iterator[Any]:
    """The value itself, and then what it could stand for in each other type."""
    yield value
    if isinstance(value, str):
        with suppress(ValueError):
            # The text "null" is not read as null here, because that may tell a server to clear something.
            if (parsed := loads_lenient(value)) is not None and not isinstance(parsed, str):
                yield from _readings(parsed, name)
        # A text with a separator may be several items.
        if re.fullmatch(r"[^\s,;\[{]+", value) and value not in ("null", "None"):
            yield [value]
    elif isinstance(value, float):
        if value.is_integer():
            yield int(value)
    elif isinstance(value, int):
        yield dumps(value).decode()
        yield [value]
    elif isinstance(value, list) and all(isinstance(item, str) for item in value):
        if len(value) == 1:  # More strings could be lines, words or a JSON array.
            yield value[0]
    elif value is not None:
        if isinstance(value, dict):
            yield [value]
        if not re.search(_NEVER_JSON, name):
            yield dumps(value).decode()
