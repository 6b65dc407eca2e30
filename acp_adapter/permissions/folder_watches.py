"""Has Linux report which folders have changed, so that a large tree need not be looked over at every command."""

import sys
import weakref
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

_SHARE = 10  # The user's editor and build tools need watches too, so a session takes a tenth of the allowance at most.


class FolderWatches:
    """A session's inotify watches, by number. Where none can be had, `add` gives None and the caller must look."""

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
