"""A database that refuses each write of one busy turn in turn, once or from then on."""

import sqlite3
from contextlib import closing
from itertools import count

import pytest

from tests.harness.delegation import delegating, spawn, swarm
from tests.harness.editor import CHILD_SESSIONS, RpcFailure
from tests.harness.provider import call, say
from tests.harness.stress.screen import unfinished, updates_in

TODO = ("TodoList", {"todos": []})
CALLS = [spawn("Checked", verify="true"), swarm(["a", "b"]), spawn("Background", run_in_background=True), TODO]
FUSE = """
    CREATE TABLE fuse (writes_left, failures);
    INSERT INTO fuse VALUES (0, 0);
    CREATE TRIGGER blow BEFORE INSERT ON records BEGIN
        UPDATE fuse SET writes_left = writes_left - 1;
        SELECT RAISE(FAIL, 'no room') FROM fuse WHERE -writes_left BETWEEN 1 AND failures;
    END;
"""


def child(request):
    return call(TODO) if request.asked("Checked") and not request.results else say("Done.")


@pytest.mark.parametrize("failures", [1, 1000], ids=["once", "from then on"])
async def test_any_write_may_fail(world, failures):
    async with world.editor(CHILD_SESSIONS) as editor:
        await editor.new_session()
        with closing(sqlite3.connect(world.home / "sessions.db", isolation_level=None)) as database:
            database.executescript(FUSE)
            for writes in count():
                session = await editor.new_session("yolo")
                delegating(world, CALLS, child)
                database.execute("UPDATE fuse SET writes_left = ?, failures = ?", (writes, failures))
                outcome = await outcome_of(editor.prompt(session, "Go"))
                [(left,)] = database.execute("UPDATE fuse SET failures = 0 RETURNING writes_left")
                if left >= 0:
                    break
                assert "cannot be used (no room)" in outcome or (failures, outcome) == (1, "end_turn")
                assert unfinished(updates_in(editor.wire, session)) == []
                await check_it_goes_on(world, editor, session)
    assert writes > 30


async def outcome_of(prompt):
    try:
        return await prompt
    except RpcFailure as failure:
        return failure.message


async def check_it_goes_on(world, editor, session):
    world.provider.play(say("Back."))
    assert await editor.prompt(session, "Again") == "end_turn"
    await editor.request("session/close", sessionId=session)
    editor.wire.clear()
    await editor.open("load", session)
    assert unfinished(updates_in(editor.wire, session)) == []
