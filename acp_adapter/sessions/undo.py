"""The commands /undo, /redo and /diff, and what they tell the user and the model."""

import re
from collections.abc import Iterable
from functools import partial
from itertools import islice
from pathlib import Path

import anyio

from acp_adapter.agent import records
from acp_adapter.agent.conversation import Conversation
from acp_adapter.agent.prompt import paragraphs
from acp_adapter.errors import Failure
from acp_adapter.events import Card, PermissionOption, Verbatim
from acp_adapter.host import ask_on_card
from acp_adapter.permissions.guarded_files import is_secret
from acp_adapter.permissions.rules import restricted_files
from acp_adapter.permissions.secret_output import redact_files
from acp_adapter.text import as_code_block, as_markdown, escape_controls, list_names, terminal_text, valid_utf8
from acp_adapter.tools.base import ToolContext
from acp_adapter.undo.checkpoints import Checkpoint, Checkpoints, Stack, Step
from acp_adapter.undo.diff import unified_diff
from acp_adapter.undo.revert import revert

_LIMITS = "Not covered: ignored files that a command changed, and anything outside the workspace."
_USAGE = (
    "Use /undo or /redo alone, once for each turn, or /undo all or /undo rest for changes that may be yours. "
    "/diff takes a number: 2 is the turn before last."
)
_DOUBT = "These changes may be yours and not a command's"
_TAKE_BACK = PermissionOption("take_back", "Take them back too", "allow_once")
_KEEP = PermissionOption("keep", "Keep them: they are mine", "reject_once")
_MOST_LISTED = 100
_MOST_DIFF_CHARACTERS = 100_000


class UndoCommands:
    def __init__(self, checkpoints: Checkpoints, conversation: Conversation, context: ToolContext) -> None:
        self._checkpoints, self._conversation, self._context = checkpoints, conversation, context

    async def run(self, name: str, argument: str) -> str:
        """Gives the answer as Markdown."""
        try:
            match name, argument:
                case "undo", "" | "all":
                    return await self._revert(name, "undo", "redo", unasked=bool(argument))
                case "undo", "rest":
                    return await self._revert(name, "rest", "redo")
                case "redo", "":
                    return await self._revert(name, "redo", "undo")
                case "diff", _ if re.fullmatch(r"([1-9][0-9]{0,5})?", argument):
                    return await self._diff(int(argument or 1))
        except OSError as error:
            raise Failure(valid_utf8(f"/{name} failed: {error}. Put that right and try again.")) from None
        raise Failure(_USAGE)

    async def _revert(self, name: str, stack: Stack, onto: Stack, *, unasked: bool = False) -> str:
        if not (checkpoint := next(self._checkpoints.newest_first(stack), None)):
            return f"There is nothing to undo. {_LIMITS}" if name == "undo" else "There is nothing to redo."
        if checkpoint.doubtful and (unasked or await self._ask_to_take_back(checkpoint)):
            checkpoint = Checkpoint.read(checkpoint.path, all_by_agent=True)
        done = await revert(self._checkpoints, checkpoint, onto, self._context.workspace)
        verb = "Undid" if name == "undo" else "Redid"
        guessed = self._names(step.file for step in done.steps if step.file in checkpoint.guessed)
        left = self._names(sorted(checkpoint.doubtful))
        sentences = [
            guessed and f"Only their times tie these to a command: {guessed}. If you changed one, /redo restores it.",
            done.conflicts and f"Not put back, since the same lines were changed again: {self._names(done.conflicts)}.",
            left and f"{_DOUBT}, so they stay: {left}. To take them back too, use /undo rest.",
            done.saved_in and valid_utf8(f"The versions that were not put back are in {done.saved_in}."),
            *checkpoint.remarks,
        ]
        if done.steps:
            files = self._names(step.file for step in done.steps)
            what = "took back" if name == "undo" else "restored"
            note = f'With /{name}, the user {what} the changes made for "{checkpoint.title}" to: {files}.'
            self._conversation.append(records.NoteRecord(f"{note} Read these files again before you rely on them."))
        listed = [f"- {_markdown(self._describe(step))}" for step in done.steps[:_MOST_LISTED]]
        listed += [f"- and {more} more"] if (more := len(done.steps) - _MOST_LISTED) > 0 else []
        heading = f"{verb} “{checkpoint.title}”:" if listed else f"No file was changed to {name} “{checkpoint.title}”."
        return paragraphs(
            _markdown(heading),
            "\n".join(listed),
            *(_markdown(sentence) for sentence in sentences if sentence),
            _LIMITS if name == "undo" else "",
        )

    async def _ask_to_take_back(self, checkpoint: Checkpoint) -> bool:
        """Only the user knows whether they saved a file while a command ran."""
        names = Verbatim(self._names(sorted(checkpoint.doubtful)))
        remarks = map(Verbatim, checkpoint.remarks)  # One may warn that a file has no other copy.
        card = Card("These files changed while a command ran. Undo them too?", content=(names, *remarks))
        return await ask_on_card(self._context.host, "Undo", card, (_TAKE_BACK, _KEEP)) == _TAKE_BACK

    async def _diff(self, turns_back: int) -> str:
        if not (checkpoint := next(islice(self._checkpoints.newest_first("undo"), turns_back - 1, None), None)):
            return f"There are no changes to show. {_LIMITS}"
        doubtful = self._names(sorted(checkpoint.doubtful))
        if doubtful:  # The user has to see these changes to answer the question of /undo.
            checkpoint = Checkpoint.read(checkpoint.path, all_by_agent=True)
        hidden = self._secret_files(checkpoint)
        shown = [path for path in checkpoint.steps if path not in hidden]
        diff = await unified_diff(
            {self._name(path).lstrip("/"): checkpoint.steps[path] for path in shown[:_MOST_LISTED]}
        )
        # The margin keeps a secret whole at the cut.
        diff = await self._without_secrets(diff[: 2 * _MOST_DIFF_CHARACTERS])
        is_cut = len(diff) > _MOST_DIFF_CHARACTERS or len(shown) > _MOST_LISTED
        sentences = [
            is_cut and f"The diff is cut short. It covers {len(shown)} files: {self._names(shown)}.",
            hidden and f"Also changed, but secret and so not shown: {self._names(sorted(hidden))}.",
            doubtful and f"{_DOUBT}, so /undo asks about them: {doubtful}.",
            *checkpoint.remarks,
        ]
        return paragraphs(
            _markdown(f"Changes made for “{checkpoint.title}”:"),
            diff and as_code_block(terminal_text(diff[:_MOST_DIFF_CHARACTERS]), "diff"),
            *(_markdown(sentence) for sentence in sentences if sentence),
        )

    def _is_secret(self, path: str) -> bool:
        """In every mode, since an answer is stored, and is often shown to others."""
        return is_secret(path) or self._context.permissions.hides(path, self._context)

    def _secret_files(self, checkpoint: Checkpoint) -> set[Path]:
        """Those that are secret by name, and their copies."""
        contents = {
            path: {version.data for step in steps for version in (step.before, step.after) if version and version.data}
            for path, steps in checkpoint.steps.items()
        }
        named = {path for path in contents if self._is_secret(str(path))}
        secrets = {data for path in named for data in contents[path]}
        return named | {path for path, held in contents.items() if held & secrets}

    async def _without_secrets(self, text: str) -> str:
        workspace, permissions = self._context.workspace, self._context.permissions
        find = partial(permissions.guarded_files.find, workspace.roots, restricted_files(permissions.rules))
        files = [each.path for each in await anyio.to_thread.run_sync(find, abandon_on_cancel=True)]
        return redact_files(self._context.without_keys(text), workspace.cwd, files, self._is_secret)

    def _describe(self, step: Step) -> str:
        what = "deleted" if not step.after else "changed" if step.before else "created"
        return valid_utf8(f"{what} {self._name(step.file)}{'/' * step.is_folder}")

    def _names(self, paths: Iterable[Path]) -> str:
        return list_names(map(self._name, paths), _MOST_LISTED)

    def _name(self, path: Path) -> str:
        root = self._context.workspace.roots[0]
        return str(path.relative_to(root) if path.is_relative_to(root) else path)


def _markdown(text: str) -> str:
    return as_markdown(escape_controls(text))
