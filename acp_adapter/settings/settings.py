"""One reading of the config: everything that the rest of the program asks of it."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from acp_adapter.config.schema import ConfigFile, Mode
from acp_adapter.errors import Failure
from acp_adapter.events import Choice
from acp_adapter.providers.binding import Binding
from acp_adapter.providers.effort import COMMON, LEVELS, OFF, in_order
from acp_adapter.providers.presets import PRESETS
from acp_adapter.settings.members import PRIMARY, RESERVED, Member, is_derived, load_pool
from acp_adapter.settings.models import Model, Registry
from acp_adapter.settings.providers import NoKey

_SECRET_NAME = re.compile("(key|token|secret|auth|authorization|password|cookie)$", re.IGNORECASE)
_SHORTEST_SECRET = 8  # anything shorter is a placeholder, such as "ollama"


class Settings:
    def __init__(self, file: ConfigFile) -> None:
        self.file = file
        self.warnings: tuple[str, ...] = ()  # set by validation
        self.default_model = file.default_model
        self.registry = Registry(file)
        self.pool = load_pool(file)
        pairs = [*file.subagent.allowed_models, *file.subagents.allowed_models]
        self.allowed = {pair: parts for pair in pairs if (parts := self.registry.split(pair))}
        self._bindings: dict[tuple[str, str, str | None], Binding] = {}

    @property
    def default_mode(self) -> Mode:
        mode = self.file.default_permission_mode
        if self.file.default_plan_mode:
            return "plan"
        # Kimi Code's two names. Its "auto" has no exact match, so it gets the safer neighbour.
        return "default" if mode == "manual" else "accept-edits" if mode == "auto" else mode

    @cached_property
    def key_variables(self) -> frozenset[str]:
        configured = (provider.api_key_env for provider in self.file.providers.values() if provider.api_key_env)
        return frozenset(configured).union(*(preset.key_variables for preset in PRESETS.values()))

    @cached_property
    def secrets(self) -> frozenset[str]:
        file = self.file
        tables = [table for provider in file.providers.values() for table in (provider.env, provider.custom_headers)]
        tables += [table for server in file.mcp_servers.values() for table in (server.env, server.headers)]
        tables += [agent.env for agent in file.agents.values()]
        values = [value for table in tables for name, value in table.items() if _SECRET_NAME.search(name)]
        values += [table.api_key for section in (file.providers, file.models) for table in section.values()]
        values += [os.environ.get(variable, "") for variable in self.key_variables]
        bare = (value.strip().removeprefix("Bearer ") for value in values)
        return frozenset(value for value in bare if len(value) >= _SHORTEST_SECRET)

    @cached_property
    def models(self) -> tuple[Choice, ...]:
        """What can be the main model: every alias, and every pair that the config names, if it has its key."""
        named = [*self.file.models, *(member.model for member in self.pool.members.values()), *self.allowed]
        names = [name for name in named if not is_derived(name)]
        names = names if self.default_model in names else [self.default_model, *names]
        return tuple(_choice(model) for model in self._usable(names))

    @cached_property
    def named_models(self) -> list[str]:
        """`models`, and those that work may move to."""
        names = [choice.value for choice in self.models]
        names += [spare for model in self.file.models.values() for spare in model.fallback]
        for member in self.pool.members.values():
            names += [*(member.fallback or ()), member.escalate_to or ""]
        return names

    @cached_property
    def needs_catalog(self) -> bool:
        return any(model.needs_catalog for model in self._usable(self.named_models))

    @cached_property
    def offered(self) -> dict[str, None]:
        """The names that a subagent can be asked to run on, in the order in which they are listed."""
        pool = self.pool
        if pool.force and pool.default:
            return {pool.default: None}
        primary = [PRIMARY] if pool.follow_main or not pool.default else []
        return dict.fromkeys([*filter(None, [pool.default]), *pool.members, *self.allowed, *primary])

    @cached_property
    def known_efforts(self) -> tuple[str, ...]:
        tables = [*self.file.models.values(), *self.file.subagent_models.values(), self.file.secondary_model]
        tables += [model.overrides for model in self.file.models.values() if model.overrides]
        return in_order([*LEVELS, *(level for table in tables for level in table.support_efforts or ())])

    @cached_property
    def pool_efforts(self) -> tuple[str, ...]:
        """The common levels, and any other that a model on offer has."""
        levels = list(COMMON)
        for member in (self.member(name) for name in self.offered if name not in RESERVED):
            with suppress(Failure):
                levels += self.registry.model(member.model, member.patch).efforts
        return in_order(levels)

    def efforts(self, name: str) -> tuple[str, ...]:
        return self.registry.model(name).efforts

    def effort(self, name: str, wanted: str | None) -> str | None:
        return self.registry.model(name).effort(wanted or self._usual_effort)

    def member(self, name: str) -> Member:
        """The pool's member of this name, or else the plain model."""
        return self.pool.members.get(name) or Member(name=name, model=name)

    def allows(self, name: str) -> bool:
        return not self.allowed or self.registry.config(name).pair in self.allowed

    def collides(self, member: Member) -> bool:
        return bool(member.patch) and member.id in self.file.models

    def bind(self, name: str, wanted: str | None = None) -> Binding:
        """`name` is a binding's id: an alias, `provider:model`, or a patched slot's."""
        if is_derived(name) and name not in self.file.models:
            for slot in self.pool.members.values():
                if slot.id == name:
                    return self.bind_member(slot, wanted)
        return self.bind_member(Member(name=name, model=name), wanted)

    def bind_member(self, member: Member, wanted: str | None) -> Binding:
        if self.collides(member):
            raise Failure(collision(member))
        key = (member.name if member.place else "", member.model, wanted)
        if key not in self._bindings:
            self._bindings[key] = self._bind(member, wanted or self._usual_effort)
        return self._bindings[key]

    def fallback_of(self, member: Member) -> tuple[str, ...]:
        names = self.registry.config(member.model).fallback if member.fallback is None else member.fallback
        return tuple(name for name in dict.fromkeys(names) if name != member.model)

    def _bind(self, member: Member, wanted: str | None) -> Binding:
        spares = []
        for name in self.fallback_of(member):
            with suppress(NoKey):  # validation has warned of it
                spares.append(self.registry.model(name).bind(name, wanted))
        return self.registry.model(member.model, member.patch).bind(member.id, wanted, tuple(spares))

    @property
    def _usual_effort(self) -> str | None:
        return self.file.thinking.effort if self.file.thinking.enabled else OFF

    def _usable(self, names: list[str]) -> Iterator[Model]:
        for name in filter(None, dict.fromkeys(names)):
            with suppress(Failure):
                model = self.registry.model(name)
                model.provider.endpoint()
                yield model


def collision(slot: Member) -> str:
    return f'The slot "{slot.name}" is unavailable, because a model already has its id "{slot.id}". Rename one of them'


def _choice(model: Model) -> Choice:
    pair = model.config.pair
    return Choice(model.name, model.config.display_name or model.name, "" if pair == model.name else pair)
