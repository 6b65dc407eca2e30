"""Finds the lines of a file that are most like a text that it does not hold. They are shown, never edited."""

import re
from difflib import SequenceMatcher
from heapq import nlargest
from itertools import accumulate

_PIECE = re.compile(rb"\w{1,4}|[^\w\s]")  # Short pieces of words still match around a typo.
_LINE_NUMBER = re.compile(rb"(?m)^ *\d+\t")
_CANDIDATES = 20
_COMPARED_PIECES = 300
_MARGIN_LINES = 2


def nearest_lines(lines: list[bytes], text: bytes) -> range | None:
    """Their indexes, with a margin. A cheap count picks a few places, so that the slow comparison stays bounded."""
    text = _LINE_NUMBER.sub(b"", text).strip()
    pieces = _PIECE.findall(text)
    wanted, size = set(pieces), min(len(lines), text.count(b"\n") + 1)
    totals = [0, *accumulate(len(wanted.intersection(_PIECE.findall(line))) for line in lines)]
    starts = nlargest(_CANDIDATES, range(len(lines) - size + 1), key=lambda start: totals[start + size] - totals[start])

    def pieces_at(start: int) -> list[bytes]:
        return _PIECE.findall(b"\n".join(lines[start : start + size]))

    def likeness(start: int) -> float:
        return SequenceMatcher(None, pieces[:_COMPARED_PIECES], pieces_at(start)[:_COMPARED_PIECES], False).ratio()

    best = max(starts, key=likeness)
    if len(wanted.intersection(pieces_at(best))) * 3 < max(1, len(wanted)):
        return None
    return range(max(0, best - _MARGIN_LINES), min(len(lines), best + size + _MARGIN_LINES))
