"""When the config renames a model, a session stays on it, and nothing else moves to another in silence."""

import pytest

from acp_adapter.errors import Failure
from acp_adapter.pool.choose import ModelRequest, choose, recall
from tests.harness.configs import settings_from
from tests.harness.delegation import delegating, header, spawn
from tests.harness.editor import NOTICES
from tests.harness.provider import FakeProvider


async def test_a_running_and_a_stored_session_follow_a_rename_and_a_new_host_is_announced(world):
    def change(*pairs):
        for old, new in pairs:
            world.config.write_text(world.config.read_text().replace(old, new))

    async def chosen(session):
        options = (await editor.set_option(session, "mode", "default"))["configOptions"]
        return {each["id"]: each["currentValue"] for each in options}

    # Once this provider is renamed, its old name stands for the preset, which is on another host.
    change(('"fake"', '"ollama"'), ("providers.fake", "providers.ollama"))
    async with world.editor() as editor, FakeProvider() as other:
        stored, running = await editor.new_session(), await editor.new_session()
        await editor.set_option(stored, "subagent_model", "cheap")
        await editor.prompt(stored, "Hello")
        await editor.request("session/close", sessionId=stored)
        await editor.set_option(running, "model", "ollama:own")

        change(('"ollama"', '"home"'), (".ollama", ".home"), ('"main"', '"big"'), (".main", ".big"))
        change(('"cheap"', '"small"'), (".cheap", ".small"))
        assert (await chosen(running))["model"] == "home:own"
        await editor.open("resume", stored)
        assert await editor.prompt(stored, "Again") == "end_turn"
        assert world.provider.requests[-1].model == "main-model"
        assert (await chosen(stored)).items() >= {"model": "big", "subagent_model": "small"}.items()

        change((world.provider.url, other.url))
        await editor.prompt(running, "Hello")
        assert f'"home:own" now goes to {other.url.split("/")[2]}' in editor.said() + str(editor.notices())


async def test_a_subagent_and_a_profile_on_a_renamed_alias_are_refused_with_the_cause(world):
    world.write(".agents/agents/scout.md", "---\ndescription: Looks around.\nmodel: cheap\n---\nLook.")
    async with world.editor(NOTICES) as editor:
        session, main = await editor.new_session(), delegating(world, spawn("Look."))
        await editor.prompt(session, "Go.")
        agent = header(main.results[0])["agent_id"]
        world.config.write_text(world.config.read_text().replace('"cheap"', '"small"').replace(".cheap", ".small"))
        start = len(world.provider.requests)
        for options, cause in (
            ({"resume": agent}, 'cannot resume: "cheap" is not a model alias (main, small)'),
            ({"subagent_type": "scout"}, """"cheap" (the profile's) is not available"""),
        ):
            main = delegating(world, spawn("Look.", **options))
            await editor.prompt(session, "Again.")
            assert cause in main.results[0]
            assert cause in str(editor.updates("tool_call_update")).replace("\\", "")  # The user sees it too.
    assert all("Agent" in request.tools for request in world.provider.requests[start:])
    assert [notice for notice in editor.notices() if "cannot run" in notice and '"scout"' in notice]


def test_a_subagent_does_not_resume_on_the_preset_that_a_renamed_provider_leaves_its_name_to():
    text = """default_model = "ollama:big"
    subagent.default_model = "ollama:small"
    providers.ollama.base_url = "http://127.0.0.1:9/v1"
    """
    before, after = settings_from(text), settings_from(text.replace("ollama", "home"))
    for model in ("ollama:small", "primary"):
        stored = choose(before, ModelRequest(model), before.bind("ollama:big")).stored()
        with pytest.raises(Failure, match='the config now has that model at "home"'):
            recall(after, stored, after.bind("home:big"))
    stored = choose(before, ModelRequest(), before.bind("ollama:big")).stored()
    without_a_pool = settings_from('default_model = "ollama:big"')
    assert recall(without_a_pool, stored, without_a_pool.bind("ollama:big")).stored() == stored
