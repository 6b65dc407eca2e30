"""Stores a session's checkpoints. A checkpoint is one file that holds the files that a turn changed, before and after.

It needs no repository to be read. Entries are appended as the turn goes, so it survives a crash.
"""

import os
import shutil
import stat
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, get_args

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from acp_adapter.workspace.git.versions import Version, same

MAX_TURNS = 100
MAX_BYTES = 256 << 20
_TOO_MUCH = f"The turn's changes passed {MAX_BYTES >> 20} MiB, and the later ones were not recorded."

Stack = Literal["undo", "redo", "rest"]  # "rest" has the changes that /undo left, since they may be the user's.
# "background" and "unknown" say that the user may have made the change just as well as the agent.
Source = Literal["edit", "command", "background", "unknown"]


class Title(Struct, frozen=True, tag="Title"):
    text: str


class Step(Struct, frozen=True, tag="Step"):
    """One file before and after, or a folder that was empty or private at either time. None stands for nothing."""

    path: bytes  # absolute; bytes, because a file's name need not be UTF-8
    before: Version | None
    after: Version | None
    source: Source = "edit"
    since: int = 0  # It happened after this time, in nanoseconds.
    guessed: bool = False  # It counts as a program's work, though no line said that the program writes this file.
    written: int | None = None  # the modification time of `after`, if a comparison found it

    @property
    def file(self) -> Path:
        return Path(os.fsdecode(self.path))

    @property
    def is_folder(self) -> bool:
        return any(stat.S_ISDIR(version.mode) for version in (self.before, self.after) if version)

    @property
    def only_keeps_folder(self) -> bool:
        """Whether it is of a folder that the agent neither made nor removed, and that must not go with its files."""
        return self.is_folder and (self.source == "unknown" or bool(self.before and self.after))

    def reversed(self) -> "Step":
        return Step(self.path, self.after, self.before, self.source)


class Remark(Struct, frozen=True, tag="Remark"):
    """A sentence about something that cannot be taken back."""

    text: str
    about: tuple[bytes, ...] = ()  # If it names files here, it holds only while the turn leaves one of them changed.


class JobsEnded(Struct, frozen=True, tag="JobsEnded"):
    """The turn's background commands ended within it. So they were tasks, not servers, and their changes count."""


CheckpointEntry = Title | Step | Remark | JobsEnded


class Checkpoint(Struct):
    """A checkpoint as read. A file has several steps only if somebody else changed it in between."""

    path: Path
    title: str = ""
    steps: dict[Path, list[Step]] = {}
    doubtful: dict[Path, list[Step]] = {}  # the changes that may have been the user's
    guessed: set[Path] = set()
    folders: dict[Path, Step] = {}
    remarks: list[str] = []

    @classmethod
    def read(cls, path: Path, *, all_by_agent: bool = False) -> "Checkpoint":
        """`all_by_agent` counts the doubtful changes as the agent's."""
        self, entries = cls(path), list(_read_entries(path))
        doubted = () if all_by_agent else ("unknown",) if JobsEnded() in entries else ("unknown", "background")
        replaced: set[tuple[bytes, Version | None]] = set()
        for entry in entries:
            match entry:
                case Title(text):
                    self.title = text
                case Step() if entry.is_folder:
                    self._add_folder(replace(entry, source="unknown" if entry.source in doubted else "command"))
                case Step() if entry.source in doubted and not self._is_reversed_by(entry):
                    self.doubtful.setdefault(entry.file, []).append(entry)
                case Step():
                    self._add(entry, is_known=(entry.path, entry.before) in replaced)
                    replaced.add((entry.path, entry.before))
        self.steps = {file: steps for file, steps in sorted(self.steps.items()) if steps}
        changed = set(map(bytes, (*self.steps, *self.doubtful)))
        remarks = (each for each in entries if isinstance(each, Remark))
        self.remarks = list(dict.fromkeys(each.text for each in remarks if not each.about or changed & {*each.about}))
        return self

    @property
    def is_empty(self) -> bool:
        only_keeps = all(step.only_keeps_folder for step in self.folders.values())
        return only_keeps and not (self.steps or self.doubtful or self.remarks)

    def _add_folder(self, step: Step) -> None:
        if first := self.folders.pop(step.file, None):
            step = replace(first if step.only_keeps_folder else step, before=first.before, after=step.after)
        if step.before or step.after:
            self.folders[step.file] = step

    def _is_reversed_by(self, step: Step) -> bool:
        """Whether `step` takes back the file's last change, so that undoing it would make that change again."""
        last = self.steps.get(step.file, [])[-1:]
        return any(same(each.after, step.before) and same(each.before, step.after) for each in last)

    def _add(self, step: Step, *, is_known: bool) -> None:
        """`is_known` says that an earlier step started from the same version."""
        steps = self.steps.setdefault(step.file, [])
        if step.guessed:
            self.guessed.add(step.file)
        if steps and same(steps[-1].after, step.before):
            step = replace(step, before=steps.pop().before)
        elif is_known and steps and same(steps[-1].after, step.after):  # A watcher saw a file tool's edit again.
            return
        if not same(step.before, step.after):
            steps.append(step)


class Checkpoints:
    """The stacks of one session, in one folder. A higher number is nearer the top."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.running_file = folder / "running"  # It lists the commands while they run, and so remains after a crash.

    def paths(self, stack: Stack | Literal["*"]) -> list[Path]:
        """Newest first."""
        return sorted(self.folder.glob(f"[0-9]*.{stack}"), reverse=True)

    def newest_first(self, stack: Stack) -> Iterator[Checkpoint]:
        """Passes over turns that left everything as it was."""
        return (each for each in map(Checkpoint.read, self.paths(stack)) if not each.is_empty)

    def steps_since(self, since: int) -> Iterator[Step]:
        for path in (*self.paths("undo"), *self.paths("redo")):
            if path.stat().st_mtime >= since / 1e9 - 1:  # File times come from a coarser clock.
                yield from (each for each in _read_entries(path) if isinstance(each, Step) and each.since >= since)

    def push(self, stack: Stack, entries: Iterable[CheckpointEntry]) -> Path:
        self.make_folder()
        append(path := self.next_path(stack), entries)
        return path

    def next_path(self, kind: Stack | Literal["kept"]) -> Path:
        """The kind "kept" is a folder of versions that could not be put back. It ages out as a checkpoint does."""
        number = max((int(path.stem) for path in self.paths("*")), default=0) + 1
        return self.folder / f"{number:08}.{kind}"

    def make_folder(self) -> None:
        self.folder.parent.mkdir(mode=0o700, exist_ok=True)
        self.folder.mkdir(mode=0o700, exist_ok=True)

    def prune(self) -> None:
        """Drop the oldest beyond the bounds. The newest always stays."""
        room = MAX_BYTES
        for count, path in enumerate(self.paths("*")):
            room -= sum(each.lstat().st_size for each in (path, *(path.rglob("*") if path.is_dir() else ())))
            if count and (room < 0 or count >= MAX_TURNS):
                shutil.rmtree(path) if path.is_dir() else path.unlink()

    def delete(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def copy_to(self, other: "Checkpoints") -> None:
        for path in (path for stack in get_args(Stack) for path in self.paths(stack)):
            other.make_folder()
            with suppress(FileNotFoundError):
                shutil.copy2(path, other.folder)


class CheckpointWriter:
    """Writes the checkpoint of a session's running turn. The file is only made when it is needed."""

    def __init__(self, checkpoints: Checkpoints, warn: Callable[[str], None]) -> None:
        self.checkpoints, self.warn = checkpoints, warn
        self.begin("")

    def begin(self, title: str) -> None:
        self._title = title
        self.began = time.time_ns()
        self.path: Path | None = None
        self.is_empty = True
        # The files with a step that is not doubted, each with a hash of every content that such a step replaced.
        self.agents_files: dict[bytes, set[int]] = {}

    def open(self) -> Path:
        self.path = self.path or self.checkpoints.push("undo", [Title(self._title)])
        return self.path

    def add(self, entries: Sequence[CheckpointEntry]) -> None:
        if not entries:
            return
        for step in (each for each in entries if isinstance(each, Step) and each.source != "unknown"):
            self.agents_files.setdefault(step.path, set()).update([hash(step.before.data)] if step.before else ())
        with self.warning_on_error():
            path = self.open()
            append(path, entries if path.stat().st_size < MAX_BYTES else [Remark(_TOO_MUCH)])
            self.is_empty = False
            os.utime(self.checkpoints.folder, ns=(now := time.time_ns(), now))  # Other sessions go by this time.

    def end(self) -> None:
        if self.path:
            with suppress(OSError):
                if self.is_empty:
                    self.path.unlink()
                self.checkpoints.prune()

    @contextmanager
    def warning_on_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.warn(f"Changes cannot be recorded for /undo in {self.checkpoints.folder}: {error.strerror}.")


def append(path: Path, entries: Iterable[CheckpointEntry]) -> None:
    """Each call adds one compressed block, or nothing if it fails."""
    block = zlib.compress(msgspec.msgpack.encode(list(entries)), 1)
    with path.open("ab", buffering=0) as file:
        start = file.tell()
        if file.write(len(block).to_bytes(4) + block) < 4 + len(block):
            file.truncate(start)
            raise OSError(0, "the disk is full")


def _read_entries(path: Path) -> Iterator[CheckpointEntry]:
    """A block that a crash cut short ends the file."""
    with suppress(FileNotFoundError, zlib.error), path.open("rb") as file:
        while size := int.from_bytes(file.read(4)):
            yield from msgspec.msgpack.decode(zlib.decompress(file.read(size)), type=list[CheckpointEntry])
