"""Checks that each model, provider and thinking level that the config names exists."""

import re
from collections.abc import Iterator, Mapping

from acp_adapter.config.pool import PRIMARY, RESERVED, PoolMember
from acp_adapter.config.problems import Finding, listing
from acp_adapter.config.spelling.pool import SLOTS
from acp_adapter.config.tables import KeyPath
from acp_adapter.errors import did_you_mean
from acp_adapter.settings.models import Unresolved
from acp_adapter.settings.settings import Settings

Findings = Iterator[Finding]


def check_names(settings: Settings) -> Findings:
    yield from _models(settings)
    yield from settings.pool.findings()
    for member in settings.pool.members.values():
        yield from _member(settings, member)
    yield from _escalation_cycles(settings.pool.members)
    yield from _allowed_pairs(settings)
    yield from _effort(settings, ("thinking", "effort"), settings.file.thinking.effort)


def _models(settings: Settings) -> Findings:
    file = settings.file
    if file.default_model:
        yield from _resolves(settings, ("default_model",), file.default_model)
    for alias, model in file.models.items():
        yield from _is_provider(settings, ("models", alias, "provider"), model.provider)
        yield from _effort(settings, ("models", alias, "default_effort"), model.default_effort)
        for fallback in model.fallback:
            yield from _resolves(settings, ("models", alias, "fallback"), fallback)
        if alias in file.agents:
            yield Finding(("agents", alias), f'"{alias}" is also a model alias; rename one of them')


def _member(settings: Settings, member: PoolMember) -> Findings:
    if member.name in RESERVED:
        yield Finding(member.place, f'"{member.name}" is reserved for the main model; rename it')
    elif member.model not in settings.file.agents:
        yield from _resolves(settings, member.model_place, member.model, (SLOTS, member.model))
    elif member.fallback:
        yield Finding((*member.place, "fallback"), f'"{member.model}" is another agent, which cannot fall back')
    yield from _effort(settings, (*member.place, "effort"), member.effort)
    for fallback in member.fallback or ():
        yield from _resolves(settings, (*member.place, "fallback"), fallback)
    target = member.escalate_to
    if target and target not in RESERVED and target not in settings.pool.members and target not in settings.file.agents:
        yield from _resolves(settings, (*member.place, "escalate_to"), target, (SLOTS, target))


def _escalation_cycles(members: Mapping[str, PoolMember]) -> Findings:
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
    for place, pair in settings.pool.allow_list:
        if re.search(r":.+[,;\s]\S+:", pair):
            yield Finding(place, f'"{pair}" is more than one pair; make each an item of the list')
        elif pair in settings.allowed:
            yield from _is_provider(settings, place, settings.allowed[pair][0])
        else:
            yield Finding(place, f'"{pair}" is not provider:model{_as_pair(settings, pair)}')


def _as_pair(settings: Settings, text: str) -> str:
    for guess in (text, "".join(text.split()), text.replace("/", ":", 1)):
        if config := settings.registry.find(guess):
            return f'; did you mean "{config.pair}"?'
    return ""


def _resolves(settings: Settings, place: KeyPath, name: str, *rests_on: KeyPath) -> Findings:
    try:
        settings.registry.config(name)
    except Unresolved as failure:
        declared = (("models", name), ("agents", name), ("providers", name.partition(":")[0]))
        yield Finding(place, str(failure), (*declared, *rests_on))


def _is_provider(settings: Settings, place: KeyPath, name: str) -> Findings:
    try:
        settings.registry.check_provider(name)
    except Unresolved as failure:
        yield Finding(place, str(failure), (("providers", name),))


def _effort(settings: Settings, place: KeyPath, level: str | None) -> Findings:
    known = settings.known_efforts
    if level and level not in known and level != "on":  # "on" asks for the model's own default
        yield Finding(place, f'"{level}" is not a thinking level ({listing(known)}){did_you_mean(level, known)}')
