"""Converts HTML to Markdown. This is slow to import and to run, so both happen in a worker thread."""

from typing import Any

from anyio.from_thread import check_cancelled
from bs4 import BeautifulSoup, Tag
from markdownify import MarkdownConverter

_CLUTTER = {"script", "style", "noscript", "template", "svg", "nav", "img"}


class _Converter(MarkdownConverter):
    def process_tag(self, node: Tag, parent_tags: Any = None) -> str:
        check_cancelled()  # Some pages take minutes, and the caller has a time limit.
        return "" if node.name in _CLUTTER else str(super().process_tag(node, parent_tags))  # type: ignore[misc]


def markdown(html: bytes, encoding: str | None) -> str:
    page = BeautifulSoup(html, "html.parser", from_encoding=encoding)
    try:
        return _Converter(heading_style="atx", escape_asterisks=False, escape_underscores=False).convert_soup(page)
    except RecursionError:  # Old pages leave hundreds of tags unclosed.
        return page.get_text("\n", strip=True)
