"""Our `Model` accepts, converts and refuses just what pydantic's `BaseModel` does with the same fields."""

import random
from functools import cache, reduce
from importlib import import_module
from operator import or_
from types import NoneType, UnionType
from typing import Annotated, Literal, Union, get_args, get_origin

import pydantic
import pytest

from acp_adapter.config.schema import ConfigFile, ProviderConfig
from protocol_schemas import model, requests

JUNK = [None, True, 0, -1, 7, 10**16, 1.5, float("nan"), "", " A ", "3", "/x", "https://h/v1", "Bash(!a)", [], {}, [0]]


def descendants(base):
    return [found for child in base.__subclasses__() for found in (child, *descendants(child))]


@cache
def in_pydantic(ours):
    fields = {
        name: (
            translated(field.annotation),
            pydantic.Field(
                field.default, alias=ours.model_key(name), validate_default=field.validate_default, **field.constraints
            ),
        )
        for name, field in ours.model_fields.items()
    }
    config = dict(ours.model_config)
    config["extra"] = config.pop("extra_fields_behavior", "ignore")
    validators = {"check": pydantic.model_validator(mode="after")(ours.model_check)}
    if issubclass(ours, requests.Incoming):
        validators["nulls"] = pydantic.model_validator(mode="before")(staticmethod(requests.without_nulls))
    return pydantic.create_model(ours.__name__, __config__=config, __validators__=validators, **fields)


def translated(part):
    origin, inner = get_origin(part), get_args(part)
    if isinstance(part, model.FieldInfo):
        return pydantic.Field(**part.constraints)
    if isinstance(part, model.AfterValidator | model.BeforeValidator):
        return getattr(pydantic, type(part).__name__)(lambda value: part.function(value))
    if origin in (Union, UnionType):
        union = reduce(or_, map(translated, inner))
        return union if NoneType in inner else Annotated[union, pydantic.Field(discriminator="type")]
    if origin in (Annotated, list, dict):
        return origin[tuple(map(translated, inner))]
    return in_pydantic(part) if is_model(part) else part


def is_model(kind):
    return isinstance(kind, type) and issubclass(kind, model.Model)


def sample(kind, rng, noise):
    """Input of about the right shape."""
    origin, inner = get_origin(kind), get_args(kind)
    if rng.random() < noise:
        return rng.choice(JUNK)
    if is_model(kind):
        fields = [item for item in kind.model_fields.items() if rng.random() < (0.95 if item[1].is_required() else 0.3)]
        given = {kind.model_key(name): sample(field.annotation, rng, noise) for name, field in fields}
        return given | ({"unknown": 1} if rng.random() < noise else {})
    if origin is Literal:
        return rng.choice(inner)
    if origin is list:
        return [sample(inner[0], rng, noise) for _ in range(rng.randrange(3))]
    if origin is dict:
        return {rng.choice(["a", "b c"]): sample(inner[1], rng, noise)}
    if origin:
        return sample(inner[0] if origin is Annotated else rng.choice(inner), rng, noise)
    return rng.choice([value for value in JUNK if type(value) is kind] or JUNK)


def outcome(kind, data):
    try:
        valid = kind.model_validate(data)
    except pydantic.ValidationError as error:
        return [(each["type"], each["loc"], each["msg"]) for each in error.errors()]
    return repr((valid.model_dump(), valid.model_dump(exclude_unset=True)))


def test_every_model_gives_the_values_and_errors_that_pydantic_gives():
    for module in ("acp_adapter.sessions.main_agent", "acp_adapter.subagents.tools"):  # They bring in every tool.
        import_module(module)
    rng, accepted, models = random.Random(1), 0, list(dict.fromkeys(descendants(model.Model)))
    for ours in models:
        for noise in (0, 0.05, 0.3) * 20:
            data = sample(ours, rng, noise)
            found = outcome(ours, data)
            assert found == outcome(in_pydantic(ours), data), (ours, data)
            accepted += isinstance(found, str)
    assert len(models) > 40
    assert accepted > 15 * len(models)


def test_a_model_is_immutable_shares_no_default_and_shows_no_key():
    provider = ProviderConfig(api_key="secret")
    with pytest.raises(AttributeError):
        provider.api_key = ""
    changed = provider.model_copy(update={"type": "openai"})
    assert (provider.type, changed.api_key, changed.model_fields_set) == (None, "secret", {"api_key", "type"})
    assert changed != provider == ProviderConfig.model_construct(api_key="secret")
    assert "secret" not in repr(changed)
    for make in (ConfigFile, ConfigFile.model_construct):
        assert make().models is not make().models
