"""The models that a config puts to use, and whether each can be called, is allowed, and has the price it needs."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

from msgspec import Struct

from acp_adapter.config.problems import Location
from acp_adapter.errors import Failure
from acp_adapter.settings.audit import Finding, Findings, model_place
from acp_adapter.settings.members import PRIMARY, RESERVED, Member
from acp_adapter.settings.providers import SHELL_HINT, NoKey, UnusableProvider
from acp_adapter.settings.settings import Settings, collision


class Use(Struct, frozen=True):
    place: Location
    member: Member
    role: Literal["main", "pool", "allowed"]
    is_fallback: bool = False


class Uses:
    """`keyless` and `warnings` fill up as `findings` is read."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.all = [use for first in self._first_choices() for use in self._with_fallback(first)]
        self.keyless: dict[str, Finding] = {}  # by provider: the first use that needs its key
        self._told: set[str] = set()  # a provider's fault is reported at its first use
        self.warnings = [f"{collision(slot)}." for slot in settings.pool.members.values() if settings.collides(slot)]

    def findings(self) -> Findings:
        for use in self.all:
            yield from self._is_callable(use)
        yield from self._are_allowed()
        yield from self._are_priced()

    def _first_choices(self) -> Iterator[Use]:
        settings = self._settings
        yield Use(("default_model",), _plain(settings.default_model), "main")
        for member in settings.pool.members.values():
            yield Use(model_place(member), member, "pool")
            if (target := member.escalate_to) and target not in settings.pool.members and target not in RESERVED:
                yield Use((*member.place, "escalate_to"), _plain(target), "pool")
        for name, section in (("subagent", settings.file.subagent), ("subagents", settings.file.subagents)):
            pairs = (pair for pair in section.allowed_models if pair in settings.allowed)
            yield from (Use((name, "allowed_models"), _plain(pair), "allowed") for pair in pairs)

    def _with_fallback(self, use: Use) -> Iterator[Use]:
        """Without what does not resolve, which the audit reports, and without other agents."""
        member = use.member
        if self._resolves(member.model):
            yield use
            owner = ("models", member.model) if member.fallback is None else member.place
            spares = filter(self._resolves, self._settings.fallback_of(member))
            yield from (Use((*owner, "fallback"), _plain(spare), use.role, is_fallback=True) for spare in spares)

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
            elif str(failure) not in self._told:
                self._told.add(str(failure))
                yield finding

    def _are_allowed(self) -> Findings:
        file, allowed = self._settings.file, self._settings.allowed
        malformed = [
            pair for pair in file.subagent.allowed_models + file.subagents.allowed_models if pair not in allowed
        ]
        for use in self.all if allowed else ():
            name, config = use.member.model, self._settings.registry.config(use.member.model)
            was_meant = any(text == name or text.strip().endswith(config.model) for text in malformed)
            if use.role == "pool" and not self._settings.allows(name) and not was_meant:
                lists = (("subagent", "allowed_models"), ("subagents", "allowed_models"))
                yield Finding(use.place, f'"{name}" is not allowed; add "{config.pair}" to allowed_models', lists)

    def _are_priced(self) -> Findings:
        settings, budget = self._settings, self._settings.file.budget
        if budget.session_usd is None and budget.subagent_usd is None:
            return
        cap = "session_usd" if budget.session_usd else "subagent_usd"
        for use in self.all:
            if (budget.session_usd or use.role != "main" or PRIMARY in settings.offered) and self._lacks_price(use):
                name = use.member.model
                advice = f"set models.{name}.price" if name in settings.file.models else "give it an alias with a price"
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


def _plain(name: str) -> Member:
    return Member(name=name, model=name)
