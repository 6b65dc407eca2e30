"""Stored sessions: loading, forking, crashes, and several processes on one database."""

import re
import sqlite3
import stat
import sys
from contextlib import closing

import anyio
import pytest

from tests.harness.delegation import delegating, header, spawn, swarm
from tests.harness.editor import CHILD_SESSIONS, RpcFailure, never
from tests.harness.editor_workspace import bash, eventually, read
from tests.harness.provider import call, hang, say
from tests.harness.stress.screen import states, unfinished, updates_in
from tests.harness.tool_session import ToolSession, tool_session


def current(opened):
    return {option["id"]: option["currentValue"] for option in opened["configOptions"]}


async def test_load_replays_resume_does_not_and_both_restore_the_options(world):
    async with world.editor() as editor:
        session = await editor.new_session("accept-edits")
        await editor.set_option(session, "model", "cheap")
        await editor.set_option(session, "subagent_model", "primary")
        await editor.prompt(session, "First")
    for how, shown in (("load", "OK"), ("resume", "")):
        async with world.editor() as editor:
            opened = await editor.open(how, session)
        assert editor.said() == shown
        assert current(opened) == {
            "model": "cheap",
            "thinking": "off",
            "mode": "accept-edits",
            "subagent_model": "primary",
        }
        assert opened["modes"]["currentModeId"] == "accept-edits"


async def test_a_fork_has_the_history_and_the_subagents_and_goes_its_own_way(world):
    main = delegating(world, spawn("Child task"))
    async with world.editor() as editor:
        await editor.prompt(original := await editor.new_session(), "Shared")
        fork = (await editor.open("fork", original))["sessionId"]
        resumed = delegating(world, spawn("More", resume=header(main.results[0])["agent_id"]))
        await editor.prompt(fork, "Only in the fork")
        assert header(resumed.results[0])["status"] == "completed"
        assert world.provider.requests[-1].user_texts == ["Shared", "Only in the fork"]
        await editor.request("session/delete", sessionId=fork)
        await editor.prompt(original, "Only here")
    assert world.provider.requests[-1].user_texts == ["Shared", "Only here"]


async def test_saved_output_lasts_as_long_as_any_fork_that_names_it(world):
    async with tool_session(world, "yolo") as bench:
        saved = re.search(r"Read or Grep (\S+) for", await bench.do(bash("seq 100000")))[1]
        await bench.set_mode("default")
        for _ in range(2):
            original, bench.session = bench.session, (await bench.editor.open("fork", bench.session))["sessionId"]
            await bench.editor.request("session/delete", sessionId=original)
            assert (await bench.do(read(saved))).startswith("1\t1\n")
        stranger = ToolSession(world, bench.editor, await bench.editor.new_session())
        assert await stranger.decision("Read", path=saved) == "asks"
        await bench.editor.request("session/delete", sessionId=bench.session)
    assert not list(world.home.glob("scratch/*"))


async def test_a_session_killed_mid_tool_loads_and_continues(world):
    world.write("a.txt", "finished work")
    calls = [("Read", {"path": "a.txt"}), spawn("Hang"), ("Bash", {"command": "true"})]
    delegating(world, calls, lambda _: hang())
    async with world.editor() as editor:
        await editor.begin_prompt(session := await editor.new_session(), "Go")
        await world.provider.wait_for(lambda request: request.asked("Hang"))
        await editor.wait_for(lambda: any(card["status"] == "completed" for card in editor.cards()))
        await editor.kill()

    async with world.editor() as editor:
        await editor.open("load", session)
        assert [card["status"] for card in editor.cards()] == ["completed", "failed", "failed"]
        assert await editor.prompt(session, "Carry on") == "end_turn"
        read, agent, bash = world.provider.requests[-1].results
        main = delegating(world, spawn("Again", resume=agent.split()[-2]))
        await editor.prompt(session, "Resume it")

    assert "finished work" in read
    assert "interrupted" in bash
    assert header(main.results[0])["status"] == "completed"


async def test_a_session_killed_at_a_question_loads_and_continues_without_the_command(world):
    world.provider.play(call(bash("touch ran")), say("Done."))
    async with world.editor() as editor:
        editor.handlers["session/request_permission"] = never
        await editor.begin_prompt(session := await editor.new_session(), "Go")
        await editor.wait_for(lambda: editor.questions)
        await editor.kill()

    async with world.editor() as editor:
        await editor.open("load", session)
        assert [card["status"] for card in editor.cards()] == ["failed"]
        assert await editor.prompt(session, "Carry on") == "end_turn"
    assert "interrupted" in world.provider.requests[-1].results[0]
    assert not (world.cwd / "ran").exists()


async def test_a_session_runs_a_turn_in_one_process_at_a_time_and_each_sees_the_others(world):
    go_on = anyio.Event()
    world.provider.play(say("One", go_on), say("Two"), say("Three"))
    async with world.editor() as first, world.editor() as second:
        turn = await first.begin_prompt(session := await first.new_session(), "From the first")
        await first.wait_for(first.said)
        await second.open("load", session)
        for refused in (second.prompt(session, "Too soon"), second.request("session/delete", sessionId=session)):
            with pytest.raises(RpcFailure, match="another acp-adapter process"):
                await refused
        go_on.set()
        await first.result(turn)
        await second.open("resume", session)
        await second.prompt(session, "From the second")
        await first.prompt(session, "From the first again")

    assert world.provider.requests[-1].all("assistant") == ["One", "Two"]
    assert not world.provider.requests[-1].asked("Too soon")
    costs = [
        update["cost"]["amount"] for update in (second.updates("usage_update")[-1], first.updates("usage_update")[-1])
    ]
    assert costs[1] > costs[0] * 1.4


async def test_processes_that_start_together_share_a_new_database(world):
    async def start():
        async with world.editor() as editor:
            await editor.prompt(await editor.new_session(), "Hello")

    async with anyio.create_task_group() as tasks:
        for _ in range(4):
            tasks.start_soon(start)
    async with world.editor() as editor:
        assert len((await editor.request("session/list"))["sessions"]) == 4
    assert stat.S_IMODE(world.home.stat().st_mode) == 0o700


async def test_a_newer_or_damaged_database_is_refused_untouched(world):
    path = world.home / "sessions.db"
    with closing(sqlite3.connect(path)) as database:
        database.executescript("CREATE TABLE future (x); PRAGMA user_version = 99")
    for content, reason in ((path.read_bytes(), "newer acp-adapter"), (b"rubbish" * 1000, "move it aside")):
        path.write_bytes(content)
        async with world.editor() as editor:
            with pytest.raises(RpcFailure, match=reason):
                await editor.new_session()
        assert path.read_bytes() == content


async def test_a_session_whose_model_has_left_the_config_opens_and_runs_on_no_other(world):
    world.configure('[models.old]\nprovider = "fake"\nmodel = "old-model"\nmax_context_size = 9000\n')
    async with world.editor() as editor:
        await editor.set_option(session := await editor.new_session(), "model", "old")
    world.configure()
    async with world.editor() as editor:
        assert current(await editor.open("load", session))["model"] == "old"
        with pytest.raises(RpcFailure, match="choose another"):
            await editor.prompt(session, "Hello")
        assert world.provider.requests == []
        await editor.set_option(session, "model", "main")
        assert await editor.prompt(session, "Hello") == "end_turn"


async def test_a_file_that_changed_while_the_session_was_closed_is_not_overwritten(world):
    path = world.write("a.txt", "as read")
    world.provider.play(call(("Read", {"path": "a.txt"})), say("Read."))
    async with world.editor() as editor:
        await editor.prompt(session := await editor.new_session("yolo"), "Read")
    path.write_text("newer work")
    world.provider.play(call(("Write", {"path": "a.txt", "content": "stale"})), say("Tried."))
    async with world.editor() as editor:
        await editor.open("resume", session)
        await editor.prompt(session, "Write")
    assert path.read_text() == "newer work"


async def test_background_work_cut_off_by_a_crash_is_shown_and_reported_as_that(world):
    delegating(world, spawn("Hang", run_in_background=True), lambda _: hang())
    async with world.editor() as editor:
        await editor.begin_prompt(session := await editor.new_session(), "Go")
        await world.provider.wait_for(lambda request: request.results)
        await editor.kill()

    async with world.editor(CHILD_SESSIONS) as editor:
        await editor.open("load", session)
        assert list(states(updates_in(editor.wire, session)).values()) == ["failed", "idle"]
        for _ in range(2):
            await editor.prompt(session, "Carry on")
    assert sum("can be resumed" in text for text in world.provider.requests[-1].user_texts) == 1


async def test_reports_that_were_done_before_a_crash_reach_the_main_agent(world):
    delegating(world, swarm(["quick", "slow"]), lambda request: hang() if request.asked("slow") else say("THE REPORT"))
    async with world.editor(CHILD_SESSIONS) as editor:
        await editor.begin_prompt(session := await editor.new_session(), "Go")
        await editor.wait_for(lambda: "idle" in states(editor.updates()).values())
        await editor.kill()
    async with world.editor() as editor:
        await editor.open("resume", session)
        await editor.prompt(session, "Carry on")

    resumable, completed = world.provider.requests[-1].results[0].split("\n\n")
    assert resumable.endswith("(slow)")
    assert completed.endswith("had completed: quick\nTHE REPORT")


async def test_a_load_during_a_turn_shows_its_work_as_running(world):
    go_on = anyio.Event()
    delegating(world, spawn("Wait"), lambda _: say("Soon", go_on))
    async with world.editor(CHILD_SESSIONS) as editor:
        turn = await editor.begin_prompt(session := await editor.new_session(), "Go")
        await editor.wait_for(editor.said)
        await editor.open("load", session)
        assert [card["status"] for card in editor.cards()] == ["in_progress"]
        assert editor.updates("subagent_update")[-1]["state"] == {"state": "running"}
        go_on.set()
        assert await editor.result(turn) == {"stopReason": "end_turn"}
    assert [card["status"] for card in editor.cards()] == ["completed"]


async def test_a_load_right_behind_a_close_waits_for_the_last_turn_to_end(world):
    world.provider.play(call(("Bash", {"command": "trap '' TERM; touch begun; sleep 30"})), say("Back."))
    async with world.editor() as editor:
        await editor.begin_prompt(session := await editor.new_session("yolo"), "Go")
        await eventually((world.cwd / "begun").exists)
        await editor.begin("session/close", sessionId=session)
        await editor.open("load", session)
        for _ in range(2):
            assert await editor.prompt(session, "Again") == "end_turn"
    [result] = world.provider.requests[-1].results
    assert "cancelled while it ran" in result


async def test_a_bug_in_a_background_task_closes_only_its_own_session(world):
    sabotage = "from acp_adapter import cli; from acp_adapter.tools.jobs import Job; Job._watch = None; cli.main()"
    world.provider.play(call(("Bash", {"command": "true", "run_in_background": True})), say("Fine."))
    async with world.editor(command=[sys.executable, "-c", sabotage]) as editor:
        broken, other = await editor.new_session("yolo"), await editor.new_session()
        assert await editor.prompt(broken, "Go") == "cancelled"
        assert await editor.prompt(other, "Go") == "end_turn"
        assert unfinished(updates_in(editor.wire, broken)) == []
        await editor.open("resume", broken)
        assert await editor.prompt(broken, "Again") == "end_turn"
    assert "TypeError" in world.log
    (world.home / "acp-adapter.log").unlink()


async def test_a_record_that_cannot_be_read_spoils_no_other_session(world):
    async with world.editor() as editor:
        await editor.prompt(session := await editor.new_session(), "Hello")
        with closing(sqlite3.connect(world.home / "sessions.db")) as database, database:
            database.execute("""INSERT INTO records (session, agent, body) VALUES (1, '', '{"type":"Future"}')""")
        for refused in (editor.prompt(session, "More"), editor.open("load", session)):
            with pytest.raises(RpcFailure, match="restart or upgrade"):
                await refused
        assert await editor.prompt(await editor.new_session(), "Hello") == "end_turn"


async def test_a_deleted_session_leaves_none_of_its_text_in_the_home(world):
    world.provider.play(call(("Bash", {"command": "yes PRIVATE | head -20000"})), say("PRIVATE"))
    async with world.editor() as editor:
        await editor.prompt(session := await editor.new_session("yolo"), "PRIVATE")
        await editor.request("session/delete", sessionId=session)
        assert [path for path in world.home.rglob("*") if path.is_file() and b"PRIVATE" in path.read_bytes()] == []
