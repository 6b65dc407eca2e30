"""Applies an edit whose old text differs from the file only in indentation or trailing space."""

import re
from codecs import BOM_UTF8
from collections import Counter
from fractions import Fraction
from itertools import pairwise

from acp_adapter.tools.diffs import count_equal

_SPACE = b" \t"
_SAMPLE_BYTES = 50_000


def loose_pattern(old: bytes) -> re.Pattern[bytes] | None:
    """Matches `old` whatever space is around each of its lines, but never from or to the middle of a word."""
    lines = old.split(b"\n")
    first, last = lines[0], lines[-1]
    if not old.strip() or first.isspace() or last.isspace():
        return None
    line_start = rb"(?:^|(?<=\A\xef\xbb\xbf))[ \t]*+"
    start = line_start if _indent(first) else rb"(?:%b|(?<=[!-/:-@\[-^`{-~])|(?<=\S ))" % line_start
    texts = [re.escape(line.strip(_SPACE)) for line in lines]
    pattern = start + texts[0] if first else rb"(?<![ \t\r])"
    for text in texts[1:-1]:
        pattern += rb"[ \t]*+\r?\n[ \t]*+" + text
    if len(lines) > 1:
        pattern += rb"[ \t]*+\r?\n" + (rb"[ \t]*+" + texts[-1] if last else b"")
    if last.endswith((b" ", b"\t")):
        pattern += rb"[ \t]*+(?=\r?$)"
    elif re.search(rb"\w\Z", last):
        pattern += rb"(?!\w)"
    return re.compile(pattern, re.MULTILINE)


def refitted(match: re.Match[bytes], old: bytes, new: bytes) -> bytes | None:
    """The text to put in place of a match of `loose_pattern`. None if its indentation would be a guess."""
    data, olds, news, reals = match.string, old.split(b"\n"), new.split(b"\n"), match[0].split(b"\n")
    if old.split() == new.split():  # The edit is about the very space that the model has wrong.
        return None
    starts_line = olds[0] and data[data.rfind(b"\n", 0, match.start()) + 1 : match.start()] in (b"", BOM_UTF8)
    pairs = [(_indent(line), _indent(real)) for line, real in zip(olds, reals, strict=True) if line.strip()]
    first_indent = None  # It is set if the first line's indentation says nothing about the other lines.
    if not starts_line:
        pairs, first_indent = pairs[bool(olds[0]) :], b""
    elif not pairs[0][0] and not _is_consistent(pairs):  # Models often start at the first word of an indented line.
        pairs, first_indent = pairs[1:], pairs[0][1]
    if not _is_consistent(pairs):
        return None
    known = dict(pairs)
    used = {*known, *(_indent(line) for line in news[first_indent is not None :] if line.strip())}
    fitted = _fitted_indents(known, used, data[max(0, match.start() - _SAMPLE_BYTES) : match.end() + _SAMPLE_BYTES])
    if fitted is None:
        return None

    line_end = data.find(b"\n", match.start())
    cr = b"\r" * data.endswith(b"\r", 0, line_end if line_end >= 0 else data.rfind(b"\n"))
    lines = [fitted.get(_indent(line), b"") + line.lstrip(_SPACE) if line.strip() else b"" for line in news]
    if first_indent is not None and news[0]:
        lines[0] = first_indent + news[0]
    lines = [line + cr for line in lines[:-1]] + lines[-1:]
    # The lines that the edit only quotes keep their own bytes.
    head = count_equal(olds[:-1], news[:-1])
    lines[:head] = reals[:head]
    if tail := count_equal(olds[max(head, 1) :][::-1], news[max(head, 1) :][::-1]):
        lines[-tail:] = reals[-tail:]
    return b"\n".join(lines)


def _indent(line: bytes) -> bytes:
    return line[: len(line) - len(line.lstrip(_SPACE))]


def _is_consistent(pairs: list[tuple[bytes, bytes]]) -> bool:
    """Whether lines that the model put at one depth are at one depth in the file, and deeper ones are deeper."""
    depths = sorted({(len(given.expandtabs()), len(real.expandtabs())) for given, real in pairs})
    return all(a[0] < b[0] and a[1] < b[1] for a, b in pairwise(depths))


def _fitted_indents(known: dict[bytes, bytes], used: set[bytes], sample: bytes) -> dict[bytes, bytes] | None:
    """Gives the file's indentation for each that the model `used`, going by those that are `known` from the match."""
    if used <= known.keys():
        return known
    if not known:
        return None
    indents = re.findall(rb"(?m)^[ \t]*+(?=\S)", sample)
    steps = Counter(b[len(a) :] for a, b in pairwise(indents) if len(b) > len(a))
    step = steps.most_common(1)[0][0] if steps else b""  # One level of the file's indentation.
    character = (max(known.values(), key=len) or step or max(used, key=len))[:1]
    anchors = sorted((len(given), len(real)) for given, real in known.items() if not real.strip(character))
    if not anchors or len({indent[-1:] for indent in used if indent}) > 1:
        return None
    (given, real), (deepest_given, deepest_real) = anchors[0], anchors[-1]
    if given != deepest_given:
        scale = Fraction(deepest_real - real, deepest_given - given)
    else:
        given_step = min((b - a for a, b in pairwise(sorted(set(map(len, used))))), default=1)
        scale = Fraction(len(step) or 1, given_step)
        if max(used, key=len).endswith(character) and not (real and given * scale == real):
            scale = Fraction(1)  # The text is only shifted.
    widths = {indent: real + (len(indent) - given) * scale for indent in used - known.keys()}
    if any(width < 0 or width.denominator > 1 for width in widths.values()):
        return None
    return known | {indent: character * int(width) for indent, width in widths.items()}
