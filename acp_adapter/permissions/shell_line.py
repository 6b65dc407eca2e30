"""Finds the commands in a shell line. To allow a line we need exactly those; to refuse it, any that it may run."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Set
from functools import cache
from glob import iglob
from itertools import dropwhile, islice, pairwise
from pathlib import Path
from typing import TYPE_CHECKING

from acp_adapter.patterns import lazy_pattern

if TYPE_CHECKING:
    from tree_sitter import Node, Parser

Words = tuple[str, ...]

BRACES = lazy_pattern(r"\{.*(,|\.\.).*\}", re.DOTALL)  # The shell may build any path out of these.

_MAX_LINE_BYTES = 10_000  # The parser's recovery from errors is slower than linear.
_MAX_EXPANDED = 1000
_JOINERS = {"program", "list", "pipeline", "redirected_statement"}
_OPERATORS = {"&&", "||", "|", ";", "comment"}
_HARMLESS_REDIRECT = lazy_pattern(r"[12]?>&[12]|[12]?>>? ?/dev/null|< ?/dev/null")
# The grammar and bash disagree about some escapes and blanks, so a command must also be plain by this measure.
_PIECE = r"""[^\s\\'"$`;&|<>()]|\\[^\n]|'[^']*'|"(?:[^"\\$`]|\\[^\n$`])*\""""
_PLAIN = lazy_pattern(rf"(?![\w\[\]+]+=)(?!#)(?:{_PIECE})++(?:[ \t]++(?:\\\n[ \t]*)*+(?!#)(?:{_PIECE})++)*+")
_SUBSCRIPT = lazy_pattern(r"[^\[]*\[.*[$`]", re.DOTALL)  # printf and test expand these, even if quoted.
_KEYWORDS = {"!", "{", "}", "[[", "coproc", "time", "if", "then", "else", "elif", "while", "until", "do"}
_LAUNCHER = lazy_pattern(
    r"(ba|z|da|k|fi)?sh|eval|exec|command|builtin|trap|source|sudo|doas|su|env|xargs|parallel|time|timeout|watch"
    r"|nohup|nice|setsid|stdbuf|flock|busybox|ssh|npx|uvx|uv|poetry"
)
_REDIRECT = lazy_pattern(r"(?:(?<!\S)\d)?[<>]+[&|]?[ \t]*[\w./-]*")


def plain_commands(line: str) -> list[Words] | None:
    """Every command that the line runs, or None unless that is certain and the line does nothing else.

    So: no variables, substitutions, control flow, background jobs, or redirections to or from a file.
    """
    source = line.encode()
    if len(source) > _MAX_LINE_BYTES or "\0" in line:
        return None
    root = syntax_tree(source)
    # The commands, operators and redirections.
    parts = [node for node in all_nodes(root, _JOINERS) if node.type not in _JOINERS]
    if root.has_error or not all(map(_is_plain, parts)) or not _covers_line(source, parts):
        return None
    return [_words(node_text(part)) for part in parts if part.type == "command"] or None


def possible_commands(line: str) -> tuple[list[str], bool]:
    """Whatever may be a command in the line, and whether one of them starts others that its arguments name."""
    plain = plain_commands(line)
    commands = plain or [*_parsed_commands(line), *_fragments(line)]
    launches = any(_LAUNCHER.fullmatch(program_of(words)) or {"-exec", "-execdir"} & {*words} for words in commands)
    if launches and plain:
        commands = [*plain, *_fragments(line)]
    spellings = (" ".join((name, *words[1:])) for words in commands for name in {words[0], program_of(words)})
    return list(spellings), launches


def with_named_files(commands: Iterable[Words], cwd: Path, *, globs: bool = True) -> Iterator[tuple[Words, set[str]]]:
    """Each command, with the paths that its arguments may stand for: `~/a`, `a*`, `--file=a`, `HEAD:a`, `{a,b}`."""
    for words in commands:
        pieces = {os.path.expanduser(piece) for word in words[1:] for piece in (word, *re.split("[=:@{,}]", word))}
        found = (name for piece in pieces if globs for name in islice(iglob(piece, root_dir=cwd), _MAX_EXPANDED))
        # What is not on the disk may be in git's history. But a piece with a space in it is more likely prose.
        yield words, {str(cwd / name) for name in (*found, *pieces) if " " not in name or os.path.lexists(cwd / name)}
        if words[0] == "cd":
            cwd /= os.path.expanduser(words[-1] if words[1:] else "~")


def syntax_tree(source: bytes) -> Node:
    """The parsed line, or only the start of a very long one."""
    return _parser().parse(source[:_MAX_LINE_BYTES]).root_node


@cache
def _parser() -> Parser:
    import tree_sitter_bash
    from tree_sitter import Language, Parser

    return Parser(Language(tree_sitter_bash.language()))


def all_nodes(root: Node, enter: Set[str] | None = None) -> Iterator[Node]:
    """In the order of the line. With `enter`, only nodes of those types are looked into."""
    stack = [root]
    while stack:
        yield (node := stack.pop())
        if enter is None or node.type in enter:
            stack += reversed(node.children)


def node_text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def command_words(command: Node) -> Words:
    """Its name and its arguments without their quotes. Variables and substitutions stay as they are written."""
    name = command.child_by_field_name("name")
    words = (name, *command.children_by_field_name("argument")) if name else ()
    return tuple(_unquoted(node_text(word)) for word in words)


def plain_words(text: str) -> Words:
    """No words, if the shell would do more to the text than split it and remove its quotes."""
    return _words(text) if _PLAIN.fullmatch(text) else ()


def program_of(words: Words) -> str:
    return words[0].rpartition("/")[2]


def _words(command: str) -> Words:
    return tuple(shlex.split(re.sub(r"('[^']*'|\\[^\n])|\\\n", lambda match: match[1] or "", command)))


def _is_plain(part: Node) -> bool:
    if part.type == "command":
        words = plain_words(node_text(part))
        return bool(words) and words[0] not in _KEYWORDS and not any(map(_SUBSCRIPT.match, words))
    if part.type == "file_redirect":
        return bool(_HARMLESS_REDIRECT.fullmatch(node_text(part)))
    return part.type in _OPERATORS


def _covers_line(source: bytes, parts: list[Node]) -> bool:
    """Whether only blanks lie between the parts, and bash would split them in the same places."""
    edges = [0, *(edge for part in parts for edge in (part.start_byte, part.end_byte)), len(source)]
    if any(source[start:end].strip(b" \t\n") for start, end in zip(edges[::2], edges[1::2], strict=True)):
        return False
    return all(_is_separated(a, source[a.end_byte : b.start_byte], b) for a, b in pairwise(parts))


def _is_separated(before: Node, gap: bytes, after: Node) -> bool:
    if after.type == "command":
        return b"\n" in gap or before.type in _OPERATORS
    return bool(gap) or after.type not in ("comment", "file_redirect")


def _parsed_commands(line: str) -> Iterator[Words]:
    commands = (node for node in all_nodes(syntax_tree(line.encode())) if node.type == "command")
    return filter(None, map(command_words, commands))


def _fragments(line: str) -> Iterator[Words]:
    """The line cut at every operator, quoted or not, for what the grammar misses or takes for text."""
    # A backslash joins two lines, except in a comment: read it both ways.
    text = "\n".join({_unquoted(line), _unquoted(line.replace("\\", ""))})
    for fragment in re.split(r"[;&|()`\n]", _REDIRECT.sub(" ", text)):
        if words := tuple(dropwhile(lambda word: word in _KEYWORDS or "=" in word, fragment.split())):
            yield words


def _unquoted(text: str) -> str:
    return re.sub(r"""\\[\\\n]|\$?['"]|\\""", "", text)
