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
from acp_adapter.undo.buffers import SettledFiles
from acp_adapter.undo.checkpoints import Checkpoint, Checkpoints, Stack, Step, Title
from acp_adapter.workspace.disk import DiskFiles
from acp_adapter.workspace.git.apply import Patch, put
from acp_adapter.workspace.git.folders import remove_empty_folders
from acp_adapter.workspace.git.journal import Journal
from acp_adapter.workspace.git.merge import Conflict, merge
from acp_adapter.workspace.git.versions import Change, Version
from acp_adapter.workspace.interfaces import Workspace


class Reverted(Struct, frozen=True):
    """What an undo or a redo did."""

    steps: list[Step]  # what was written
    conflicts: list[Path]  # Somebody else changed the same lines.
    saved_in: Path | None  # the folder with the versions that were not put back


async def revert(checkpoints: Checkpoints, checkpoint: Checkpoint, onto: Stack, workspace: Workspace) -> Reverted:
    """After a `Failure`, the files and the stacks are as they were."""
    top = Path(
        os.path.commonpath([workspace.roots[0], *(path.parent for path in (*checkpoint.steps, *checkpoint.doubtful))])
    )
    changes, stuck = [], {}
    for path, steps in checkpoint.steps.items():
        earliest, left = await _without(steps)
        changes.append(Change(str(path.relative_to(top)), steps[-1].after, earliest))
        if left:
            stuck[path] = left
    written: list[Step] = []

    def note(path: Path, before: Version | None, after: Version | None) -> None:
        written.append(Step(bytes(path), before, after, since=time.time_ns()))

    files = workspace.files
    if not isinstance(files, DiskFiles):
        files = SettledFiles(files, {top / change.name: change for change in changes})
    kept_folders = {*workspace.roots, *(path for path, step in checkpoint.folders.items() if step.before)}
    in_the_way = {path: step for path, step in checkpoint.folders.items() if path in checkpoint.steps and step.after}
    written += _revert_folders(in_the_way, kept_folders)
    while True:  # A file that has to stay can be in the way of another.
        patch = Patch(top, changes, files, Journal(journal_folder()), kept_folders, note)
        if not (conflicts := (await patch.compare(locked=True))[1]):
            break
        stuck |= {top / name: checkpoint.steps[top / name] for name in conflicts}
        changes = [change for change in changes if change.name not in conflicts]

    saved_in = checkpoints.next_path("kept")
    for path in {*stuck, *checkpoint.doubtful}:
        steps = [*stuck.get(path, ()), *checkpoint.doubtful.get(path, ())]
        await _save(saved_in, str(path.relative_to(top)), steps)
    await patch.apply()
    folders = [step.reversed() for step in checkpoint.folders.values()]
    # In this order, a crash at any point leaves a checkpoint that leads to the other state.
    try:
        if rest := [replace(step, source="command") for steps in checkpoint.doubtful.values() for step in steps]:
            checkpoints.push("rest", [Title(checkpoint.title), *rest])
        checkpoints.push(onto, [Title(checkpoint.title), *folders, *(step for step in written if not step.is_folder)])
    except OSError:
        await patch.take_back()
        raise
    patch.keep()
    written += _revert_folders(checkpoint.folders, kept_folders)
    checkpoint.path.unlink()
    done = sorted((step for step in written if not step.only_keeps_folder), key=lambda step: step.path)
    return Reverted(done, sorted(stuck), saved_in if saved_in.exists() else None)


def _revert_folders(steps: Mapping[Path, Step], kept: Collection[Path]) -> Iterator[Step]:
    """Remove the empty folders that were made, and make those that were removed. Gives what could be done."""
    for path, step in sorted(steps.items(), reverse=True):
        if step.only_keeps_folder or os.path.realpath(path) != str(path):
            continue
        with suppress(OSError):
            if step.before:
                path.mkdir(stat.S_IMODE(step.before.mode), parents=True)
            else:
                path.rmdir()
                remove_empty_folders(path.parent, kept)
            yield step.reversed()


async def _without(steps: Sequence[Step]) -> tuple[Version | None, Sequence[Step]]:
    """The file's last version without the steps, but with the user's edits between them, and the steps still in it."""
    version = steps[-1].after
    for count in range(len(steps), 0, -1):
        try:
            version = await merge(steps[count - 1].after, version, steps[count - 1].before)
        except Conflict:
            return version, steps[:count]
    return version, ()


async def _save(folder: Path, name: str, steps: Sequence[Step]) -> None:
    """Keep what the file held before each step as a plain file: NAME, then NAME.2 and so on."""
    for number, version in enumerate((step.before for step in steps if step.before and not step.before.is_link), 1):
        await put(folder, name if number == 1 else f"{name}.{number}", version, DiskFiles())
