"""Rewrites a check's shell line so that a pipe cannot hide a failure.

`pipefail` alone is not enough. It fails `pytest | head` after a real pass, because `head` leaves early and the broken
pipe kills `pytest`. So each pipe gets an extra stage that goes on reading, which lets every command finish and give its
true exit code.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from acp_adapter.permissions.shell_line import all_nodes, syntax_tree

if TYPE_CHECKING:
    from tree_sitter import Node

# The limit of 256 MiB ends a command that would write for ever.
_KEEP_READING = b" { cat 2>/dev/null; head -c 268435456 >/dev/null; } |"
_SEARCHES = {b"grep", b"egrep", b"fgrep", b"rg"}


def strict_pipelines(line: str) -> str:
    """The same line, but each pipeline fails if any command in it fails."""
    if "|" not in line:
        return line
    source, insertions = line.encode(), []
    root = syntax_tree(source)
    for pipeline, before, pipe, after in () if root.has_error else _pipes(root):
        writer = _last_command(before)
        if _may_fail(writer, after, pipeline):
            insertions += [(writer.start_byte, b"{ "), (pipe.start_byte, b" || true; } ")]
        else:
            insertions.append((pipe.end_byte, _KEEP_READING))
    for position, text in sorted(insertions, key=lambda insertion: insertion[0])[::-1]:
        source = source[:position] + text + source[position:]
    return f"set -o pipefail; {source.decode()}"


def _pipes(root: Node) -> Iterator[tuple[Node, Node, Node, Node]]:
    """Each pipe as its pipeline, the node before it, the operator, and the node after it."""
    for node in all_nodes(root):
        if node.type == "pipeline":
            for before, pipe, after in zip(node.children, node.children[1:], node.children[2:], strict=False):
                if pipe.type in ("|", "|&"):
                    yield node, before, pipe, after


def _may_fail(writer: Node, reader: Node, pipeline: Node) -> bool:
    """Whether the writer's failure says nothing of the check.

    That is so for `yes`, which always ends on a broken pipe, and for a search whose matches are counted. In
    `! lint | grep ERROR`, counting the failure of `lint` would even turn the check into a pass.
    """
    if _program(writer) == b"yes" or (_program(writer) in _SEARCHES and _program(reader) == b"wc"):
        return True
    return _program(pipeline.children[-1]) in _SEARCHES and _is_condition(pipeline)


def _is_condition(pipeline: Node) -> bool:
    """Whether it follows `!`, `if`, `elif`, `while` or `until`."""
    first = pipeline
    while first.type in ("pipeline", "redirected_statement", "list"):
        first = first.children[-1 if first.type == "list" else 0]
    outer: Node | None = first
    while outer:
        if outer.prev_sibling and outer.prev_sibling.type in ("if", "elif", "while", "until"):
            return True
        if outer.type == "negated_command":
            return True
        outer = outer.parent
    return False


def _last_command(node: Node) -> Node:
    """The grammar reads `a && b 2>&1 | c` as if all of `a && b` wrote to the pipe, though only `b` does."""
    while node.type in ("pipeline", "redirected_statement", "list", "negated_command"):
        node = node.children[0 if node.type == "redirected_statement" else -1]
    return node


def _program(node: Node) -> bytes:
    words = (_last_command(node).text or b"").split()
    return b"grep" if words[:2] == [b"git", b"grep"] else b"".join(words[:1])
