"""Rewrites a check's shell line so that a pipe cannot hide a failure.

`pipefail` alone is not enough. It fails `pytest | head` after a real pass, because `head` leaves early and the broken
pipe kills `pytest`. So each pipe gets an extra stage that goes on reading, which lets every command finish and give its
true exit code. A script that the line hands to another shell is rewritten too. One in a file keeps its own semantics.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING

from acp_adapter.patterns import lazy_pattern
from acp_adapter.permissions.shell_line import all_nodes, node_text, syntax_tree

if TYPE_CHECKING:
    from tree_sitter import Node

# The limit of 256 MiB ends a command that would write for ever.
_KEEP_READING = b" { cat 2>/dev/null || true; head -c 268435456 >/dev/null; } |"
_SEARCHES = {b"grep", b"egrep", b"fgrep", b"rg"}
_SHELL = lazy_pattern(r"(\S*/)?(ba|z|da|k|a)?sh")
_OPTION = lazy_pattern(r"[-+][-\w]*")
_TAKES_VALUE = lazy_pattern(r"[-+][a-zA-Z]*[oO]")
_TAKES_SCRIPT = lazy_pattern(r"-[a-zA-Z]*c[a-zA-Z]*")
_JOINS_ARGUMENTS = {b"echo", b"printf", b"ssh"}  # What follows these is not run as it is quoted.
# Older versions of dash have no `pipefail`. Bash then stands in, with an `echo` that reads escapes as dash's does.
_WITH_PIPEFAIL = shlex.quote('(set -o pipefail) 2>/dev/null && exec "$0" "$@"; exec bash -O xpg_echo "$@"')


def strict_pipelines(line: str) -> str:
    """The same line, but each pipeline fails if any command in it fails."""
    return _strict(line) if "|" in line else line


def _strict(line: str) -> str:
    source, insertions = _with_strict_scripts(line.encode()), []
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


def _with_strict_scripts(source: bytes) -> bytes:
    """Rewrites each script that is given to another shell, which does not inherit `pipefail`."""
    pieces, done = [], 0
    for shell, script in sorted(_inline_scripts(syntax_tree(source)), key=lambda found: found[0].start_byte):
        expansions: dict[str, str] = {}
        is_document = script.type == "heredoc_body"
        text = node_text(script) if is_document else _unquoted(script, expansions)
        if shell.start_byte < done or not ("|" in text or expansions):
            continue
        quoted = _strict(text) if is_document else shlex.quote(_strict(text))
        for placeholder, expansion in expansions.items():
            quoted = quoted.replace(placeholder, f"'{expansion}'")
        launcher = f"{node_text(shell)} -c {_WITH_PIPEFAIL} ".encode()
        pieces += [source[done : shell.start_byte], launcher, source[shell.start_byte : script.start_byte]]
        pieces.append(quoted.encode())
        done = script.end_byte
    return b"".join((*pieces, source[done:]))


def _inline_scripts(root: Node) -> Iterator[tuple[Node, Node]]:
    """The shell and the script of each `sh -c SCRIPT` or `sh <<END`, also after a launcher such as `uv run`."""
    for node in all_nodes(root):
        if node.type == "command" and _program(node) not in _JOINS_ARGUMENTS:
            words = node.named_children
            for index, word in enumerate(words):
                if _SHELL.fullmatch(node_text(word)) and (script := _script_of(node, words[index + 1 :])):
                    yield word, script


def _script_of(command: Node, arguments: list[Node]) -> Node | None:
    """A shell's first argument after its options, if `-c` is one of them. With no such argument, its here-document."""
    options: list[str] = []
    for argument in arguments:
        text = node_text(argument)
        if not (_OPTION.fullmatch(text) or (options and _TAKES_VALUE.fullmatch(options[-1]))):
            return argument if any(map(_TAKES_SCRIPT.fullmatch, options)) else None
        options.append(text)
    statement = command.parent
    while statement and statement.type in ("list", "pipeline") and statement.end_byte == command.end_byte:
        statement = statement.parent
    redirects = statement.children_by_field_name("redirect") if statement else []
    return next((part for redirect in redirects for part in redirect.children if part.type == "heredoc_body"), None)


def _unquoted(word: Node, expansions: dict[str, str]) -> str:
    """The word's value. What only the running shell can know, such as `$HOME`, gets a placeholder in `expansions`."""

    def placeholder(expansion: str) -> str:
        name = f"_{expansion.encode().hex()}_"
        expansions[name] = expansion
        return name

    match word.type:
        case "concatenation":
            return "".join(_unquoted(part, expansions) for part in word.children)
        case "raw_string":
            return node_text(word)[1:-1]
        case "word" | "number":
            return re.sub(r"\\(.)", r"\1", node_text(word))
        case "string":
            text = word.text or b""
            for part in reversed(word.named_children):
                if part.type != "string_content":
                    # The grammar counts the blanks before an expansion as part of it.
                    expansion, end = node_text(part).lstrip(), part.end_byte - word.start_byte
                    text = text[: end - len(expansion.encode())] + placeholder(f'"{expansion}"').encode() + text[end:]
            return re.sub(r'\\([$`"\\])|\\\n', r"\1", text.decode()[1:-1])
    return placeholder(node_text(word))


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
