"""Checks that each model in use can be called, is allowed, and has a price if a budget needs one."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

from msgspec import Struct

from acp_adapter.config.pool import PRIMARY, RESERVED, PoolMember
from acp_adapter.config.problems import Finding
from acp_adapter.config.spelling.pool import ALLOW_LISTS
from acp_adapter.config.tables import KeyPath
from acp_adapter.errors import Failure
from acp_adapter.settings.name_checks import Findings
from acp_adapter.settings.providers import SHELL_HINT, NoKey, UnusableProvider
from acp_adapter.settings.settings import Settings, collision


class Use(Struct, frozen=True):
    """One place where the config puts a model to use."""

    place: KeyPath
    member: PoolMember
    role: Literal["main", "pool", "allowed"]
    is_fallback: bool = False


class ModelChecks:
    """The checks of every model in use. `keyless` and `warnings` are complete once `findings` has been read."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._uses = [use for first in self._first_choices() for use in self._with_fallback(first)]
        self.keyless: dict[str, Finding] = {}  # by provider: the first use that needs its key
        self._reported: set[str] = set()  # a provider's fault is reported at its first use
        self.warnings = [f"{collision(slot)}." for slot in settings.pool.members.values() if settings.collides(slot)]
        self.warnings += settings.pool.warnings()

    def findings(self) -> Findings:
        for use in self._uses:
            yield from self._is_callable(use)
        yield from self._are_allowed()
        yield from self._are_priced()

    def _first_choices(self) -> Iterator[Use]:
        settings = self._settings
        yield Use(("default_model",), PoolMember.plain(settings.default_model), "main")
        for member in settings.pool.members.values():
            yield Use(member.model_place, member, "pool")
            if (target := member.escalate_to) and target not in settings.pool.members and target not in RESERVED:
                yield Use((*member.place, "escalate_to"), PoolMember.plain(target), "pool")
        for place, pair in settings.pool.allow_list:
            if pair in settings.allowed:
                yield Use(place, PoolMember.plain(pair), "allowed")

    def _with_fallback(self, use: Use) -> Iterator[Use]:
        """The use and its fallbacks, less other agents and the unknown names, which `check_names` reports."""
        member = use.member
        if self._resolves(member.model):
            yield use
            owner = ("models", member.model) if member.fallback is None else member.place
            names = filter(self._resolves, self._settings.fallback_of(member))
            yield from (Use((*owner, "fallback"), PoolMember.plain(name), use.role, is_fallback=True) for name in names)

    def _resolves(self, name: str) -> bool:
        config = self._settings.registry.find(name)
        return config is not None and self._settings.registry.has_provider(config.provider)

    def _is_callable(self, use: Use) -> Findings:
        name = use.member.model
        provider = self._settings.registry.config(name).provider
        try:
            self._settings.registry.model(name).provider.endpoint()
        except UnusableProvider as failure:
            finding = Finding(use.place, f'"{name}" cannot run, because {failure}', (("providers", provider),))
            if use.role == "allowed" or (use.is_fallback and isinstance(failure, NoKey)):
                self.warnings.append(f"{finding.problem}.")  # the session can do without it
            elif isinstance(failure, NoKey):
                hinted = Finding(use.place, f"{finding.message}. {SHELL_HINT}", finding.rests_on)
                self.keyless.setdefault(provider, hinted)
            elif str(failure) not in self._reported:
                self._reported.add(str(failure))
                yield finding

    def _are_allowed(self) -> Findings:
        allowed = self._settings.allowed
        malformed = [pair for _, pair in self._settings.pool.allow_list if pair not in allowed]
        for use in self._uses if allowed else ():
            name, config = use.member.model, self._settings.registry.config(use.member.model)
            was_meant = any(text == name or text.strip().endswith(config.model) for text in malformed)
            if use.role == "pool" and not self._settings.allows(name) and not was_meant:
                yield Finding(use.place, f'"{name}" is not allowed; add "{config.pair}" to allowed_models', ALLOW_LISTS)

    def _are_priced(self) -> Findings:
        settings, budget = self._settings, self._settings.file.budget
        if budget.session_usd is None and budget.subagent_usd is None:
            return
        cap = "session_usd" if budget.session_usd else "subagent_usd"
        for use in self._uses:
            if (budget.session_usd or use.role != "main" or PRIMARY in settings.offered) and self._lacks_price(use):
                name = use.member.model
                advice = f"set models.{name}.price" if name in settings.file.models else "give it an alias with a price"
                if settings.registry.model(name).provider.lists_prices:
                    advice += ", or fetch the provider's prices with `acp-adapter check --live` and restart"
                rests_on = (("models", name, "price"), ("models", name, "overrides"), (*use.member.place, "price"))
                yield Finding(
                    ("budget", cap), f'cannot be kept, because "{name}" has no known price; {advice}', rests_on
                )
        for member in settings.pool.members.values():
            if member.model in settings.file.agents:
                self.warnings.append(f'budget.{cap} counts the agent "{member.model}" only if it reports its cost.')

    def _lacks_price(self, use: Use) -> bool:
        with suppress(Failure):
            return self._settings.registry.model(use.member.model, use.member.patch).price is None
        return False  # it cannot run at all
