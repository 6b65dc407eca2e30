"""Asks the user about a worktree's work, applies it, and says what was left out."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import anyio
from msgspec import Struct
from msgspec.structs import replace

from acp_adapter.agent.calls import CallLog
from acp_adapter.errors import Failure
from acp_adapter.events import PermissionOption, PermissionRequest, Verbatim
from acp_adapter.host import ask_on_card
from acp_adapter.permissions.access import AccessRequest
from acp_adapter.subagents.worktree.card import changes_card
from acp_adapter.subagents.worktree.changes import WorktreeDiff
from acp_adapter.subagents.worktree.checkout import journal
from acp_adapter.text import list_names, valid_utf8
from acp_adapter.tools.base import Action, Outcome, ToolContext
from acp_adapter.tools.disputed_files import AskingFiles
from acp_adapter.workspace.disk import DiskFiles
from acp_adapter.workspace.git.apply import Patch, PatchConflicts
from acp_adapter.workspace.git.clone import bundle, side_work
from acp_adapter.workspace.git.versions import Change, status_of

_ERASE = PermissionOption("allow_once", "Erase it", "allow_once")
_KEEP = PermissionOption("reject_once", "Keep my work", "reject_once")


class Applied:
    """Work that is in the user's files, and that is taken back after a crash unless it is kept."""

    def __init__(
        self, patch: Patch, paths: Sequence[str], existing: Sequence[str], finish: Callable[[], Awaitable[None]]
    ) -> None:
        self.paths = list(paths)
        self.existing = list(existing)  # the paths that were edited or deleted, and not added
        self._patch, self._finish = patch, finish
        self._settled = False

    async def keep(self) -> None:
        """Make it final, and remove the worktree."""
        if not self._settled:
            self._settled = True
            self._patch.keep()
            with anyio.CancelScope(shield=True):
                await self._finish()

    async def take_back(self) -> list[str]:
        """Undo it, keeping the user's edits since. Give the files that could not be put back. The worktree stays."""
        self._settled = True
        return await self._patch.take_back()


class Proposal(Struct):
    """The part of a worktree's work that is to be applied to the user's files under `top`."""

    top: Path
    work: WorktreeDiff
    changes: list[Change]
    erasures: list[Change]  # left out, since they would erase uncommitted work
    approved: bool = False

    async def approve(self, calls: CallLog, context: ToolContext) -> None:
        """Ask now what `apply` would ask, and write nothing."""
        if self.approved or not any(context.permissions.would_ask(request, context) for request in self._requests()):
            return

        async def run() -> Outcome:
            self.approved = True
            card = changes_card("Approved changes to", self.top, steps)
            return Outcome(content="Approved.", card=replace(card, content=()))  # The apply shows the diffs.

        with _advice_on_conflicts():
            steps = await patch_for(self.top, self.changes, context).preview()
        await self._run_on_card(steps, run, calls, context)

    async def apply(self, calls: CallLog, context: ToolContext, finish: Callable[[], Awaitable[None]]) -> Applied:
        """`finish` is called when the work is kept."""
        patch = patch_for(self.top, self.changes, context)
        with _advice_on_conflicts():
            steps = await patch.preview()

        async def run() -> Outcome:
            nonlocal steps
            context.permissions.raise_if_denied(self._requests(), context)  # The mode may have changed meanwhile.
            self.approved = True
            with _advice_on_conflicts():
                steps = await patch.apply()
            card = changes_card("Apply changes to", self.top, steps)
            return Outcome(content="Applied.", card=card, changed=self._paths(steps))

        try:
            await self._run_on_card(steps, run, calls, context)
        except BaseException:
            await patch.take_back()
            raise
        return Applied(patch, self._paths(steps), self._paths([step for step in steps if step.before]), finish)

    async def _run_on_card(
        self, steps: Sequence[Change], run: Callable[[], Awaitable[Outcome]], calls: CallLog, context: ToolContext
    ) -> None:
        if steps:
            card = changes_card("Apply changes to", self.top, steps)
            action = Action(card, run, () if self.approved else self._requests())
            if (outcome := await calls.run_action("Apply", action, context)).failed:
                raise Failure(str(outcome.content))

    def _requests(self) -> tuple[AccessRequest, ...]:
        return tuple(AccessRequest("Edit", "edit", path) for path in self._paths(self.changes))

    def _paths(self, changes: Sequence[Change]) -> tuple[str, ...]:
        return tuple(sorted(valid_utf8(self.top / change.name) for change in changes))


def patch_for(top: Path, changes: Sequence[Change], context: ToolContext) -> Patch:
    """A patch that goes through the user's editor, and that /undo covers."""
    workspace, record = context.workspace, context.changes.edited if context.changes else None
    files = workspace.files if isinstance(workspace.files, DiskFiles) else AskingFiles(context)
    return Patch(top, changes, files, journal(), workspace.roots, record)


async def agrees_to_erase(top: Path, erasures: Sequence[Change], calls: CallLog, context: ToolContext) -> bool | None:
    """None if nobody answers. The question has a card of its own, which then shows the user what was left out."""
    names = list_names((change.name for change in erasures), most=len(erasures))
    card = changes_card("Erase uncommitted work in", top, erasures)
    reason = Verbatim(f"The subagent's commands removed or overwrote work of yours that is in no commit: {names}")
    card = replace(card, content=(reason, *card.content))

    async def ask(question: PermissionRequest) -> PermissionOption | None:
        return None if context.permissions.mode == "yolo" else await context.permissions.choose(question, context)

    def finish(call_id: str, answer: PermissionOption | None) -> None:
        outcome = Outcome(content="Agreed." if answer == _ERASE else "Left out.", card=card, failed=answer != _ERASE)
        calls.record_action(call_id, "Erase", outcome, asked=context.permissions.mode != "yolo")

    answer = await ask_on_card(context.host, "Erase", card, (_ERASE, _KEEP), ask=ask, finish=finish)
    return answer == _ERASE if answer else None


async def set_aside(top: Path, proposal: Proposal, folder: Path) -> str:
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
