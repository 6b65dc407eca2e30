"""Recognises command lines that plainly only read, such as `ls` and `git status`.

They run in a read-only sandbox, so a mistake here changes nothing. It would only cost a failed command.
"""

import re
from collections.abc import Sequence

from acp_adapter.patterns import lazy_pattern
from acp_adapter.permissions.shell_line import BRACES, Words

_READERS = frozenset(
    {"ls", "pwd", "cat", "head", "tail", "wc", "stat", "file", "du", "tree", "find", "grep", "rg", "diff", "sort"}
    | {"cut", "nl", "which", "realpath"}
)
_GIT = lazy_pattern(
    r"(--no-pager )?"
    r"((status|log|diff|show|blame|shortlog|describe|ls-files|ls-tree|rev-parse|rev-list|merge-base)( .*)?"
    r"|branch( (-[arv]+|--(all|list|show-current)))*|(stash|worktree) list|remote( -v)?|tag( -l| --list)?)",
    re.DOTALL,
)
# The options that write, start another program, follow links out of the workspace or read a list of files.
_OPTIONS = {
    "find": r"-(delete|exec|ok|fprint|fls|follow|files0|L$).*",
    "sort": r"-[a-zA-Z]*o.*|--(o|comp|files0).*",
    "tree": r"-[a-zA-Z]*[ol].*",
    "rg": r"-[a-zA-Z]*L.*|--(pre|hostname-bin|follow).*",
    "grep": r"-[a-zA-Z]*R.*|--der.*",
    "git": r"--(output|ext-diff).*",
}


def only_reads(commands: Sequence[Words]) -> bool:
    """`cd` and `echo` count only beside a command that reads."""
    readers = [words for words in commands if not _is_auxiliary(words)]
    return bool(readers) and all(map(_reads, readers)) and not any(BRACES.search(w) for c in commands for w in c)


def _is_auxiliary(words: Words) -> bool:
    return words[0] == "echo" or (words[0] == "cd" and len(words) == 2 and not words[1].startswith("-"))


def _reads(words: Words) -> bool:
    program, *arguments = words
    if program in _OPTIONS and any(re.fullmatch(_OPTIONS[program], word, re.DOTALL) for word in arguments):
        return False
    return bool(_GIT.fullmatch(" ".join(arguments))) if program == "git" else program in _READERS
