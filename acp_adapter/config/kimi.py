"""Translates Kimi Code's spellings into ours, so that nothing that runs a session has to know them."""

from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from acp_adapter.config.problems import KeyPath
from acp_adapter.config.schema import ProviderConfig
from acp_adapter.jsontext import Json

_KEYS = ("api_key", "api_key_env", "api_key_command")
_RULE_LISTS = ("rules", "deny", "allow", "ask")
_MODES = {"manual": "default", "auto": "accept-edits"}  # "auto" has no exact match, so it gets the safer neighbour
_TOOLS = {"Shell": "Bash", **dict.fromkeys(("TaskList", "TaskOutput", "TaskStop"), "Job")}
_DANGEROUS = "Bash({rm -r*,rm -?r*,rm -?[a-z]r*,rm * -r*,rm * --recursive*,shutdown *,reboot *,poweroff *,mkfs*,dd *})"
# Older names, as (section, key), and the keys of ours that they stand for.
_RENAMED = {
    ("loop_control", "max_steps_per_run"): ("loop_control", "max_steps_per_turn"),
    ("loop_control", "max_retries_per_step"): ("loop_control", "max_attempts_per_step"),
    ("swarm", "timeout_ms"): ("subagent", "timeout_ms"),
}
_TUNING = {"reasoning_key", "adaptive_thinking", "off_effort"}
# Keys that mean nothing here, by section. They would otherwise be taken for typing mistakes.
UNUSED_KEYS = {
    "permission": {"scope", "reason"},
    "services": {"services"},
    "providers": {"search_url", "feedback_url"},
    **dict.fromkeys(("models", "subagent_models", "secondary_model"), _TUNING),
}
# The names of the key and the URL in [providers.x.env], by the provider's type or else its id.
ENV_NAMES = {
    "openai": ("OPENAI_API_KEY", "OPENAI_BASE_URL"),
    "anthropic": ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"),
    **dict.fromkeys(("kimi", "moonshot"), ("KIMI_API_KEY", "KIMI_BASE_URL")),
    **dict.fromkeys(("google-genai", "google"), ("GOOGLE_API_KEY", "GOOGLE_GEMINI_BASE_URL")),
}


def normalise(written: Json) -> Json:
    """The config in our spelling. A value of the wrong type is passed on, for the schema to refuse."""
    data = dict(written)
    registries, default_provider = data.pop("provider_registries", None), data.pop("default_provider", None)
    providers = {name: _provider(table, registries) for name, table in table_in(data, "providers").items()}
    if models := table_in(data, "models"):
        data["models"] = {alias: _model(table, default_provider, providers) for alias, table in models.items()}
    if providers and isinstance(data.get("providers", {}), dict):
        data["providers"] = providers
    if permission := table_in(data, "permission"):
        others = {key: value for key, value in permission.items() if key not in _RULE_LISTS}
        data["permission"] = others | {"rules": list(rules_by_place(written).values())}
    if _take(data, "permission", "dangerous_command_guard"):
        _add_rule(data, "ask", _DANGEROUS)
    if mode := _MODES.get(str(data.get("default_permission_mode"))):
        data["default_permission_mode"] = mode
    thinks, thinking_mode = data.pop("default_thinking", True), _take(data, "thinking", "mode")
    if not thinks or thinking_mode == "off":
        _set_default(data, "thinking", "enabled", False)
    for key, names in table_in(written, "tools").items():
        if isinstance(names, list):
            if key == "disabled" and "ReadMediaFile" in names:  # Our Read opens images too.
                _add_rule(data, "deny", "Read(*.{png,jpg,jpeg,gif,webp})")
                names = [name for name in names if name != "ReadMediaFile"]
            data["tools"] = data["tools"] | {key: [_TOOLS.get(str(name), name) for name in names]}
    for theirs, ours in _RENAMED.items():
        if value := _take(data, *theirs):
            _set_default(data, *ours, value)
    return data


def env_names(provider: str, kind: str | None) -> tuple[str, str]:
    """The names in a provider's `env` that hold its key and its URL."""
    return ENV_NAMES.get(kind or provider, ENV_NAMES["openai"])


def with_env_applied(name: str, provider: ProviderConfig) -> ProviderConfig:
    """Fill in the key and the URL from `env`. They are checked only if the provider is used."""
    if not provider.env:
        return provider
    key, url = (provider.env.get(each, "") for each in env_names(name, provider.type))
    key = provider.api_key or ("" if provider.api_key_env or provider.api_key_command else key)
    return provider.model_copy(update={"api_key": key, "base_url": provider.base_url or url})


def rules_by_place(written: Json) -> dict[KeyPath, Any]:
    """Each rule by the place where it is written: [[permission.rules]], then the lists named after a decision."""
    rules: dict[KeyPath, Any] = {}
    for name in _RULE_LISTS:
        rows = table_in(written, "permission").get(name, [])
        for index, row in enumerate(rows if isinstance(rows, list) else [rows]):
            rules["permission", name, index] = _rule(row, name) if isinstance(row, dict) else row
    return rules


def table_in(parent: object, name: str) -> Json:
    value = parent.get(name) if isinstance(parent, dict) else None
    return value if isinstance(value, dict) else {}


def _take(data: Json, section: str, key: str) -> Any:
    """Remove a value, and its section if that is then empty. The section itself is not changed in place."""
    if key not in (table := table_in(data, section)):
        return None
    del data[section]
    if rest := {name: value for name, value in table.items() if name != key}:
        data[section] = rest
    return table[key]


def _set_default(data: Json, section: str, key: str, value: object) -> None:
    if isinstance(table := data.get(section, {}), dict):
        data[section] = {key: value} | table


def _add_rule(data: Json, decision: str, pattern: str) -> None:
    if isinstance(table := data.get("permission", {}), dict):
        data["permission"] = table | {"rules": [*table.get("rules", ()), {"decision": decision, "pattern": pattern}]}


def _provider(table: object, registries: object) -> object:
    """kimi-cli has its own names for two types. A provider that was imported from a registry has its key there."""
    if not isinstance(table, dict):
        return table
    if table.get("type") in ("openai_legacy", "gemini", "google_genai"):
        table = table | {"type": "openai" if table["type"] == "openai_legacy" else "google-genai"}
    if not (registry := table_in(registries, str(table.get("registry")))):
        return table
    keys = {} if any(map(table.get, _KEYS)) else {key: registry[key] for key in _KEYS if key in registry}
    return {key: value for key, value in table.items() if key != "registry"} | keys


def _model(table: object, default_provider: object, providers: Json) -> object:
    """A model that has only a URL of its own gets an empty provider, named after the host."""
    if not isinstance(table, dict):
        return table
    model = dict(table)
    for ours, theirs in (("provider", "provider_id"), ("model", "name")):
        if ours not in model and theirs in model:
            model[ours] = model.pop(theirs)
    if default_provider:
        model.setdefault("provider", default_provider)
    with suppress(ValueError):
        if "provider" not in model and (host := urlsplit(str(model.get("base_url", "")).strip()).hostname):
            model["provider"] = host
            providers.setdefault(host, {})
    return model


def _rule(row: Json, list_name: str) -> Json:
    rule = dict(row) if list_name == "rules" else row | {"decision": list_name}
    glob = rule.get("match", rule.get("pattern", ""))
    if isinstance(rule.get("tool"), str) and isinstance(glob, str):
        rule.pop("match", None)
        rule["pattern"] = f"{rule.pop('tool')}({glob})" if glob else rule.pop("tool")
    return rule
