"""Presets, what a model's name says, and listed prices."""

import time
from datetime import UTC, datetime

import genai_prices
import pytest

from acp_adapter.messages import Usage
from acp_adapter.providers import catalog
from acp_adapter.providers.presets import PRESETS, identify, traits

DEFAULT_MODELS = [
    (preset.id, model)
    for preset in PRESETS.values()
    for model in (preset.main_model, preset.cheap_model)
    if preset.catalog_id
]


def test_the_named_providers_are_all_there():
    hosted = ["anthropic", "openai", "google", "deepseek", "moonshot", "openrouter", "mistral", "groq"]
    hosted += ["xai", "zai", "minimax", "qwen", "cerebras", "together", "fireworks", "kimi-coding"]
    assert list(PRESETS) == [*hosted, "ollama", "llamacpp", "lmstudio", "vllm"]
    assert [name for name, preset in PRESETS.items() if preset.key_variables and preset.cheap_model] == hosted


@pytest.mark.parametrize(("provider", "model"), DEFAULT_MODELS)
@pytest.mark.parametrize("fresh", [1000, 400_000])
def test_a_default_model_costs_what_the_price_list_says(provider, model, fresh):
    facts = catalog.lookup(PRESETS[provider], model)
    listed = genai_prices.Usage(input_tokens=fresh + 5000, cache_read_tokens=5000, output_tokens=700)
    expected = genai_prices.calc_price(listed, model, provider_id=PRESETS[provider].catalog_id).total_price
    assert facts.price.cost(Usage(input=fresh, cached_input=5000, output=700)) == pytest.approx(float(expected))
    assert facts.window >= 100_000


@pytest.mark.parametrize("hour", [2, 12])
def test_a_price_follows_the_hour(monkeypatch, hour):
    price, then = catalog.lookup(PRESETS["deepseek"], "deepseek-flash").price, datetime.now(UTC).replace(hour=hour)
    listed = genai_prices.Usage(output_tokens=1000)
    expected = genai_prices.calc_price(listed, "deepseek-flash", provider_id="deepseek", genai_request_timestamp=then)
    monkeypatch.setattr(time, "gmtime", then.timetuple)
    assert price.cost(Usage(output=1000)) == pytest.approx(float(expected.total_price))


@pytest.mark.parametrize(("provider", "model"), [("openai", "unheard-of"), ("ollama", "gpt-4o"), ("custom", "gpt-4o")])
def test_an_unlisted_price_is_unknown(provider, model):
    assert catalog.lookup(PRESETS.get(provider), model).price is None


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (("mine", "openai", "https://api.deepseek.com"), "deepseek"),
        (("openai", "kimi", "https://api.moonshot.cn/v1"), "moonshot"),
        (("ollama", None, "http://gpu.invalid:11434/v1"), "ollama"),
        (("mine", "anthropic", None), "anthropic"),
        (("mine", "openai", "http://localhost:8080/v1"), None),
        (("mine", "openai", "https://api.openai.com.invalid/v1"), None),
    ],
)
def test_an_entry_is_known_by_its_host_or_id(entry, expected):
    assert identify(*entry) is PRESETS.get(expected)


@pytest.mark.parametrize(
    ("name", "efforts", "spelling", "sees"),
    [
        ("anthropic:claude-opus-5-6", "low medium high xhigh max", "standard", True),
        ("anthropic:claude-opus-5", "off low medium high xhigh max", "standard", True),
        ("anthropic:claude-sonnet-4-6", "off low medium high max", "standard", True),
        ("anthropic:claude-haiku-4-5-20251001", "off low medium high", "budget", True),
        ("anthropic:claude-sonnet-4-20250514", "off low medium high", "budget", True),
        ("openai:gpt-6.2-sol", "low medium high xhigh max", "standard", True),
        ("openai:gpt-6-luna", "off low medium high xhigh max", "standard", True),
        ("openai:gpt-4.1", "", "standard", True),
        ("google:gemini-2.5-pro", "low medium high", "budget", True),
        ("google:gemini-2.0-flash", "", "standard", True),
        ("deepseek:deepseek-v4-pro", "off low high max", "switch_and_level", False),
        ("moonshot:kimi-k3", "low high max", "standard", True),
        ("moonshot:kimi-k2.6", "off high", "switch", True),
        ("anthropic:anthropic/claude-opus-4.7", "off low medium high xhigh max", "standard", True),
        ("anthropic:claude-sonnet-5.6", "low medium high xhigh max", "standard", True),
        ("anthropic:claude-haiku-4.5", "off low medium high", "budget", True),
        ("groq:llama-3.3-70b-versatile", "", "standard", False),
        ("ollama:qwen3-vl:8b", "", "standard", True),
    ],
)
def test_a_models_name_gives_its_defaults(name, efforts, spelling, sees):
    provider, _, model = name.partition(":")
    found = traits(PRESETS[provider], None, model)
    assert (" ".join(found.efforts), found.quirks.effort, found.sees_images) == (efforts, spelling, sees)
    assert found.default_effort in (found.efforts or (None,))


def test_a_presets_quirks_stay_with_its_own_format():
    found = traits(PRESETS["deepseek"], "anthropic", "deepseek-v4-pro")
    assert (found.wire, found.quirks.effort) == ("messages", "standard")
