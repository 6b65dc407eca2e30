"""The config and the pool as an editor and a provider meet them, through the real process."""

import sys

import pytest

from tests.harness.configs import INVALID, text_of
from tests.harness.delegation import delegating, header, spawn
from tests.harness.editor import NOTICES, RpcFailure
from tests.harness.provider import FakeProvider, call, say
from tests.harness.world import KEY

THINKERS = """
[models.k3]
provider = "fake"
model = "k3-model"
capabilities = ["thinking"]
default_effort = "high"

[models.fable]
provider = "fake"
model = "fable-model"
support_efforts = ["low", "high", "max"]
"""
POOL = """
[subagent]
default_model = "cheap"  # the thrifty one

[subagent.models]
k3 = "frontend work"
cheap = "fast and cheap"
fable = { description = "hard reasoning tasks", effort = "high" }
"""


async def refusal(awaitable):
    with pytest.raises(RpcFailure) as caught:
        await awaitable
    return caught.value


async def delegate(world, editor, session, **options):
    """The result of one Agent call, and the requests that its subagent made to the world's provider."""
    start, main = len(world.provider.requests), delegating(world, spawn("Look.", **options))
    assert await editor.prompt(session, "Go.") == "end_turn"
    return main.results[0], [request for request in world.provider.requests[start:] if "Agent" not in request.tools]


async def test_each_cause_refuses_every_way_to_open_a_session_and_the_process_recovers(world):
    started = world.root / "started"
    server = {"name": "s", "command": sys.executable, "args": ["-c", f"open({str(started)!r}, 'w')"], "env": []}
    async with world.editor() as editor:
        session = await editor.new_session()
        await editor.prompt(session, "Hello.")
        await editor.request("session/close", sessionId=session)
        for tables, key, message in INVALID:
            world.config.write_text(text_of(tables))
            for how in "new", "load", "resume", "fork":
                error = await refusal(editor.open(how, None if how == "new" else session, mcpServers=[server]))
                [problem] = error.data["problems"]
                assert (error.code, error.data["code"], error.data["path"]) == (
                    -31000,
                    "CONFIG_INVALID",
                    str(world.config),
                )
                assert problem["key"] == key
                assert message in problem["message"]
                assert error.message == f"CONFIG_INVALID: {key}{': ' * bool(key)}{problem['message']} [{world.config}]"
        world.configure()
        assert world.stored_sessions() == [session]
        assert error.message in world.log
        await editor.open("resume", session)
        assert await editor.prompt(session, "Again.") == "end_turn"
    assert not started.exists()


async def test_no_model_or_no_main_key_asks_for_authentication(world):
    world.config.unlink()
    async with world.editor() as editor:
        error = await refusal(editor.new_session())
        assert error.code == -32000
        assert "acp-adapter setup" in error.message
        world.config.write_text(text_of("[subagent]\ndefault_model = 'openai:m'", top="default_model = 'keyless:m'"))
        error = await refusal(editor.new_session())
        assert error.code == -32000
        assert all(words in error.message for words in ("UNSET_KEY", "acp-adapter setup", "shell's variables"))
        world.configure()
        await editor.request("authenticate", methodId="config")
        assert await editor.new_session()


async def test_both_tools_end_with_the_exact_list(world):
    slot = """[subagent_models.fast]
    model = "cheap"
    description = "routine searches"
    recommended_for = ["search", "formatting"]
    """
    world.configure(THINKERS + POOL + slot)
    async with world.editor() as editor:
        session = await editor.new_session()
        await editor.set_option(session, "model", "k3")
        await editor.prompt(session, "Hello.")
        await editor.prompt(session, "/pool")
    [request] = world.provider.requests
    assert "routine searches" in editor.said()
    for tool in request.tools["Agent"], request.tools["AgentSwarm"]:
        assert tool["description"].endswith(
            "\nAvailable models (pass via model):\n"
            "- cheap [default]: fast and cheap\n"
            "- k3 [main model]: frontend work\n"
            "- fable: hard reasoning tasks\n"
            "- fast (cheap): routine searches (recommended for: search, formatting)\n"
            "- primary (k3): the main model you are running on, bound with your current thinking level; "
            "use it for hard, quality-sensitive subagent tasks"
        )
        properties = tool["parameters"]["properties"]
        assert properties["model"]["enum"] == ["cheap", "k3", "fable", "fast", "primary"]
        assert properties["thinking_effort"]["enum"] == ["off", "low", "medium", "high", "max"]
        assert "provider" not in properties


async def test_the_model_effort_and_patch_reach_the_wire(world):
    world.configure(THINKERS + POOL + "[subagent_models.brief]\nmodel = 'cheap'\nmax_output_size = 77")
    async with world.editor() as editor:
        session = await editor.new_session()
        await editor.set_option(session, "model", "k3")
        await editor.set_option(session, "thinking", "low")
        for options, expected in [
            ({}, ("cheap-model", None, 32_000)),
            ({"thinking_effort": "high"}, ("cheap-model", None, 32_000)),
            ({"model": "brief"}, ("cheap-model", None, 77)),
            ({"model": "k3"}, ("k3-model", "high", 128_000 // 6)),
            ({"model": "primary"}, ("k3-model", "low", 128_000 // 6)),
            ({"model": "fable"}, ("fable-model", "high", 128_000 // 6)),
            ({"model": "fable", "thinking_effort": "max"}, ("fable-model", "max", 128_000 // 6)),
            ({"model": "k3", "thinking_effort": "max"}, ("k3-model", "high", 128_000 // 6)),
        ]:
            _, [request] = await delegate(world, editor, session, **options)
            assert (request.model, request.body.get("reasoning_effort"), request.body.get("max_tokens")) == expected
        await editor.set_option(session, "model", "fable")
        _, [request] = await delegate(world, editor, session, model="primary")
        assert request.model == "fable-model"
        result, requests = await delegate(world, editor, session, model="chaep")
        assert 'did you mean "cheap"?' in result
        assert requests == []


async def test_an_allowed_pair_runs_with_its_own_providers_key_and_headers(world):
    async with FakeProvider() as other:
        world.env["OTHER_KEY"] = "key-of-the-other\n"
        world.configure(f"""
        [providers.other]
        base_url = "{other.url}"
        api_key_env = "OTHER_KEY"
        custom_headers = {{ X-Team = "blue" }}
        [subagent]
        allowed_models = ["other:main-model", "other:tiny"]
        """)
        async with world.editor() as editor:
            session = await editor.new_session()
            for options in {"provider": "other"}, {"model": "tiny"}, {"provider": "other", "model": "tiny"}:
                result, requests = await delegate(world, editor, session, **options)
                assert (header(result)["status"], requests) == ("completed", [])
            result, requests = await delegate(world, editor, session, model="cheap")
            assert "Use one of: other:main-model, other:tiny, primary." in result
            assert requests == []
    assert [request.model for request in other.requests] == ["main-model", "tiny", "tiny"]
    for provider, expected in (other, ("Bearer key-of-the-other", "blue")), (world.provider, (f"Bearer {KEY}", None)):
        assert {(sent.headers["authorization"], sent.headers.get("x-team")) for sent in provider.requests} == {expected}


async def test_an_edit_applies_to_the_next_spawn_and_a_broken_file_fails_only_that_spawn(world):
    edits = [THINKERS + "[subagent]\ndefault_model = 'k3'", "[subagent]\ndefault_model = 'gone'"]

    def script(request):
        if "Agent" not in request.tools or not edits:
            return say("Done.")
        world.configure(edits.pop(0))
        return call(spawn("Look."))

    world.provider.script = script
    async with world.editor() as editor:
        session = await editor.new_session()
        assert await editor.prompt(session, "Go.") == "end_turn"
        first, child, *_, last = world.provider.requests
        assert child.model == "k3-model"
        assert "CONFIG_INVALID" in last.results[1]
        assert last.tools == first.tools
        assert await editor.prompt(session, "Still broken.") == "end_turn"
        world.configure(THINKERS + POOL)
        assert await editor.prompt(session, "Mended.") == "end_turn"
    assert "- fable: hard reasoning tasks" in world.provider.requests[-1].tools["Agent"]["description"]


async def test_the_subagent_model_option_is_for_one_session(world):
    world.configure(THINKERS + POOL)
    before = world.config.read_text()
    async with world.editor() as editor:
        chosen, other = await editor.new_session(), await editor.new_session()
        await editor.set_option(chosen, "subagent_model", "fable")
        for session, model in (other, "cheap-model"), (chosen, "fable-model"):
            _, [request] = await delegate(world, editor, session)
            assert request.model == model
        assert (await refusal(editor.set_option(chosen, "subagent_model", "main"))).code == -32602
    assert "model):\n- fable [default]" in world.provider.requests[-1].tools["Agent"]["description"]
    assert world.config.read_text() == before


async def test_secondary_model_saves_the_default_and_the_session_follows(world):
    world.configure(THINKERS + POOL)
    before = world.config.read_text()
    async with world.editor() as editor:
        session = await editor.new_session()
        await editor.set_option(session, "subagent_model", "fable")
        for name, cause in ("primary", "rename"), ("mian", "did you mean"), ("openai:m", "OPENAI"):
            await editor.prompt(session, f"/secondary-model {name}")
            assert cause in editor.said()
        assert (world.config.read_text(), world.provider.requests) == (before, [])
        await editor.prompt(session, "/secondary_model main")
        _, [request] = await delegate(world, editor, session)
    assert request.model == "main-model"
    assert world.config.read_text() == before.replace('"cheap"  # the', '"main"  # the') + 'main = ""\n'


async def test_a_resume_keeps_its_model_and_effort_across_a_restart_and_a_pool_edit(world):
    world.configure(THINKERS + POOL)
    async with world.editor() as editor:
        session = await editor.new_session()
        result, _ = await delegate(world, editor, session, model="fable", thinking_effort="low")
    agent = header(result)["agent_id"]
    world.configure(THINKERS + "[subagent]\ndefault_model = 'cheap'")
    async with world.editor() as editor:
        await editor.open("load", session)
        _, [request] = await delegate(world, editor, session, resume=agent)
        assert (request.model, request.body["reasoning_effort"]) == ("fable-model", "low")
        world.configure()
        result, requests = await delegate(world, editor, session, resume=agent)
    assert "cannot resume" in result
    assert requests == []


async def test_warnings_reach_the_editor_and_an_explicit_config_is_the_one_used(world):
    world.configure("[hooks]\n[services]", top="telemetry = true")
    elsewhere = world.config.rename(world.root / "kimi.toml")
    async with world.editor(NOTICES, args=("--config", str(elsewhere))) as editor:
        await editor.prompt(await editor.new_session(), "Hello.")
    assert editor.notices() == ["These config keys are not used: hooks, telemetry, services."]
