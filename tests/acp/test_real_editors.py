"""What real editors need of us: Zed's extensions, and a reload that looks as the session did live."""

import anyio
import pytest

from tests.harness.delegation import delegating, spawn
from tests.harness.editor import CHILD_SESSIONS, RpcFailure, text_of
from tests.harness.editor_workspace import workbench
from tests.harness.provider import call, fail, hang, say
from tests.harness.repository import commit
from tests.harness.world import KEY, POOL

ZED = {"terminal": True, "_meta": {"terminal_output": True, "terminal-auth": True}}


def screens(editor):
    """The text in the terminal that each card shows, as Zed would have it."""
    written = {}
    for update in editor.updates():
        meta = update.get("_meta", {})
        if update["sessionUpdate"] == "tool_call" and "terminal_info" in meta:
            written[meta["terminal_info"]["terminal_id"]] = ""
        elif update["sessionUpdate"] == "tool_call_update" and "terminal_output" in meta:
            written[meta["terminal_output"]["terminal_id"]] += meta["terminal_output"]["data"]
    shown = ((card["title"], part) for card in editor.cards() for part in card["content"] if part["type"] == "terminal")
    return {title: written[part["terminalId"]] for title, part in shown}


async def test_zed_shows_the_command_and_keeps_its_output_after_a_cancel_and_a_reload(world):
    quick, slow = r"printf 'bell\a'", "echo started; sleep 60"
    world.provider.play(call(("Bash", {"command": quick}), ("Bash", {"command": slow})))
    async with world.editor(ZED) as live:
        turn = await live.begin_prompt(session := await live.new_session("yolo"), "Go")
        await live.wait_for(lambda: screens(live).get(slow))
        await live.cancel(session)
        await live.result(turn)
    async with world.editor(ZED) as reloaded:
        await reloaded.open("load", session)
    assert not live.received("terminal/create")
    assert screens(live)[quick] == r"bell\x07"
    assert screens(live)[slow].startswith("started\nThis call was cancelled")
    assert screens(reloaded) == screens(live)


async def test_long_output_is_only_ever_added_to_zeds_terminal(world):
    def after(name):
        return f"until [ -e {name} ]; do sleep 0.01; done"

    line = f"seq 900; {after('a')}; seq 901 1200; {after('b')}; seq 5001 7000"
    world.provider.play(call(("Bash", {"command": line})), say("Done."))
    async with world.editor(ZED) as editor:
        turn = await editor.begin_prompt(await editor.new_session("yolo"), "Go")
        for end, name in (("900", "a"), ("1200", "b")):
            await editor.wait_for(lambda end=end: screens(editor).get(line, "").endswith(end))
            world.write(name, "")
        await editor.result(turn)
    whole, *_, last = screens(editor)[line].split("[…]")
    assert whole.split()[:1200] == [str(number) for number in range(1, 1201)]
    assert last.endswith("6999\n7000")


async def test_an_editors_own_terminal_is_titled_with_little_but_the_command(world):
    async with workbench(world, {"terminal": True}) as bench:
        await bench.do(("Bash", {"command": (line := "echo ${ACP_RUN-gone}")}))
        [created] = bench.editor.received("terminal/create")
    assert created["args"] == ["-c", 'eval "${ACP_RUN?}"', line]
    assert world.provider.requests[-1].results == ["gone"]


async def test_a_choice_says_what_it_sets_and_shows_the_learned_route(world):
    world.configure(POOL + 'route = "learned"\n')
    async with world.editor() as editor:
        opened = await editor.request("session/new", cwd=str(world.cwd), mcpServers=[])
    shown = [
        choice["name"]
        for option in opened["configOptions"]
        for choice in option["options"]
        if choice["value"] == option["currentValue"]
    ]
    assert shown == ["main", "Thinking: off", "Default", "Subagents: learned"]


async def test_a_rejected_card_is_worded_for_the_user(world):
    world.provider.play(call(("Bash", {"command": "rm a"})), say("Stopped."))
    async with world.editor(ZED) as editor:
        editor.handlers["session/request_permission"] = lambda _: {
            "outcome": {"outcome": "selected", "optionId": "reject_once"}
        }
        await editor.prompt(await editor.new_session(), "Go")
    assert screens(editor) == {"rm a": "You did not allow this."}
    assert "Do not retry" in world.provider.requests[-1].results[0]


async def test_work_that_is_approved_and_then_applied_shows_its_diff_once(world):
    commit(world, {"a.txt": "a\n"})
    task = {"description": "Add b", "prompt": "Add b.", "isolation": "worktree", "verify": "test -e b.txt"}
    world.provider.play(call(("Agent", task)), call(("Write", {"path": "b.txt", "content": "b\n"})), say("Done."))
    async with world.editor() as editor:
        editor.handlers["session/request_permission"] = lambda _: {
            "outcome": {"outcome": "selected", "optionId": "allow_once"}
        }
        await editor.prompt(await editor.new_session(), "Go")
    shown = [(card["title"].partition("] ")[2], len(card["content"])) for card in editor.cards()[-2:]]
    assert shown == [("Approved changes to b.txt", 0), ("Apply changes to b.txt", 1)]


async def test_an_editors_own_terminal_gives_its_signal_and_the_output_before_a_cancel(world):
    endings = iter([{"exitCode": 1, "signal": "Killed"}, {"exitCode": 1, "signal": "Terminated"}])

    async def wait_for_exit(_):
        return next(endings, None) or await anyio.sleep_forever()

    world.provider.play(call(*[("Bash", {"command": f"job {number}"}) for number in range(3)]))
    async with world.editor({"terminal": True}) as editor:
        editor.handlers |= {
            "terminal/create": lambda _: {"terminalId": "t"},
            "terminal/wait_for_exit": wait_for_exit,
            "terminal/output": lambda _: {"output": "so far", "truncated": False},
            "terminal/kill": lambda _: {},
            "terminal/release": lambda _: {},
        }
        turn = await editor.begin_prompt(session := await editor.new_session("yolo"), "Go")
        await editor.wait_for(lambda: len(editor.received("terminal/wait_for_exit")) == 3)
        await editor.cancel(session)
        await editor.result(turn)
    killed, terminated, cancelled = map(text_of, editor.cards())
    assert "137: Killed" in killed
    assert "143: Terminated" in terminated
    assert "so far\nThis call was cancelled" in cancelled


async def test_the_command_that_zed_is_offered_sets_up_the_config_in_use(world):
    async with world.editor(ZED, args=("--config", str(world.root / "own.toml"))) as editor:
        setup = editor.initialized["authMethods"][0]
        assert (setup["name"], setup.get("type")) == ("Set up a provider", None)
        offered = setup["_meta"]["terminal-auth"]
        answers = f"other\nlab\n\n{world.provider.url}\n{KEY}\n1\n" + "\n" * 6
        command = [offered["command"], *offered["args"]]
        await anyio.run_process(command, input=answers.encode(), env=world.env | offered["env"])
        assert await editor.prompt(await editor.new_session(), "Hello") == "end_turn"


async def test_a_reload_keeps_messages_apart_and_says_why_turns_ended(world):
    world.configure(POOL + "[loop_control]\nmax_steps_per_turn = 1\n")
    async with world.editor() as live:
        session = await live.new_session()
        world.provider.play(hang())
        turn = await live.begin_prompt(session, "Cancelled")
        await world.provider.wait_for()
        await live.cancel(session)
        await live.result(turn)
        world.provider.play(fail(400, "No such <b>luck"))
        with pytest.raises(RpcFailure):
            await live.prompt(session, "Failed")
        world.provider.play(call(("Glob", {"pattern": "*"}), text="Looking."))
        await live.prompt(session, "Stopped")
    async with world.editor() as reloaded:
        await reloaded.open("load", session)

    prompts = [(u["content"]["text"], u.get("messageId")) for u in reloaded.updates("user_message_chunk")]
    assert prompts == [("Cancelled", "user-1"), ("\n\n", None), ("Failed", "user-2"), ("Stopped", "user-3")]
    error, *rest = reloaded.updates("agent_message_chunk")
    assert r"No such \<b>luck" in error["content"]["text"]
    assert rest == live.updates("agent_message_chunk")
    assert "messageId" in rest[0]
    assert "max_steps_per_turn" in rest[1]["content"]["text"]
    assert not reloaded.updates("session_info_update")
    assert not world.provider.requests[-1].asked("luck")


async def test_a_loaded_child_keeps_its_ids_and_gets_its_present_state_with_no_invented_ending(world):
    delegating(world, spawn("Unfinished"), lambda _: hang())
    async with world.editor(CHILD_SESSIONS) as live:
        await live.begin_prompt(session := await live.new_session(), "Go")
        await world.provider.wait_for(lambda request: request.asked("Unfinished"))
        await live.wait_for(lambda: live.updates("session_message"))
        await live.kill()
    async with world.editor(CHILD_SESSIONS) as reloaded:
        await reloaded.open("load", session)
        await reloaded.wait_for(lambda: len(reloaded.updates("config_option_update")) == 2)

    assert reloaded.updates("session_message") == live.updates("session_message")
    assert not any("stopReason" in update["state"] for update in reloaded.updates("subagent_update"))
    response = max(index for index, message in enumerate(reloaded.wire) if "result" in message)
    after = {sent["params"]["update"]["sessionUpdate"]: sent["params"] for sent in reloaded.wire[response + 1 :]}
    current = after["subagent_update"]["update"]
    assert (current["state"], current["capabilities"]) == ({"state": "idle"}, {})
    assert after["config_option_update"]["sessionId"] == current["sessionId"]


async def test_compaction_is_reported_only_where_it_is_advertised(world):
    async with world.editor({"session": {"compaction": {}}}) as live:
        await live.prompt(session := await live.new_session(), "Hello")
        world.provider.play(fail(401, "No."))
        await live.prompt(session, "/compact")
        world.provider.play(say("The summary."))
        await live.prompt(session, "/compact")
        updates = live.updates("compaction_update")
        assert [update["status"] for update in updates] == ["in_progress", "failed", "in_progress", "completed"]
        assert [update["compactionId"] == updates[0]["compactionId"] for update in updates] == [1, 1, 0, 0]
        assert "The summary." in updates[-1]["summary"][0]["text"]
        await live.open("load", session)
        assert live.updates("compaction_update") == [*updates, updates[-1]]
    async with world.editor() as other:
        await other.open("load", session)
    assert not other.updates("compaction_update")
