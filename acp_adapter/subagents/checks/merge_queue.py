"""Confirms checks on the user's own files, with the work of all the subagents that ran together.

A subagent joins the queue when it is spawned, and submits its work when it has passed its check alone. Once no
subagent of its group is still working, the submitted changes are applied as one batch and each check runs once. If all
pass, the batch is kept. If one fails, the batch is taken back and its halves are tried in turn, down to the culprit.

A subagent must also keep true every check that passed while it worked, or it could undo another's `passed`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING

import anyio
from msgspec import Struct

from acp_adapter.errors import Failure
from acp_adapter.subagents.checks.command import CheckResult

if TYPE_CHECKING:
    from acp_adapter.subagents.checks.in_place import InPlaceWork
    from acp_adapter.subagents.checks.isolated import IsolatedWork

    Work = InPlaceWork | IsolatedWork

_Outcome = CheckResult | Failure | OSError


class QueueEntry(Struct, eq=False):
    """One subagent's place in the queue."""

    number: int
    group: str
    check: str | None
    since: int  # how many checks had passed when its call was made
    excused: set[str] = set()  # the checks of others that fail without its change too
    outcome: _Outcome | None = None


class MergeQueue:
    """The queue of one turn. The task of a waiting subagent runs the batch, so the queue needs no task of its own."""

    def __init__(self) -> None:
        self._passed: list[str] = []
        self._joined = 0
        self._with_checks = 0  # how many of the subagents that have not left have a check
        self._working: Counter[str] = Counter()  # by group
        self._submitted: dict[QueueEntry, Work] = {}
        self._batch: dict[QueueEntry, Work] = {}
        self._batch_scope = anyio.CancelScope()
        self._changed = anyio.Event()
        self._alone: QueueEntry | None = None  # the subagent that has had the user's files to itself, if any

    @property
    def position(self) -> int:
        """How many checks have passed so far, which `join` takes as `since`."""
        return len(self._passed)

    def join(self, group: str, check: str | None, since: int) -> QueueEntry:
        """Those in one `group` wait for each other. Each must `leave` in the end."""
        self._joined += 1
        entry = QueueEntry(self._joined, group, check, since)
        self._alone = None if self._working.total() or self._submitted or since < self.position else entry
        self._working[group] += 1
        self._with_checks += bool(check)
        return entry

    def leave(self, entry: QueueEntry) -> None:
        self._with_checks -= bool(entry.check)
        self._stop_working(entry)

    def may_wait(self, entry: QueueEntry) -> bool:
        """Where no check is at stake, work is applied as soon as it is submitted."""
        return bool(self._with_checks or self._checks_of(entry))

    async def submit(self, entry: QueueEntry, work: Work) -> CheckResult:
        """Returns once the work is kept, or has failed a check. Raises `Failure` if it cannot be applied."""
        entry.outcome = None
        if work.isolated and not self.may_wait(entry):
            await self._settle({entry: work})
        elif not work.isolated and (entry is self._alone or not self._checks_of(entry)):
            self._record_pass([entry])  # Its own check, if any, has just seen these very files.
        else:
            await self._wait_for_batch(entry, work)
        if isinstance(entry.outcome, Exception):
            raise entry.outcome
        assert entry.outcome
        return entry.outcome

    async def _wait_for_batch(self, entry: QueueEntry, work: Work) -> None:
        self._submitted[entry] = work
        self._stop_working(entry)
        try:
            while entry.outcome is None or entry in self._batch:
                if self._batch or self._working[entry.group]:
                    await self._changed.wait()
                else:
                    await self._run_batch(entry.group)
        finally:
            if entry in self._batch and entry.outcome is None:
                # It was cancelled, so its change must come out again. The others then start a new batch.
                self._batch_scope.cancel()
                batch = self._batch
                with anyio.CancelScope(shield=True):
                    while self._batch is batch:
                        await self._changed.wait()
            self._submitted.pop(entry)
            self._working[entry.group] += 1

    async def _run_batch(self, group: str) -> None:
        ready = [entry for entry in self._submitted if entry.group == group and entry.outcome is None]
        self._batch = {entry: self._submitted[entry] for entry in sorted(ready, key=lambda entry: entry.number)}
        try:
            with anyio.CancelScope() as self._batch_scope:
                await self._check_in_place({entry: work for entry, work in self._batch.items() if not work.isolated})
                if isolated := {entry: work for entry, work in self._batch.items() if work.isolated}:
                    async with next(iter(isolated.values())).confirming_lock():
                        await self._settle(isolated)
        finally:
            self._batch = {}
            self._notify()

    async def _check_in_place(self, batch: dict[QueueEntry, Work]) -> None:
        """The culprit cannot be found among work that stays in place, so a check fails for all who must pass it."""
        for line, owner in self._checks(batch).items():
            if (result := await batch[owner].check_user_tree(line)).verdict != "passed":
                for entry in batch:
                    if line in self._checks_of(entry):
                        entry.outcome = entry.outcome or result
        self._record_pass([entry for entry in batch if entry.outcome is None])

    async def _settle(self, batch: dict[QueueEntry, IsolatedWork]) -> None:
        """Give every entry of the batch its outcome."""
        if not (failure := await self._try(batch)):
            return
        entries, (line, result) = list(batch), failure
        if result.verdict == "could not start" and all(entry.check == line for entry in entries):
            for entry in entries:  # No half would do better.
                entry.outcome = result
            return
        if len(entries) > 1:
            for half in (entries[: len(entries) // 2], entries[len(entries) // 2 :]):
                await self._settle({entry: batch[entry] for entry in half})
            return
        [(entry, work)] = batch.items()
        if line != entry.check and (await _check_tidily(line, work, [work])).verdict != "passed":
            entry.excused.add(line)
            await self._settle(batch)
        else:
            entry.outcome = result

    async def _try(self, batch: dict[QueueEntry, IsolatedWork]) -> tuple[str, CheckResult] | None:
        """Apply the batch, and keep it if its checks pass. Otherwise take it back and give the check that failed."""
        applied: dict[QueueEntry, IsolatedWork] = {}
        errors: dict[QueueEntry, _Outcome] = {}
        needs_check = any(map(self._checks_of, batch))
        async with AsyncExitStack() as trial:
            for entry, work in batch.items():
                trial.push_async_callback(work.applier.take_back)
                try:
                    await work.applier.apply()
                    if needs_check:
                        await work.applier.save()
                    applied[entry] = work
                except (Failure, OSError) as error:
                    errors[entry] = error
                    await work.applier.take_back()
            for line, owner in self._checks(applied).items():
                if (result := await _check_tidily(line, batch[owner], applied.values())).verdict != "passed":
                    return line, result
            with anyio.CancelScope(shield=True):
                for work in applied.values():
                    await work.applier.keep()
            self._record_pass(list(applied))
            # Only now is a conflict final: the change that it conflicts with could have been taken back.
            for entry, outcome in errors.items():
                entry.outcome = outcome
        return None

    def _checks(self, batch: Iterable[QueueEntry]) -> dict[str, QueueEntry]:
        """Each check that the batch must pass, with the first subagent that needs it, whose card shows the run."""
        checks: dict[str, QueueEntry] = {}
        for entry in batch:
            for line in self._checks_of(entry):
                checks.setdefault(line, entry)
        return checks

    def _checks_of(self, entry: QueueEntry) -> list[str]:
        lines = filter(None, [entry.check, *self._passed[entry.since :]])
        return [line for line in lines if line not in entry.excused]

    def _record_pass(self, entries: Sequence[QueueEntry]) -> None:
        self._passed += dict.fromkeys(entry.check for entry in entries if entry.check)
        for entry in entries:
            entry.outcome = CheckResult("passed", "")

    def _stop_working(self, entry: QueueEntry) -> None:
        self._working[entry.group] -= 1
        if not self._working[entry.group]:
            self._notify()

    def _notify(self) -> None:
        self._changed.set()
        self._changed = anyio.Event()


async def _check_tidily(line: str, owner: IsolatedWork, applied: Iterable[IsolatedWork]) -> CheckResult:
    """A file that the check rewrote, as a formatter does, could otherwise not be taken back."""
    async with AsyncExitStack() as stack:
        for work in applied:
            await stack.enter_async_context(work.tidying())
        return await owner.check_user_tree(line)
