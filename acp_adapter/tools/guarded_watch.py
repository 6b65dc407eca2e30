"""Looks for new guarded files for as long as a sandboxed command runs, and offers the user those that it set aside."""

import os
import time
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

import anyio
from anyio.abc import TaskGroup
from msgspec.structs import replace

from acp_adapter.config.home import journal_folder
from acp_adapter.events import Card, Notice, PermissionOption, Verbatim
from acp_adapter.host import ask_on_card
from acp_adapter.permissions.confinement import Confiner
from acp_adapter.permissions.guarded_index import Guarded, Identity
from acp_adapter.permissions.set_aside import SetAside, changed_at, listed
from acp_adapter.tasks import task_group
from acp_adapter.tools.base import ToolContext
from acp_adapter.workspace.git.sandbox_index import checked_out
from acp_adapter.workspace.interfaces import Running
from acp_adapter.workspace.sandbox.activity import Activity

_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 1
_PAUSE_PER_SEARCH = 20  # In a large tree that keeps changing, searching takes a twentieth of a core.
_FIXTURE_SECONDS = 60  # how long a background command keeps a file below the root that it no longer changes
_PUT_BACK = PermissionOption("allow_once", "Put them back", "allow_once")
_LEAVE_OUT = PermissionOption("reject_once", "Leave them out", "reject_once")


class GuardedWatch:
    """The watch over one command."""

    def __init__(self, line: str, confiner: Confiner, aside: SetAside, context: ToolContext, background: bool) -> None:
        self._line, self._confiner, self._aside, self._context = line, confiner, aside, context
        self._background = background
        self._looking = anyio.Lock(fast_acquire=True)
        self._search_seconds = 0.0
        self._made_by_others: set[tuple[Identity, bool]] = set()  # each with whether it was empty
        self._reported: set[str] = set()
        self._to_offer: list[str] = []
        self._notes: list[str] = []

    @classmethod
    @asynccontextmanager
    async def open(
        cls, line: str, confiner: Confiner, context: ToolContext, *, background: bool
    ) -> AsyncIterator["GuardedWatch"]:
        """Run the command within this. However it ends, a last look follows."""
        with SetAside.for_command(journal_folder(), confiner.baseline) as aside:
            self = cls(line, confiner, aside, context, background)
            try:
                yield self
            finally:
                await self.look()

    @asynccontextmanager
    async def following(self, command: Running) -> AsyncIterator[None]:
        """Keep looking within this. A background command may never end, so each of its files is offered at once."""
        async with task_group() as tasks:
            tasks.start_soon(self._keep_looking, command.mark, tasks)
            yield
            tasks.cancel_scope.cancel()

    @property
    def report(self) -> str:
        """What the model must know."""
        return "\n".join(f"[{note}]" for note in self._notes)

    async def look(self, activity: Activity | None = None) -> None:
        """Set aside the command's new guarded files. Without its `activity`, it has ended."""
        with anyio.CancelScope(shield=True):
            async with self._looking:
                made = await anyio.to_thread.run_sync(self._made_by_command, activity)
                due = [each for each in made if not (activity and self._may_be_fixture(each.path))]
                if not due:
                    return
                taken, stuck = await anyio.to_thread.run_sync(self._take, await self._not_checked_out(due))
        # A command may make the same file over and over.
        taken, stuck = ([path for path in paths if path not in self._reported] for paths in (taken, stuck))
        self._reported.update(taken, stuck)
        self._to_offer += taken
        if taken:
            self._tell(self._aside.describe(taken))
        if stuck:
            self._tell(f"Guarded files appeared while a sandboxed command ran, and cannot be moved: {listed(stuck)}.")

    async def offer_back(self, recording: AbstractAsyncContextManager[None]) -> None:
        """Ask about the files that were set aside since the last question. They are put back within `recording`."""
        paths, self._to_offer = self._to_offer, []
        if not paths:
            return
        reason = f"These can run commands or instruct an agent, or a rule guards them: {listed(paths)}."
        card = Card(f"Keep the guarded files that appeared during: {self._line}", "other", (Verbatim(reason),))
        ask = partial(self._context.permissions.choose, host=self._context.host, in_yolo=False)
        if await ask_on_card(self._context.host, "Keep", card, (_PUT_BACK, _LEAVE_OUT), ask=ask) != _PUT_BACK:
            self._notes.append("Do not make them another way.")
            return
        async with recording, self._looking:
            self._context.permissions.edited |= dict.fromkeys(paths, time.time())
            left = await anyio.to_thread.run_sync(lambda: [path for path in paths if not self._aside.put_back(path)])
        exceptions = f", except for {listed(left)}" if left else ""
        self._notes.append(f"The user had them put back{exceptions}.")

    async def _keep_looking(self, mark: str, questions: TaskGroup) -> None:
        activity = Activity(mark, self._context.workspace.roots)
        while True:
            pause = min(_PAUSE_PER_SEARCH * self._search_seconds, _LONGEST_PAUSE_SECONDS)
            await anyio.sleep(max(pause, _SHORTEST_PAUSE_SECONDS))
            await self.look(activity)
            if self._background and self._to_offer:
                questions.start_soon(self.offer_back, nullcontext())

    def _made_by_command(self, activity: Activity | None) -> list[Guarded]:
        baseline, began = self._confiner.baseline, time.thread_time()
        new = baseline.new_files(self._context.permissions.guarded_files)
        self._search_seconds = time.thread_time() - began
        if activity:
            activity.update()
        others = {each for each in new if not self._is_commands(each, activity)}
        # The command may yet fill an empty one, so that is judged again once it holds something.
        self._made_by_others = {(each.identity, _is_empty(each)) for each in others}
        with suppress(OSError):  # The files must be moved even if the disk is full.
            self._aside.record(replace(baseline, known=baseline.known | {each.identity for each in others}))
        return [each for each in new if each not in others]

    def _may_be_fixture(self, path: str) -> bool:
        """Tests and installers make repositories in folders of their own, and would fail if those vanished."""
        if Path(path).parent in self._context.workspace.roots:
            return False
        return not self._background or time.time() - changed_at(path) < _FIXTURE_SECONDS

    async def _not_checked_out(self, found: list[Guarded]) -> list[str]:
        """A command cannot write the index, so what that holds is the user's, however busy the command is."""
        top = self._confiner.repository
        users = await checked_out(top, (each.path for each in found)) if top else set()
        self._made_by_others |= {(each.identity, False) for each in found if each.path in users}
        return [each.path for each in found if each.path not in users]

    def _take(self, paths: list[str]) -> tuple[list[str], list[str]]:
        """Gives the files that were set aside, and those that could not be."""
        taken = [path for path in paths if self._aside.take(path)]
        return taken, [path for path in {*paths} - {*taken} if os.path.lexists(path)]

    def _is_commands(self, found: Guarded, activity: Activity | None) -> bool:
        judged = {(found.identity, False), (found.identity, _is_empty(found))}
        if judged & self._made_by_others or self._confiner.may_make(found):
            return False
        return not activity or activity.may_have_made(found.path)

    def _tell(self, note: str) -> None:
        self._notes.append(note)
        self._context.host.emit(Notice(note))


def _is_empty(found: Guarded) -> bool:
    try:
        return not (os.listdir(found.path) if found.is_folder else os.path.getsize(found.path))
    except OSError:
        return False
