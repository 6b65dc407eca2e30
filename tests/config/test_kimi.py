"""Configs that were written for Kimi Code."""

import pytest

from acp_adapter.config.problems import ConfigInvalid
from tests.harness.configs import only_these_variables, settings_from, settings_with
from tests.harness.provider import FakeProvider, call, say

KIMI = """
default_model = "kimi-code/k3"
default_permission_mode = "manual"
telemetry = false

[providers."managed:kimi-code"]
type = "kimi"
api_key = ""
env = { KIMI_API_KEY = "from-the-env-table", KIMI_BASE_URL = "http://127.0.0.1:1/coding/v1" }

[providers.account]
type = "kimi"
oauth = { storage = "file", key = "oauth/kimi-code" }

[providers.vertex]
type = "vertexai"

[models]
unused = { provider = "account", model = "k2", max_context_size = 1000 }
cloud = { provider = "vertex", model = "g", max_context_size = 1000 }

[models."kimi-code/k3"]
provider = "managed:kimi-code"
model = "k3"
max_context_size = 1048576
max_input_size = 1000000
capabilities = ["thinking", "always_thinking", "video_in", "tool_use"]
support_efforts = ["low", "high", "max"]
overrides = { default_effort = "max", display_name = "K3" }

[secondary_model]
default_effort = "low"
models = { "kimi-code/k3" = "hard things" }

[thinking]
keep = "all"

[loop_control]
max_steps_per_turn = 0

[subagent]
timeout_ms = 7200000

[permission]
dangerous_command_guard = true
rules = [{ decision = "deny", pattern = "Bash(rm -rf*)", scope = "user", reason = "no" }]

[[hooks]]
event = "Notification"
command = "notify"
"""


def test_a_kimi_code_config_works_with_one_warning():
    found = settings_from(KIMI)
    binding = found.bind(found.default_model, "off")
    assert (binding.endpoint.base_url, binding.endpoint.api_key) == (
        "http://127.0.0.1:1/coding/v1",
        "from-the-env-table",
    )
    assert (binding.effort, found.effort(found.default_model, None)) == ("low", "max")
    assert found.bind("managed:kimi-code:k3").window == 1_000_000  # its max_input_size
    assert [choice.label for choice in found.models] == ["K3"]
    assert (found.pool.default, found.pool.members["kimi-code/k3"].effort) == ("kimi-code/k3", "low")
    assert found.file.loop_control.max_steps_per_turn is None
    assert [(rule.decision, rule.pattern[:8]) for rule in found.rules] == [("deny", "Bash(rm "), ("ask", "Bash({rm")]
    [warning] = found.warnings
    assert all(key in warning for key in ("telemetry", "hooks", "thinking.keep", "permission.rules.0.scope"))


def test_what_kimi_code_lets_pass_is_taken_as_it_means_it():
    found = settings_with("""
    [models.x]
    provider = "one"
    model = "m"
    protocol = "anthropic"
    base_url = "http://127.0.0.1:1/anthropic/"
    support_efforts = ["Low", "High"]
    capabilities = ["Image_In"]
    [thinking]
    effort = "LOW"
    [loop_control]
    max_attempts_per_step = 0
    [secondary_model]
    providers = ["two", "keyless"]
    """)
    own, usual = found.bind("x"), found.bind("k3").endpoint
    assert (own.endpoint.wire, own.endpoint.base_url, own.effort) == ("messages", "http://127.0.0.1:1/anthropic", "low")
    assert (usual.wire, usual.base_url, usual.api_key) == ("chat", "http://127.0.0.1:1/v1", own.endpoint.api_key)
    assert own.sees_images
    assert found.file.loop_control.max_attempts_per_step == 1
    assert (list(found.pool.members), found.warnings) == (["fast", "deep"], ())


@pytest.mark.parametrize(
    ("line", "mode"),
    [
        ("default_permission_mode = 'manual'", "default"),
        ("default_permission_mode = 'auto'", "accept-edits"),
        ("default_permission_mode = 'yolo'", "yolo"),
        ("default_permission_mode = 'yolo'\ndefault_plan_mode = true", "plan"),
    ],
)
def test_the_starting_mode(line, mode):
    assert settings_with(top=f"default_model = 'k3'\n{line}").default_mode == mode


@pytest.mark.parametrize(
    ("top", "fields", "provider", "url", "key"),
    [
        ("", "provider_id = 'two'", "two", "http://127.0.0.1:2/v1", "key-of-provider-two"),
        ("default_provider = 'two'", "", "two", "http://127.0.0.1:2/v1", "key-of-provider-two"),
        ("default_provider = 'two'", "provider = 'one'", "one", "http://127.0.0.1:1/v1", "key-of-provider-one"),
        ("", "provider = 'keyless'\napi_key = 'own'", "keyless", "http://127.0.0.1:3/v1", "own"),
        ("", "provider = 'one'\nbase_url = 'https://b.example'\napi_key = 'own'", "one", "https://b.example", "own"),
        ("", "provider = 'openai'\nbase_url = 'https://b.example'", "openai", "https://b.example", ""),
        ("", "base_url = 'https://b.example:8/v1'\napi_key = 'own'", "b.example", "https://b.example:8/v1", "own"),
        ("", "base_url = 'http://openai/v1'", "openai", "http://openai/v1", ""),
        ("", "provider = 'listed'", "listed", "https://c.example", "key-of-the-registry"),
    ],
)
def test_each_way_to_give_a_model_its_address_and_key(top, fields, provider, url, key):
    tables = f"""
    [provider_registries.team]
    url = "https://c.example/api.json"
    api_key = "key-of-the-registry"
    [providers.listed]
    base_url = "https://c.example"
    api_key = ""
    registry = "team"
    [models.x]
    name = "on-the-wire"
    {fields}
    """
    with only_these_variables(OPENAI_API_KEY="usual"):
        found = settings_with(tables, top=f"default_model = 'x'\n{top}")
        binding = found.bind("x")
    assert (binding.endpoint.provider, binding.endpoint.base_url, binding.endpoint.api_key) == (provider, url, key)
    assert (binding.model, found.warnings) == ("on-the-wire", ())


@pytest.mark.parametrize(
    ("provider", "model", "cause"),
    [
        ("api_key = 'k'", "base_url = 'https://b.example'", "give it its own api_key"),
        ("api_key = 'k'", "base_url = 'http://a.example'", "give it its own api_key"),
        ("api_key_env = 'PATH'", "base_url = 'https://b.example'", "give it its own api_key"),
        ("env.OPENAI_API_KEY = 'k'", "base_url = 'https://b.example'", "give it its own api_key"),
        ("custom_headers.X-Key = 'k'", "base_url = 'https://b.example'", "give it its own api_key"),
        ("api_key = 'k'", "oauth = { storage = 'file', key = 'x' }", "OAuth"),
        ("type = 'bedrock'", "", "unsupported type"),
    ],
)
def test_a_model_that_we_cannot_call_is_a_fault_only_when_it_is_in_use(provider, model, cause):
    tables = (
        f"[providers.p]\nbase_url = 'https://a.example'\n{provider}\n[models.x]\nprovider = 'p'\nmodel = 'm'\n{model}"
    )
    assert "x" not in [choice.value for choice in settings_with(tables).models]
    with pytest.raises(ConfigInvalid, match=cause):
        settings_with(tables, top="default_model = 'x'")


def test_each_way_to_write_a_rule():
    found = settings_with("""
    [permission]
    allow = { tool = "Read" }
    ask = [{ pattern = "Edit()" }, { tool = "Write", pattern = "*.sql" }]
    rules = [{ decision = "deny", tool = "Bash", match = "sudo *" }]
    [[permission.deny]]
    tool = "Bash"
    match = "rm *"
    reason = "no"
    """)
    assert [(rule.decision, rule.pattern) for rule in found.file.permission.rules] == [
        ("deny", "Bash(sudo *)"),
        ("deny", "Bash(rm *)"),
        ("allow", "Read"),
        ("ask", "Edit()"),
        ("ask", "Write(*.sql)"),
    ]
    assert found.warnings == ("These config keys are not used: permission.deny.0.reason.",)


@pytest.mark.parametrize(
    ("rule", "key"),
    [
        ("deny = [{ tool = 'Bash', mach = 'rm *' }]", "permission.deny.0.mach"),
        ("deny = [{ tool = 'Bash' }, 'Bash(rm *)']", "permission.deny.1"),
        ("deny = [{ tool = 'Bash', match = '!git *' }]", "permission.deny.0"),
        ("ask = [{ pattern = 'Read(*.@(pem|key))' }]", "permission.ask.0"),
        ("deny = [{ pattern = 'Bash(git (push|reset) *)' }]", "permission.deny.0"),
        ("rules = [{ decision = 'deny', pattern = '!Read' }]", "permission.rules.0"),
    ],
)
def test_a_rule_that_would_guard_nothing_is_refused_where_it_is_written(rule, key):
    sound = "allow = [{ pattern = 'Bash(!x)' }, { pattern = 'Glob' }]"
    with pytest.raises(ConfigInvalid) as caught:
        settings_with(f"[permission]\n{sound}\n{rule}")
    assert [problem.key for problem in caught.value.problems] == [key]


async def test_a_session_keeps_each_key_on_its_own_host_and_obeys_a_deny_list(world):
    world.write("own.txt", "key-of-the-model-1")
    steps = call(("Bash", {"command": "touch made"}), ("Read", {"path": "own.txt"})), say("Done.")
    async with FakeProvider() as other:
        other.play(*steps)
        world.config.write_text(f"""
        default_model = "away"
        default_provider = "home"
        default_permission_mode = "yolo"
        [providers.home]
        type = "openai"
        base_url = "{world.provider.url}"
        api_key = "key-of-the-provider"
        custom_headers = {{ X-Team = "blue" }}
        [models]
        away = {{ name = "m", base_url = "{other.url}", api_key = "key-of-the-model-1" }}
        near = {{ name = "m" }}
        [[permission.deny]]
        tool = "Bash"
        match = "touch *"
        """)
        assert (await world.run("run", "Go")).stdout == "Done.\n"
        other.script = world.provider.script = lambda request: call(("Read", {}))
        assert (await world.run("check", "--live")).returncode == 0
    assert not (world.cwd / "made").exists()
    assert "[key withheld]" in other.requests[1].results[1]
    for provider, expected in (other, ("model-1", None)), (world.provider, ("provider", "blue")):
        sent = {(each.headers["authorization"], each.headers.get("x-team")) for each in provider.requests}
        assert sent == {(f"Bearer key-of-the-{expected[0]}", expected[1])}
