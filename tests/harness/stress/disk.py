"""A disk that fills at random points of a turn, and then has room again."""

import sqlite3
import tomllib
from collections import Counter
from contextlib import closing, contextmanager
from random import Random

import psutil

from tests.harness.editor import CHILD_SESSIONS, RpcFailure
from tests.harness.stress.kills import check_database
from tests.harness.stress.model import RandomModel
from tests.harness.stress.record import check_attempts
from tests.harness.stress.screen import states, text_in, unfinished, updates_in

_MOST_ROOM = 200_000


@contextmanager
def file_size_limit(editor, room):
    """Stands in for a full disk, and touches no other process. Linux only."""
    process = psutil.Process(editor.process.pid)
    before = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (room, before[1]))
    yield
    process.rlimit(psutil.RLIMIT_FSIZE, before)


async def full_disk(world, seed, size, leaving=file_size_limit):
    """`leaving(editor, room)` is a context in which only about that many bytes can be written."""
    dice, counts = Random(seed), Counter()
    model = RandomModel(world, dice)
    world.config.write_text(config := world.config.read_text() + f"# {'too large to fit ' * (_MOST_ROOM // 10)}\n")
    async with world.editor(CHILD_SESSIONS) as editor:
        for number in range(size):
            editor.wire.clear()
            session = await editor.new_session("yolo")
            with closing(sqlite3.connect(world.home / "sessions.db")) as database:
                database.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # or it would have room of its own
            with leaving(editor, dice.randrange(_MOST_ROOM)):
                error = await _prompt_until_refused(editor, session, "Go" if number % 5 else "/secondary-model main")
                assert "free space" in error
                assert str(world.home) in error
                assert "sessions" in await editor.request("session/list")
                assert session in world.stored_sessions()
            assert not unfinished(updates_in(editor.wire, session))
            assert "Saved" not in text_in(updates_in(editor.wire, session))
            assert world.config.read_text() == config
            check_database(world)
            assert await editor.prompt(session, "There is room now") == "end_turn"
            completed = {item for item in states(updates_in(editor.wire, session)).items() if item[1] == "completed"}
            editor.wire.clear()
            await editor.open("load", session)
            assert completed <= states(updates_in(editor.wire, session)).items()
            counts.update({"times full": 1, "finished calls": len(completed)})
        await editor.prompt(session, "/secondary-model main")
    assert tomllib.loads(world.config.read_text())["subagent"]["default_model"] == "main"
    model.check()
    return counts | await check_attempts(world)


async def _prompt_until_refused(editor, session, text):
    try:
        for _ in range(100):
            await editor.prompt(session, text)
    except RpcFailure as failure:
        return failure.message
    raise AssertionError("the disk never filled")
