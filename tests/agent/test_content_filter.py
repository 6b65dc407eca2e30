"""A provider's content filter that rejects every request which holds one message."""

import pytest

from tests.harness.editor import NOTICES, RpcFailure
from tests.harness.provider import TYPES, call, fail, say

REJECTED = fail(400, "Content Exists Risk")


def filtering(world, *replies):
    """Answer with these in turn, and then with "OK"."""
    queue = list(replies)
    world.provider.script = lambda request: (
        REJECTED if b"BANNED" in request.raw else queue.pop(0) if queue else say("OK")
    )


@pytest.mark.parametrize("type", TYPES.values())
async def test_only_the_rejected_message_is_left_out_and_that_holds_after_a_restart(world, type):
    world.configure(type=type)
    reads = [("Read", {"path": world.write(f"{n}.txt", text).name}) for n, text in enumerate(("BANNED", "harmless"))]
    own_words = call(("Glob", {"pattern": "BANNED"}), thinking="Hmm.")
    filtering(world, say("One"), say("Left out."), call(*reads, thinking="Hmm."), own_words)
    async with world.editor(NOTICES) as editor:
        session = await editor.new_session()
        for text in ("First", "BANNED", "Read them"):
            assert await editor.prompt(session, text) == "end_turn"
        assert ["content filter" in notice for notice in editor.notices()] == [True] * 3
    async with world.editor() as editor:
        await editor.open("load", session)
        world.provider.requests.clear()
        await editor.prompt(session, "Next")
        [request] = world.provider.requests
        assert all(map(request.asked, ("First", "Read them", "Next")))
        assert "harmless" in request.results[1]
        await editor.prompt(session, "/compact")
        await editor.prompt(session, "Last")
    assert not any(b"BANNED" in request.raw for request in world.provider.requests)


async def test_an_old_message_a_summary_and_the_prefix(world):
    async with world.editor() as editor:
        session = await editor.new_session()
        for text in ("Oldest", "BANNED", "Two", "Three"):
            await editor.prompt(session, text)
        filtering(world)  # As after a switch to a stricter provider.
        await editor.prompt(session, "Latest")
        assert all(map(world.provider.requests[-1].asked, ("Oldest", "Latest")))

        filtering(world, say("A BANNED summary"))
        for text in ("/compact", "After"):
            assert await editor.prompt(session, text) == "end_turn"
        assert world.provider.requests[-1].asked("After")

        world.provider.play(REJECTED)
        with pytest.raises(RpcFailure, match="Content Exists Risk"):
            await editor.prompt(session, "Innocent")
        filtering(world)
        await editor.prompt(session, "Again")
    assert all(map(world.provider.requests[-1].asked, ("After", "Innocent", "Again")))
