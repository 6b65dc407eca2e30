"""Tells whether a shell line plainly only reads, and which files it plainly writes, as with `>`, `mv` or `sed -i`.

The sandbox uses this to let a line run unasked or to refuse it, and undo to tell a command's changes from the user's.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from msgspec import Struct

from acp_adapter.patterns import lazy_pattern
from acp_adapter.permissions.shell_line import (
    BRACES,
    Words,
    all_nodes,
    command_words,
    node_text,
    plain_words,
    program_of,
    syntax_tree,
)

_WRITING_REDIRECT = lazy_pattern(r"[\d&]?>[>|]?\s*(?![&\s])(.+)", re.DOTALL)
_IN_PLACE = lazy_pattern(r"-[a-zA-Z]*i|--in")
_BUILTINS = {"cd", "echo", "printf", "true", "false", ":", "test", "set", "exit"}
_GIT_OPTIONS_WITH_VALUE = {"-b", "--branch", "--initial-branch", "--depth", "-o", "--origin", "-c", "--filter"}

_READERS = frozenset(
    {"ls", "pwd", "cat", "head", "tail", "wc", "stat", "file", "du", "tree", "find", "grep", "rg", "diff", "sort"}
    | {"cut", "nl", "which", "realpath"}
)
_READING_GIT = lazy_pattern(
    r"(--no-pager )?"
    r"((status|log|diff|show|blame|shortlog|describe|ls-files|ls-tree|rev-parse|rev-list|merge-base)( .*)?"
    r"|branch( (-[arv]+|--(all|list|show-current)))*|(stash|worktree) list|remote( -v)?|tag( -l| --list)?)",
    re.DOTALL,
)
# The options that write, start another program, follow links out of the workspace or read a list of files.
_UNSAFE_OPTIONS = {
    "find": r"-(delete|exec|ok|fprint|fls|follow|files0|L$).*",
    "sort": r"-[a-zA-Z]*o.*|--(o|comp|files0).*",
    "tree": r"-[a-zA-Z]*[ol].*",
    "rg": r"-[a-zA-Z]*L.*|--(pre|hostname-bin|follow).*",
    "grep": r"-[a-zA-Z]*R.*|--der.*",
    "git": r"--(output|ext-diff).*",
}


class Command(Struct, frozen=True):
    """One command of a line. A redirection to a file counts as a `tee`."""

    words: Words
    cwd: Path | None = None  # None after a `cd` that cannot be followed
    is_plain: bool = False  # The shell only removes its quotes, and expands its globs and braces.

    @property
    def written(self) -> list[str] | None:
        """All the files, folders and globs that it writes or removes, or None unless that is certain."""
        made, changed = _targets(self.words)
        if made or changed:
            is_certain = self.cwd and self.is_plain and not any(map(BRACES.search, self.words))
            return self.paths((*made, *changed)) if is_certain else None
        program = program_of(self.words)
        only_prints = program == "sed" and not any(map(_IN_PLACE.match, self.words))
        return [] if program in _BUILTINS or only_prints or only_reads([(program, *self.words[1:])]) else None

    def paths(self, names: Iterable[str]) -> list[str]:
        return [os.path.join(self.cwd, os.path.expanduser(name)) for name in names if name] if self.cwd else []


def commands_in(line: str, cwd: Path) -> Iterator[Command]:
    """In the order of the line. A nameless one at the end stands for any part that could not be parsed."""
    root = syntax_tree(source := line.replace("\0", "").encode())
    folders: list[tuple[int, Path | None]] = [(len(source) + 1, cwd)]  # Each open subshell has its end and its folder.
    for node in all_nodes(root):
        while node.start_byte >= folders[-1][0]:
            folders.pop()
        end, folder = folders[-1]
        if node.type in ("subshell", "command_substitution"):
            folders.append((node.end_byte, folder))
        elif node.type == "file_redirect" and (redirect := _WRITING_REDIRECT.fullmatch(node_text(node))):
            plain = plain_words(redirect[1])
            yield Command(("tee", plain[0] if plain else redirect[1]), folder, bool(plain))
        elif node.type == "command" and (words := (plain := plain_words(node_text(node))) or command_words(node)):
            yield Command(words, folder, bool(plain))
            if words[0] in ("cd", "pushd", "popd"):
                folders[-1] = end, _folder_after(plain, folder)
    if root.has_error or root.end_byte < len(source.rstrip()):
        yield Command(("",))


def made_files(line: str, cwd: Path) -> Iterator[str]:
    """The paths that the line plainly makes or overwrites, with the `.git` of a `git init` or a `git clone`."""
    for command in commands_in(line, cwd):
        if command.is_plain:
            names = _git_dirs(command.words) if command.words[0] == "git" else _targets(command.words)[0]
            yield from map(os.path.realpath, command.paths(names))


def _folder_after(words: Words, folder: Path | None) -> Path | None:
    match words:
        case ("cd", name) if folder and name != "-":
            return folder / os.path.expanduser(name)
    return None


def _targets(words: Words) -> tuple[Sequence[str], Sequence[str]]:
    """The names that the command may make, and those that it only changes or removes."""
    operands = [word for word in words[1:] if not word.startswith("-")]
    match program_of(words):
        case "touch" | "mkdir" | "tee":
            return operands, ()
        case "cp" | "ln" | "mv" as program if len(operands) > 1 and "-t" not in words:
            return operands[-1:], operands[:-1] if program == "mv" else ()
        case "rm" | "rmdir" | "chmod" | "truncate":
            return (), operands
        case "sed" if any(map(_IN_PLACE.match, words)):
            return (), operands
    return (), ()


def _git_dirs(words: Words) -> Sequence[str]:
    if "--bare" in words or "--mirror" in words:
        return ()
    match [word for before, word in pairwise(words) if not (word.startswith("-") or before in _GIT_OPTIONS_WITH_VALUE)]:
        case ["init"]:
            return (".git",)
        case ["init", folder] | ["clone", _, folder]:
            return (f"{folder}/.git",)
        case ["clone", source]:
            return (f"{Path(source).name.removesuffix('.git')}/.git",)
    return ()


def only_reads(commands: Sequence[Words]) -> bool:
    """As `ls` and `git status` do. `cd` and `echo` count only beside a command that reads.

    Such a line runs unasked only in a read-only sandbox, so a mistake here would only cost a failed command.
    """
    readers = [words for words in commands if not _is_auxiliary(words)]
    return bool(readers) and all(map(_reads, readers)) and not any(BRACES.search(w) for c in commands for w in c)


def _is_auxiliary(words: Words) -> bool:
    return words[0] == "echo" or (words[0] == "cd" and len(words) == 2 and not words[1].startswith("-"))


def _reads(words: Words) -> bool:
    program, *arguments = words
    if program in _UNSAFE_OPTIONS and any(
        re.fullmatch(_UNSAFE_OPTIONS[program], word, re.DOTALL) for word in arguments
    ):
        return False
    return bool(_READING_GIT.fullmatch(" ".join(arguments))) if program == "git" else program in _READERS
