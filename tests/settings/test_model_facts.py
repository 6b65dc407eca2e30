"""Where a model's facts come from: the config, its provider's listing, the catalog, and its name."""

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from acp_adapter.jsontext import dumps
from acp_adapter.providers.listing import facts_in
from tests.harness.configs import only_these_variables, settings_from
from tests.harness.provider import HANG, FakeProvider, fail, raw
from tests.harness.replies import Raw

ROUTED = {
    "id": "new/model",
    "context_length": 300_000,
    "top_provider": {"context_length": 262_144, "max_completion_tokens": 8192},
    "architecture": {"input_modalities": ["text", "image"]},
    "supported_parameters": ["tools", "reasoning"],
    "reasoning": {"mandatory": False, "supported_efforts": ["high", "low"], "default_effort": "low"},
    "pricing": {
        "prompt": "0.0000002",
        "completion": "0.000001",
        "overrides": [{"min_prompt_tokens": 100_000, "prompt": "0.0000004"}],
    },
}


class Lister(FakeProvider):
    """Answers every request for a listing with `answer`."""

    answer = raw(dumps({"data": [ROUTED]}))

    def _listing(self, request):
        self.listings.append(request.headers)
        return self.answer


class Ollama(FakeProvider):
    """Like the real one, it reports a model's window only while the model is loaded."""

    window = 4096

    def __init__(self):
        super().__init__()
        self.loaded = set()

    def _listing(self, request):
        if request.path == "/api/generate":
            self.loaded.add(f"{request.body['model']}:latest")
        answers = {
            "/api/generate": {"done": True},
            "/api/show": {"capabilities": ["tools", "vision"], "model_info": {"qwen3.context_length": 262_144}},
            "/api/ps": {"models": [{"name": name, "context_length": self.window} for name in self.loaded]},
        }
        return raw(dumps(answers[request.path])) if request.path in answers else fail(404, "not found")


@pytest.fixture
def world(world):
    """Every provider in this file has a fake's address."""
    del world.env["ACP_ADAPTER_NO_LISTINGS"]
    return world


def configure(world, name, provider, model, more=""):
    table = f'[providers.{name}]\nbase_url = "{provider.url}"\n'
    world.config.write_text(f'default_model = "{name}:{model}"\n{table}{more}')


async def test_a_listing_is_cached_shown_with_its_source_and_used_on_the_wire(world):
    async with Lister() as provider:
        configure(world, "openrouter", provider, "new/model", "[budget]\nsession_usd = 1")
        assert "fetch the provider's prices" in (await world.run("check")).stderr
        assert provider.listings == []
        assert (
            "- openrouter:new/model: window 262,144 (provider); $0.2 in, $1 out (provider); sees images (provider); "
            "thinking off, low, high (provider)\n"
        ) in (await world.run("check", "--live")).stdout
        assert (await world.run("run", "Go")).stdout == "OK\n"
    sent = provider.requests[-1].body
    assert (sent["reasoning"], sent["max_tokens"], len(provider.listings)) == ({"effort": "low"}, 8192, 1)


async def test_a_session_fetches_a_listing_in_the_background_and_never_waits_for_it(world):
    async with Lister() as provider, world.editor() as editor:
        configure(world, "mine", provider, "new/model")
        provider.answer = Raw((HANG,))
        await editor.prompt(await editor.new_session(), "Go")
        assert editor.updates("usage_update")[-1]["size"] == 128_000
        del provider.answer
        session = await editor.new_session()
        with anyio.fail_after(30):
            while editor.updates("usage_update")[-1]["size"] != 262_144:
                await editor.prompt(session, "Go")
        await editor.prompt(session, "Go")
        options = {each["id"]: each for each in editor.updates("config_option_update")[-1]["configOptions"]}
        assert [level["value"] for level in options["thinking"]["options"]] == ["off", "low", "high"]


async def test_a_config_that_states_its_facts_causes_no_request_for_a_listing(world):
    assert (await world.run("run", "Go")).stdout == "OK\n"
    assert "window 200,000 (config); $10 in, $50 out (config)" in (await world.run("check", "--live")).stdout
    assert world.provider.listings == []


async def test_ollamas_window_is_known_before_the_first_prompt_and_follows_a_restart(world):
    async with Ollama() as ollama, world.editor({"session": {"notices": {}}}) as editor:
        configure(world, "ollama", ollama, "qwen3")
        session = await editor.new_session()
        await editor.prompt(session, "Go")
        [warning] = editor.notices()
        assert "only 4,096 tokens" in warning
        assert "OLLAMA_CONTEXT_LENGTH" in warning
        assert {update["size"] for update in editor.updates("usage_update")} == {4096}
        ollama.window, ollama.loaded = 65_536, set()
        await editor.prompt(session, "Go")
        assert (editor.updates("usage_update")[-1]["size"], editor.notices()) == (65_536, [warning])


async def test_a_stated_window_above_ollamas_own_gives_way_to_it(world):
    async with Ollama() as ollama, world.editor({"session": {"notices": {}}}) as editor:
        configure(
            world, "ollama", ollama, "qwen3", "[models.q]\nprovider='ollama'\nmodel='qwen3'\nmax_context_size=65536"
        )
        session = await editor.new_session()
        for real, used in ((32_768, 32_768), (131_072, 65_536)):
            ollama.window = real
            await editor.prompt(session, "Go")
            assert editor.updates("usage_update")[-1]["size"] == used
        [warning] = editor.notices()
        assert "32,768 tokens, not the 65,536" in warning


async def test_the_catalog_is_imported_once_a_day_and_a_damaged_cache_is_rebuilt(world):
    configure(world, "deepseek", world.provider, "deepseek-flash")
    world.env["PYTHONPROFILEIMPORTTIME"] = "1"

    async def imports_the_catalog():
        done = await world.run("run", "Go")
        assert done.stdout == "OK\n"
        return "genai_prices" in done.stderr

    assert [await imports_the_catalog(), await imports_the_catalog()] == [True, False]
    [cached] = (world.home / "cache").iterdir()
    cached.write_bytes(cached.read_bytes()[:-9])
    assert await imports_the_catalog()


@pytest.mark.parametrize(
    ("provider", "table", "model", "window"),
    [
        ("google", "", "gemini-3.1-pro-preview", 1_048_576),
        ("openai", "", "gpt-5.4-mini", 272_000),
        ("openai", "", "gpt-6.2-sol", 922_000),
        ("qwen", "", "qwen3.8-flash", 1_000_000),
        ("mine", "base_url = 'https://open.bigmodel.cn/api/paas/v4'", "glm-5", 200_000),
        ("mine", "base_url = 'https://unknown.example/v1'", "glm-5", 128_000),
    ],
)
def test_the_window_that_a_request_may_fill(provider, table, model, window):
    found = settings_from(f"default_model = '{provider}:{model}'\n[providers.{provider}]\napi_key = 'k'\n{table}")
    assert found.bind(found.default_model).window == window


@pytest.mark.parametrize(("key", "model"), [("sk-kimi-123", "kimi-coding:k3"), ("sk-123", "moonshot:kimi-k3")])
def test_kimi_api_key_goes_to_the_host_that_issued_it(key, model):
    with only_these_variables(KIMI_API_KEY=key):
        assert settings_from("").default_model == model


@pytest.mark.parametrize(
    "entry",
    [
        {"max_input_tokens": 7, "capabilities": {"image_input": {"supported": True}}},
        {"max_context_length": 7, "capabilities": {"vision": True}},
        {"context_length": 7, "supports_image_in": True},
        {"inputTokenLimit": 7},
        {"context_window": 7},
        {"max_model_len": 7},
        {"meta": {"n_ctx": 7, "n_ctx_train": 99}},
    ],
)
def test_each_servers_spelling(entry):
    facts = facts_in(entry)
    assert (facts.window, facts.sees_images) == (7, True if len(entry) > 1 else None)


def test_listed_prices_have_tiers_and_a_routers_price_is_unknown():
    [(start, dearer)] = facts_in(ROUTED).price.tiers
    assert (start, dearer.input, dearer.output) == (100_000, 0.4, 1)
    assert facts_in({"pricing": {"prompt": "-1", "completion": "-1"}}).price is None


KEYS = st.sampled_from([*ROUTED, *ROUTED["pricing"], *ROUTED["reasoning"], "min_prompt_tokens", "input_modalities"])
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["low", "1", "nan", "", 10**400])
VALUES = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=4))


@given(st.dictionaries(KEYS, VALUES), st.dictionaries(KEYS, VALUES))
def test_no_listing_gives_a_fact_that_cannot_be(entry, pricing):
    facts = facts_in(ROUTED | entry | {"pricing": ROUTED["pricing"] | pricing})
    assert facts.window is None or facts.window > 0
    assert facts.price is None or 0 <= facts.price.input < float("inf")
