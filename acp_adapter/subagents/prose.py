"""Shows a model's Markdown as prose, with nothing in it that an editor would load or run."""

import re
from collections.abc import Iterator

from acp_adapter.events import Verbatim
from acp_adapter.messages import Text

_FENCE = re.compile(r"\s*(`{3,}(?=[^`]*$)|~{3,})")
# The first group stays as it is. A code span with a bar does not count, since a table would cut it in two.
_INLINE = re.compile(
    r"""( \\[!-/:-@\[-`{-~] | (`++)(?:[^`|]++|(?!\2(?!`))`++){1,50}+\2(?!`) )
      | `+ | ~{3,} | [<\[$@] | :(?=//) | (?<=www)\.""",
    re.VERBOSE | re.IGNORECASE,
)


def as_prose(markdown: str) -> Iterator[Text | Verbatim]:
    """Headings, lists, tables, emphasis and code keep their look. Links, images and HTML show as they were typed."""
    lines = iter(markdown.splitlines())
    prose: list[str] = []
    for line in lines:
        if fence := _FENCE.match(line):
            yield from _paragraphs(prose)
            prose = []
            yield Verbatim("\n".join(_until_closed(lines, fence[1])))
        else:
            prose.append(_INLINE.sub(_escaped, line))
    yield from _paragraphs(prose)


def _escaped(match: re.Match[str]) -> str:
    return match[1] or "".join(f"\\{character}" for character in match[0])


def _paragraphs(lines: list[str]) -> Iterator[Text]:
    if text := "\n".join(lines).strip():
        yield Text(text)


def _until_closed(lines: Iterator[str], fence: str) -> Iterator[str]:
    for line in lines:
        if line.strip().startswith(fence) and not line.strip().strip(fence[0]):
            return
        yield line
