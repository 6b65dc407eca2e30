"""Shows a copy of a project to its commands in place of the user's own tree."""

import os
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from acp_adapter.workspace.sandbox.engine import engine
from acp_adapter.workspace.sandbox.policy import Access, Place


class ProjectView(Struct, frozen=True, kw_only=True):
    """How the commands that work in a copy see the project, in every mode."""

    cwd: Path
    places: tuple[Place, ...]
    at_original: bool  # whether the copy is at the path of the user's tree
    borrowed: tuple[Path, ...]  # the user's ignored folders, which commands see and cannot change
    always_confined: bool = False


def project_view(
    copy: Path, original: Path, cwd: Path, ignored: Iterable[str], *, at_original: bool, always_confined: bool = False
) -> ProjectView:
    """Unless the copy is `at_original`, the user's tree is read-only. Where no copy can be mounted, it is hidden."""
    mounts = engine().can_mount
    at_original = at_original and mounts
    places = [Place(str(copy.parent), "hidden")]  # It holds the copies of other agents.
    if at_original:
        places += (Place(str(original), "write", str(copy)), Place(str(copy), "link", str(original)))
        cwd = original / cwd.relative_to(copy)
    else:
        places += (Place(str(original), "read" if mounts else "hidden"), Place(str(copy), "write"))
    names = {Path(name) for name in ignored}
    outermost = (name for name in sorted(names) if names.isdisjoint(name.parents))
    borrowed = tuple(original / name for name in outermost if not (at_original and _is_taken(copy, name)))
    access: Access = "throwaway" if borrowed and engine().can_overlay else "read"
    places += (Place(str(folder), access) for folder in borrowed)
    return ProjectView(
        cwd=cwd, places=tuple(places), at_original=at_original, borrowed=borrowed, always_confined=always_confined
    )


def _is_taken(copy: Path, name: Path) -> bool:
    """Whether the copy has something of its own there, which a mount would cover."""
    path = copy / name
    return os.path.realpath(path) != str(path) or (path.exists() and (not path.is_dir() or any(path.iterdir())))
