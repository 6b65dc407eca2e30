"""kill -9 at random points, with two processes on one database that often want the same session."""

import sqlite3
from collections import Counter
from contextlib import closing, suppress
from random import Random

import anyio

from tests.harness.delegation import all_gone, working_in
from tests.harness.editor import CHILD_SESSIONS, RpcFailure
from tests.harness.stress.model import MODELS, USER_TEXT, RandomModel
from tests.harness.stress.record import check_attempts
from tests.harness.stress.screen import states, text_in, unfinished, updates_in
from tests.harness.undo import Scripted

_KILLS_A_SESSION = 8


async def kills(world, seed, size, mode="yolo"):
    run = _Run(world, Random(seed), mode)
    numbers = iter(range(size))

    async def one_after_another():
        for _ in numbers:
            await run.live_and_die()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(one_after_another)
        tasks.start_soon(one_after_another)
    async with world.editor(CHILD_SESSIONS) as editor:
        for session in run.finished:
            await run.load(editor, session)
            assert await editor.prompt(session, "Carry on") == "end_turn"
        for session in run.finished:
            await run.undo_everything(editor, session)
    check_database(world)
    run.model.check()
    await all_gone(lambda: working_in(world.root))
    return run.counts | Counter(sessions=len(run.finished)) | await check_attempts(world)


def check_database(world):
    with closing(sqlite3.connect(world.home / "sessions.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert database.execute("PRAGMA foreign_key_check").fetchall() == []


class _Run:
    def __init__(self, world, dice, mode):
        self._world, self._dice, self._mode = world, dice, mode
        self.model = RandomModel(world, dice, confined=mode == "sandboxed")
        self.counts = Counter()
        self.finished = {}  # for each session, the calls and the answers whose end an editor saw

    async def load(self, editor, session):
        calls, answers = map(list, self.finished[session])
        await editor.open("load", session)
        replayed = updates_in(editor.wire, session)
        assert not unfinished(replayed)
        assert not (lost := set(calls) - states(replayed).items()), f"finished calls were lost: {lost}"
        text = text_in(replayed)
        assert all(answer in text for answer in answers), "a finished answer was lost"

    async def undo_everything(self, editor, session):
        """Each kill leaves checkpoints that can be read, and undoing them never touches the user's file."""
        user = Scripted(self._world, editor, session)
        while "nothing to undo" not in (answer := await user.command("/undo")):
            assert answer.startswith(("Undid", "No file was changed")), answer
            self.counts["turns undone"] += 1
        assert (self._world.cwd / "long.txt").read_text() == USER_TEXT

    async def live_and_die(self):
        async with self._world.editor(CHILD_SESSIONS) as editor:
            if len(self.finished) * _KILLS_A_SESSION <= self.counts["kills"]:
                self.finished[await editor.new_session(self._mode)] = ([], [])
            await self.load(editor, session := self._dice.choice(list(self.finished)[-2:]))
            start = len(editor.wire)
            await self._prompt(editor, session)
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._keep_prompting, editor, session)
                await self._kill(editor, session)
                tasks.cancel_scope.cancel()
            with suppress(ConnectionError):
                await editor.wait_for(lambda: False)  # all that it had written
        updates = updates_in(editor.wire[start:], session)
        # The card on which /undo asks a question is no call, and only its answer is stored.
        questions = {update["toolCallId"] for update in updates if update.get("name") == "Undo"}
        calls = {name: state for name, state in states(updates).items() if name not in questions}
        ended = [(name, state) for name, state in calls.items() if state in ("completed", "failed")]
        self.finished[session][0].extend(ended)
        self.counts["finished calls"] += len(ended)

    async def _kill(self, editor, session):
        moment, sign = self._dice.choice(_MOMENTS)
        start = len(editor.wire)
        with anyio.move_on_after(2):
            await editor.wait_for(lambda: any(map(sign, updates_in(editor.wire[start:], session))))
            self.counts[f"kills {moment}"] += 1
        await anyio.sleep(self._dice.choice((0, 0.002, 0.02)) * self._dice.random())
        await editor.kill()
        self.counts["kills"] += 1

    async def _keep_prompting(self, editor, session):
        with suppress(ConnectionError, anyio.BrokenResourceError, anyio.ClosedResourceError):
            while True:
                await editor.set_option(session, "model", self._dice.choice(MODELS))
                await self._prompt(editor, session)
                if self._dice.random() < 0.3:
                    with suppress(RpcFailure):  # The other process may have the session.
                        await editor.prompt(session, "/undo")
                        await editor.prompt(session, "/redo")

    async def _prompt(self, editor, session):
        while True:
            start = len(editor.wire)
            try:
                assert await editor.prompt(session, "Go") == "end_turn"
                break
            except RpcFailure as failure:
                if "another acp-adapter process" not in failure.message:
                    raise
                self.counts["prompts refused as busy"] += 1
                await anyio.sleep(0.05)
        self.finished[session][1].append(text_in(updates_in(editor.wire[start:], session)).rpartition("Answer")[2])
        self.counts["finished turns"] += 1


_MOMENTS = (
    ("in a reply", lambda update: update["sessionUpdate"] == "agent_message_chunk"),
    ("in a tool", lambda update: update.get("status") == "in_progress"),
    ("in a subagent", lambda update: update["sessionUpdate"] == "subagent_update"),
    ("as a subagent ends", lambda update: update.get("state", {}).get("state") == "idle"),
    ("after an undo", lambda update: "Undid" in text_in([update])),
    ("in a compaction", lambda update: "Summarising" in text_in([update])),
)
