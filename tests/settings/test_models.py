"""What a config's models are bound to: their keys, sizes and prices."""

import os

import pytest

from acp_adapter.config.problems import AuthRequired, ConfigInvalid
from acp_adapter.providers.binding import Price
from tests.harness.configs import SECRET, only_these_variables, settings_from, settings_with


@pytest.fixture(autouse=True)
def _scrubbed():
    with only_these_variables():
        yield


@pytest.mark.parametrize(
    "text", ["defualt_model = 'ollama:a'", "[thinking]\ndefault_model = 'ollama:a'", "[providers.ollama]"]
)
def test_a_config_that_points_elsewhere_never_runs_on_a_key_from_the_shell(text):
    os.environ["ANTHROPIC_API_KEY"] = SECRET
    with pytest.raises(AuthRequired, match="Set default_model"):
        settings_from(text)
    assert settings_from("providers.groq.api_key = 'own'").default_model.startswith("groq:")


def test_a_main_model_without_a_key_comes_before_a_pool_key_and_after_other_faults():
    with pytest.raises(AuthRequired, match=r"OPENAI_API_KEY is not set.*shell's variables.*acp-adapter setup"):
        settings_with("[subagent]\ndefault_model = 'keyless:m'", top="default_model = 'openai:m'")
    with pytest.raises(ConfigInvalid) as caught:
        settings_with("[subagent]\nmax_steps = 0", top="default_model = 'openai:m'")
    assert [problem.key for problem in caught.value.problems] == ["subagent.max_steps", "default_model"]
    with pytest.raises(AuthRequired, match=r"Set default_model \(k3, fast, deep\)"):
        settings_with(top="")


@pytest.mark.parametrize(
    ("name", "fields", "key"),
    [
        ("openai", "max_concurrency = 2", "usual"),
        ("work", "base_url = 'https://api.openai.com/v1/'", "usual"),
        ("openai", "base_url = 'https://proxy.example/v1'", ""),
        ("openai", "base_url = 'https://api.openai.com.example/v1'", ""),
        ("openai", "base_url = 'https://api.openai.com@proxy.example/v1'", ""),
        ("openai", "base_url = 'http://api.openai.com/v1'", ""),
        ("openai", "env = { OPENAI_BASE_URL = 'https://proxy.example/v1' }", ""),
        ("ollama", "type = 'openai'", ""),
        ("openai", "base_url = 'https://proxy.example/v1'\napi_key_env = 'OPENAI_API_KEY'", "usual"),
        ("openai", "api_key = ' own '\napi_key_env = 'OPENAI_API_KEY'", "own"),
        ("openai", "env = { KIMI_API_KEY = 'other', OPENAI_API_KEY = 'kept' }", "kept"),
    ],
)
def test_a_usual_key_goes_only_to_its_vendor(name, fields, key):
    os.environ["OPENAI_API_KEY"] = "usual"
    found = settings_from(f"default_model = '{name}:m'\n[providers.{name}]\n{fields}")
    assert found.bind(found.default_model).endpoint.api_key == key


def test_a_binding_lays_overrides_over_the_alias_and_a_pair_borrows_its_tuning():
    found = settings_with("""
    [models.x]
    provider = "ollama"
    model = "qwen3:8b"
    max_context_size = 1000
    max_output_size = 10
    price = { input = 2, output = 8.5, cached_input = 0 }
    fallback = ["x", "keyless:m", "fast"]
    overrides = { max_context_size = 500, capabilities = ["image_in"] }
    """)
    alias, pair = found.bind("x"), found.bind("ollama:qwen3:8b")
    for binding in alias, pair:
        assert (binding.model, binding.window, binding.max_output, binding.sees_images) == ("qwen3:8b", 500, 10, True)
        assert binding.price == Price(2, 8.5, 0, 2)
    assert [spare.name for spare in alias.fallback] == ["fast"]
    assert pair.fallback == ()
    assert found.bind("fast").price is None
    assert not found.registry.model("x").needs_catalog


def test_a_preset_has_its_price_and_window_from_the_catalog():
    os.environ["OPENAI_API_KEY"] = SECRET
    found = settings_from("default_model = 'openai:gpt-4.1'\nbudget.session_usd = 1")
    binding = found.bind("openai:gpt-4.1")
    assert (binding.price.input, binding.price.output) == (2, 8)
    assert binding.window >= 1_000_000


def test_a_subagent_cap_needs_the_main_price_only_if_subagents_can_run_on_it():
    tables = "[budget]\nsubagent_usd = 1\n[subagent_models.a]\nmodel = 'fast'\nprice = { input = 0, output = 0 }\n"
    with pytest.raises(ConfigInvalid, match='"k3" has no known price'):
        settings_with(tables)
    assert settings_with(tables + "[subagent]\nfollow_main = false").file.budget.subagent_usd == 1


def test_keys_are_known_for_withholding():
    os.environ.update(GROQ_API_KEY="key-in-the-shell", UNSET_KEY="short")
    found = settings_with("""
    [mcp_servers.x]
    url = "http://127.0.0.1:1"
    headers = { Authorization = "Bearer key-of-the-server", Accept = "application/json" }
    [agents.y]
    command = ["y"]
    env = { Y_TOKEN = "key-of-the-agent", Y_TOKEN_FILE = "/some/long/path" }
    """)
    known = ["of-provider-one", "of-provider-two", "in-the-shell", "of-the-server", "of-the-agent"]
    assert found.secrets == {f"key-{name}" for name in known}
    assert {"UNSET_KEY", "OPENAI_API_KEY"} <= found.key_variables
