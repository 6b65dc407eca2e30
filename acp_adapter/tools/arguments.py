"""A tool's arguments, declared once for both the model's schema and our validation."""

from collections.abc import Awaitable, Callable
from functools import cache
from types import UnionType
from typing import Any, Literal, Self, TypeVar, Union, get_args, get_origin

from pydantic_core import CoreConfig, ErrorDetails, ValidationError

from acp_adapter.jsontext import Json
from acp_adapter.messages import ToolSpec
from acp_adapter.tools.base import Action, Effect, Tool, ToolContext
from acp_adapter.tools.coercion import invalid_arguments
from protocol_schemas.model import Model

_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}


class Arguments(Model):
    """Subclass it with one field per argument; `Field(description=...)` reaches the model.

    A field with `exclude=True` is accepted, but not advertised.
    """

    # A misspelt option must not pass for an absent one.
    model_config = CoreConfig(extra_fields_behavior="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)

    @classmethod
    @cache
    def parameters(cls) -> Json:
        """The JSON Schema. pydantic's own is longer, which every request would pay for, and is slow to build."""
        fields = {name: field for name, field in cls.model_fields.items() if not field.exclude}
        properties = {
            name: _schema(field.annotation) | ({"description": field.description} if field.description else {})
            for name, field in fields.items()
        }
        required = [name for name, field in fields.items() if field.is_required()]
        return {"type": "object", "properties": properties} | ({"required": required} if required else {})

    @classmethod
    def parse(cls, given: Json) -> Self:
        """Models fill optional fields with "" or null, so those mean absent. A required field may be empty."""
        present = {name: value for name, value in given.items() if value not in ("", None) or cls._requires(name)}
        try:
            return cls.model_validate(present)
        except ValidationError as error:
            problems = "; ".join(map(_problem, error.errors()[:5]))
            raise invalid_arguments(problems, cls.parameters()["properties"]) from None

    @classmethod
    def _requires(cls, name: str) -> bool:
        return name in cls.model_fields and cls.model_fields[name].is_required()


A = TypeVar("A", bound=Arguments)
Prepare = Callable[[str, A, ToolContext], Awaitable[Action]]


def define(name: str, description: str, arguments: type[A], prepare: Prepare[A], effect: Effect) -> Tool:
    """Makes a tool that validates its arguments before it calls `prepare`."""

    async def validated(call_id: str, given: Json, context: ToolContext) -> Action:
        return await prepare(call_id, arguments.parse(given), context)

    return Tool(ToolSpec(name, description, arguments.parameters()), validated, effect)


def _schema(annotation: Any) -> Json:
    origin, inner = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):  # The only unions are `X | None`.
        return _schema(inner[0])
    if origin is Literal:
        return {"type": "string", "enum": list(inner)}
    if origin in (list, tuple):
        return {"type": "array", "items": _schema(inner[0])}
    if origin is dict:
        return {"type": "object", "additionalProperties": _schema(inner[1])}
    if issubclass(annotation, Arguments):
        return dict(annotation.parameters())
    return {"type": _JSON_TYPES[annotation]}


def _problem(error: ErrorDetails) -> str:
    where = ".".join(map(str, error["loc"]))[:100]
    return f"{where}: {'no such argument' if error['type'] == 'extra_forbidden' else error['msg']}"
