"""One version of the config, with the answers that the rest of the program needs from it."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property

from acp_adapter.config.pool import PRIMARY, RESERVED, PoolMember, is_derived
from acp_adapter.config.schema import ConfigFile, Mode, PermissionRule
from acp_adapter.config.spelling.pool import Pool
from acp_adapter.errors import Failure
from acp_adapter.events import Choice
from acp_adapter.providers.binding import Binding
from acp_adapter.providers.families import COMMON, LEVELS, OFF, in_order
from acp_adapter.providers.key_command import KeyCommand
from acp_adapter.providers.presets import PRESETS
from acp_adapter.settings.models import Model, ModelRegistry
from acp_adapter.settings.providers import NoKey
from acp_adapter.settings.secrets import McpTokens, bare_secrets, secrets_in

_TOOLS_BY_EFFECT = (("Bash",), ("FetchURL",), ("Edit", "Write"), ("Read", "Grep", "Glob", "Edit"))


class Settings:
    """Holds the validated `file`, its `pool`, and the `registry` that resolves a model's name."""

    def __init__(self, file: ConfigFile, key_commands: dict[str, KeyCommand]) -> None:
        """`key_commands` is shared with earlier versions of the config, and gains this one's commands."""
        self.file, self.key_commands = file, key_commands
        for provider in file.providers.values():
            if line := provider.api_key_command:
                key_commands.setdefault(line, KeyCommand(line))
        self.warnings: tuple[str, ...] = ()  # set by validation
        self.mcp_tokens = McpTokens()  # The source shares one among all versions.
        self.default_model = file.default_model
        self.registry = ModelRegistry(file, key_commands)
        self.pool = Pool(file)
        self.allowed = {pair: parts for _, pair in self.pool.allow_list if (parts := self.registry.split(pair))}
        self.revision = 0  # It counts the times that new facts were learned.
        self._bindings: dict[tuple[str, str, str | None], Binding] = {}

    @property
    def default_mode(self) -> Mode:
        return "plan" if self.file.default_plan_mode else self.file.default_permission_mode

    @cached_property
    def rules(self) -> list[PermissionRule]:
        """The permission rules. What no tool may do is also denied to checks, worktrees and other agents."""
        off = [tools[0] for tools in _TOOLS_BY_EFFECT if not any(map(self.file.tools.allows, tools))]
        return [*self.file.permission.rules, *(PermissionRule(decision="deny", pattern=tool) for tool in off)]

    @cached_property
    def key_variables(self) -> frozenset[str]:
        configured = (provider.api_key_env for provider in self.file.providers.values() if provider.api_key_env)
        return frozenset(configured).union(*(preset.key_variables for preset in PRESETS.values()))

    @property
    def secrets(self) -> frozenset[str]:
        return self._written_secrets.union(
            self.mcp_tokens.current(), *(command.printed for command in self.key_commands.values())
        )

    @cached_property
    def _written_secrets(self) -> frozenset[str]:
        file = self.file
        tables = [table for provider in file.providers.values() for table in (provider.env, provider.custom_headers)]
        tables += [table for server in file.mcp_servers.values() for table in (server.env, server.headers)]
        tables += [agent.env for agent in file.agents.values()]
        values = [table.api_key for section in (file.providers, file.models) for table in section.values()]
        values += [os.environ.get(variable, "") for variable in self.key_variables]
        return bare_secrets(values).union(*map(secrets_in, tables))

    @cached_property
    def models(self) -> tuple[Choice, ...]:
        """What can be the main model: every alias, and every pair that the config names, if it has its key."""
        named = [*self.file.models, *(member.model for member in self.pool.members.values()), *self.allowed]
        names = [name for name in named if not is_derived(name)]
        names = names if self.default_model in names else [self.default_model, *names]
        return tuple(_choice(model) for model in self.usable(names))

    @cached_property
    def named_models(self) -> list[str]:
        """The names in `models`, and those of every fallback and escalation."""
        names = [choice.value for choice in self.models]
        names += [name for model in self.file.models.values() for name in model.fallback]
        for member in self.pool.members.values():
            names += [*(member.fallback or ()), member.escalate_to or ""]
        return names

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
        tables = [table for model in self.file.models.values() for table in (model, model.overrides) if table]
        declared = [level for table in tables for level in table.support_efforts or ()]
        return in_order([*LEVELS, *declared, *self.pool.declared_efforts])

    @cached_property
    def pool_efforts(self) -> tuple[str, ...]:
        """The common levels, and any other that a model on offer has."""
        levels = list(COMMON)
        for member in (self.member(name) for name in self.offered if name not in RESERVED):
            with suppress(Failure):
                levels += self.registry.model(member.model, member.patch).efforts.value
        return in_order(levels)

    def efforts(self, name: str) -> tuple[str, ...]:
        return self.registry.model(name).efforts.value

    def effort(self, name: str, wanted: str | None) -> str | None:
        return self.registry.model(name).effort(wanted or self._usual_effort)

    def member(self, name: str) -> PoolMember:
        """The pool's member of this name, or else the plain model."""
        return self.pool.members.get(name) or PoolMember.plain(name)

    def allows(self, name: str) -> bool:
        return not self.allowed or self.registry.config(name).pair in self.allowed

    def collides(self, member: PoolMember) -> bool:
        return bool(member.patch) and member.id in self.file.models

    def bind(self, name: str, wanted: str | None = None) -> Binding:
        """`name` is a binding's id: an alias, `provider:model`, or a patched slot's."""
        if is_derived(name) and name not in self.file.models:
            for slot in self.pool.members.values():
                if slot.id == name:
                    return self.bind_member(slot, wanted)
        return self.bind_member(PoolMember.plain(name), wanted)

    def bind_member(self, member: PoolMember, wanted: str | None) -> Binding:
        if self.collides(member):
            raise Failure(collision(member))
        key = (member.name if member.place else "", member.model, wanted)
        if key not in self._bindings:
            self._bindings[key] = self._bind(member, wanted or self._usual_effort)
        return self._bindings[key]

    def take_up_new_facts(self) -> None:
        """Make later bindings use facts that have just been saved in the cache."""
        self._bindings.clear()
        self.revision += 1

    def fallback_of(self, member: PoolMember) -> tuple[str, ...]:
        names = self.registry.config(member.model).fallback if member.fallback is None else member.fallback
        return tuple(name for name in dict.fromkeys(names) if name != member.model)

    def _bind(self, member: PoolMember, wanted: str | None) -> Binding:
        fallbacks = []
        for name in self.fallback_of(member):
            with suppress(NoKey):  # validation has warned of it
                fallbacks.append(self.registry.model(name).bind(name, wanted))
        return self.registry.model(member.model, member.patch).bind(member.id, wanted, tuple(fallbacks))

    @property
    def _usual_effort(self) -> str | None:
        return self.file.thinking.effort if self.file.thinking.enabled else OFF

    def usable(self, names: Iterable[str]) -> Iterator[Model]:
        """Those of these models that can be called."""
        for name in filter(None, dict.fromkeys(names)):
            with suppress(Failure):
                model = self.registry.model(name)
                model.provider.endpoint()
                yield model


def collision(slot: PoolMember) -> str:
    return f'The slot "{slot.name}" is unavailable, because a model already has its id "{slot.id}". Rename one of them'


def _choice(model: Model) -> Choice:
    pair = model.config.pair
    return Choice(model.name, model.config.display_name or model.name, "" if pair == model.name else pair)
