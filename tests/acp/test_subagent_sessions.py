"""Subagents as ACP child sessions, and replay for both kinds of client."""

import pytest

from tests.harness.delegation import delegating, header, spawn, swarm
from tests.harness.editor import CHILD_SESSIONS
from tests.harness.provider import call, hang, say

TODO = ("TodoList", {"todos": [{"content": "Edit it", "status": "completed"}]})


def child_id(editor, title):
    return next((u["sessionId"] for u in editor.updates("subagent_update") if u.get("title") == title), None)


def busy_child(request):
    steps = [
        call(("Glob", {"pattern": "*"}), TODO, text="Looking.", thinking="Hmm."),
        None,
        call(("Write", {"path": f"{request.user_texts[0]}.txt", "content": "new"})),
        call(("Bash", {"command": "echo hello"})),
    ]
    return steps[len(request.results)] if len(request.results) < len(steps) else say("All ", "written.")


def fold(editor):
    """What a client would show of each session, whichever way the updates were cut."""
    sessions = {params["sessionId"] for params in editor.received("session/update")}
    children = {}
    for update in editor.updates("subagent_update"):
        children.setdefault(update["sessionId"], {}).update(update)
    shown = {
        session: {
            "text": editor.said(session),
            "thoughts": "".join(u["content"]["text"] for u in editor.updates("agent_thought_chunk", session)),
            "briefs": [update["content"] for update in editor.updates("session_message", session)],
            "plan": editor.updates("plan", session)[-1:],
            "usage": editor.updates("usage_update", session)[-1:],
            "cards": {card["toolCallId"]: card for card in editor.cards(session)},
        }
        for session in sessions
    }
    return shown, children


async def test_a_child_is_announced_first_and_has_its_own_traffic(world):
    delegating(world, spawn("one", description="Writer"), busy_child)
    async with world.editor(CHILD_SESSIONS) as editor:
        await editor.prompt(root := await editor.new_session(), "Go")
        assert [listed["sessionId"] for listed in (await editor.request("session/list"))["sessions"]] == [root]

    child = child_id(editor, "Writer")
    first = next(message for message in editor.wire if child in str(message))
    assert (first["params"]["sessionId"], first["params"]["update"]["sessionUpdate"]) == (root, "subagent_update")
    assert editor.said(child) == "Looking.All written."
    assert editor.said(root) == "All done."
    assert [card["name"] for card in editor.cards(child)] == ["Glob", "TodoList", "Write", "Bash"]
    assert {"type": "session", "sessionId": child} in editor.cards(root)[0]["content"]
    assert {question["sessionId"] for question in editor.questions} == {child}
    options = editor.updates("config_option_update", child)[0]["configOptions"]
    assert {option["id"]: option["currentValue"] for option in options} == {"model": "cheap", "thinking": "off"}
    states = [update["state"]["state"] for update in editor.updates("subagent_update")]
    assert states == ["running", *["requires_action", "running"] * 2, "idle"]
    costs = [editor.updates("usage_update", session)[-1]["cost"]["amount"] for session in (child, root)]
    assert 0 < costs[0] < costs[1]


async def test_one_child_can_be_cancelled_alone(world):
    tasks = [spawn("hang", description="Slow"), spawn("quick")]
    main = delegating(world, tasks, lambda request: hang() if request.asked("hang") else say("Done."))
    async with world.editor(CHILD_SESSIONS) as editor:
        turn = await editor.begin_prompt(await editor.new_session(), "Go")
        await world.provider.wait_for(lambda request: request.asked("hang"))
        await editor.cancel(slow := await editor.wait_for(lambda: child_id(editor, "Slow")))
        assert await editor.result(turn) == {"stopReason": "end_turn"}

    assert [header(result)["status"] for result in main.results] == ["cancelled", "completed"]
    states = [update["state"] for update in editor.updates("subagent_update") if update["sessionId"] == slow]
    assert states[-1] == {"state": "idle", "stopReason": "cancelled"}


@pytest.mark.parametrize("capabilities", [CHILD_SESSIONS, {}], ids=["child sessions", "cards"])
async def test_live_and_replayed_updates_fold_to_the_same_state(world, capabilities):
    main = delegating(world, [spawn("one"), swarm(["a", "b"]), spawn("two", run_in_background=True), TODO], busy_child)
    async with world.editor(capabilities) as live:
        await live.prompt(session := await live.new_session(), "Go")
        agent_id = header(world.provider.requests[-1].results[0])["agent_id"]
        delegating(world, spawn("More", resume=agent_id, verify="true"), busy_child)
        await live.prompt(session, "Again")
        await live.prompt(session, "/usage")
    async with world.editor(capabilities) as replayed:
        await replayed.open("load", session)

    assert main.results
    assert fold(replayed) == fold(live)
    assert [u["content"]["text"] for u in replayed.updates("user_message_chunk")] == ["Go", "Again", "/usage"]
    assert not replayed.questions


async def test_a_child_says_so_before_its_text_repeats(world):
    replies = iter([say("Half").cut(), say("Half and half")])
    delegating(world, spawn("Talk", description="Talker"), lambda _: next(replies))
    async with world.editor(CHILD_SESSIONS) as editor:
        await editor.prompt(await editor.new_session(), "Go")
    before, notice, after = editor.said(child_id(editor, "Talker")).split("\n\n")
    assert (before, notice[0], after) == ("Half", ">", "Half and half")
