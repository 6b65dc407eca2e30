"""A home that release 0.1.0 wrote, opened by two processes at once, of which one is killed part of the way through."""

import json
import shutil
from collections import Counter
from contextlib import asynccontextmanager, suppress
from random import Random

import anyio

from tests.harness import first_release
from tests.harness.delegation import delegating, header, spawn, swarm
from tests.harness.editor import CHILD_SESSIONS, answering, launch
from tests.harness.editor_workspace import adapter_after, bash, edit
from tests.harness.provider import call, hang, say
from tests.harness.repository import commit, files_in, git, git_state, worktrees
from tests.harness.stress.kills import check_database
from tests.harness.stress.screen import states, unfinished, updates_in
from tests.harness.worktrees import ASK, ISOLATED, resume, running
from tests.harness.world import POOL

# What is counted until the kill, and about how many of them it takes to upgrade and to apply the worktree.
_STEPS = {"statement": 15, "file or program": 65}
_DIE_AT = """
import itertools, os, sqlite3, sys
sys.dont_write_bytecode = True  # Python renames those files too.
steps, connect = itertools.count(1), sqlite3.connect
def step(kind):
    if kind == {kind!r} and next(steps) == {number}:
        os.kill(os.getpid(), 9)
def traced(*args, **options):
    (connection := connect(*args, **options)).set_trace_callback(lambda _: step("statement"))
    return connection
sqlite3.connect = traced
sys.addaudithook(lambda event, _: event in ("subprocess.Popen", "os.rename") and step("file or program"))
"""


async def upgrade(world, seed, size):
    """Each round starts from the same old home. The seed picks `size` of all the places to be killed at."""
    home = OldHome(world, first_release.unpack(world.root / "release"))
    await home.write()
    folders = {folder: world.root / f"saved-{folder.name}" for folder in (world.home, world.cwd)}
    for folder, saved in folders.items():
        shutil.copytree(folder, saved)
    places, counts = [(kind, n) for kind, most in _STEPS.items() for n in range(1, most + 1)], Counter()
    for kind, number in Random(seed).sample(places, size):
        for folder, saved in folders.items():
            shutil.rmtree(folder)
            shutil.copytree(saved, folder)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(home.check_listing)
            counts[f"kills at a {kind}"] += await home.die_at(kind, number)
        await home.check_whole()
    return counts


class OldHome:
    """Has the old release store sessions of all kinds, and remembers what that release showed of them."""

    def __init__(self, world, release):
        self._world, self._release = world, release

    async def write(self):
        world = self._world
        other = f"[agents.other]\ncommand = {json.dumps([*self._release, '--config', str(world.root / 'other.toml')])}"
        (world.root / "other.toml").write_text(world.config.read_text().replace("main-model", "other-model"))
        world.configure(f'{POOL}models = {{ cheap = "", other = "" }}\n{other}\n')
        commit(world, {"a.txt": "old\n", "b.txt": "one\n", "gone.txt": "soon\n"})
        world.write("b.txt", "one\nuncommitted\n")
        await anyio.run_process([*self._release, "run", "A task"], env=world.env, cwd=world.cwd, input=b"\n")
        async with self._old_editor({}) as editor:
            await self._talk(editor)
            await self._leave_worktree(editor)
            await self._delegate_and_die(editor)
        async with self._old_editor(CHILD_SESSIONS) as editor:
            self._listed = await _listing(editor)
            self._shown = {session: await _replay(editor, session) for session in self._listed}
        self._files, self._git = files_in(world.cwd), git_state(world)
        assert len(self._listed) == 6  # The other agent has stored one too.

    @asynccontextmanager
    async def _old_editor(self, capabilities):
        """What the old release sends is not held to today's rules."""
        async with launch(self._release, self._world.env, self._world.cwd) as editor:
            await editor.request("initialize", protocolVersion=1, clientCapabilities=capabilities)
            yield editor

    async def _talk(self, editor):
        session = await editor.new_session("yolo")
        tools = (("Read", {"path": "a.txt"}), edit("a.txt", "old", "new"), bash("echo printed"))
        self._world.provider.play(*map(call, tools), say("Edited.", thinking="Hmm."), say("The summary."))
        await editor.prompt(session, "Edit it")
        await editor.prompt(session, "/compact")
        await editor.set_option((await editor.open("fork", session))["sessionId"], "mode", "plan")

    async def _leave_worktree(self, editor):
        """The user refuses to apply the change."""
        self._isolated = await editor.new_session()
        allow, reject = answering("allow_once"), answering("reject_once")
        editor.handlers[ASK] = lambda params: (reject if "Apply" in params["toolCall"]["title"] else allow)(params)
        main = delegating(self._world, ISOLATED, running("echo kept >> b.txt; echo made > made.txt; rm gone.txt"))
        await editor.prompt(self._isolated, "Isolate")
        self._result = main.results[0]
        assert "worktree" in header(self._result)

    async def _delegate_and_die(self, editor):
        provider, session = self._world.provider, await editor.new_session("yolo")
        calls = [swarm(["x", "y"], verify="true"), spawn("Wait", run_in_background=True), spawn("Ask", model="other")]
        delegating(self._world, calls)
        outer = provider.script
        provider.script = lambda request: say("Done.") if request.model == "other-model" else outer(request)
        await editor.prompt(session, "Delegate")
        delegating(self._world, spawn("Unfinished"), lambda _: hang())
        await editor.begin_prompt(session, "Again")
        await provider.wait_for(lambda request: request.asked("Unfinished"))
        await editor.kill()

    async def die_at(self, kind, number):
        """Whether it was killed before it had applied the worktree."""
        command = adapter_after(_DIE_AT.format(kind=kind, number=number))
        async with self._world.editor(command=command, initialize=False) as editor:
            with suppress(ConnectionError, anyio.BrokenResourceError):
                await editor.request("initialize", protocolVersion=1, clientCapabilities={})
                await editor.open("resume", self._isolated)
                await self._resume_worktree(editor)
        return editor.process.returncode == -9

    async def check_listing(self):
        async with self._world.editor() as editor:
            assert await _listing(editor) == self._listed

    async def check_whole(self):
        world = self._world
        async with world.editor(CHILD_SESSIONS) as editor:
            assert await _listing(editor) == self._listed
            world.provider.play(say("OK"))
            for session, (said, ended, cost) in self._shown.items():
                now_said, now_ended, now_cost = await _replay(editor, session)
                assert now_said.startswith(said)
                assert ended <= now_ended
                assert now_cost == cost or (session == self._isolated and now_cost > cost)
                assert await editor.prompt(session, "Carry on") == "end_turn"
            await self._resume_worktree(editor)
        applied = {"b.txt": (b"one\nuncommitted\nkept\n", False), "made.txt": (b"made\n", False)}
        assert files_in(world.cwd) == {name: file for name, file in self._files.items() if name != "gone.txt"} | applied
        assert (git_state(world), worktrees(world)) == (self._git, [])
        assert git(world, "worktree", "list").count("\n") == 1
        assert (world.provider.violations, "Traceback" in world.log) == ([], False), world.log
        check_database(world)

    async def _resume_worktree(self, editor):
        result = await resume(self._world, editor, self._isolated, self._result, lambda _: say("Done."))
        assert header(result)["status"] == "completed", result


async def _listing(editor):
    return {each["sessionId"]: each["title"] for each in (await editor.request("session/list"))["sessions"]}


async def _replay(editor, session):
    """What was said, the calls that completed, and the cost."""
    await editor.open("load", session)
    updates = updates_in(editor.wire, session)
    assert not unfinished(updates)
    costs = [update["cost"]["amount"] for update in editor.updates("usage_update", session) if update.get("cost")]
    return editor.said(session), {name for name, state in states(updates).items() if state == "completed"}, costs[-1:]
