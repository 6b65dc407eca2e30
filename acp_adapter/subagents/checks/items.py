"""Puts a swarm's item into its check, so that the shell reads the item as text.

The result is an ordinary command line. So permissions judge exactly what will run, and a resume can use it again.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from acp_adapter.patterns import lazy_pattern
from acp_adapter.permissions.shell_line import node_text, syntax_tree
from acp_adapter.text import as_title
from acp_adapter.tools.base import ToolError

if TYPE_CHECKING:
    from tree_sitter import Node

ITEM = "{{item}}"

_STAND_IN = "__item__"  # The parser reads this as one word, and it is as long as the placeholder.
_PLAIN = lazy_pattern(r"[\w./@:+-]+")
_GLUED = lazy_pattern(r"(\$\{?\w*|\\|~)\{\{item}}")
_WORD_START = lazy_pattern(r"""(^|[\s;&|(){`<>,])(\$?["']|\\")*\Z""")
_SUBSCRIPT = lazy_pattern(r"\[.*[$`]", re.DOTALL)  # Bash's `test` and `printf` expand these, even if quoted.
_WORD_PARTS = {"word", "string_content", "string", "raw_string", "concatenation"}
_WORD_PLACES = {"command", "command_name", "file_redirect", "variable_assignment", "test_command"}
_TESTS = {"unary_expression", "binary_expression"}
# These read all their arguments as code.
_EVALUATORS = lazy_pattern(r"eval|ssh|watch|parallel|trap|let")
# These read as code an argument that follows an option such as `-c`, or that is more than a path.
_INTERPRETERS = lazy_pattern(
    r"(ba|z|da|k|fi)?sh|su|pwsh|(python|pypy|perl|ruby|php|lua)[\d.]*|node|deno|bun|Rscript|[gm]?awk|sed|jq"
    r"|sqlite3|psql|mysql|flock|script|npx|nix-shell|env"
)
_CODE_OPTION = lazy_pattern(r"-\w*[ceEprS]|--(eval|command|run|print|expression)\b.*")


def with_item(check: str, item: str) -> str:
    """Raises `ToolError` where no quoting would keep the item from being read as an option or as code."""
    if _GLUED.search(check):
        raise ToolError(f"In verify, {ITEM} cannot come straight after a $variable, a backslash or ~.")
    first, *rest = check.split(ITEM)
    root = syntax_tree(check.replace(ITEM, _STAND_IN).encode())
    line, position = first, len(first.encode())
    for following in rest:
        if item.startswith("-") and _WORD_START.search(line):
            raise ToolError(f'The item "{as_title(item)}" would be an option in verify. Write a path as ./-name.')
        node = root.descendant_for_byte_range(position, position + len(ITEM)) or root
        line += _quoted(item, node, understood=not root.has_error) + following
        position += len(ITEM) + len(following.encode())
    return line


def _quoted(item: str, node: Node, *, understood: bool) -> str:
    if _PLAIN.fullmatch(item):
        return item
    if not understood or not _is_text(node) or _SUBSCRIPT.search(item):
        raise ToolError(
            f'The item "{as_title(item)}" could be read as code where {ITEM} stands in verify. Pass it as an argument '
            f"of its own, as in: sh -c 'test -f \"$1\"' sh {ITEM}"
        )
    # Any quotes around the placeholder are closed before the item, and opened again after it.
    quote = {"raw_string": "'", "string_content": '"'}.get(node.type, "")
    return quote + "'" + item.replace("'", "'\\''") + "'" + quote


def _is_text(node: Node) -> bool:
    """Whether the shell reads this once, as part of a word, and hands it to no program that would run it."""
    word = node
    while word.parent and word.parent.type in _WORD_PARTS:
        word = word.parent
    place = word.parent
    while place and place.type in _TESTS:
        place = place.parent
    if node.type not in _WORD_PARTS or not place or place.type not in _WORD_PLACES:
        return False
    outer: Node | None = place
    while outer:
        if outer.type in ("heredoc_body", "arithmetic_expansion") or node_text(outer).startswith("`"):
            return False
        outer = outer.parent
    return not _is_code(word, [node_text(each) for each in place.children if each.end_byte <= word.start_byte])


def _is_code(word: Node, earlier: list[str]) -> bool:
    programs = [each.strip("'\"").rpartition("/")[2] for each in earlier]
    if any(map(_EVALUATORS.fullmatch, programs)):
        return True
    if not any(map(_INTERPRETERS.fullmatch, programs)):
        return False
    is_path = _PLAIN.fullmatch(re.sub("[=\"']", "", node_text(word)))
    is_script = [name for name in programs if not name.startswith("-")][-1].endswith(("awk", "sed", "jq"))
    return not is_path or is_script or bool(_CODE_OPTION.fullmatch(earlier[-1]))
