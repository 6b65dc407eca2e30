"""Finds the changes in which a command erased work of the user's that is in no commit.

Content is compared line by line, ignoring white space. A line is not erased if it moved to another changed file, if it
was rewritten, or if a file tool removed it: a model that edits a line has seen it, and `git reset --hard` has not.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path

import anyio
from msgspec import Struct

from acp_adapter.workspace.disk import DiskFiles, plain
from acp_adapter.workspace.git.merge import Conflict, merge
from acp_adapter.workspace.git.versions import Change, Version, same
from acp_adapter.workspace.interfaces import FileContent

# Formatters add and remove quotes, commas, semicolons, parentheses and backslashes, so those do not count.
_TOKEN = re.compile(rb"\w+|[^\s\w'\"`(),;\\]")
_SUBSTITUTION = re.compile(rb"(?<![A-Za-z_./-])s([/|#,@:!])(.{1,300}?)(?<!\\)\1(.{0,300}?)(?<!\\)\1")
_ESCAPE_OR_MATCH = re.compile(rb"\\\w|\$\d|&")


class Substitution(Struct, frozen=True):
    """The words and signs on each side of an `s/old/new/`."""

    old: list[bytes]
    new: list[bytes]


class Intent(Struct, frozen=True):
    """What shows that a subagent meant to change a line."""

    by_tools: Set[str]  # the hashes that `ToolEdits` logged
    trusted: Set[str]  # files in which file tools made edits that were not logged
    substitutions: Sequence[Substitution]  # those in its commands


class ToolEdits:
    """The files of a worktree as the file tools get them. It logs a hash of each line that they add or remove."""

    def __init__(self, log: Path, before_write: Callable[[Path], None]) -> None:
        self._log, self._before_write = log, before_write
        self._disk = DiskFiles()

    async def read(self, path: Path) -> FileContent | None:
        return await self._disk.read(path)

    async def write(self, path: Path, data: bytes) -> bytes:
        old = await self._disk.read(path)
        await anyio.to_thread.run_sync(self._before_write, path)
        written = await self._disk.write(path, data)
        before, after = _lines(Version(old.data, 0) if old else None), _lines(Version(data, 0))
        with self._log.open("a") as log:
            log.writelines(f"{_hash(each)}\n" for each in (bytes(path), *(before - after), *(after - before)))
        return written

    def intent(self, top: Path, written: Iterable[str], commands: Iterable[str]) -> Intent:
        """`written` names all that file tools wrote. Those of another agent do not write through this object."""
        logged = set(self._log.read_text().split()) if self._log.exists() else set()
        unlogged = {name for name in written if _hash(bytes(top / name)) not in logged}
        return Intent(logged, unlogged, _substitutions_in(commands))


class Split(Struct, frozen=True):
    """A subagent's changes, parted into what is safe to apply and what would erase uncommitted work."""

    safe: dict[str, Change]
    erasures: list[Change]  # left out in whole or in part
    committed: Mapping[str, Version | None]

    def applied(self, erasure: Change) -> Version | None:
        """What the file holds if only the safe changes are applied."""
        return self.safe[erasure.name].after if erasure.name in self.safe else erasure.before

    def loses_own_work(self, *, edits_only: bool) -> bool:
        """Whether an erasure did more than go back to HEAD, and what is applied in its place lacks that.

        `edits_only` passes over a file that was replaced outright, which is no part of a codemod.
        """
        for change in filter(_is_edit, self.erasures) if edits_only else self.erasures:
            after, kept, head = map(_lines, (change.after, self.applied(change), self.committed.get(change.name)))
            if after - (kept | head) or (kept & head) - after:
                return True
        return False


async def split_off_erasures(
    changes: Sequence[Change], committed: Mapping[str, Version | None], intent: Intent
) -> Split:
    """`committed` has HEAD's version of each file that held uncommitted work."""
    safe, left_out = {change.name: change for change in changes}, dict[str, Change]()
    # Leaving out the file that some lines moved to can turn their removal elsewhere into an erasure.
    while found := _erasures(list(safe.values()), committed, intent) or _other_halves(safe, left_out):
        for change in found:
            del safe[change.name]
            if change.name not in left_out and (
                rest := await _tool_edits_in(change, committed.get(change.name), intent)
            ):
                safe[change.name] = rest
            left_out.setdefault(change.name, change)
    return Split(safe, sorted(left_out.values(), key=lambda change: change.name), committed)


def _erasures(changes: Sequence[Change], committed: Mapping[str, Version | None], intent: Intent) -> list[Change]:
    if not (at_risk := [change for change in changes if change.name in committed]):
        return []
    arrived = Counter[bytes]()
    for change in changes:
        arrived.update(_lines(change.after) - _lines(change.before))

    def by_commands(lines: Counter[bytes]) -> Counter[bytes]:
        return Counter({line: count for line, count in lines.items() if _hash(line) not in intent.by_tools})

    def erases(change: Change) -> bool:
        head = committed[change.name]
        if change.name in intent.trusted:
            return same(change.after, head)
        old, before, after = _lines(head), _lines(change.before), _lines(change.after)
        lost = (before - old) & (before - after - arrived)
        removed_by_user = old - before
        restored = removed_by_user if removed_by_user <= after - before else Counter()
        if not (lost or restored):  # The user may have changed only spaces or the mode.
            return head is not None and same(change.after, head) and before == after
        if by_commands(restored):
            return True
        gone, new = by_commands(lost), by_commands(after - before - removed_by_user)
        return bool(gone) and not _is_rewritten(
            _as_written(gone, change.before), _as_written(new, change.after), intent.substitutions
        )

    return [change for change in at_risk if erases(change)]


def _substitutions_in(commands: Iterable[str]) -> list[Substitution]:
    found = (match for command in commands for match in _SUBSTITUTION.findall(command.encode(errors="replace")))
    return [Substitution(*(_tokens([_ESCAPE_OR_MATCH.sub(b" ", side)]) for side in sides)) for _, *sides in found]


def _is_rewritten(old: Sequence[bytes], new: Sequence[bytes], substitutions: Sequence[Substitution]) -> bool:
    """As after a formatter or `sed`, each word and sign of `old` is in `new`, or was named in order to be replaced."""
    written = b"\n".join(new).lower()
    named = {token for each in substitutions if all(token in written for token in each.new) for token in each.old}
    missing = Counter(_tokens(old)) - Counter(_tokens(new))
    return bool(old and new) and all(any(part in token for part in named) for token in missing)


def _is_edit(change: Change) -> bool:
    """If the new text has no word or sign in common with the old, the file was replaced and not edited."""
    if not (change.before and change.after):
        return False
    words = set(_tokens([change.after.data]))
    return not (words and words.isdisjoint(_tokens([change.before.data])))


def _other_halves(safe: Mapping[str, Change], left_out: Mapping[str, Change]) -> list[Change]:
    """The deletions of files that were moved over a file that is left out."""
    moved = {change.after.data for change in left_out.values() if change.after}
    return [change for change in safe.values() if not change.after and change.before and change.before.data in moved]


async def _tool_edits_in(change: Change, head: Version | None, intent: Intent) -> Change | None:
    """If a file was reset to HEAD and then edited with file tools, this is those edits alone.

    What commands did to a file is never split, since half of a codemod is worse than none.
    """
    old, new = _lines(head), _lines(change.after)
    edited = (new - old) + (old - new)
    if head and change.before and change.after and edited and all(_hash(line) in intent.by_tools for line in edited):
        with suppress(Conflict):
            if not same(merged := await merge(head, change.before, change.after), change.before):
                return Change(change.name, change.before, merged)
    return None


def _lines(version: Version | None) -> Counter[bytes]:
    """A link, a binary file or a blank file counts as one line."""
    if version is None:
        return Counter()
    lines = (b"".join(line.split()) for line in plain(version.data).splitlines()) if version.is_text else ()
    return Counter(filter(None, lines)) or Counter([b"\0" + version.data])


def _as_written(lines: Counter[bytes], version: Version | None) -> list[bytes]:
    """These lines of a version, with their white space again. A link or a binary file has none to give."""
    texts = plain(version.data).splitlines() if version and version.is_text else []
    spaced = {b"".join(line.split()): line for line in texts}
    return [spaced[line] for line in lines.elements() if line in spaced]


def _tokens(lines: Iterable[bytes]) -> list[bytes]:
    return _TOKEN.findall(b"\n".join(lines).lower())


def _hash(data: bytes) -> str:
    return blake2b(data, digest_size=8).hexdigest()
