"""A session stays on its models when the config renames them, and says when one changes host."""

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
