"""Turns a change to a file into diffs that are small enough to show and to store."""

from collections.abc import Iterable, Iterator

from acp_adapter.events import Diff, Display
from acp_adapter.messages import Text
from acp_adapter.workspace.disk import plain

_WHOLE_BYTES = 8000  # A smaller file is shown whole, so that the editor's line numbers are right.
_MAX_CHARACTERS = 40_000
_MAX_HUNK_LINES = 5000
_CONTEXT = 3

Lines = list[bytes]


def show_change(path: str, before: bytes | None, after: bytes) -> tuple[Display, ...]:
    if before is None:
        return _bounded([Diff(path, None, _text(after))])
    if max(len(before), len(after)) <= _WHOLE_BYTES:
        return (Diff(path, _text(before), _text(after)),)
    hunks = _hunks(before.splitlines(keepends=True), after.splitlines(keepends=True))
    return _bounded(Diff(path, _text(b"".join(old)), _text(b"".join(new))) for old, new in hunks)


def first_changed_line(before: bytes, after: bytes) -> int:
    return count_equal(before.splitlines(), after.splitlines()) + 1


def _text(data: bytes) -> str:
    return plain(data).decode(errors="replace")


def _hunks(old: Lines, new: Lines) -> Iterator[tuple[Lines, Lines]]:
    """Yields the changed parts with their context, in linear time. difflib takes seconds on lines that repeat."""
    a = b = 0
    while True:
        same = count_equal(old, new, a, b)
        a, b, lead = a + same, b + same, min(same, _CONTEXT)
        if (a, b) == (len(old), len(new)):
            return
        end_a, end_b = _hunk_end(old, new, a, b)
        yield old[a - lead : end_a + _CONTEXT], new[b - lead : end_b + _CONTEXT]
        a, b = end_a, end_b


def count_equal(old: Lines, new: Lines, a: int = 0, b: int = 0) -> int:
    """How many lines in a row are the same, from line `a` of the old and line `b` of the new."""
    most = min(len(old) - a, len(new) - b)
    return next((step for step in range(most) if old[a + step] != new[b + step]), most)


def _hunk_end(old: Lines, new: Lines, a: int, b: int) -> tuple[int, int]:
    """Finds where the two versions next agree for enough lines to separate two hunks."""
    in_old: dict[bytes, int] = {}
    in_new: dict[bytes, int] = {}
    for step in range(_MAX_HUNK_LINES):
        for lines, start, seen in ((old, a + step, in_old), (new, b + step, in_new)):
            seen.setdefault(run := b"".join(lines[start : start + 2 * _CONTEXT]), min(start, len(lines)))
            if run in in_old and run in in_new:
                return in_old[run], in_new[run]
    return len(old), len(new)


def _bounded(diffs: Iterable[Diff]) -> tuple[Display, ...]:
    shown: list[Display] = []
    room = _MAX_CHARACTERS
    for diff in diffs:
        shown.append(Diff(diff.path, diff.old and diff.old[:room], diff.new[:room]))
        room -= max(len(diff.old or ""), len(diff.new))
        if room < 0:
            return (*shown, Text("The change is too large to show in full."))
    return tuple(shown)
