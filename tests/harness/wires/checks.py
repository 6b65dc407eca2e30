"""What the strict formats share."""

import hashlib
import re
from base64 import b64encode
from collections.abc import Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NotRequired, Required, Union, get_args, get_origin, get_type_hints

from typing_extensions import is_typeddict

from acp_adapter.jsontext import dumps, loads


class Violation(Exception):
    pass


def require(condition, message):
    if not condition:
        raise Violation(message)


def signature(*covered):
    return b64encode(hashlib.sha256(dumps(covered)).digest()[:18]).decode()


def check_call(call_id, name, arguments, seen):
    require(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII), f"bad tool name {name!r}")
    require(call_id and call_id not in seen, f"tool call id {call_id!r} is empty or used twice")
    require(isinstance(loads(arguments) if isinstance(arguments, str) else arguments, dict), "arguments are no object")
    seen.add(call_id)


def subschemas(schema):
    """A JSON Schema and all those within it."""
    yield schema
    inner = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values(), *schema.get("anyOf", ())]
    for child in (*inner, schema.get("items")):
        if isinstance(child, dict):
            yield from subschemas(child)


def check_openai_schemas(tools):
    for name, _, schema in tools:
        arrays = (part for part in subschemas(schema) if part.get("type") == "array")
        require(
            all("items" in part for part in arrays), f"Invalid schema for function '{name}': array schema missing items"
        )


def conform(value, hint, where="request"):
    """Check JSON against an SDK's TypedDict. Unlike pydantic, this refuses unknown keys at every depth."""
    origin, arguments = get_origin(hint), get_args(hint)
    if hint in (Any, object):
        return
    if origin in (Required, NotRequired, Annotated):
        conform(value, arguments[0], where)
    elif origin in (Union, UnionType):
        _conform_to_any(value, arguments, where)
    elif origin is Literal:
        require(value in arguments, f"{where}: {value!r} is not one of {arguments}")
    elif is_typeddict(hint):
        _conform_to_fields(value, _fields(hint), where)
    elif origin in (dict, Mapping):
        require(isinstance(value, dict), f"{where}: not an object")
    elif origin is not None:
        require(isinstance(value, list), f"{where}: not a list")
        for index, item in enumerate(value):
            conform(item, arguments[0], f"{where}[{index}]")
    else:
        kinds = (int, float) if hint is float else hint or NoneType
        require(isinstance(value, kinds), f"{where}: not a {hint}")


@cache
def _fields(typed_dict):
    return get_type_hints(typed_dict, include_extras=True)


def _conform_to_fields(value, fields, where):
    require(isinstance(value, dict), f"{where}: not an object")
    for name, hint in fields.items():
        require(name in value or get_origin(hint) is not Required, f"{where}: {name} is missing")
    for name, item in value.items():
        require(name in fields, f"{where}: unknown parameter {name}")
        conform(item, fields[name], f"{where}.{name}")


def _conform_to_any(value, hints, where):
    reasons = []
    for hint in hints:
        try:
            return conform(value, hint, where)
        except Violation as violation:
            reasons.append(str(violation))
    raise Violation(max(reasons, key=lambda reason: ("unknown" in reason, len(reason.partition(":")[0]))))
