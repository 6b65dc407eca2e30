"""Compares a working tree with its index, and changes neither."""

import os

from msgspec import Struct

from acp_adapter.workspace.git.command import Git

SUBMODULE = 0o160000
# Python's caches always count as ignored. Otherwise any two copies in which tests ran would conflict over them.
_EXCLUDES = ("--exclude-standard", "--exclude=__pycache__/")


class TreeEntry(Struct, frozen=True, gc=False):
    """A file as an index or a tree lists it."""

    mode: int
    object_id: str


class Scan(Struct, frozen=True):
    """The files of a working tree, by how they stand to the index."""

    tracked: dict[str, TreeEntry] = {}
    changed: set[str] = set()  # modified, deleted or untracked
    unwatched: set[str] = set()  # on disk, but git was told not to look at them
    absent: set[str] = set()  # left out by a sparse checkout
    repositories: set[str] = set()  # untracked folders with a .git of their own


async def scan(git: Git) -> Scan:
    """This avoids `git status` and `git add`, which enter submodules and run the filters that those configure."""
    found = Scan()
    for record in await git.records("ls-files", "-z", "-v", "--stage", "--modified", "--others", *_EXCLUDES):
        tag, name = record[0], record[2:]
        if tag != "?":
            fields, _, name = name.partition("\t")
            found.tracked[name] = TreeEntry(int(fields[:6], 8), fields[7:-2])
        if name.endswith("/"):
            found.repositories.add(name[:-1])
        elif tag in "?CcMm":
            found.changed.add(name)
        elif tag in "Ss" and not os.path.lexists(f"{git.cwd}/{name}"):
            found.absent.add(name)
        elif tag != "H":
            found.unwatched.add(name)
    return found


async def ignored(git: Git) -> list[str]:
    """The ignored files and folders, outermost first. A folder's name ends in a slash."""
    found = await git.records("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    return sorted((name for name in found if "__pycache__" not in name), key=lambda name: name.rstrip("/").count("/"))
