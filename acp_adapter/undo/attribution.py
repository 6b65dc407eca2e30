"""Decides whether a file that changed while a program ran is that program's work, or may be the user's.

No system tells who wrote a file, so the evidence is the shell line and the file's time:

- A command such as `sed -i` or `mv` owns the files that it names.
- A test, a linter and `sleep` own nothing.
- Any other program is guessed to own what changed just as it ended, and what a user is unlikely to have done.

Each owns only changes from the time when it ran. All others are doubted, and /undo asks about them.
"""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set
from fnmatch import fnmatchcase
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from acp_adapter.permissions.file_commands import Command, commands_in
from acp_adapter.permissions.shell_line import program_of
from acp_adapter.system import FILE_CLOCK_LAG_NS
from acp_adapter.undo.checkpoints import Step
from acp_adapter.workspace.git.versions import changed_at

_CHECKS_OR_WAITS = re.compile(
    r"((npm|npx|pnpm|yarn|bun|uv|poetry|python[\d.]*|ruff|make|cargo|go|dotnet|mvn|gradlew?|timeout \w+)( run| -m)? )*"
    r"(sleep|read|wait|(py|unit|vi|c)?test|jest|mypy|pyright|(type)?check|(es|py)?lint|clippy)( |$)"
)
_FIXES = re.compile(r"--?(fix.*|write|.*update.*|u)")  # With one of these options, a test or a linter writes.
_INTERPRETER = re.compile(r"python[\d.]*|node|ruby|(ba|z)?sh")
_GLOB = re.compile(r"[*?[]")

_NEAR_NS = 10**9  # A line's first command writes this soon after its start, and the last this shortly before its end.
_EXIT_NS = 3 * 10**8  # A program that writes its results and exits needs no longer than this.
_MOST_COMPARED_BYTES = 1 << 20


class Run(Struct):
    """One run of a program of the agent's. It is stored only while it lasts."""

    line: str  # empty if it is no shell line, as for an MCP tool
    start: int  # in nanoseconds
    end: int = 0  # 0 while it runs
    files: Sequence[str] = ()  # all that it writes, if another ACP agent has said so


class _Writer(Struct, frozen=True):
    """A command that may write, and its place in its line."""

    run: Run
    program: str
    named: Set[str]  # the paths and globs in its arguments
    writes_only_named: bool
    is_first: bool  # Nothing slow comes before it.
    is_last: bool  # Nothing slow comes after it.

    def wrote(self, step: Step, saved: int) -> bool:
        if not self.writes_only_named or (self.program in ("mkdir", "rmdir") and not step.is_folder):
            return False
        is_backup = not step.before and self._names(os.path.splitext(step.file)[0])  # as from `sed -i.bak`
        # A deleted file has only its folder's time, which any later change in that folder moves on.
        return (is_backup or self._names(str(step.file))) and (self._ran_at(saved) or not step.after)

    def probably_wrote(self, step: Step, saved: int) -> bool:
        if self.writes_only_named or not self._ran_at(saved):
            return False
        if self.is_last and self.run.end - saved < _EXIT_NS:
            return True
        return not (step.before and step.after) or self._names(str(step.file)) or _keeps_every_word(step)

    def _ran_at(self, time: int) -> bool:
        """Only the line's start and end are known, so in the middle of a slow line this is never certain."""
        start, end = self.run.start - FILE_CLOCK_LAG_NS, self.run.end
        if not start <= time <= end:
            return False
        if self.writes_only_named and self.is_first and self.is_last:
            return True
        early, late = time - start < _NEAR_NS, end - time < _NEAR_NS
        return (early and late) or (early and self.is_first) or (late and self.is_last)

    def _names(self, path: str) -> bool:
        """The path itself, or a folder above it."""
        path += "/"
        return any(
            path.startswith(f"{each}/") or (_GLOB.search(each) and fnmatchcase(path, f"{each}/*"))
            for each in self.named
        )


class Attribution:
    """Judges the changes that were found after some runs."""

    def __init__(self, runs: Sequence[Run], cwd: Path, users_files: Set[bytes]) -> None:
        """`users_files` are those that the user is known to be working on."""
        self._users_files = users_files
        self._writers = [writer for run in runs for writer in _writers_of(run, cwd)]
        self._end = max((run.end for run in runs), default=0)

    def judged(self, step: Step) -> Step:
        if (saved := changed_at(step.file)) <= self._end:
            if any(writer.wrote(step, saved) for writer in self._writers):
                return step
            if step.path not in self._users_files and any(each.probably_wrote(step, saved) for each in self._writers):
                return replace(step, guessed=True)
        return replace(step, source="unknown")


def _writers_of(run: Run, cwd: Path) -> Iterator[_Writer]:
    if not run.line:
        yield _Writer(run, "", _resolved(str(cwd / name) for name in run.files), bool(run.files), True, True)
        return
    commands = list(commands_in(run.line, cwd))
    slow = [index for index, command in enumerate(commands) if command.written is None]
    for index, command in enumerate(commands):
        program, place = program_of(command.words), (not slow or index <= slow[0], not slow or index >= slow[-1])
        if written := command.written:
            yield _Writer(run, program, _resolved(written), True, *place)
        elif written is None and not _checks_or_waits(program, command.words[1:]):
            # Naming the whole workspace, as `docker build .` does, says nothing about any one file.
            named = {path for path in _resolved(command.paths(_arguments(command))) if not cwd.is_relative_to(path)}
            yield _Writer(run, program, named, False, *place)


def _checks_or_waits(program: str, arguments: Sequence[str]) -> bool:
    return bool(_CHECKS_OR_WAITS.match(" ".join((program, *arguments)))) and not any(map(_FIXES.fullmatch, arguments))


def _arguments(command: Command) -> Sequence[str]:
    """Those that may name a file that it writes. An interpreter only reads its script, but inline code may name one."""
    if _INTERPRETER.fullmatch(program_of(command.words)):
        return re.findall(r"[\w./*-]+", " ".join(command.words[2:]))
    return command.words[1:]


def _resolved(paths: Iterable[str]) -> set[str]:
    """Each path with its links followed, and without, since a command may replace the link itself."""
    return {resolve(path) for path in paths if "\0" not in path for resolve in (os.path.realpath, os.path.normpath)}


def _keeps_every_word(step: Step) -> bool:
    """As a formatter does."""
    texts = [version.data for version in (step.before, step.after) if version]
    if max(map(len, texts)) > _MOST_COMPARED_BYTES:
        return False
    before, after = (Counter(re.findall(rb"[\w\x80-\xff]+", text)) for text in texts)
    return before == after
