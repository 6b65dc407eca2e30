"""Decides whether a file that changed while a program ran is that program's work, or may be the user's.

No system tells who wrote a file, so the evidence is the shell line and the file's time. A change counts as the agent's
only if a command in the line can have made it, at the time when that command ran. Every other change is doubted, and
/undo asks about it.
"""

import os
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from acp_adapter.permissions.read_only_lines import only_reads
from acp_adapter.permissions.shell_line import all_nodes, node_text, syntax_tree
from acp_adapter.system import FILE_CLOCK_LAG_SECONDS
from acp_adapter.undo.checkpoints import Step
from acp_adapter.workspace.git.versions import changed_at

# "reads" ends at once and "waits" may take long, and neither writes. "writes" ends at once, and writes only the files
# that it names, and "folders" only makes or removes folders. "unknown" may do anything.
Kind = Literal["reads", "waits", "writes", "folders", "unknown"]

_WRITERS: Mapping[str, Kind] = {
    **dict.fromkeys(("sed", "mv", "cp", "rm", "touch", "tee", "ln", "chmod", "truncate"), "writes"),
    **dict.fromkeys(("mkdir", "rmdir"), "folders"),
}
_BUILTINS = {"cd", "echo", "printf", "true", "false", ":", "test", "set", "exit"}
_WAITS = re.compile(
    r"((npm|npx|pnpm|yarn|bun|uv|poetry|python[\d.]*|ruff|make|cargo|go|dotnet|mvn|gradlew?|timeout \w+)( run| -m)? )*"
    r"(sleep|read|wait|(py|unit|vi|c)?test|jest|mypy|pyright|(type)?check|(es|py)?lint|clippy)( |$)"
)
_FIXES = re.compile(r"--?(fix.*|write|.*update.*|u)")  # With one of these options, a test or a linter writes.
_INTERPRETER = re.compile(r"python[\d.]*|node|ruby|(ba|z)?sh")
_GLOB = re.compile(r"[*?[]")
_EXPANDS = re.compile(r"[^']*[$`{]")

_LAG_NS = round(FILE_CLOCK_LAG_SECONDS * 1e9)
_NEAR_NS = 10**9  # A line's first command writes this soon after its start, and the last this shortly before its end.
_EXIT_NS = 3 * 10**8  # A program that writes its results and exits needs no longer than this.
_MOST_COMPARED_BYTES = 1 << 20


class Run(Struct):
    """One run of a program of the agent's. It is stored only while it lasts."""

    line: str  # empty if it is no shell line, as for an MCP tool
    start: int  # in nanoseconds
    end: int = 0  # 0 while it runs
    files: Sequence[str] = ()  # all that it writes, if another ACP agent has said so


class _Command(Struct, frozen=True):
    """A command that may write."""

    kind: Kind
    names: Set[str]  # the files, folders and globs in its arguments
    is_first: bool  # Nothing slow comes before it in its line.
    is_last: bool  # Nothing slow comes after it.
    run: Run


class Attribution:
    """Judges the changes that were found after some runs."""

    def __init__(self, runs: Sequence[Run], cwd: Path, users_files: Set[bytes]) -> None:
        """`users_files` are those that the user is known to be working on."""
        self._cwd, self._users_files = cwd, users_files
        self._commands = [command for run in runs for command in _commands_of(run, cwd)]
        self._end = max((run.end for run in runs), default=0)

    def judged(self, step: Step) -> Step:
        name, saved = str(step.file).removeprefix(f"{self._cwd}/"), changed_at(step.file)
        kinds = ("writes", "folders") if step.is_folder else ("writes",)
        if any(self._wrote(each, step, name, saved) for each in self._commands if each.kind in kinds):
            return step
        unknown = (each for each in self._commands if each.kind == "unknown")
        if step.path not in self._users_files and any(_probably_wrote(each, step, name, saved) for each in unknown):
            return replace(step, guessed=True)
        return replace(step, source="unknown")

    def _wrote(self, command: _Command, step: Step, name: str, saved: int) -> bool:
        # A deleted file has only its folder's time, which any later change in that folder moves on.
        timely = _is_timely(command, saved) if step.after else saved <= self._end
        is_backup = not step.before and _is_named(os.path.splitext(name)[0], command.names)  # as from `sed -i.bak`
        return timely and ("." in command.names or is_backup or _is_named(name, command.names))


def _probably_wrote(command: _Command, step: Step, name: str, saved: int) -> bool:
    if not _is_timely(command, saved):
        return False
    if command.is_last and command.run.end - saved < _EXIT_NS:
        return True
    return not (step.before and step.after) or _is_named(name, command.names) or _keeps_every_word(step)


def _is_timely(command: _Command, saved: int) -> bool:
    start, end = command.run.start - _LAG_NS, command.run.end
    if not start <= saved <= end:
        return False
    if command.kind != "unknown" and command.is_first and command.is_last:
        return True
    early, late = saved - start < _NEAR_NS, end - saved < _NEAR_NS
    return (early and late) or (early and command.is_first) or (late and command.is_last)


def _is_named(name: str, names: Set[str]) -> bool:
    """By its path, by the end of that after a `cd`, or by a folder above it."""
    path = f"/{name}/"
    return any(f"/{each}/" in path or (_GLOB.search(each) and fnmatchcase(path, f"*/{each}/*")) for each in names)


def _keeps_every_word(step: Step) -> bool:
    """As a formatter does."""
    texts = [version.data for version in (step.before, step.after) if version]
    if max(map(len, texts)) > _MOST_COMPARED_BYTES:
        return False
    before, after = (Counter(re.findall(rb"[\w\x80-\xff]+", text)) for text in texts)
    return before == after


def _commands_of(run: Run, cwd: Path) -> Iterator[_Command]:
    parsed: Sequence[tuple[Kind, Sequence[str]]]
    parsed = [("writes", run.files)] if run.files else list(_parse(run.line))
    slow = [index for index, (kind, _) in enumerate(parsed) if kind in ("waits", "unknown")]
    for index, (kind, words) in enumerate(parsed):
        if kind not in ("reads", "waits"):
            names = {name for word in words for name in _spellings(word, cwd)}
            yield _Command(kind, names, not slow or index <= slow[0], not slow or index >= slow[-1], run)


def _parse(line: str) -> Iterator[tuple[Kind, list[str]]]:
    """Each command and each redirection to a file, in order, with the words that may name what it writes."""
    root = syntax_tree(line.encode(errors="replace"))
    for node in sorted(all_nodes(root), key=lambda node: node.start_byte):
        if node.type == "command" and (name := node.child_by_field_name("name")):
            arguments = list(map(node_text, node.children_by_field_name("argument")))
            yield _classify(node_text(name).rpartition("/")[2], arguments)
        elif node.type == "file_redirect" and ">" in node_text(node):
            yield _classify("tee", list(map(node_text, node.children_by_field_name("destination"))))
    if root.has_error or not line:
        yield "unknown", []


def _classify(program: str, arguments: list[str]) -> tuple[Kind, list[str]]:
    words = list(map(_unquoted, arguments))
    only_prints = program == "sed" and not any(re.match(r"-[a-zA-Z]*i|--in", word) for word in words)
    if program in _BUILTINS or only_prints or only_reads([(program, *words)]):
        return "reads", []
    if program in _WRITERS:
        return "unknown" if any(map(_EXPANDS.match, arguments)) else _WRITERS[program], words
    if _WAITS.match(" ".join((program, *words))) and not any(map(_FIXES.fullmatch, words)):
        return "waits", []
    if _INTERPRETER.fullmatch(program):  # It only reads its script. Code that is given inline may name files.
        return "unknown", re.findall(r"[\w./*-]+", " ".join(words[1:]))
    return "unknown", words


def _unquoted(word: str) -> str:
    with suppress(ValueError):
        return " ".join(shlex.split(word))
    return word


def _spellings(word: str, cwd: Path) -> Iterator[str]:
    """As it is written, in case a `cd` came first, and with its links followed."""
    if word and "\0" not in word:
        yield re.sub(r"^(\.\./)+", "", os.path.normpath(word))
        real = Path(os.path.realpath(cwd / os.path.expanduser(word)))
        yield str(real.relative_to(cwd) if real.is_relative_to(cwd) else real)
