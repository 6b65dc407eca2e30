"""Finds the guarded files in a tree, quickly enough to be asked at every command."""

import os
import stat
import sys
import threading
import time
import weakref
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec import Struct

from acp_adapter.permissions.guarded_files import MAX_FOLDERS, is_secret, runs_by_itself
from acp_adapter.permissions.rules import matches_path
from acp_adapter.system import FILE_TIME_STEP_SECONDS, is_on_plain_disk

MAX_SANDBOX_FOLDERS = 50_000  # in place of `MAX_FOLDERS`, for a sandbox
_POLLED_FOLDERS = 50  # The nearest folders are never left to a watch, so a small tree needs none.
_POLLED_REMOTE_FOLDERS = 300  # A watch misses what another machine writes.
_SHARE = 10  # The user's editor and build tools need watches too, so a session takes a tenth of the allowance at most.
_SKIPPED_FOLDERS = frozenset({".git", "node_modules", "site-packages", "__pycache__"})

# The inode of a file's folder, its name, and its target if it is a link. These stay the same when an editor saves the
# file anew, or when a folder above it is renamed.
Identity = tuple[int, str, str]


class Guarded(Struct, frozen=True):
    """A file or folder that its name or a rule may guard, or a socket."""

    path: str
    is_folder: bool = False
    is_socket: bool = False
    identity: Identity = (0, "", "")

    @property
    def sample(self) -> str:
        """The path to judge it by. A folder is guarded if any file in it would be: `.ssh` is, a venv `.env` is not."""
        return f"{self.path}/file" if self.is_folder else self.path

    @property
    def is_only_secret(self) -> bool:
        """A command may make such a file, as with `cp .env.example .env`, since it does nothing by itself."""
        return is_secret(self.sample) and not runs_by_itself(os.path.basename(self.path))

    def is_candidate(self, root: Path, globs: tuple[str, ...]) -> bool:
        """Whether anything may guard it. The permissions have the last word."""
        named = is_secret(self.sample) or runs_by_itself(os.path.basename(self.path))
        return self.is_socket or named or any(matches_path(glob, self.sample, (root,), widely=True) for glob in globs)


_Folder = tuple[str, int]  # its path and its inode, since a rename can put another folder at the same path


class _Listing(Struct, frozen=True):
    changed_at: float | None  # None if it is too recent to be trusted
    watch: int | None
    folders: list[_Folder]
    guarded: list[Guarded]


class FolderWatches:
    """A session's inotify watches, by number, which spare a large tree from being looked over at every command.

    Where none can be had, `add` gives None and the caller must look.
    """

    def __init__(self) -> None:
        self._active: set[int] = set()

    def add(self, folder: str) -> int | None:
        if len(self._active) < self._allowance:
            from inotify_simple import flags

            names_change = flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO | flags.DELETE_SELF
            with suppress(OSError):
                watch: int = self._inotify.add_watch(folder, names_change | flags.ONLYDIR)
                self._active.add(watch)
                return watch
        return None

    def keep_only(self, wanted: set[int | None]) -> None:
        for watch in self._active - wanted:
            self._active.remove(watch)
            with suppress(OSError):  # A deleted folder takes its watch with it.
                self._inotify.rm_watch(watch)

    def changed(self) -> set[int]:
        """The watches whose folders gained or lost a name since the last call. If events were lost, that is all."""
        watches = {event.wd for event in self._inotify.read(timeout=0)} if self._active else set()
        return set(self._active) if -1 in watches else watches

    @cached_property
    def _allowance(self) -> int:
        with suppress(OSError):
            if sys.platform == "linux" and self._inotify:
                return int(Path("/proc/sys/fs/inotify/max_user_watches").read_text()) // _SHARE
        return 0

    @cached_property
    def _inotify(self) -> Any:
        from inotify_simple import INotify

        inotify = INotify()
        weakref.finalize(self, inotify.close)
        return inotify


class _Tree:
    """The listings of the folders under one root."""

    def __init__(self, root: Path, limit: int, globs: tuple[str, ...], watches: FolderWatches) -> None:
        self._root, self._limit, self._globs, self._watches = root, limit, globs, watches
        self._polled = _POLLED_FOLDERS if is_on_plain_disk(root) else _POLLED_REMOTE_FOLDERS
        self.listings: dict[_Folder, _Listing] = {}
        self.guarded: list[Guarded] = []
        self.reported: set[int] = set()  # the watches that have reported a change since the last update
        self._by_watch: dict[int | None, list[_Folder]] = {}  # Those under None have no watch, and are polled.

    def update(self) -> bool:
        """Lists the folders that have changed, and gives whether the whole tree had to be gone over."""
        stale = {folder for folder in self._by_watch.get(None, ()) if _has_changed(folder[0], self.listings[folder])}
        stale.update(folder for watch in self.reported for folder in self._by_watch.get(watch, ()))
        if self.listings and all(map(self._renew, stale)):
            self.reported = set()
            return False
        listings, queue = dict[_Folder, _Listing](), [(str(self._root), 0)]
        for folder in queue:  # The queue grows as it is read.
            listing = self.listings.get(folder)
            if not listing or folder in stale:
                listing = self._list(folder[0], watched=len(listings) >= self._polled)
            listings[folder] = listing
            queue += listing.folders
            if len(listings) == self._limit:
                break
        self.listings, self.reported, self._by_watch = listings, set(), {}
        for folder, listing in listings.items():
            self._by_watch.setdefault(listing.watch, []).append(folder)
        self.guarded = [each for listing in listings.values() for each in listing.guarded]
        return True

    def _renew(self, folder: _Folder) -> bool:
        """Lists a folder again, and gives True if only ordinary files came or went there, as after most edits."""
        old = self.listings[folder]
        new = self._list(folder[0], watched=old.watch is not None)
        if (new.watch, new.folders, new.guarded) != (old.watch, old.folders, old.guarded):
            return False
        self.listings[folder] = new
        return True

    def _list(self, folder: str, *, watched: bool) -> _Listing:
        watch = self._watches.add(folder) if watched else None  # It comes first, so that no change is missed.
        try:
            status, entries = os.stat(folder), list(os.scandir(folder))
        except OSError:
            return _Listing(None, None, [], [])
        # A program can set a folder's modification time, but not its change time.
        listing = _Listing(
            status.st_ctime if time.time() - status.st_ctime > FILE_TIME_STEP_SECONDS else None, watch, [], []
        )
        # A rule that covers a whole folder, such as `vendor/**`, is found once and not for each file in it.
        inner, sample = folder != str(self._root), Guarded(folder, is_folder=True).sample
        globs = tuple(g for g in self._globs if not (inner and matches_path(g, sample, (self._root,), widely=True)))
        for entry in entries:
            with suppress(OSError):
                is_folder, target = entry.is_dir(), os.readlink(entry) if entry.is_symlink() else ""
                is_socket = not (is_folder or target or entry.is_file()) and stat.S_ISSOCK(entry.stat().st_mode)
                found = Guarded(entry.path, is_folder, is_socket, (status.st_ino, entry.name, target))
                if found.is_candidate(self._root, globs):
                    listing.guarded.append(found)
                if is_folder and not target and entry.name not in _SKIPPED_FOLDERS:
                    listing.folders.append((entry.path, entry.inode()))
        listing.folders.sort(reverse=True)  # If the limit cuts the search short, it is dot folders that are left out.
        return listing


class GuardedIndex:
    """A cache of each folder's guarded files, listed again only after a change. Any thread may use it."""

    def __init__(self) -> None:
        self._trees: dict[tuple[Path, int, tuple[str, ...]], _Tree] = {}
        self._watches, self._lock = FolderWatches(), threading.Lock()

    def find(self, roots: Iterable[Path], globs: tuple[str, ...], limit: int = MAX_FOLDERS) -> list[Guarded]:
        """`globs` are those of the rules that restrict files. `limit` is the most folders to search in each root."""
        with self._lock:
            # Rules change, and worktrees come and go.
            self._trees = {key: tree for key, tree in self._trees.items() if key[2] == globs and key[0].exists()}
            reported = self._watches.changed()
            for tree in self._trees.values():
                tree.reported |= reported
            keys = [(root, limit, globs) for root in dict.fromkeys(roots)]
            self._trees |= {key: _Tree(*key, self._watches) for key in keys if key not in self._trees}
            trees = [self._trees[key] for key in keys]
            if [tree for tree in trees if tree.update()]:
                self._watches.keep_only(
                    {each.watch for tree in self._trees.values() for each in tree.listings.values()}
                )
            return [each for tree in trees for each in tree.guarded]

    def last_found(self, roots: Iterable[Path], globs: tuple[str, ...]) -> list[Guarded]:
        """What the latest search for a sandbox found under these roots, without a look at the disk."""
        trees = (self._trees.get((root, MAX_SANDBOX_FOLDERS, globs)) for root in roots)
        return [each for tree in trees if tree for each in tree.guarded]


def _has_changed(folder: str, listing: _Listing) -> bool:
    try:
        return os.stat(folder).st_ctime != listing.changed_at
    except OSError:
        return True
