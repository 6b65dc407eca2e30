"""Many turns in one process, with cancels, closes, deletes, overlapping prompts and provider faults."""

from collections import Counter
from contextlib import suppress
from random import Random

import anyio
import psutil

from tests.harness.conformance import check_wire
from tests.harness.editor import CHILD_SESSIONS, NOTICES, RpcFailure, answering
from tests.harness.provider import call, say
from tests.harness.sandbox import HAS_SANDBOX
from tests.harness.stress.model import MODELS, RandomModel
from tests.harness.stress.record import check_attempts
from tests.harness.stress.screen import states, unfinished, updates_in

_LANES = 4
_STAGES = 5
_MODES = ("yolo", "default", "sandboxed" if HAS_SANDBOX else "yolo")
_PROMPTS = (*["Go"] * 12, "/compact", "/usage", "/pool", "/secondary-model", "/undo", "/undo", "/redo", "/diff")


async def churn(world, seed, size):
    """An even seed gets child sessions and notices, and an odd one gets cards."""
    dice, counts, gauges = Random(seed), Counter(), []
    model = RandomModel(world, dice, unruly=True)
    capabilities = {"elicitation": {"form": {}}} | ({} if seed % 2 else CHILD_SESSIONS | NOTICES)
    async with world.editor(capabilities) as editor:
        await _run_a_command(world, editor)
        _answer_at_random(editor, dice)
        for _ in range(_STAGES):
            turns = iter(range(size // _STAGES))
            async with anyio.create_task_group() as tasks:
                for _ in range(_LANES):
                    tasks.start_soon(_Lane(editor, dice, counts).run, turns)
            gauges.append(_gauge(psutil.Process(editor.process.pid)))
            check_wire(editor)
            editor.wire.clear()
            world.provider.requests.clear()
    model.check()
    assert {(gauge["open files"], gauge["child processes"]) for gauge in gauges} == {(gauges[0]["open files"], 0)}
    assert not [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(world.cwd)], (
        "a command was left running"
    )
    return counts | await check_attempts(world), gauges


async def _run_a_command(world, editor):
    """The first command opens the watchdog's pipe for good, so it must come before the first count of open files."""
    script = world.provider.script
    world.provider.play(call(("Bash", {"command": "true"})), say("Done."))
    await editor.prompt(session := await editor.new_session("yolo"), "Go")
    await editor.request("session/delete", sessionId=session)
    world.provider.script = script


def _gauge(process):
    """With every session closed. Connections to providers are kept for reuse, so they are counted apart."""
    connections = len(process.net_connections())
    log = sum(file.path.endswith("acp-adapter.log") for file in process.open_files())  # opened at the first warning
    return {
        "memory, MiB": process.memory_info().rss / 2**20,
        "open files": process.num_fds() - connections - min(log, 1),
        "connections": connections,
        "threads": process.num_threads(),
        "child processes": len(process.children(recursive=True)),
    }


def _answer_at_random(editor, dice):
    async def permit(params):
        await anyio.sleep(dice.random() * 0.03)
        return answering(dice.choice([option["optionId"] for option in params["options"]]))(params)

    async def pick(_):
        await anyio.sleep(dice.random() * 0.2)
        return dice.choice(({"action": "decline"}, {"action": "accept", "content": {"model": "cheap"}}))

    editor.handlers = {"session/request_permission": permit, "elicitation/create": pick}


class _Lane:
    """One user, at one session after another."""

    def __init__(self, editor, dice, counts):
        self._editor, self._dice, self._counts = editor, dice, counts
        self._session = None

    async def run(self, turns):
        for _ in turns:
            self._session = self._session or await self._editor.new_session(self._dice.choice(_MODES))
            with anyio.fail_after(30):
                await self._turn(self._session)
        if self._session:
            await self._editor.request("session/close", sessionId=self._session)

    async def _turn(self, session):
        editor, dice = self._editor, self._dice
        self._start = len(editor.wire)
        prompts = [await editor.begin_prompt(session, dice.choice(_PROMPTS))]
        while dice.random() < 0.3:
            await anyio.sleep(dice.choice((0, 0.03)) * dice.random())
            prompts += await dice.choice((self._speak, self._speak, self._switch, self._cancel_child))() or []
        with anyio.move_on_after(dice.choice((0, 0.02, 0.1, 1, 1, 1)) * dice.random()) as patience:
            await self._responses(prompts)
        ending = dice.choice(("cancel", "cancel", "cancel", "close", "delete")) if patience.cancelled_caught else None
        self._counts[f"ended by {ending or 'itself'}"] += 1
        if ending == "cancel":
            await editor.cancel(session)
        elif ending:
            closing = await editor.begin(f"session/{ending}", sessionId=session)
            reopening = await editor.begin("session/resume", sessionId=session, cwd=str(editor.cwd))
        self._counts.update(await self._responses(prompts))
        if ending in ("close", "delete"):
            await editor.result(closing)
            with suppress(*([RpcFailure] if ending == "delete" else [])):
                await editor.result(reopening)
                assert ending == "close", "a deleted session was opened"
        await self._check(session, prompts)
        if ending == "delete":
            self._session = None

    async def _responses(self, prompts):
        outcomes = []
        for prompt in prompts:
            try:
                outcomes.append(f"prompts: {(await self._editor.result(prompt))['stopReason']}")
            except RpcFailure as failure:
                if "provider" not in failure.message and "no summary" not in failure.message:
                    raise
                outcomes.append("prompts: provider error")
        return outcomes

    async def _check(self, session, prompts):
        await self._editor.request("session/list", cwd="/nowhere")  # time for a late update to show
        wire = self._editor.wire[self._start :]
        last = max(index for index, message in enumerate(wire) if "method" not in message and message["id"] in prompts)
        assert updates_in(wire[last:], session) == []
        updates = updates_in(wire, session)
        assert unfinished(updates) == []
        self._counts["cards and subagents"] += len(states(updates))

    async def _speak(self):
        return [await self._editor.begin_prompt(self._session, self._dice.choice(_PROMPTS))]

    async def _switch(self):
        option, values = self._dice.choice((("model", MODELS), ("mode", (*_MODES, "plan"))))
        await self._editor.set_option(self._session, option, self._dice.choice(values))

    async def _cancel_child(self):
        running = unfinished(updates_in(self._editor.wire[self._start :], self._session))
        if children := [name for name in running if name.startswith(self._session)]:
            await self._editor.cancel(self._dice.choice(children))
