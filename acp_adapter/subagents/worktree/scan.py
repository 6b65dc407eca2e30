"""What differs between a working tree and its index, read without changing either."""

import os
from collections.abc import Coroutine, Iterable
from typing import Any, TypeVar

import anyio
from msgspec import Struct

from acp_adapter.workspace.git.command import Git

A = TypeVar("A")
B = TypeVar("B")

# Where nothing ignores Python's caches, any two subagents that ran the tests would conflict over them.
_UNLESS_IGNORED = ("--exclude-standard", "--exclude=__pycache__/")


class Scan(Struct, frozen=True):
    changed: set[str]  # modified, deleted or untracked
    unwatched: set[str]  # on disk, but git was told not to look at them
    repositories: set[str]  # untracked folders with a .git of their own


async def scan(git: Git) -> Scan:
    """Not `git status` or `git add`, which run inside submodules, with whatever filters those configure."""
    found = Scan(set(), set(), set())
    for entry in await names(git, "ls-files", "-z", "-v", "--cached", "--modified", "--others", *_UNLESS_IGNORED):
        tag, name = entry[0], entry[2:]
        if name.endswith("/"):
            found.repositories.add(name[:-1])
        elif tag in "C?Mh":
            (found.unwatched if tag == "h" else found.changed).add(name)
        elif tag in "Ss" and os.path.lexists(git.cwd / name):  # else a sparse checkout leaves it out
            found.unwatched.add(name)
    return found


async def names(git: Git, *arguments: str) -> list[str]:
    return os.fsdecode((await git.run(*arguments)).stdout).split("\0")[:-1]


async def line(git: Git, *arguments: str, check: bool = True) -> str:
    return os.fsdecode((await git.run(*arguments, check=check)).stdout).removesuffix("\n")


async def together(first: Coroutine[Any, Any, A], second: Coroutine[Any, Any, B]) -> tuple[A, B]:
    results: dict[object, Any] = {}

    async def keep(work: Coroutine[Any, Any, object]) -> None:
        results[work] = await work

    try:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(keep, first)
            tasks.start_soon(keep, second)
    except ExceptionGroup as group:
        raise group.exceptions[0] from None
    return results[first], results[second]


def as_input(entries: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(entry) + b"\0" for entry in entries)


def printable(text: object) -> str:
    """A file's name need not be UTF-8, but all that we show or store must be."""
    return os.fsencode(str(text)).decode(errors="replace")


def some(items: Iterable[str], most: int = 20) -> str:
    listed = list(items)
    return printable(", ".join(listed[:most]) + (f" and {len(listed) - most} more" if len(listed) > most else ""))
