"""Tells the page what a draft resolves to, from the settings that a session would use, so that it need not guess."""

from collections.abc import Callable
from contextlib import suppress

from acp_adapter.config.problems import dotted
from acp_adapter.config.spelling.places import key_places, pool_layout
from acp_adapter.config.tables import KeyPath, table_in
from acp_adapter.errors import Failure
from acp_adapter.jsontext import Json
from acp_adapter.settings.providers import NoKey
from acp_adapter.settings.settings import Settings
from acp_adapter.web.draft import DraftConfig
from acp_adapter.web.redact import public, public_url


def resolved(draft: DraftConfig, digest: Callable[[object], str]) -> Json:
    """`layout` says where the pool's settings go. A `subject` changes whenever a test's result no longer holds."""
    settings, pool = draft.settings, draft.settings.pool

    def entry(section: str, name: str) -> Json:
        used_by = [dotted(_without_index(use.place)) for use in draft.uses.get((section, name), ())]
        return {"used_by": used_by, "subject": digest(draft.tested_settings(section, name))}

    providers, models, agents = (table_in(draft.data, section) for section in ("providers", "models", "agents"))
    members = [{"name": each.name, "model": each.model, "place": each.place} for each in pool.members.values()]
    return {
        "providers": {name: entry("providers", name) | _provider(draft, name) for name in providers},
        "models": {name: entry("models", name) | _model(settings, name) for name in models},
        "agents": {name: entry("agents", name) for name in agents},
        "pool": {"default": pool.default, "members": members},
        "layout": pool_layout(pool, draft.view) | {"route": settings.file.subagent.route},
        "efforts": settings.known_efforts,
        "mcp_servers_in_use": list(settings.file.mcp_servers),
        "other_rules": _other_rules(draft),
        "next_step": _next_step(settings),
    }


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
