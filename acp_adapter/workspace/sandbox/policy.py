"""What a sandboxed command can see and change, in terms that both systems can render."""

import os
import sys
from collections.abc import Collection, Iterable, Iterator
from typing import Literal

from msgspec import Struct

CAN_MOUNT = sys.platform != "darwin"  # whether the sandbox can show a folder at another path

PlaceAccess = Literal[
    "read",
    "read, no sockets",  # A socket that is seen through an overlay refuses connections, even one that is opened later.
    "write",
    "throwaway",  # It can be written, but the changes end with the command.
    "hidden",
    "link",  # a symbolic link to its source
]


class Place(Struct, frozen=True):
    """What a command finds at a path, and below it unless a deeper place says otherwise. No path holds a link."""

    path: str
    access: PlaceAccess
    source: str = ""  # the file or folder that is shown here, if that is another one; macOS cannot do this

    @property
    def content(self) -> str:
        return self.source or self.path

    @property
    def is_overlay(self) -> bool:
        return self.access in ("read, no sockets", "throwaway")


class SandboxPolicy:
    """The places and the network of one command.

    Unless it is `confined`, the command has all that the user has, and only the places differ.
    """

    def __init__(
        self,
        cwd: str,
        places: Iterable[Place],
        *,
        confined: bool,
        network: bool = True,
        env: dict[str, str] | None = None,
    ) -> None:
        self.cwd, self.env = cwd, env or {}
        self.confined, self.network = confined, network
        self._places = {place.path: place for place in (Place("/", "read" if confined else "write"), *places)}
        self._shown = [place for place in self._places.values() if place.access not in ("hidden", "link")]

    @property
    def places(self) -> list[Place]:
        """Outer places come before the places inside them, so `/` is the first."""
        return sorted(self._places.values(), key=lambda place: len(place.path))

    def hide(self, real: str) -> None:
        """Hide a file or folder wherever the command would see it."""
        for path, _ in self._visible_at(real):
            self._places[path] = Place(path, "hidden", real)

    def protect(self, real: str, stand_in: str = "") -> None:
        """Make a file or folder read-only wherever the command would see it, or show `stand_in` there."""
        for path, outer in self._visible_at(real):
            if stand_in or outer.access == "write":
                self._places[path] = Place(path, "read", stand_in or real)

    def pin(self, real: str) -> None:
        """Keep a folder from being renamed, which would let another take its name. It stays writable."""
        for path, outer in self._visible_at(real):
            if outer.access == "write":
                self._places[path] = Place(path, "write", real)

    def close_sockets(self, folder: str, within: Collection[str]) -> None:
        """Put a folder's sockets out of reach, if one of the read-only places `within` shows it. Call this late."""
        outer = self._governing(folder)
        if outer.access == "read" and outer.path in within:
            self._places[folder] = Place(folder, "read, no sockets")

    def keep_live(self, folder: str) -> None:
        """Show a folder's changes as they happen. An overlay reports none, and keeps showing a replaced file."""
        if self._governing(folder).access == "read, no sockets":
            self._places[folder] = Place(folder, "read")

    def do_without_overlays(self, folders: Collection[str]) -> None:
        """Show these folders read-only where they were to be overlays."""
        for path, place in self._places.items():
            if place.is_overlay and place.content in folders:
                self._places[path] = Place(path, "read", place.source)

    def _visible_at(self, real: str) -> Iterator[tuple[str, Place]]:
        """Each path at which the command would see this file, with the place that governs that path."""
        for place in self._shown:
            if (rest := _below(real, place.content)) is not None:
                path = place.path.rstrip("/") + rest or "/"
                outer = self._governing(path)
                if outer.access not in ("hidden", "link") and _below(real, outer.content) == _below(path, outer.path):
                    yield path, outer

    def _governing(self, path: str) -> Place:
        while path not in self._places:
            path = os.path.dirname(path)
        return self._places[path]


def _below(path: str, folder: str) -> str | None:
    """The rest of the path after the folder, or None if it lies elsewhere."""
    folder = folder.rstrip("/")
    return path[len(folder) :] if f"{path}/".startswith(f"{folder}/") else None
