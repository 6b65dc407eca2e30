"""Takes a checkpoint's changes back. That makes a checkpoint on the other stack, so undo and redo work alike."""

import os
import stat
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from acp_adapter.config.home import journal_folder
from acp_adapter.undo.checkpoints import Checkpoint, Checkpoints, Stack, Step, Title
from acp_adapter.workspace.disk import DiskFiles, plain
from acp_adapter.workspace.git.apply import Patch, put
from acp_adapter.workspace.git.folders import remove_empty_folders
from acp_adapter.workspace.git.journal import Journal
from acp_adapter.workspace.git.merge import Conflict, merge
from acp_adapter.workspace.git.moves import is_private_folder, make_private_folders
from acp_adapter.workspace.git.versions import Change, Version
from acp_adapter.workspace.interfaces import FileContent, Files, Workspace


class Reverted(Struct, frozen=True):
    """What an undo or a redo did."""

    steps: list[Step]  # what was written
    conflicts: list[Path]  # Somebody else changed the same lines.
    saved_in: Path | None  # the folder with the versions that were not put back


async def revert(checkpoints: Checkpoints, checkpoint: Checkpoint, onto: Stack, workspace: Workspace) -> Reverted:
    """After a `Failure`, the files and the stacks are as they were."""
    folders = (path.parent for path in (*checkpoint.steps, *checkpoint.doubtful))
    top = Path(os.path.commonpath([workspace.roots[0], *folders]))
    kept_folders = {*workspace.roots, *(path for path, step in checkpoint.folders.items() if step.before)}
    in_the_way = {path: step for path, step in checkpoint.folders.items() if path in checkpoint.steps and step.after}
    folders_done = list(_revert_folders(in_the_way, kept_folders))
    written: list[Step] = []
    removed_folders: list[Step] = []

    def note(path: Path, before: Version | None, after: Version | None) -> None:
        if not (step := Step(bytes(path), before, after, since=time.time_ns())).is_folder:
            written.append(step)
        elif not after:
            removed_folders.append(step)

    changes, stuck = await _reversals(checkpoint, top)
    files = workspace.files if isinstance(workspace.files, DiskFiles) else _SettledFiles(workspace.files, dict(changes))
    while True:  # A file that has to stay can be in the way of another.
        patch = Patch(top, list(changes.values()), files, Journal(journal_folder()), kept_folders, note)
        if not (conflicts := (await patch.compare(locked=True))[1]):
            break
        for path in (top / name for name in conflicts):
            stuck[path] = checkpoint.steps[path]
            del changes[path]

    saved_in = checkpoints.next_path("kept")
    for path in {*stuck, *checkpoint.doubtful}:
        await _save(saved_in, str(path.relative_to(top)), [*stuck.get(path, ()), *checkpoint.doubtful.get(path, ())])
    _narrow_folders(checkpoint.folders)
    await patch.apply(_private_modes(checkpoint.folders))
    # In this order, a crash at any point leaves a checkpoint that leads to the other state.
    try:
        if checkpoint.doubtful:
            checkpoints.push("rest", [Title(checkpoint.title), *_rest(checkpoint, stuck)])
        folder_steps = (*map(Step.reversed, checkpoint.folders.values()), *removed_folders)
        checkpoints.push(onto, [Title(checkpoint.title), *folder_steps, *written])
    except OSError:
        await patch.take_back()
        raise
    patch.keep()
    folders_done += _revert_folders(checkpoint.folders, kept_folders)
    checkpoint.path.unlink()
    done = sorted((*written, *folders_done), key=lambda step: step.path)
    return Reverted(done, sorted(stuck), saved_in if saved_in.exists() else None)


async def _reversals(checkpoint: Checkpoint, top: Path) -> tuple[dict[Path, Change], dict[Path, Sequence[Step]]]:
    """The change that takes each file's steps back, and the steps that cannot be parted from the user's edits.

    What the user changed between two steps is in both versions of the change, and so stays.
    """
    changes, stuck = {}, dict[Path, Sequence[Step]]()
    for path, steps in checkpoint.steps.items():
        version, left = steps[-1].after, list(steps)
        try:
            while left:
                version = await merge(left[-1].after, version, left[-1].before)
                left.pop()
        except Conflict:
            stuck[path] = left
        changes[path] = Change(str(path.relative_to(top)), steps[-1].after, version)
    return changes, stuck


def _rest(checkpoint: Checkpoint, stuck: Mapping[Path, Sequence[Step]]) -> list[Step]:
    """The doubtful changes, with the steps that they were in the way of, such as an edit that a linter then fixed."""
    files = (step for path, steps in checkpoint.doubtful.items() for step in (*stuck.get(path, ()), *steps))
    folders = (step for step in checkpoint.folders.values() if step.only_keeps_folder)
    return [replace(step, source="command") for step in (*sorted(files, key=lambda step: step.since), *folders)]


def _private_modes(steps: Mapping[Path, Step]) -> dict[Path, int]:
    """The modes that the private ones among these folders had."""
    modes = {path: step.before.mode for path, step in steps.items() if step.before}
    return {path: mode for path, mode in modes.items() if is_private_folder(mode)}


def _narrow_folders(steps: Mapping[Path, Step]) -> None:
    """A private folder that was removed and made anew must be private again before its files return."""
    for path, mode in _private_modes(steps).items():
        with suppress(OSError):
            if (after := steps[path].after) and mode != after.mode == path.lstat().st_mode:
                path.chmod(stat.S_IMODE(after.mode & (mode | stat.S_IRWXU)))


def _revert_folders(steps: Mapping[Path, Step], kept: Collection[Path]) -> Iterator[Step]:
    """Remove the empty folders that were made, and make those that were removed. Gives what could be done."""
    modes = _private_modes(steps)
    for path, step in sorted(steps.items(), reverse=True):
        if step.only_keeps_folder or os.path.realpath(path) != str(path):
            continue
        with suppress(OSError):
            if step.before:
                make_private_folders(path, modes)
                path.mkdir(stat.S_IMODE(step.before.mode), parents=True)
            else:
                path.rmdir()
                remove_empty_folders(path.parent, kept)
            yield step.reversed()


async def _save(folder: Path, name: str, steps: Sequence[Step]) -> None:
    """Keep what the file held before each step as a plain file: NAME, then NAME.2 and so on."""
    for number, version in enumerate((step.before for step in steps if step.before and not step.before.is_link), 1):
        await put(folder, name if number == 1 else f"{name}.{number}", version)


class _SettledFiles:
    """The editor's `Files`, which here decide by themselves whether a buffer or the disk is the newer.

    If the disk is as the turn left it, a buffer either holds the turn's change or was never reloaded.
    """

    def __init__(self, editor: Files, reversals: Mapping[Path, Change]) -> None:
        """Each reversal leads from the file as the turn left it to the file as it was."""
        self._editor, self._reversals, self._disk = editor, reversals, DiskFiles()
        self._newer: dict[Path, Files] = {}

    async def read(self, path: Path) -> FileContent | None:
        self._newer.pop(path, None)
        content = await self._editor.read(path)
        if not content or not content.dispute:
            return content
        reversal, saved = self._reversals[path], await self._disk.read(path)
        if not (saved and reversal.before and plain(saved.data) == plain(reversal.before.data)):
            return content
        if await _lacks_the_change(Version(content.dispute.buffer, reversal.before.mode), reversal):
            self._newer[path] = self._disk
            return saved
        self._newer[path] = self._editor
        return FileContent(content.dispute.buffer)

    async def write(self, path: Path, data: bytes) -> bytes:
        saved = await self._newer.get(path, self._editor).write(path, data)
        if plain(saved) != plain(data) and await self._disk.read(path) == FileContent(saved):
            return await self._disk.write(path, data)  # The editor formatted it on saving, and the bytes must be exact.
        # An editor that does not save leaves the two in dispute, and would then report the disk's version.
        return data if path in self._newer else saved


async def _lacks_the_change(buffer: Version, reversal: Change) -> bool:
    try:
        with_it = await merge(reversal.after, buffer, reversal.before)
    except Conflict:  # The user has typed over the changed lines. Undo finds the same conflict, and names the file.
        return False
    return with_it is not None and plain(with_it.data) != plain(buffer.data)
