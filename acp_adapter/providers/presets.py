"""The providers that need no `[providers]` entry, and the defaults of each provider `type`."""

import re
from collections.abc import Mapping
from typing import Literal
from urllib.parse import urlsplit

from msgspec import Struct

from acp_adapter.providers import families
from acp_adapter.providers.binding import Quirks, Wire
from acp_adapter.providers.families import Rule, Traits


class Preset(Struct, frozen=True):
    """A provider that we know by name."""

    id: str
    type: str
    base_url: str
    key_variables: tuple[str, ...] = ()  # It is empty for a local server.
    main_model: str | None = None
    cheap_model: str | None = None
    catalog_id: str | None = None  # Its name in genai-prices.
    router_prefix: str | None = None  # What stands before its models' names on OpenRouter.
    # What its list of models adds to the names: nothing, windows and abilities, or prices too.
    listing: Literal["names", "facts", "prices"] = "names"
    foreign_keys: tuple[str, ...] = ()  # A key that starts like this is for another host.
    other_hosts: tuple[str, ...] = ()
    rules: tuple[Rule, ...] = ()

    @property
    def wire(self) -> Wire:
        return _TYPES[self.type].defaults.wire


class _Type(Struct, frozen=True):
    """The defaults of one provider `type`. `vendor` is the preset that supplies a missing URL."""

    vendor: str
    defaults: Traits
    rules: tuple[Rule, ...]


_KIMI = Quirks(effort="switch", needs_reasoning=True, omits_empty_text=True)
_TYPES = {
    "openai": _Type("openai", Traits("chat"), families.GPT_IN_CHAT),
    "kimi": _Type("moonshot", Traits("chat", quirks=_KIMI), families.KIMI),
    "openai_responses": _Type("openai", Traits("responses", quirks=Quirks(signs_thinking=True)), families.GPT),
    "anthropic": _Type("anthropic", Traits("messages", quirks=Quirks(signs_thinking=True)), families.CLAUDE),
    "google-genai": _Type("google", Traits("gemini", quirks=Quirks(signs_thinking=True)), families.GEMINI),
}
TYPES = tuple(_TYPES)
_TEMPLATED = (Rule("", effort="template"),)

_PRESETS = (
    Preset(
        "anthropic",
        "anthropic",
        "https://api.anthropic.com",
        ("ANTHROPIC_API_KEY",),
        main_model="claude-opus-5-6",
        cheap_model="claude-haiku-5-5",
        catalog_id="anthropic",
        router_prefix="anthropic",
        listing="facts",
    ),
    Preset(
        "openai",
        "openai_responses",
        "https://api.openai.com/v1",
        ("OPENAI_API_KEY",),
        main_model="gpt-6.2-sol",
        cheap_model="gpt-6-luna",
        catalog_id="openai",
        router_prefix="openai",
        rules=(Rule("", cache_key=True, output_limit="max_completion_tokens"),),
    ),
    Preset(
        "google",
        "google-genai",
        "https://generativelanguage.googleapis.com",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        main_model="gemini-3.8-flash",
        cheap_model="gemini-3.5-flash-lite",
        catalog_id="google",
        router_prefix="google",
        listing="facts",
        rules=families.GEMINI,  # They hold for its chat completions too.
    ),
    Preset(
        "deepseek",
        "openai",
        "https://api.deepseek.com/v1",
        ("DEEPSEEK_API_KEY",),
        main_model="deepseek-v4-pro",
        cheap_model="deepseek-flash",
        catalog_id="deepseek",
        rules=(Rule("", effort="switch_and_level", needs_reasoning=True), *families.DEEPSEEK),
    ),
    Preset(
        "moonshot",
        "kimi",
        "https://api.moonshot.ai/v1",
        ("MOONSHOT_API_KEY", "KIMI_API_KEY"),
        main_model="kimi-k3",
        cheap_model="kimi-k2.7-code",
        catalog_id="moonshotai",
        listing="facts",
        foreign_keys=("sk-kimi-",),
        other_hosts=("api.moonshot.cn",),
        rules=(Rule("", cache_key=True),),
    ),
    Preset(
        "openrouter",
        "openai",
        "https://openrouter.ai/api/v1",
        ("OPENROUTER_API_KEY",),
        main_model="anthropic/claude-sonnet-5.6",
        cheap_model="anthropic/claude-haiku-5.5",
        catalog_id="openrouter",
        listing="prices",
        rules=(Rule("", effort="nested", signs_thinking=True), *families.ROUTED),
    ),
    Preset(
        "mistral",
        "openai",
        "https://api.mistral.ai/v1",
        ("MISTRAL_API_KEY",),
        main_model="mistral-medium-3-5",
        cheap_model="mistral-small-2603",
        catalog_id="mistral",
        listing="facts",
        rules=(Rule("", usage_option=False, alternates=True, cache_key=True), *families.MISTRAL),
    ),
    Preset(
        "groq",
        "openai",
        "https://api.groq.com/openai/v1",
        ("GROQ_API_KEY",),
        main_model="openai/gpt-oss-120b",
        cheap_model="openai/gpt-oss-20b",
        catalog_id="groq",
        listing="facts",
        rules=families.GPT_OSS,
    ),
    Preset(
        "xai",
        "openai",
        "https://api.x.ai/v1",
        ("XAI_API_KEY",),
        main_model="grok-4.7",
        cheap_model="grok-build-0.1",
        catalog_id="x-ai",
        rules=(Rule(r"grok-[4-9]", sees_images=True),),
    ),
    Preset(
        "zai",
        "openai",
        "https://api.z.ai/api/paas/v4",
        ("ZAI_API_KEY",),
        main_model="glm-5.4",
        cheap_model="glm-5.3-flash",
        catalog_id="zai",
        router_prefix="z-ai",
    ),
    Preset(
        "minimax",
        "openai",
        "https://api.minimax.io/v1",
        ("MINIMAX_API_KEY",),
        main_model="MiniMax-M4",
        cheap_model="MiniMax-M3",
        catalog_id="minimax",
    ),
    Preset(
        "qwen",
        "openai",
        "https://dashscope-intl.aliyuncs.com/compatible-mode/v1",
        ("DASHSCOPE_API_KEY",),
        main_model="qwen3.8-max",
        cheap_model="qwen3.8-flash",
        router_prefix="qwen",
        other_hosts=("dashscope.aliyuncs.com",),
    ),
    Preset(
        "cerebras",
        "openai",
        "https://api.cerebras.ai/v1",
        ("CEREBRAS_API_KEY",),
        main_model="gpt-oss-120b",
        cheap_model="gpt-oss-120b",
        catalog_id="cerebras",
        rules=families.GPT_OSS,
    ),
    Preset(
        "together",
        "openai",
        "https://api.together.xyz/v1",
        ("TOGETHER_API_KEY",),
        main_model="moonshotai/Kimi-K3",
        cheap_model="zai-org/GLM-5.3-Flash",
        catalog_id="together",
        listing="facts",
        other_hosts=("api.together.ai",),
        rules=families.GPT_OSS,
    ),
    Preset(
        "fireworks",
        "openai",
        "https://api.fireworks.ai/inference/v1",
        ("FIREWORKS_API_KEY",),
        main_model="accounts/fireworks/models/kimi-k3",
        cheap_model="accounts/fireworks/models/gpt-oss-120b",
        catalog_id="fireworks",
        listing="facts",
        rules=families.GPT_OSS,
    ),
    Preset(
        "kimi-coding",
        "kimi",
        "https://api.kimi.com/coding/v1",
        ("KIMI_API_KEY",),
        main_model="k3",
        cheap_model="kimi-for-coding",
        listing="facts",
    ),
    Preset("ollama", "openai", "http://localhost:11434/v1", listing="facts", rules=families.GPT_OSS),
    Preset("llamacpp", "openai", "http://localhost:8080/v1", listing="facts", rules=_TEMPLATED),
    Preset("lmstudio", "openai", "http://localhost:1234/v1", rules=families.GPT_OSS),
    Preset("vllm", "openai", "http://localhost:8000/v1", listing="facts", rules=_TEMPLATED),
)
# With no config file, the first whose key variable is set is used.
PRESETS: Mapping[str, Preset] = {preset.id: preset for preset in _PRESETS}
# A cloud has no one address, so it needs a [providers] entry. Each stands under a pattern for its hosts.
_CLOUDS = {
    r".+\.(openai|cognitiveservices|services\.ai)\.azure\.com": Preset("azure", "openai", "", catalog_id="azure"),
    r"bedrock-(mantle|runtime)\..+\.(api\.aws|amazonaws\.com)": Preset(
        "bedrock", "openai", "", catalog_id="aws", rules=families.GPT_OSS
    ),
    r"(.+-)?aiplatform\.(.+\.)?googleapis\.com": Preset(
        "vertex", "openai", "", catalog_id="google", router_prefix="google", rules=families.GEMINI
    ),
}
_BEDROCK_PREFIX = r"^([a-z-]+\.)?(openai|anthropic)\."


def identify(provider_id: str, type: str | None, base_url: str | None) -> Preset | None:
    """Which preset a `[providers]` entry is: by its host, else its id, else, with no URL, its type's vendor."""
    if base_url:
        host = urlsplit(base_url).hostname or ""
        clouds = (cloud for hosts, cloud in _CLOUDS.items() if re.fullmatch(hosts, host))
        named = {cloud.id: cloud for cloud in _CLOUDS.values()} | dict(PRESETS)
        return at_host(base_url) or next(clouds, None) or named.get(provider_id)
    return PRESETS.get(provider_id) or (PRESETS[_TYPES[type].vendor] if type in _TYPES else None)


def at_host(base_url: str) -> Preset | None:
    """The hosted preset that a URL belongs to. A local port says nothing: any program may listen there."""
    host = urlsplit(base_url).hostname
    hosted = (preset for preset in _PRESETS if preset.key_variables)
    return next(
        (preset for preset in hosted if host in (urlsplit(preset.base_url).hostname, *preset.other_hosts)), None
    )


def traits(preset: Preset | None, type: str | None, model: str) -> Traits:
    """A model's defaults: those of its provider's type, then what its name says, then its preset's."""
    kind = _TYPES[type or (preset.type if preset else "openai")]
    rules = families.ANYWHERE + kind.rules
    # A preset describes its own format and chat completions, not the Messages API that many offer beside them.
    if preset and kind.defaults.wire in (preset.wire, "chat"):
        rules += preset.rules
    found, model = kind.defaults, re.sub(_BEDROCK_PREFIX, "", model)
    for rule in rules:
        found = rule.apply(found, model)
    return found
