"""Translates the keys of Kimi Code and other agents into ours. A value of the wrong type is left to the schema."""

from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from typing import Any
from urllib.parse import urlsplit

from acp_adapter.config.schema import ProviderConfig
from acp_adapter.config.tables import KeyPath, matches, table_in, value_at
from acp_adapter.jsontext import Json

PROVIDER_KEYS = ("api_key", "api_key_env", "api_key_command")
# Each of these keys stands for one of ours, where ours is absent.
_SYNONYMS = {
    "models.*.provider_id": "models.*.provider",
    "models.*.name": "models.*.model",
    "mcp_servers.*.type": "mcp_servers.*.transport",
    "mcp_servers.*.http_headers": "mcp_servers.*.headers",
    "loop_control.max_steps_per_run": "loop_control.max_steps_per_turn",
    "loop_control.max_retries_per_step": "loop_control.max_attempts_per_step",
    "swarm.timeout_ms": "subagent.timeout_ms",
}
_RULE_LISTS = ("rules", "deny", "allow", "ask")
_TYPES = {"openai_legacy": "openai", "gemini": "google-genai", "google_genai": "google-genai"}
_MODES = {"manual": "default", "auto": "accept-edits"}  # "auto" has no exact match, so it gets the safer neighbour
_TOOLS = {"Shell": "Bash", **dict.fromkeys(("TaskList", "TaskOutput", "TaskStop"), "Job")}
_DANGEROUS = "Bash({rm -r*,rm -?r*,rm -?[a-z]r*,rm * -r*,rm * --recursive*,shutdown *,reboot *,poweroff *,mkfs*,dd *})"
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
    """A copy of the config in our spelling."""
    data = with_our_keys(written)
    if data.get("swarm") == {}:
        del data["swarm"]
    if mode := _MODES.get(str(data.get("default_permission_mode"))):
        data["default_permission_mode"] = mode
    thinks, thinking_mode = data.pop("default_thinking", True), table_in(data, "thinking").pop("mode", None)
    if not thinks or thinking_mode == "off":
        _section(data, "thinking").setdefault("enabled", False)
    _translate_providers(data)
    _translate_models(data)
    _translate_permissions(data)
    return data


def with_our_keys(written: Json) -> Json:
    """A copy of the config in which each synonym has given way to our key."""
    data = deepcopy(written)
    for theirs, ours in synonyms_in(written):
        move(data, theirs, ours)
    return data


def synonyms_in(written: Json) -> Iterator[tuple[KeyPath, KeyPath]]:
    """The place of each synonym that counts, and the place that it stands for."""
    for their_pattern, our_pattern in _SYNONYMS.items():
        for theirs, _ in matches(written, their_pattern):
            ours = tuple(step if key == "*" else key for step, key in zip(theirs, our_pattern.split("."), strict=True))
            if value_at(written, *ours) is None:
                yield theirs, ours


def move(data: Json, old: KeyPath, new: KeyPath) -> None:
    """Moves a value within its table or to another section, if it is there and nothing is in the way."""
    if old[-1] in (source := table_in(data, *old[:-1])):
        data.setdefault(str(new[0]), {})
        if isinstance(target := value_at(data, *new[:-1]), dict):
            target[new[-1]] = source.pop(str(old[-1]))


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
            rules["permission", name, index] = our_rule(row, name)
    return rules


def our_rule(row: Any, list_name: str = "rules") -> Any:
    if not isinstance(row, dict):
        return row
    rule = dict(row) if list_name == "rules" else row | {"decision": list_name}
    glob = rule.get("match", rule.get("pattern", ""))
    if isinstance(rule.get("tool"), str) and isinstance(glob, str):
        rule.pop("match", None)
        rule["pattern"] = f"{rule.pop('tool')}({glob})" if glob else rule.pop("tool")
    return rule


def _section(data: Json, name: str) -> Json:
    """The section, which is added if it is missing."""
    return table_in(data.setdefault(name, {}))


def _translate_providers(data: Json) -> None:
    """A provider that was imported from a registry has its key there."""
    registries = data.pop("provider_registries", None)
    for _, provider in matches(data, "providers.*", kind=dict):
        if kind := _TYPES.get(str(provider.get("type"))):
            provider["type"] = kind
        if registry := table_in(registries, str(provider.get("registry"))):
            provider.pop("registry", None)
            if not any(map(provider.get, PROVIDER_KEYS)):
                provider |= {key: registry[key] for key in PROVIDER_KEYS if key in registry}


def _translate_models(data: Json) -> None:
    """A model that has only a URL of its own gets an empty provider, named after the host."""
    default_provider = data.pop("default_provider", None)
    for _, model in matches(data, "models.*", kind=dict):
        if default_provider:
            model.setdefault("provider", default_provider)
        with suppress(ValueError):
            if "provider" not in model and (host := urlsplit(str(model.get("base_url", "")).strip()).hostname):
                model["provider"] = host
                _section(data, "providers").setdefault(host, {})


def _translate_permissions(data: Json) -> None:
    """All the rules go into one list, with those that other settings stand for."""
    rules = list(rules_by_place(data).values())
    permission, tools = _section(data, "permission"), table_in(data, "tools")
    for name in _RULE_LISTS:
        permission.pop(name, None)
    permission["rules"] = rules
    if permission.pop("dangerous_command_guard", False):
        rules.append({"decision": "ask", "pattern": _DANGEROUS})
    for (_, key), names in matches(data, "tools.*", kind=list):
        if key == "disabled" and "ReadMediaFile" in names:  # Our Read opens images too.
            rules.append({"decision": "deny", "pattern": "Read(*.{png,jpg,jpeg,gif,webp})"})
            names = [name for name in names if name != "ReadMediaFile"]
        tools[str(key)] = [_TOOLS.get(str(name), name) for name in names]
