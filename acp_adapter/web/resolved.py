"""Tells the page what a draft resolves to, from the settings that a session would use, so that it need not guess."""

from collections.abc import Callable
from contextlib import suppress

from acp_adapter.config.pool import PoolMember
from acp_adapter.config.problems import dotted
from acp_adapter.config.spelling.normalise import normalise
from acp_adapter.config.spelling.places import key_places, pool_layout
from acp_adapter.config.tables import KeyPath, table_in
from acp_adapter.errors import Failure
from acp_adapter.jsontext import Json
from acp_adapter.settings.providers import NoKey
from acp_adapter.settings.settings import Settings
from acp_adapter.web.draft import DraftConfig
from acp_adapter.web.redact import public, public_url

_UNTESTED = ("price", "fallback", "display_name")


def resolved(draft: DraftConfig, digest: Callable[[object], str]) -> Json:
    """`layout` says where the pool's settings go. A `subject` changes whenever a test's result no longer holds."""
    settings, pool, config = draft.settings, draft.settings.pool, normalise(draft.data)

    def section(name: str, describe: Callable[[str], Json]) -> Json:
        return {
            entry: describe(entry)
            | {
                "used_by": [dotted(_without_index(use.place)) for use in draft.uses.get((name, entry), ())],
                "subject": digest(tested_settings(config, name, entry)),
            }
            for entry in table_in(draft.data, name)
        }

    return {
        "providers": section("providers", lambda name: _provider(draft, name)),
        "models": section("models", lambda name: _model(settings, name)),
        "agents": section("agents", lambda _: {}),
        "pool": {"default": pool.default, "members": list(map(_member, pool.members.values()))},
        "layout": pool_layout(pool, draft.view) | {"route": settings.file.subagent.route},
        "efforts": settings.known_efforts,
        "mcp_servers_in_use": list(settings.file.mcp_servers),
        "other_rules": _other_rules(draft),
        "next_step": _next_step(settings),
    }


def tested_settings(config: Json, section: str, name: str) -> object:
    """All that the outcome of a provider's or a model's test depends on. `config` is in our spelling."""
    table = table_in(config, section, name)
    if section != "models":
        return sorted(table.items())
    own = sorted((key, value) for key, value in table.items() if key not in _UNTESTED)
    return own, tested_settings(config, "providers", str(table.get("provider"))), config.get("thinking")


def _provider(draft: DraftConfig, name: str) -> Json:
    places = key_places(table_in(draft.data, "providers", name), with_registry=True)
    facts: Json = {"key_places": list(places), "key": None}
    try:
        provider = draft.settings.registry.provider(name)
        facts |= {"url": public_url(provider.url), "type": provider.type or "openai"}
        endpoint = provider.endpoint()
        stored = draft.settings.file.providers[name].api_key if name in draft.settings.file.providers else ""
        facts["key"] = (
            "command" if endpoint.key_command else "file" if stored else "variable" if endpoint.api_key else None
        )
    except Failure as failure:
        facts["key"] = "missing" if isinstance(failure, NoKey) else None
    return facts


def _model(settings: Settings, name: str) -> Json:
    if not (config := settings.file.models.get(name)):
        return {}
    facts: Json = {"provider": config.provider, "model": config.model}
    with suppress(Failure):
        model = settings.registry.model(name)
        facts |= {"url": public_url(model.provider.url), "window": model.window, "price": model.price}
    return facts


def _member(member: PoolMember) -> Json:
    return {"name": member.name, "model": member.model, "place": member.place}


def _other_rules(draft: DraftConfig) -> list[Json]:
    """The rules in force that come from somewhere other than [[permission.rules]]."""
    written = table_in(draft.data, "permission").get("rules")
    others = draft.settings.rules[len(written) if isinstance(written, list) else 0 :]
    rules: list[Json] = public({"permission": {"rules": [rule.model_dump() for rule in others]}})["permission"]["rules"]
    return rules


def _next_step(settings: Settings) -> str:
    """What a config that cannot start a session yet needs first."""
    if main := settings.registry.find(settings.default_model):
        return f"The main model has no key yet. Give one to its provider, {main.provider}, on the Models tab."
    if settings.file.models:
        return "Choose the main model, at the end of the Models tab."
    if settings.file.providers:
        return "Add a model on the Models tab. The first one becomes the main model."
    return "Add a provider with its key, then a model. You can save after each step."


def _without_index(place: KeyPath) -> KeyPath:
    return place[:-1] if isinstance(place[-1], int) else place
