"""Rewrites tools' JSON Schemas so that a provider accepts them, since one that it refuses fails the whole request."""

import re
import zlib
from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from acp_adapter.jsontext import Json, resolve_reference
from acp_adapter.messages import AssistantMessage, ToolCall, ToolSpec
from acp_adapter.providers.binding import Binding

_COMBINERS = ("allOf", "anyOf", "oneOf")
_HOLD_SCHEMAS = (*_COMBINERS, "items", "prefixItems", "additionalProperties", "not", "if", "then", "else")
_DEFINITIONS = ("$defs", "definitions")
_HOLD_NAMED_SCHEMAS = ("properties", "patternProperties", *_DEFINITIONS)
_TYPES = {str: "string", bool: "boolean", int: "number", float: "number", dict: "object", list: "array"}
_MAX_DEPTH = 32
_MAX_INLINED = 500  # References that each hold several more would otherwise grow without bound.


class AdaptedTools:
    """The tools as one model is sent them, and the names that their properties were given for it."""

    def __init__(self, binding: Binding, tools: tuple[ToolSpec, ...]) -> None:
        self._aliases: dict[str, str] = {}
        self.specs = tuple(ToolSpec(tool.name, tool.description, self._adapt(binding, tool)) for tool in tools)

    def aliased(self, answer: AssistantMessage) -> AssistantMessage:
        """A stored answer, with its calls' arguments under the names that the model knows."""
        return _with_names(answer, self._aliases)

    def restored(self, answer: AssistantMessage) -> AssistantMessage:
        """The answer that the model wrote, with its calls' arguments under the names that the tools know."""
        return _with_names(answer, {alias: name for name, alias in self._aliases.items()})

    def _adapt(self, binding: Binding, tool: ToolSpec) -> Json:
        schema = tool.parameters
        if binding.quirks.simple_schemas:
            schema = _rewrite(_rewrite(schema, _inliner(schema)), _with_one_type)
        elif tool.name.startswith("mcp__"):  # Ours need no mending, and this runs at every turn.
            schema = _rewrite(schema, _with_items)
        if binding.quirks.plain_property_names or binding.endpoint.wire == "messages":
            schema = _rewrite(schema, self._with_plain_names)
        return as_object(schema)

    def _with_plain_names(self, schema: Json, path: tuple[Json, ...]) -> Json:
        """Claude takes only names of up to 64 letters, digits, dots, dashes and underscores."""
        properties = schema.get("properties")
        if not isinstance(properties, dict):
            return schema
        plain = {}
        for name, value in properties.items():
            alias = re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)
            if alias != name or not 0 < len(name) <= 64:
                alias = self._aliases[name] = f"{alias[:55]}_{zlib.crc32(name.encode()):08x}"
                if isinstance(value, dict):  # `DateSent<` and `DateSent>` differ only in what was replaced.
                    value = value | {"description": f"`{name}` {value.get('description', '')}".strip()}
            plain[alias] = value
        if isinstance(required := schema.get("required"), list):
            schema = schema | {"required": [self._aliases.get(str(name), name) for name in required]}
        return schema | {"properties": plain}


def as_object(schema: Json) -> Json:
    """Providers refuse anything but a plain object at the top level, so alternatives are merged into one."""
    branches = (branch for name in _COMBINERS if isinstance(schema.get(name), list) for branch in schema[name])
    properties: Json = {}
    for part in (*branches, schema):
        if isinstance(part, dict) and isinstance(part.get("properties"), dict):
            properties |= part["properties"]
    return _without(schema, *_COMBINERS, "not", "enum") | {"type": "object", "properties": properties}


_Transform = Callable[[Json, tuple[Json, ...]], Json]  # Takes a schema, and the schemas that it lies within.


def _rewrite(schema: Json, change: _Transform, path: tuple[Json, ...] = ()) -> Json:
    """Apply a change to a schema and then to each schema within it. Examples and defaults are data, and are kept."""

    def inner(value: Any) -> Any:
        if isinstance(value, list) and len(path) < _MAX_DEPTH:
            return [inner(item) if isinstance(item, dict) else item for item in value]
        return _rewrite(value, change, (*path, schema)) if isinstance(value, dict) and len(path) < _MAX_DEPTH else value

    changed = dict(change(schema, path))
    for keyword, value in changed.items():
        if keyword in _HOLD_SCHEMAS:
            changed[keyword] = inner(value)
        elif keyword in _HOLD_NAMED_SCHEMAS and isinstance(value, dict):
            changed[keyword] = {name: inner(item) for name, item in value.items()}
    return changed


def _inliner(root: Json) -> _Transform:
    """Moonshot refuses keywords beside `$ref`. A reference that is recursive or broken comes to allow any value."""
    remaining = _MAX_INLINED

    def inline(schema: Json, path: tuple[Json, ...]) -> Json:
        nonlocal remaining
        entered = ["#", *(outer.get("$ref") for outer in path)]
        while isinstance(reference := schema.get("$ref"), str):
            remaining -= 1
            target = resolve_reference(root, reference)
            if reference in entered or remaining < 0:
                target = {"type": target["type"]} if "type" in target else {}
            entered.append(reference)
            schema = target | _without(schema, "$ref")
        return _without(schema, *_DEFINITIONS)

    return inline


def _with_items(schema: Json, path: tuple[Json, ...]) -> Json:
    """OpenAI refuses an array that does not say what it holds."""
    kinds = schema.get("type")
    is_array = kinds == "array" or (isinstance(kinds, list) and "array" in kinds)
    return {"items": {}} | schema if is_array and path and "items" not in schema else schema


def _with_one_type(schema: Json, path: tuple[Json, ...]) -> Json:
    """Moonshot wants each schema to state its type, either itself or in each branch of `anyOf`, but not in both."""
    if not path:
        return schema
    if isinstance(schema.get("anyOf"), list):
        shared = {"type": schema["type"]} if "type" in schema else {}
        branches = [shared | branch if isinstance(branch, dict) else branch for branch in schema["anyOf"]]
        return _without(schema, "type") | {"anyOf": branches}
    if schema.keys() & {"type", *_COMBINERS}:
        return schema
    if "properties" in schema or "items" in schema:
        return schema | {"type": "object" if "properties" in schema else "array"}
    values = [schema["const"]] if "const" in schema else schema.get("enum")
    allowed = map(type, values) if isinstance(values, list) and values else (*_TYPES, type(None))
    types = list(dict.fromkeys(_TYPES.get(kind, "null") for kind in allowed))
    return schema | ({"type": types[0]} if len(types) == 1 else {"anyOf": [{"type": name} for name in types]})


def _without(schema: Json, *keywords: str) -> Json:
    return {keyword: value for keyword, value in schema.items() if keyword not in keywords}


def _with_names(answer: AssistantMessage, names: Mapping[str, str]) -> AssistantMessage:
    if not names:
        return answer
    parts = (
        replace(part, arguments=_renamed(part.arguments, names)) if isinstance(part, ToolCall) else part
        for part in answer.parts
    )
    return replace(answer, parts=tuple(parts))


def _renamed(value: Any, names: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {names.get(name, name): _renamed(inner, names) for name, inner in value.items()}
    return [_renamed(item, names) for item in value] if isinstance(value, list) else value
