"""The settings API never shows a secret, and never sends one to a new host."""

import pytest

from tests.harness.provider import FakeProvider, call, fail
from tests.harness.settings_page import CONFIG, problems, provider_patch, settings_server

SECRETS = f"""{CONFIG}
[providers.proxy]
base_url = "https://SECRET-user:SECRET-pass@proxy.example/SECRET-0123456789abcdef/v1?key=SECRET-query"
api_key_env = "gsk_SECRET0pasted0in0the0wrong0place"
custom_headers = {{ X-Team = "SECRET-header" }}
apikey = "SECRET-misspelt"
api_key_command = "echo SECRET-command"
env = {{ OPENAI_API_KEY = "SECRET-env" }}
oauth = {{ key = "SECRET-oauth" }}

[mcp_servers.remote]
url = "https://mcp.example/sse?token=SECRET-mcp-url"
headers = {{ Authorization = "Bearer SECRET-mcp-header" }}

[mcp_servers.local]
command = "server"
args = ["--token", "SECRET-argument"]
env = {{ ANYTHING = "SECRET-mcp-env" }}

[agents.other]
command = ["other", "--key=SECRET-agent-argument"]
env = {{ KEY = "SECRET-agent-env" }}

[subagent]
worktree_setup = "git clone https://me:SECRET-clone@git.example/x"

[services.search]
api_key = "SECRET-service"
since = 2024-01-01
ratio = nan

[[hooks]]
command = "notify SECRET-hook"
"""


@pytest.fixture(scope="module")
async def process(tmp_path_factory):
    async with settings_server(tmp_path_factory.mktemp("home"), ACME_KEY="SECRET-variable") as server:
        yield server


@pytest.fixture
def web(process):
    process.file.write_text(CONFIG)
    return process


async def test_no_secret_is_in_any_response(web):
    web.file.write_text(SECRETS)
    responses = [await web.get(route) for route in ("config", "config?form", "models", "usage", "about")]
    use_proxy = {"models": {"big": {"provider": "proxy"}}, "subagent": {"max_steps": 0}}
    for patch in ({}, use_proxy, provider_patch(api_key=["SECRET-posted"]), provider_patch(base_url="SECRET-posted")):
        responses += [await web.post(route, patch) for route in ("config", "config?form", "preview", "preview?form")]
    assert {response.status_code for response in responses} == {200, 422}
    assert [response.text for response in responses if "SECRET" in response.text] == []


@pytest.mark.parametrize(
    "text",
    [
        'providers = "SECRET"',
        'providers.acme = "SECRET"',
        'providers = [{ api_key = "SECRET" }]',
        '[[providers.acme]]\napi_key = "SECRET"',
        '[providers.acme]\ncustom_headers = ["Authorization: SECRET"]',
        '[providers.acme]\nbase_url = "SECRET"',
        '[providers.acme]\nbase_url = "https://host.example/?user=a@b&key=SECRET"',
        '[providers.acme]\nbase_url = "https://me:SEC/RET-SECRET@host.example"',
        '[providers.acme]\ntype = { api_key = "SECRET" }',
        '[models.big]\napi_key = "SECRET"',
        'agents.other.command = ["other --key SECRET"]',
        'hooks = [{ command = "TOKEN=SECRET\\nnotify" }]',
        'api_key = "SECRET"',
        'api_key = "SECRET',
        "api_key = SECRET",
    ],
)
async def test_no_secret_is_shown_from_a_broken_file(web, text):
    web.file.write_text(text)
    responses = [await web.get(route) for route in ("config", "config?form", "models")]
    for response in (*responses, await web.post("preview", {}), await web.post("preview?form", {})):
        assert response.status_code in (200, 422)
        assert "SECRET" not in response.text


async def test_posting_back_what_was_read_changes_nothing(web):
    web.file.write_text(SECRETS)
    shown = (await web.get("config")).json()
    assert (await web.post("config", shown)).json() == shown
    assert web.file.read_text() == SECRETS
    assert (await web.post("config", shown | {"default_model": "fast_model"})).status_code == 200
    assert web.file.read_text() == SECRETS.replace('default_model = "big"', 'default_model = "fast_model"')


async def test_a_mask_is_never_saved(web):
    web.file.write_text(SECRETS)
    url = (await web.get("config")).json()["providers"]["proxy"]["base_url"]
    patch = {"providers": {"proxy": {"base_url": url.replace("/v1", "/v2")}, "acme": {"api_key": "<redacted>"}}}
    assert problems(await web.post("config", patch)).keys() == {"providers.proxy.base_url", "providers.acme.api_key"}
    assert web.file.read_text() == SECRETS


@pytest.mark.parametrize(
    "change",
    [
        {"base_url": "http://other.example:9/v1"},
        {"base_url": "http://127.0.0.1:10/v1"},
        {"base_url": "https://127.0.0.1:9/v1"},
        {"base_url": None},
        {"base_url": None, "env": {"OPENAI_BASE_URL": "http://other.example/v1"}},
    ],
)
async def test_a_stored_key_does_not_follow_a_change_of_host(web, change):
    assert problems(await web.post("config", provider_patch(**change))).keys() == {"providers.acme.api_key"}
    assert web.file.read_text() == CONFIG
    assert (await web.post("config", provider_patch(**change, api_key="another"))).status_code == 200


async def test_a_change_of_type_is_a_change_of_host_where_it_implies_the_host(web):
    web.file.write_text(CONFIG.replace("base_url", "# base_url"))
    assert "providers.acme.api_key" in problems(await web.post("config", provider_patch(type="anthropic")))
    assert (await web.post("config", provider_patch(type="openai_responses"))).status_code == 200


async def test_a_stored_key_stays_through_a_change_of_path(web):
    await web.post("config", provider_patch(base_url="http://127.0.0.1:9/v2"))
    assert web.saved["providers"]["acme"]["base_url"].endswith("/v2")
    assert web.saved["providers"]["acme"]["api_key"] == "SECRET-acme-key"


@pytest.mark.parametrize(
    ("line", "key"),
    [
        ('api_key = "SECRET"', "api_key"),
        ('api_key_env = "ACME_KEY"', "api_key_env"),
        ('api_key_command = "echo SECRET"', "api_key_command"),
        ('custom_headers = { X-Key = "SECRET" }', "custom_headers.X-Key"),
        ('env = { OPENAI_API_KEY = "SECRET" }', "env.OPENAI_API_KEY"),
    ],
)
async def test_no_kind_of_credential_follows_a_change_of_host(web, line, key):
    web.file.write_text(CONFIG.replace('api_key = "SECRET-acme-key"', line))
    async with FakeProvider() as other:
        patch = (await web.get("config")).json()
        patch["providers"]["acme"]["base_url"] = other.url
        assert problems(await web.post("config", patch)).keys() == {f"providers.acme.{key}"}
        for kind, name in (("provider", "acme"), ("model", "big"), ("model", "acme:any")):
            outcome = (await web.post(f"test/{kind}", {"name": name, "patch": patch})).json()
            assert not outcome["ok"]
            assert "old host" in outcome["message"]
        assert other.connections == 0


async def test_a_presets_variable_does_not_follow_its_name_to_another_host(tmp_path):
    async with FakeProvider() as other, settings_server(tmp_path, OPENAI_API_KEY="SECRET-usual") as web:
        patch = {"providers": {"openai": {"base_url": other.url}}}
        assert (await web.post("test/provider", {"name": "openai", "patch": patch})).json()["ok"]
        assert "SECRET" not in str(other.listings)
        assert "SECRET" not in (await web.get("about")).text


async def test_a_failed_test_gives_the_cause_without_the_secrets_that_the_server_repeats(web):
    async with FakeProvider(lambda sent: fail(401, f"Bad key {sent.headers['authorization']} at {sent.path}")) as fake:
        config = CONFIG.replace("http://127.0.0.1:9/v1", f"{fake.url}?token=SECRET-query")
        web.file.write_text(config)
        outcome = (await web.post("test/model", {"name": "big"})).json()
    assert not outcome["ok"]
    assert "Bad key" in outcome["message"]
    assert "SECRET" not in outcome["message"]


@pytest.mark.parametrize(
    ("patch", "key"),
    [
        ({"models": {"own": {"base_url": "http://other.example"}}}, "models.own.api_key"),
        ({"models": {"own": {"provider": "openai"}}}, "models.own.api_key"),
        ({"default_provider": "openai"}, "models.own.api_key"),
        (provider_patch(base_url="http://other.example", api_key="another"), "models.own.api_key"),
        ({"providers": {"listed": {"base_url": "http://other.example", "api_key": None}}}, "providers.listed.api_key"),
    ],
)
async def test_the_key_of_a_model_or_a_registry_does_not_follow_a_change_of_host(web, patch, key):
    web.file.write_text(f"""default_provider = "acme"
    provider_registries.team.api_key = "SECRET-registry"
    {CONFIG}
    [providers.listed]
    base_url = "http://127.0.0.1:9/v1"
    registry = "team"
    [models.own]
    name = "own-1"
    api_key = "SECRET-own"
    """)
    assert problems(await web.post("config", patch)).keys() == {key}
    models = await web.get("models")
    assert models.json()["items"][-1].items() >= {"id": "own", "provider": "acme", "model": "own-1"}.items()
    assert "SECRET" not in models.text + (await web.get("config")).text


@pytest.mark.parametrize(
    ("change", "keys"),
    [
        ({"mcp_servers": {"remote": {"url": "https://other.example"}}}, {"mcp_servers.remote.headers.Authorization"}),
        ({"mcp_servers": {"local": {"args": ["other"]}}}, {"mcp_servers.local.env.ANYTHING"}),
        ({"mcp_servers": {"local": {"command": "other", "env": None}}}, {"mcp_servers.local.args"}),
        ({"agents": {"other": {"command": ["another"]}}}, {"agents.other.env.KEY"}),
    ],
)
async def test_the_secrets_of_a_server_or_an_agent_do_not_follow_to_a_new_host_or_command(web, change, keys):
    web.file.write_text(SECRETS)
    assert problems(await web.post("config", change)).keys() == keys


async def test_the_pages_tag_moves_a_key_with_its_provider_but_to_no_other_host(web):
    shown = (await web.get("config?form")).json()["providers"]["acme"]
    elsewhere = {"providers": {"copy": shown | {"base_url": "http://127.0.0.1:10/v1"}}}
    assert problems(await web.post("config?form", elsewhere)).keys() == {"providers.copy.api_key"}
    assert (await web.post("config?form", {"providers": {"copy": shown}})).status_code == 200
    assert web.saved["providers"]["copy"] == web.saved["providers"]["acme"]


async def test_a_key_does_not_go_to_the_vendor_when_a_misspelt_url_is_removed(web):
    web.file.write_text(CONFIG.replace("base_url", "baseurl"))
    assert problems(await web.post("config", provider_patch(baseurl=None))).keys() == {"providers.acme.api_key"}


@pytest.mark.parametrize("name", ["openai", "anthropic", "ollama"])
@pytest.mark.parametrize("line", ['base_url = "http://127.0.0.1:9/v1"', 'api_key = "SECRET-key"'])
async def test_a_provider_in_use_is_not_removed_if_its_preset_would_not_do(web, name, line):
    web.file.write_text(f'default_model = "{name}:big"\n[providers.{name}]\n{line}\n')
    response = await web.post("config", {"providers": None})
    if name == "ollama" and "api_key" in line:
        assert response.status_code == 200
    else:
        assert f"is used by {name}:big" in problems(response)[f"providers.{name}"]


async def test_a_models_test_starts_only_the_servers_in_the_form_and_repeats_none_of_their_output(web, tmp_path):
    servers = f"""[mcp_servers.off]\ncommand = "touch"\nargs = ["{tmp_path}/started"]
    [mcp_servers.loud]\ncommand = "sh"\nargs = ["-c", "echo $0 >&2", "SECRET-argument"]"""
    async with FakeProvider(lambda sent: call(("Read", {}))) as fake:
        web.file.write_text(CONFIG.replace("http://127.0.0.1:9/v1", fake.url) + servers)
        patch = {"mcp_servers": {"off": {"enabled": False}}}
        message = (await web.post("test/model", {"name": "big", "patch": patch})).json()["message"]
    assert "MCP tools were left out" in message
    assert "SECRET" not in message
    assert not (tmp_path / "started").exists()


@pytest.mark.parametrize("line", ['base_url = "localhost:9/v1"', 'baseurl = "http://127.0.0.1:9/v1"'])
async def test_dropping_a_faulty_url_is_a_change_of_host(web, line):
    web.file.write_text(f'default_model = "ollama:big"\n[providers.ollama]\n{line}\n')
    [problem] = (await web.post("preview?form", {})).json()["problems"]
    assert "Remove" not in [fix["label"] for fix in problem["fixes"]]
    preview = await web.post("preview", {"providers": {"ollama": {line.split()[0]: None}}})
    assert list(preview.json()["new_hosts"].values()) == [["ollama:big"]]
    assert "is used by ollama:big" in problems(await web.post("config", {"providers": None}))["providers.ollama"]


async def test_a_model_that_is_renamed_as_it_changes_host_is_announced(web):
    patch = provider_patch(base_url="http://127.0.0.1:10/v1", api_key="another")
    patch["models"] = {"fast_model": None, "fleet": {"provider": "acme", "model": "small-1"}}
    assert (await web.post("preview", patch)).json()["new_hosts"] == {"http://127.0.0.1:10/v1": ["big", "fleet"]}


async def test_a_half_typed_url_announces_no_default_host(web):
    assert (await web.post("preview", provider_patch(base_url="htt"))).json()["new_hosts"] == {}


@pytest.mark.parametrize(
    ("lines", "labels"),
    [
        ("max_stepz = 3\nmax_steps = 5", ["Remove"]),
        ('default_model = "big"\nmodels = { big = "", fast_modle = "quick" }', ["Rename to fast_model", "Remove"]),
    ],
)
async def test_a_misspelt_name_can_be_mended_unless_that_would_overwrite_a_value(web, lines, labels):
    web.file.write_text(f"{CONFIG}[subagent]\n{lines}")
    [problem] = (await web.post("preview?form", {})).json()["problems"]
    assert [fix["label"] for fix in problem["fixes"]] == labels


async def test_a_model_is_not_its_own_fallback_under_its_other_name(web):
    patch = {"models": {"big": {"fallback": ["acme:big-1"]}}}
    assert "its own fallback" in problems(await web.post("config", patch))["models.big.fallback"]


async def test_a_renamed_preset_keeps_its_host_and_format(web):
    web.file.write_text('default_model = "anthropic:big"\n[providers.anthropic]\napi_key = "SECRET"\n')
    edits = await web.post("edits/rename?form", {"section": "providers", "name": "anthropic", "to": "work"})
    values = {edit["place"][-1]: edit.get("value") for edit in edits.json()}
    assert (values["type"], values["default_model"]) == ("anthropic", "work:big")
    assert values["base_url"].startswith("https://api.anthropic.com")
