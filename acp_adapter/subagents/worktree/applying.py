"""Asks the user about a worktree's work, applies it to their files, and says what was left out."""

import os
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import anyio
from msgspec import Struct
from msgspec.structs import replace

from acp_adapter.agent.calls import CallLog
from acp_adapter.errors import Failure
from acp_adapter.events import Card, Display, Location, PermissionOption, Verbatim
from acp_adapter.host import ask_on_card
from acp_adapter.permissions.access import AccessRequest
from acp_adapter.subagents.authorship import Changes
from acp_adapter.subagents.user_tree import save_buffers
from acp_adapter.subagents.worktree.changes import WorktreeDiff, may_have_changed_uncommitted
from acp_adapter.subagents.worktree.checkout import journal
from acp_adapter.subagents.worktree.refresh import conflict_advice, mark_conflict
from acp_adapter.subagents.worktree.worktree import Worktree
from acp_adapter.text import list_names, valid_utf8
from acp_adapter.tools.base import Action, Outcome, ToolContext
from acp_adapter.tools.diffs import show_change
from acp_adapter.tools.disputed_files import AskingFiles
from acp_adapter.workspace.disk import MAX_FILE_BYTES, DiskFiles
from acp_adapter.workspace.git.apply import Patch, PatchConflicts
from acp_adapter.workspace.git.clone import bundle, side_work
from acp_adapter.workspace.git.versions import Change, Version, read_version, same, status_of
from acp_adapter.workspace.interfaces import Files

_MOST_DIFFS = 100
_MOST_REMARKS = 1000
_ERASE = PermissionOption("allow_once", "Erase it", "allow_once")
_KEEP = PermissionOption("reject_once", "Keep my work", "reject_once")
_OVERWROTE = (
    "Nothing was applied, because a command overwrote lines of the user's that are in no commit. In the worktree "
    "these files have them back, and lack that part of the change until it is made with Edit: {}"
)


class _Proposal(Struct):
    """The part of a worktree's work that is to be applied."""

    work: WorktreeDiff
    changes: list[Change]
    erasures: list[Change]  # left out, since they would erase uncommitted work
    approved: bool = False


class Applier:
    """Puts one worktree's work into the user's files, from which it is taken back after a crash unless it is kept."""

    def __init__(self, worktree: Worktree, calls: CallLog, user: ToolContext, disk: Files) -> None:
        """`user` is for the user's own files, as their editor has them."""
        self.kept = Changes()
        self.left_out = ""  # once the work is kept, what part of it was not applied
        self.not_put_back: list[str] = []
        self._worktree, self._top, self._calls, self._user, self._disk = worktree, worktree.original, calls, user, disk
        self._proposal: _Proposal | None = None
        self._patch: Patch | None = None  # set while the work is applied, and not yet kept
        self._applied = Changes()
        self._saved: list[str] = []  # the editor's buffers that were saved for a check
        self._put_back: dict[str, Version | None] = {}  # files whose part of the change has to be made again

    async def show_conflicts(self) -> str:
        """Mark what conflicts with the user's files, and tell the subagent what to do about it."""
        worktree, user = self._worktree, self._user
        marked: list[str] = []
        others: list[str] = []
        with suppress(Failure):  # The subagent may yet mend what is wrong. If it does not, the apply reports it.
            changes = (await worktree.diff()).changes
            _, clashing = await self._patch_for(changes).compare()
            for change in (change for change in changes if change.name in clashing):
                secret = user.permissions.hides(self._top / change.name, user)
                shown = not secret and await mark_conflict(worktree.checkout, change, clashing[change.name])
                (marked if shown else others).append(change.name)
        if others and (view := worktree.workspace.view):  # The subagent must be able to read the user's versions.
            worktree.workspace = replace(worktree.workspace, view=replace(view, at_original=False))
        return conflict_advice(marked, others, self._top) if marked or others else ""

    async def put_back_overwritten(self, *, checked: bool = False) -> str:
        """If leaving out its erasures would split its own change, undo them there, and say what to do again."""
        worktree, top = self._worktree, self._worktree.top
        if not await anyio.to_thread.run_sync(may_have_changed_uncommitted, worktree.checkout):
            return ""
        split = await worktree.split_off_erasures((await worktree.diff()).changes, self._calls.commands())
        if split.loses_own_work(edits_only=not checked):  # A check might pass on the rest of the change.
            for change in split.erasures:
                await worktree.checkout.copy.write(change.name, split.applied(change))
                self._put_back[change.name] = read_version(top, change.name)
        lacking = [name for name, version in self._put_back.items() if same(version, read_version(top, name))]
        return _OVERWROTE.format(list_names(lacking)) if lacking else ""

    async def approve(self) -> None:
        """Ask now what `apply` would ask, and write nothing."""
        proposal, user = await self._propose(), self._user
        if proposal.approved or not any(user.permissions.would_ask(each, user) for each in self._requests(proposal)):
            return

        async def run() -> Outcome:
            proposal.approved = True
            card = _card("Approved changes to", self._top, steps)
            return Outcome(content="Approved.", card=replace(card, content=()))  # The apply shows the diffs.

        with _advice_on_conflicts():
            steps = await self._patch_for(proposal.changes).preview()
        await self._run_on_card(proposal, steps, run)

    async def apply(self) -> None:
        """Merge the work into the user's files, for now. After a `Failure` they are as they were."""
        proposal, user = await self._propose(), self._user
        patch = self._patch_for(proposal.changes)
        with _advice_on_conflicts():
            steps = await patch.preview()

        async def run() -> Outcome:
            nonlocal steps
            user.permissions.raise_if_denied(self._requests(proposal), user)  # The mode may have changed meanwhile.
            proposal.approved = True
            with _advice_on_conflicts():
                steps = await patch.apply()
            card = _card("Apply changes to", self._top, steps)
            return Outcome(content="Applied.", card=card, changed=tuple(self._paths(steps)))

        try:
            await self._run_on_card(proposal, steps, run)
        except BaseException:
            await patch.take_back()
            raise
        self._patch = patch
        self._applied = Changes(self._paths(steps), existing=self._paths([step for step in steps if step.before]))

    async def save(self) -> None:
        """Make sure that what was applied is on the disk, where a check reads it."""
        self._saved = await save_buffers(self._applied.paths, self._user.workspace.files, self._disk)

    async def keep(self) -> None:
        """Make what was applied final, and remove the worktree. Call it shielded from cancellation."""
        assert self._patch
        assert self._proposal
        patch, self._patch, self.kept = self._patch, None, self._applied
        patch.keep()
        top = self._worktree.top
        folder = self._user.scratch / "not-applied" / f"{top.name}-{os.urandom(2).hex()}"
        try:
            self.left_out = await _set_aside(top, self._proposal, folder)
        except (Failure, OSError) as error:
            self.left_out = valid_utf8(f"What was not applied could not be saved ({error}), so its worktree stays.")
        else:
            await self._worktree.remove()

    async def take_back(self) -> None:
        """Undo what is applied and not kept, if anything. The user's edits since then stay, as does the worktree."""
        if patch := self._patch:
            saved, self._saved, self._patch = self._saved, [], None
            self.not_put_back += await patch.take_back()
            with anyio.CancelScope(shield=True), suppress(Failure):  # An editor that did not save then will not now.
                await save_buffers(filter(os.path.exists, saved), self._user.workspace.files, self._disk)

    async def _propose(self) -> _Proposal:
        """While the changes stay the same, so do the user's answers about them."""
        work = await self._worktree.diff()
        if self._proposal and self._proposal.work.changes == work.changes:
            self._proposal.work = work
        else:
            split = await self._worktree.split_off_erasures(work.changes, self._calls.commands())
            changes, erasures = list(split.safe.values()), split.erasures
            agreed = await self._agrees_to_erase(erasures) if erasures else False
            if agreed:
                changes, erasures = work.changes, []
            elif agreed is None and (problem := await self.put_back_overwritten()):
                raise Failure(problem)
            self._proposal = _Proposal(work, changes, erasures)
        return self._proposal

    async def _agrees_to_erase(self, erasures: Sequence[Change]) -> bool | None:
        """None if nobody answers. The question has a card of its own, which then shows the user what was left out."""
        names, user = list_names((change.name for change in erasures), most=len(erasures)), self._user
        card = _card("Erase uncommitted work in", self._top, erasures)
        reason = Verbatim(f"The subagent's commands removed or overwrote work of yours that is in no commit: {names}")
        card = replace(card, content=(reason, *card.content))

        def finish(call_id: str, answer: PermissionOption | None) -> None:
            done = Outcome(content="Agreed." if answer == _ERASE else "Left out.", card=card, failed=answer != _ERASE)
            self._calls.record_action(call_id, "Erase", done, asked=user.permissions.mode != "yolo")

        ask = partial(user.permissions.choose, host=user.host, in_yolo=False)
        answer = await ask_on_card(user.host, "Erase", card, (_ERASE, _KEEP), ask=ask, finish=finish)
        return answer == _ERASE if answer else None

    async def _run_on_card(
        self, proposal: _Proposal, steps: Sequence[Change], run: Callable[[], Awaitable[Outcome]]
    ) -> None:
        if steps:
            requests = () if proposal.approved else self._requests(proposal)
            action = Action(_card("Apply changes to", self._top, steps), run, requests)
            if (outcome := await self._calls.run_action("Apply", action, self._user)).failed:
                raise Failure(str(outcome.content))

    def _patch_for(self, changes: Sequence[Change]) -> Patch:
        """A patch that goes through the user's editor, and that /undo covers."""
        workspace, record = self._user.workspace, self._user.changes.edited if self._user.changes else None
        files = workspace.files if isinstance(workspace.files, DiskFiles) else AskingFiles(self._user)
        return Patch(self._top, changes, files, journal(), workspace.roots, record)

    def _requests(self, proposal: _Proposal) -> tuple[AccessRequest, ...]:
        return tuple(AccessRequest("Edit", "edit", path) for path in self._paths(proposal.changes))

    def _paths(self, changes: Sequence[Change]) -> list[str]:
        return sorted(valid_utf8(self._top / change.name) for change in changes)


async def _set_aside(top: Path, proposal: _Proposal, folder: Path) -> str:
    """Move what was not applied from the worktree `top` to `folder`, and describe it for the subagent's result."""
    erased, ignored = [change.name for change in proposal.erasures], sorted(proposal.work.ignored)
    if refs := await side_work(top):
        await bundle(top, refs, folder / "refs.bundle")
    saved = [name for name in (*erased, *ignored) if status_of(top, name)]
    for name in saved:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).rename(folder / name)
    parts = (
        erased
        and "Its commands erased uncommitted work. "
        f"Nothing that they did to these files was applied: {list_names(erased)}.",
        ignored and f"Its commands made git-ignored files, which were not applied: {list_names(ignored)}.",
        refs and f"It left commits that were not applied, now in refs.bundle: {list_names(refs)}.",
        (saved or refs) and valid_utf8(f"Its versions are saved in {folder}."),
    )
    return " ".join(part for part in parts if part)


@contextmanager
def _advice_on_conflicts() -> Iterator[None]:
    try:
        yield
    except PatchConflicts as conflict:
        raise Failure(f"{conflict} Resume it: it is then shown both versions, and merges them.") from None


def _card(verb: str, top: Path, steps: Sequence[Change]) -> Card:
    diffs: list[Display] = []
    remarks: list[str] = []
    places: list[Location] = []
    for step in steps:
        path = valid_utf8(top / step.name)
        shown = len(places) < _MOST_DIFFS and _has_diff(step)
        if shown:
            before = step.before.data if step.before else None
            diffs += show_change(path, before, step.after.data if step.after else b"")
            places.append(Location(path))
        if remark := _remark(step) or ("" if shown else "changed" if step.before else "added"):
            remarks.append(valid_utf8(f"{step.name}: {remark}"))
    if len(remarks) > _MOST_REMARKS:
        remarks[_MOST_REMARKS:] = [f"and {len(remarks) - _MOST_REMARKS} more"]
    subject = valid_utf8(steps[0].name) if len(steps) == 1 else f"{len(steps)} files"
    content = (*diffs, Verbatim("\n".join(remarks))) if remarks else tuple(diffs)
    return Card(f"{verb} {subject}", "edit", content, tuple(places))


def _has_diff(step: Change) -> bool:
    versions = [version for version in (step.before, step.after) if version]
    return all(version.is_text and len(version.data) <= MAX_FILE_BYTES for version in versions)


def _remark(step: Change) -> str:
    """What a diff would not show."""
    if step.after is None:
        return "deleted"
    if step.after.is_link:
        return f"a link to {step.after.data.decode(errors='replace')}"
    if step.after.is_executable != bool(step.before and step.before.is_executable):
        return "now executable" if step.after.is_executable else "no longer executable"
    return ""
