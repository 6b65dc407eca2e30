"""Decides whether a file that changed while a program ran is that program's work, or may be the user's.

No system tells who wrote a file, so the evidence is the shell line and the file's time:

- A command such as `sed -i` or `mv` owns the files that it names.
- A test, a linter and `sleep` own nothing.
- Any other program is guessed to own what changed just as it ended, and what a user is unlikely to have done.

Each owns only changes from the time when it ran. All others are doubted, and /undo asks about them.

A moved file keeps its modification time. Taking it back deletes it, which is safe only if its source comes back.
"""

import os
import re
import stat
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from fnmatch import fnmatchcase
from glob import iglob
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from acp_adapter.permissions.file_commands import Command, commands_in
from acp_adapter.permissions.shell_line import program_of
from acp_adapter.system import FILE_CLOCK_LAG_NS, FILE_TIME_STEP_NS
from acp_adapter.text import list_names
from acp_adapter.undo.checkpoints import Remark, Step
from acp_adapter.workspace.git.versions import Version, changed_at, is_at_rest

_CHECKS_OR_WAITS = re.compile(
    r"((npm|npx|pnpm|yarn|bun|uv|poetry|python[\d.]*|ruff|make|cargo|go|dotnet|mvn|gradlew?|timeout \w+)( run| -m)? )*"
    r"(sleep|read|wait|(py|unit|vi|c)?test|jest|mypy|pyright|(type)?check|(es|py)?lint|clippy)( |$)"
)
_FIXES = re.compile(r"--?(fix.*|write|.*update.*|u)")  # With one of these options, a test or a linter writes.
_SYMBOLIC = re.compile(r"-[a-zA-Z]*s[a-zA-Z]*|--symbolic")
_INTERPRETER = re.compile(r"python[\d.]*|node|ruby|(ba|z)?sh")
_GLOB = re.compile(r"[*?[]")
_SET_OLD_TIMES = ("cp", "ln", "touch", "sed")  # `sed -i.bak` renames the file to make its backup.

_NEAR_NS = 10**9  # A line's first command writes this soon after its start, and the last this shortly before its end.
_EXIT_NS = 3 * 10**8  # A program that writes its results and exits needs no longer than this.
_MOST_COMPARED_BYTES = 1 << 20

_UNCOVERED = "from an ignored path or from outside the workspace"
_MOVED_IN = f"These stay, since a command seems to have moved them {_UNCOVERED}, where undo cannot put them back"
_MAY_BE_MOVED_IN = f"A command may have moved these {_UNCOVERED}, so there may be no other copy"

_Content = tuple[bytes, int]  # with the kind of file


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
    transfers: Sequence[tuple[str, str]] = ()  # each path or glob that `mv`, `cp` or `ln` takes, and where it ends up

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

    def _ran_at(self, when: int) -> bool:
        """Only the line's start and end are known, so in the middle of a slow line this is never certain."""
        start, end = self.run.start - FILE_CLOCK_LAG_NS, self.run.end
        if not start <= when <= end:
            return False
        if self.writes_only_named and self.is_first and self.is_last:
            return True
        early, late = when - start < _NEAR_NS, end - when < _NEAR_NS
        return (early and late) or (early and self.is_first) or (late and self.is_last)

    def moved_to(self, step: Step) -> bool:
        return self.program == "mv" and _covers((target for _, target in self.transfers), str(step.file))

    def _names(self, path: str) -> bool:
        return _covers(self.named, path)


class Attribution:
    """Judges the changes that were found after some runs."""

    def __init__(
        self, runs: Sequence[Run], cwd: Path, users_files: Set[bytes], agents_files: Mapping[bytes, Set[int]]
    ) -> None:
        """`users_files` are those that the user is known to be working on. `agents_files` is the turn's writer's."""
        self._cwd, self._users_files, self._agents_files = cwd, users_files, agents_files
        self._writers = [writer for run in runs for writer in _writers_of(run, cwd)]
        self._start = min((run.start for run in runs), default=0)
        self._end = max((run.end for run in runs), default=0)

    def judged(self, steps: Sequence[Step], *, ignored_file_is_gone: bool) -> list[Step | Remark]:
        """The steps of one comparison. One that would delete a file's only copy is doubted, or left out."""
        verdicts = {step: self._by_time(step) for step in steps}
        holders = defaultdict(list)
        for step in steps:
            if step.before:
                holders[_content(step.before)].append(step)
        uncovered = self._filled_from_uncovered(steps)
        moves, moved_in, suspects = {}, [], []
        for step in steps:
            if not step.after or (step.before and _content(step.before) == _content(step.after)):
                continue
            is_old, sources = self._is_old(step), holders.get(_content(step.after))
            is_new_name = not step.before and step.path not in self._agents_files
            if is_old and sources:
                moves[step] = _content(step.after)
                verdicts[step] = self._with_its_source(step, verdicts[step], verdicts[sources[0]])
            elif step.is_folder or sources:
                continue
            elif hash(step.after.data) in self._agents_files.get(step.path, ()):  # It was only set aside for a while.
                verdicts[step] = step if self._is_target_of_mv(step) else verdicts[step]
            elif is_old and is_new_name and self._was_moved_in(step, ignored_file_is_gone=ignored_file_is_gone):
                moved_in.append(verdicts.pop(step))
            elif (is_old and not self._was_copied(step)) or _covers(uncovered, str(step.file)):
                suspects.append(step)
                verdicts[step] = _doubted(step)
        _doubt_moves_whose_source_stays(verdicts, moves)
        entries: list[Step | Remark] = list(verdicts.values())
        if moved_in:
            entries.append(Remark(f"{_MOVED_IN}: {self._listed(moved_in)}."))
        if suspects:
            about = tuple(step.path for step in suspects)
            entries.append(Remark(f"{_MAY_BE_MOVED_IN}: {self._listed(suspects)}.", about))
        return entries

    def _by_time(self, step: Step) -> Step:
        if (saved := changed_at(step.file)) <= self._end:
            if any(writer.wrote(step, saved) for writer in self._writers):
                return step
            if step.path not in self._users_files and any(each.probably_wrote(step, saved) for each in self._writers):
                return replace(step, guessed=True)
        return _doubted(step)

    def _is_old(self, step: Step) -> bool:
        """Whether its time is from before the runs, or from the future, so that they did not simply write it."""
        written = changed_at(step.file) if step.written is None else step.written
        is_ahead = not step.is_folder and written > time.time_ns() + FILE_TIME_STEP_NS
        return is_ahead or is_at_rest(written, max(step.since, self._start))

    def _with_its_source(self, step: Step, by_time: Step, source: Step) -> Step:
        """Renaming a folder changes no time of the files in it, so their own times cannot tell who moved them."""
        if self._is_target_of_mv(step):
            return step
        if by_time.source == "unknown" and source.source != "unknown" and not source.after:
            return replace(step, guessed=True)
        return by_time

    def _was_moved_in(self, step: Step, *, ignored_file_is_gone: bool) -> bool:
        return self._is_target_of_mv(step) or (ignored_file_is_gone and not self._was_copied(step))

    def _is_target_of_mv(self, step: Step) -> bool:
        return any(writer.moved_to(step) for writer in self._writers)

    def _was_copied(self, step: Step) -> bool:
        """Whether a command such as `cp -p` or `touch -r` accounts for its old time."""
        saved = changed_at(step.file)
        is_named = any(each.program in _SET_OLD_TIMES and each.wrote(step, saved) for each in self._writers)
        return is_named and not self._is_target_of_mv(step)

    def _filled_from_uncovered(self, steps: Sequence[Step]) -> set[str]:
        """Where the lines put files whose source is gone and was not recorded. An edit afterwards hides their age."""
        filled, made = set[str](), set[str]()
        for writer in self._writers:
            for source, target in writer.transfers:
                is_recorded = any(step.before and _covers([source], str(step.file)) for step in steps)
                is_gone = not (is_recorded or os.path.lexists(source) or any(iglob(source)))
                (filled if _overlaps(filled, source) or (is_gone and not _overlaps(made, source)) else made).add(target)
            if writer.program in ("tee", "touch"):
                made |= writer.named
            elif not writer.writes_only_named:
                made.add("")  # It may have made any file.
        return filled

    def _listed(self, steps: Iterable[Step]) -> str:
        return list_names(str(step.file).removeprefix(f"{self._cwd}/") for step in steps)


def _doubt_moves_whose_source_stays(verdicts: dict[Step, Step], moves: Mapping[Step, _Content]) -> None:
    """`moves` has the content of each moved file. One file's source may itself be another's target."""
    while moves:
        trusted = {step for step, verdict in verdicts.items() if verdict.source != "unknown"}
        restored = {_content(step.before) for step in trusted if step.before}
        if not (stranded := [step for step in moves if step in trusted and moves[step] not in restored]):
            return
        verdicts.update({step: _doubted(step) for step in stranded})


def _doubted(step: Step) -> Step:
    return replace(step, source="unknown", guessed=False)


def _content(version: Version) -> _Content:
    return version.data, stat.S_IFMT(version.mode)


def _covers(named: Iterable[str], path: str) -> bool:
    """Whether one of the paths and globs is the path itself, or a folder above it."""
    path += "/"
    return any(path.startswith(f"{each}/") or (_GLOB.search(each) and fnmatchcase(path, f"{each}/*")) for each in named)


def _overlaps(named: Set[str], path: str) -> bool:
    return _covers(named, path) or any(_covers([path], each) for each in named)


def _writers_of(run: Run, cwd: Path) -> Iterator[_Writer]:
    if not run.line:
        yield _Writer(run, "", _resolved(str(cwd / name) for name in run.files), bool(run.files), True, True)
        return
    commands = [
        replace(each, words=each.words[1:]) if each.words[:2] == ("git", "mv") else each
        for each in commands_in(run.line, cwd)
    ]
    slow = [index for index, command in enumerate(commands) if command.written is None]
    for index, command in enumerate(commands):
        program, place = program_of(command.words), (not slow or index <= slow[0], not slow or index >= slow[-1])
        if written := command.written:
            yield _Writer(run, program, _resolved(written), True, *place, list(_transfers(command)))
        elif written is None and not _checks_or_waits(program, command.words[1:]):
            # Naming the whole workspace, as `docker build .` does, says nothing about any one file.
            named = {path for path in _resolved(command.paths(_arguments(command))) if not cwd.is_relative_to(path)}
            yield _Writer(run, program, named, False, *place)


def _transfers(command: Command) -> Iterator[tuple[str, str]]:
    program, *arguments = program_of(command.words), *command.words[1:]
    if program not in ("mv", "cp", "ln") or (program == "ln" and any(map(_SYMBOLIC.fullmatch, arguments))):
        return
    paths = command.paths(word for word in arguments if not word.startswith("-"))
    for source in map(_in_real_folder, paths[:-1]):
        inside = os.path.join(os.path.realpath(paths[-1]), os.path.basename(source))
        is_inside = os.path.lexists(inside) or any(iglob(inside))
        yield source, inside if is_inside else _in_real_folder(paths[-1])


def _in_real_folder(path: str) -> str:
    folder, name = os.path.split(os.path.normpath(path))
    return os.path.join(os.path.realpath(folder), name)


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
