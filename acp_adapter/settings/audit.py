"""Whether the names in a well-shaped config mean anything. One fault gives one problem, and hides no other."""

from collections.abc import Iterator

from msgspec import Struct

from acp_adapter.config.parsed import ParsedConfig
from acp_adapter.config.problems import Location, Problem, dotted, listing
from acp_adapter.config.schema import PoolSection
from acp_adapter.errors import did_you_mean
from acp_adapter.settings.members import MODEL_VARIABLE, PRIMARY, RESERVED, Member, variable
from acp_adapter.settings.models import Unresolved
from acp_adapter.settings.settings import Settings


class Finding(Struct, frozen=True):
    place: Location
    message: str
    # If one of these has a fault of its own, this finding may be only its echo.
    rests_on: tuple[Location, ...] = ()

    def is_echo(self, shape: ParsedConfig) -> bool:
        return shape.lost(self.place) or any(map(shape.damaged, self.rests_on))

    @property
    def problem(self) -> Problem:
        return Problem(dotted(self.place), self.message)


Findings = Iterator[Finding]


def audit(settings: Settings) -> Findings:
    yield from _models(settings)
    yield from _pool_default(settings)
    yield from _pool_section(settings, "subagent", settings.file.subagent)
    if settings.pool.section == "secondary_model" or not settings.pool.members:
        yield from _pool_section(settings, "secondary_model", settings.file.secondary_model)
    for member in settings.pool.members.values():
        yield from _member(settings, member)
    yield from _escalation_cycles(settings)
    yield from _allowed_pairs(settings)
    yield from _effort(settings, ("thinking", "effort"), settings.file.thinking.effort)


def model_place(member: Member) -> Location:
    if member.place == ("secondary_model",) and variable(MODEL_VARIABLE):
        return (MODEL_VARIABLE,)
    return (*member.place, "model") if member.is_slot else member.place


def _models(settings: Settings) -> Findings:
    file = settings.file
    if file.default_model:
        yield from _resolves(settings, ("default_model",), file.default_model)
    for alias, model in file.models.items():
        yield from _is_provider(settings, ("models", alias, "provider"), model.provider)
        yield from _effort(settings, ("models", alias, "default_effort"), model.default_effort)
        for spare in model.fallback:
            yield from _resolves(settings, ("models", alias, "fallback"), spare)
        if alias in file.agents:
            yield Finding(("agents", alias), f'"{alias}" is also a model alias; rename one of them')


def _pool_default(settings: Settings) -> Findings:
    file, pool = settings.file, settings.pool
    place, names = (pool.section, "default_model"), listing(pool.members)
    if pool.default and pool.default not in pool.members:
        message = f'"{pool.default}" is not in the pool ({names}){did_you_mean(pool.default, pool.members)}'
        yield Finding(place, message, ((pool.section, "models", pool.default), ("subagent_models", pool.default)))
    if file.subagent.models and not file.subagent.default_model and not file.subagent_models:
        yield Finding(place, f"is required with a models table ({names})", (("subagent_models",),))
    if pool.force and not pool.default:
        yield Finding(place, "is required with force", (("subagent",), ("subagent_models",), ("secondary_model",)))
    marked = [name for name, slot in file.subagent_models.items() if slot.default]
    for name in marked[1:]:
        yield Finding(("subagent_models", name, "default"), f'"{marked[0]}" is already the default slot')


def _pool_section(settings: Settings, name: str, section: PoolSection) -> Findings:
    with_aliases = {model.provider for model in settings.file.models.values()}
    for provider in section.providers:
        is_idle = provider in settings.file.providers and settings.pool.members  # it may get aliases later
        if provider not in with_aliases and not is_idle:
            message = f'"{provider}" is not the provider of any alias{did_you_mean(provider, with_aliases)}'
            yield Finding((name, "providers"), message, (("models",),))
    for entry in section.models:
        if (member := settings.pool.members[entry]).is_slot:
            yield Finding(member.place, f'"{entry}" names both a slot and an entry of {name}.models; rename one')


def _member(settings: Settings, member: Member) -> Findings:
    if member.name in RESERVED:
        yield Finding(member.place, f'"{member.name}" is reserved for the main model; rename it')
    elif member.model not in settings.file.agents:
        yield from _resolves(settings, model_place(member), member.model, ("subagent_models", member.model))
    elif member.fallback:
        yield Finding((*member.place, "fallback"), f'"{member.model}" is another agent, which cannot fall back')
    yield from _effort(settings, (*member.place, "effort"), member.effort)
    for spare in member.fallback or ():
        yield from _resolves(settings, (*member.place, "fallback"), spare)
    target = member.escalate_to
    if target and target not in RESERVED and target not in settings.pool.members and target not in settings.file.agents:
        yield from _resolves(settings, (*member.place, "escalate_to"), target, ("subagent_models", target))


def _escalation_cycles(settings: Settings) -> Findings:
    members = settings.pool.members
    seen: set[str] = set()
    for start in members:
        path, name = [], start
        while name in members and name not in seen:
            seen.add(name)
            path.append(name)
            name = members[name].escalate_to or PRIMARY
        if name in path and name != PRIMARY:
            circle = " -> ".join([*path[path.index(name) :], name])
            yield Finding((*members[path[-1]].place, "escalate_to"), f"goes round in a circle ({circle})")


def _allowed_pairs(settings: Settings) -> Findings:
    for name, section in (("subagent", settings.file.subagent), ("subagents", settings.file.subagents)):
        for pair in section.allowed_models:
            if pair in settings.allowed:
                yield from _is_provider(settings, (name, "allowed_models"), settings.allowed[pair][0])
            else:
                yield Finding((name, "allowed_models"), f'"{pair}" is not provider:model{_as_pair(settings, pair)}')


def _as_pair(settings: Settings, text: str) -> str:
    for guess in (text, "".join(text.split()), text.replace("/", ":", 1)):
        if config := settings.registry.find(guess):
            return f'; did you mean "{config.pair}"?'
    return ""


def _resolves(settings: Settings, place: Location, name: str, *rests_on: Location) -> Findings:
    try:
        settings.registry.config(name)
    except Unresolved as failure:
        declared = (("models", name), ("agents", name), ("providers", name.partition(":")[0]))
        yield Finding(place, str(failure), (*declared, *rests_on))


def _is_provider(settings: Settings, place: Location, name: str) -> Findings:
    try:
        settings.registry.check_provider(name)
    except Unresolved as failure:
        yield Finding(place, str(failure), (("providers", name),))


def _effort(settings: Settings, place: Location, level: str | None) -> Findings:
    known = settings.known_efforts
    if level and level not in known and level != "on":  # Kimi Code's word for the model's own default
        yield Finding(place, f'"{level}" is not a thinking level ({listing(known)}){did_you_mean(level, known)}')
