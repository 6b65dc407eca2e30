"""The base class of what we validate at start-up: the config, ACP's requests and the tools' arguments.

Importing pydantic's `BaseModel` would take a third of the time to the first answer. `Model` is the part of it that we
use, under the same names. It only describes each class to pydantic's engine, pydantic-core, which does all the
validating and writes every error. Whatever is imported later uses `BaseModel` itself.
"""

from collections.abc import Callable, Mapping
from copy import copy
from functools import cache
from inspect import get_annotations
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    ClassVar,
    Literal,
    Self,
    TypedDict,
    Union,
    Unpack,
    dataclass_transform,
    get_args,
    get_origin,
)

from msgspec import Struct
from msgspec.structs import replace
from pydantic_core import CoreConfig, CoreSchema, PydanticUndefined, SchemaSerializer, SchemaValidator, core_schema

_SCALARS = {str: "str", int: "int", float: "float", bool: "bool", Any: "any"}


class Constraints(TypedDict, total=False):
    gt: float
    ge: float
    le: float
    min_length: int
    max_length: int
    pattern: str
    fail_fast: bool


class FieldInfo(Struct, frozen=True, eq=False):
    default: Any
    description: str
    repr: bool
    exclude: bool
    validate_default: bool
    constraints: Constraints
    annotation: Any = None

    def is_required(self) -> bool:
        return self.default is PydanticUndefined


def Field(  # noqa: N802
    default: Any = PydanticUndefined,
    *,
    description: str = "",
    repr: bool = True,
    exclude: bool = False,
    validate_default: bool = False,
    **constraints: Unpack[Constraints],
) -> Any:
    """Describes a field, in the place of its default. Within `Annotated`, only the constraints count."""
    return FieldInfo(default, description, repr, exclude, validate_default, constraints)


class BeforeValidator(Struct, frozen=True):
    """Within `Annotated`: converts the input before its type is checked."""

    function: Callable[[Any], Any]


class AfterValidator(Struct, frozen=True):
    """Within `Annotated`: converts the checked value, or refuses it with a ValueError."""

    function: Callable[[Any], Any]


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Model:
    """An immutable value with one field for each annotation. Its validator is built on first use."""

    __slots__ = ("__dict__", "__pydantic_extra__", "__pydantic_fields_set__", "__pydantic_private__")
    __pydantic_fields_set__: set[str]
    model_config: ClassVar[CoreConfig] = {}
    model_fields: ClassVar[dict[str, FieldInfo]] = {}

    def __init_subclass__(cls) -> None:
        bases = [base for base in reversed(cls.__bases__) if issubclass(base, Model)]
        cls.model_fields = {name: field for base in bases for name, field in base.model_fields.items()}
        for name, annotation in get_annotations(cls, eval_str=True).items():
            declared = vars(cls).get(name, PydanticUndefined)
            field = declared if isinstance(declared, FieldInfo) else Field(declared)
            cls.model_fields[name] = replace(field, annotation=annotation)

    def __init__(self, **values: Any) -> None:
        self.schema_validator().validate_python(values, self_instance=self)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{type(self).__name__} is immutable")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(frozenset(vars(self).items()))

    def __repr__(self) -> str:
        shown = (f"{name}={getattr(self, name)!r}" for name, field in self.model_fields.items() if field.repr)
        return f"{type(self).__name__}({', '.join(shown)})"

    @property
    def model_fields_set(self) -> set[str]:
        """The fields that were given, and not left to their defaults."""
        return self.__pydantic_fields_set__

    @classmethod
    def model_validate(cls, data: Any) -> Self:
        """Raises pydantic's ValidationError."""
        model: Self = cls.schema_validator().validate_python(data)
        return model

    @classmethod
    def model_construct(cls, **values: Any) -> Self:
        """An instance with these values, which are not validated."""
        defaults = {name: copy(field.default) for name, field in cls.model_fields.items()}
        return cls._holding(defaults | values, set(values))

    def model_copy(self, *, update: Mapping[str, Any]) -> Self:
        """A copy with these values replaced, which are not validated."""
        return self._holding({**vars(self), **update}, self.model_fields_set | set(update))

    def model_dump(self, *, exclude_unset: bool = False) -> Any:
        return SchemaSerializer(self.model_schema()).to_python(self, exclude_unset=exclude_unset)

    def model_check(self) -> Self:
        """Override this to refuse a combination of valid fields, with a ValueError."""
        return self

    @classmethod
    def model_key(cls, name: str) -> str:
        """Override this if the input spells the fields' names in another way."""
        return name

    @classmethod
    @cache
    def schema_validator(cls) -> SchemaValidator:
        return SchemaValidator(cls.model_schema())

    @classmethod
    def model_schema(cls) -> CoreSchema:
        fields = {
            name: core_schema.model_field(_field_schema(field), validation_alias=cls.model_key(name))
            for name, field in cls.model_fields.items()
        }
        contents = core_schema.model_fields_schema(fields, model_name=cls.__name__)
        schema = core_schema.model_schema(cls, contents, config=cls.model_config, ref=cls.__name__)
        return core_schema.no_info_after_validator_function(cls.model_check, schema)

    @classmethod
    def _holding(cls, values: dict[str, Any], given: set[str]) -> Self:
        model = object.__new__(cls)
        vars(model).update(values)
        object.__setattr__(model, "__pydantic_fields_set__", given)
        return model


def _field_schema(field: FieldInfo) -> CoreSchema:
    schema: CoreSchema = _constrained(_schema(field.annotation), field.constraints)
    if field.is_required():
        return schema
    return core_schema.with_default_schema(schema, default=field.default, validate_default=field.validate_default)


def _schema(annotation: Any) -> Any:
    origin, inner = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _annotated_schema(*inner)
    if origin in (Union, UnionType):
        members = [member for member in inner if member is not NoneType]
        schema = _schema(members[0]) if len(members) == 1 else _tagged_union(members)
        return core_schema.nullable_schema(schema) if NoneType in inner else schema
    if origin is Literal:
        return core_schema.literal_schema(list(inner))
    if origin is list:
        return core_schema.list_schema(_schema(inner[0]))
    if origin is dict:
        return core_schema.dict_schema(_schema(inner[0]), _schema(inner[1]))
    return {"type": _SCALARS[annotation]} if annotation in _SCALARS else annotation.model_schema()


def _annotated_schema(annotation: Any, *marks: FieldInfo | BeforeValidator | AfterValidator) -> Any:
    schema = _schema(annotation)
    for mark in marks:
        if isinstance(mark, BeforeValidator):
            schema = core_schema.no_info_before_validator_function(mark.function, schema)
        elif isinstance(mark, AfterValidator):
            schema = core_schema.no_info_after_validator_function(mark.function, schema)
        else:
            schema = _constrained(schema, mark.constraints)
    return schema


def _tagged_union(models: list[type[Model]]) -> CoreSchema:
    """The models of a union are told apart by a field named `type`, which is a Literal."""
    choices = {get_args(model.model_fields["type"].annotation)[0]: model.model_schema() for model in models}
    return core_schema.tagged_union_schema(choices, "type")


def _constrained(schema: Any, constraints: Constraints) -> Any:
    """Constraints belong to the innermost type, within `| None` and any validators."""
    if constraints and "schema" in schema:
        return schema | {"schema": _constrained(schema["schema"], constraints)}
    return schema | constraints
