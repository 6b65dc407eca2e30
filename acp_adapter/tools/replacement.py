"""Replaces the text that an Edit names in a file's bytes, or explains why it cannot."""

import re
from collections.abc import Set
from heapq import nlargest
from io import BytesIO
from itertools import accumulate

from acp_adapter.keys import WITHHELD, redact_cut_keys
from acp_adapter.tools.base import ToolError
from acp_adapter.tools.read import numbered_lines
from acp_adapter.workspace.disk import is_utf8, plain

_LINE_END = rb"(?:\r\n|(?<!\r)\n)"
_TWO_BYTE_CHARACTER = re.compile(rb"[\x81-\xfe][0-9\x40-\xfe]")
_SHOWN_CHARACTERS = 4000
_CANDIDATES = 20
_COMPARED_PIECES = 300
_MARGIN_LINES = 2


def replaced(data: bytes, old: bytes, new: bytes, everywhere: bool, secrets: Set[str] = frozenset()) -> bytes:
    """Replaces `old` with `new`. Both have LF line endings, and `data` may have either kind."""
    pattern = re.compile(_LINE_END.join(map(re.escape, old.split(b"\n"))))
    first = pattern.search(data)
    if not first:
        if (after := _replaced_loosely(data, old, new)) is None:
            raise ToolError(f"old_string is not in the file. {_advice(data, old, secrets)}")
        return after
    if not is_utf8(data):
        _require_whole_characters(data, pattern)
    if not everywhere and (second := pattern.search(data, first.start() + 1)):
        raise ToolError(
            f"old_string matches more than once, first in {_lines_of(first, second)}. "
            "Add the lines around it to make it unique, or set replace_all."
        )
    if not everywhere and _is_under_indented(first, new) and (after := _replaced_loosely(data, old, new)):
        return after
    if b"\r\n" not in data:
        return data.replace(old, new)
    new_with_crlf, line_end, is_crlf = new.replace(b"\n", b"\r\n"), -1, False

    def with_the_lines_ending(match: re.Match[bytes]) -> bytes:
        nonlocal line_end, is_crlf
        if match.start() > line_end:  # Each line is searched once, however many matches it has.
            found = data.find(b"\n", match.start())
            line_end = found if found >= 0 else len(data)
            is_crlf = data.endswith(b"\r", 0, found if found >= 0 else data.rfind(b"\n"))
        return new_with_crlf if is_crlf else new

    return pattern.sub(with_the_lines_ending, data)


def _is_under_indented(match: re.Match[bytes], new: bytes) -> bool:
    """Whether one line matched from within its indentation, so that the new lines after it would sit too far left."""
    before = match.string[match.string.rfind(b"\n", 0, match.start()) + 1 : match.start()]
    old = match[0].rstrip()
    return before.isspace() and old.startswith((b"  ", b"\t")) and b"\n" not in old and b"\n" in new.rstrip()


def _require_whole_characters(data: bytes, pattern: re.Pattern[bytes]) -> None:
    """In Shift-JIS, GBK and Big5, the second byte of a character can look like an ASCII letter or a backslash."""
    for match in pattern.finditer(data):
        if (start := match.start()) and _TWO_BYTE_CHARACTER.match(data, start - 1):
            line = data.count(b"\n", 0, start) + 1
            raise ToolError(
                f"The file is not UTF-8, and the match in line {line} may start inside a character. "
                "Match more of the text around it, or convert the file with iconv first."
            )


def _replaced_loosely(data: bytes, old: bytes, new: bytes) -> bytes | None:
    from acp_adapter.tools.indentation import loose_pattern, refitted

    if not (pattern := loose_pattern(old)) or not (first := pattern.search(data)):
        return None
    if second := pattern.search(data, first.start() + 1):
        raise ToolError(
            f"old_string is not in the file. With other whitespace it is in {_lines_of(first, second)}: "
            "add the lines around it to make it unique, or copy it exactly."
        )
    if not is_utf8(data):
        _require_whole_characters(data, pattern)
    fitted = refitted(first, old, new)
    return None if fitted is None else data[: first.start()] + fitted + data[first.end() :]


def _lines_of(*matches: re.Match[bytes]) -> str:
    return "lines " + " and ".join(str(match.string.count(b"\n", 0, match.start()) + 1) for match in matches)


def _advice(data: bytes, old: bytes, secrets: Set[str]) -> str:

    for stand_in in (WITHHELD, "\ufffd"):
        if stand_in.encode() in old:
            return f"{stand_in} stands for text that you cannot see: match only what is beside it."
    lines = plain(data).split(b"\n")
    if not (nearest := _nearest_lines(lines, old)):
        return "Nothing in it is similar. Check the path, or Read the file again."
    excerpt = BytesIO(b"\n".join(lines[nearest.start : nearest.stop]))
    shown = redact_cut_keys(
        numbered_lines(excerpt, nearest.start + 1, len(nearest), _SHOWN_CHARACTERS, secrets), secrets
    )
    cause = "It differs only in whitespace. " if b"".join(old.split()) in b"".join(data.split()) else ""
    return f"{cause}This is the nearest text. Copy it exactly, without line numbers:\n{shown}"


def _nearest_lines(lines: list[bytes], text: bytes) -> range | None:
    """The indexes of the lines that are most like `text`, with a margin. They are shown, never edited.

    A cheap count picks a few places, so that the slow comparison stays bounded.
    """
    from difflib import SequenceMatcher

    text = re.sub(rb"(?m)^ *\d+\t", b"", text).strip()  # Models copy Read's line numbers.
    pieces_of = re.compile(rb"\w{1,4}|[^\w\s]").findall  # Short pieces of words still match around a typo.
    pieces = pieces_of(text)
    wanted, size = set(pieces), min(len(lines), text.count(b"\n") + 1)
    totals = [0, *accumulate(len(wanted.intersection(pieces_of(line))) for line in lines)]
    starts = nlargest(_CANDIDATES, range(len(lines) - size + 1), key=lambda start: totals[start + size] - totals[start])

    def pieces_at(start: int) -> list[bytes]:
        return pieces_of(b"\n".join(lines[start : start + size]))

    def likeness(start: int) -> float:
        return SequenceMatcher(None, pieces[:_COMPARED_PIECES], pieces_at(start)[:_COMPARED_PIECES], False).ratio()

    best = max(starts, key=likeness)
    if len(wanted.intersection(pieces_at(best))) * 3 < max(1, len(wanted)):
        return None
    return range(max(0, best - _MARGIN_LINES), min(len(lines), best + size + _MARGIN_LINES))
