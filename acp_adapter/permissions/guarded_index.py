"""Finds the guarded files in a tree, quickly enough to be asked at every command."""

import os
import stat
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from acp_adapter.permissions.guarded_files import is_secret, runs_by_itself
from acp_adapter.permissions.rules import matches_path

MAX_FOLDERS = 5000  # The folders nearest to the root come first.
_SETTLED_SECONDS = 2  # A folder that changed more recently could change again and keep its timestamp.
_SKIPPED_FOLDERS = frozenset({".git", "node_modules", "site-packages", "__pycache__"})


class Guarded(Struct, frozen=True):
    """A file or folder that its name or a rule may guard, or a socket."""

    path: str
    is_folder: bool = False
    is_socket: bool = False
    # This stays the same when an editor saves the file anew, or when a folder above it is renamed.
    identity: tuple[int, str, str] = (0, "", "")  # the inode of its folder, its name, and its target if it is a link

    @property
    def sample(self) -> str:
        """The path to judge it by. A folder is guarded if any file in it would be: `.ssh` is, a venv `.env` is not."""
        return f"{self.path}/file" if self.is_folder else self.path

    def is_candidate(self, root: Path, globs: tuple[str, ...]) -> bool:
        """Whether anything may guard it. The permissions have the last word."""
        named = is_secret(self.sample) or runs_by_itself(os.path.basename(self.path))
        return self.is_socket or named or any(matches_path(glob, self.sample, (root,), widely=True) for glob in globs)


class _Listing(Struct, frozen=True):
    modified: float | None
    folders: list[str]
    guarded: list[Guarded]


class GuardedIndex:
    """It lists a folder again only after that folder has changed."""

    def __init__(self) -> None:
        self._listings: dict[tuple[Path, int, tuple[str, ...]], dict[str, _Listing]] = {}

    def find(self, roots: Iterable[Path], globs: tuple[str, ...], limit: int = MAX_FOLDERS) -> list[Guarded]:
        """`globs` are those of the rules that restrict files. `limit` is the most folders to search in each root."""
        for key in list(self._listings):
            if key[2] != globs or not key[0].exists():  # Worktrees come and go.
                self._listings.pop(key, None)
        listings = (listing for root in dict.fromkeys(roots) for listing in self._walk(root, limit, globs))
        return [each for listing in listings for each in listing.guarded]

    def last_found(self, roots: Iterable[Path], globs: tuple[str, ...]) -> list[Guarded]:
        """What the latest search of these roots found, without a look at the disk."""
        walks = (self._listings.get((root, MAX_FOLDERS, globs), {}) for root in roots)
        return [each for listings in walks for listing in listings.values() for each in listing.guarded]

    def _walk(self, root: Path, limit: int, globs: tuple[str, ...]) -> Iterable[_Listing]:
        known, listings, queue = self._listings.get((root, limit, globs), {}), dict[str, _Listing](), [str(root)]
        for folder in queue:  # The queue grows as it is read.
            try:
                status, listing = os.stat(folder), known.get(folder)
                if not listing or listing.modified != status.st_ctime:
                    listing = _list(folder, status, root, globs)
            except OSError:
                continue
            listings[folder] = listing
            queue += listing.folders
            if len(listings) == limit:
                break
        self._listings[root, limit, globs] = listings
        return listings.values()


def _list(folder: str, status: os.stat_result, root: Path, globs: tuple[str, ...]) -> _Listing:
    # A program can set a folder's modification time, but not its change time.
    listing = _Listing(status.st_ctime if time.time() - status.st_ctime > _SETTLED_SECONDS else None, [], [])
    with os.scandir(folder) as entries:
        for entry in entries:
            with suppress(OSError):
                is_folder, target = entry.is_dir(), os.readlink(entry) if entry.is_symlink() else ""
                is_socket = not (is_folder or target or entry.is_file()) and stat.S_ISSOCK(entry.stat().st_mode)
                found = Guarded(entry.path, is_folder, is_socket, (status.st_ino, entry.name, target))
                if found.is_candidate(root, globs):
                    listing.guarded.append(found)
                if is_folder and not target and entry.name not in _SKIPPED_FOLDERS:
                    listing.folders.append(entry.path)
    listing.folders.sort(reverse=True)  # If the limit cuts the search short, it is dot folders that are left out.
    return listing
