"""Shows a copy of a project to its commands in place of the user's own tree."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from acp_adapter.workspace.sandbox.policy import CAN_MOUNT, Place, SandboxPolicy

_DAEMON_CLIENT = re.compile(r"\b(docker|podman|nerdctl|gradlew?|mvnd|sbt|bazel(isk)?|buck2|nx|sccache)\b")


class ProjectView(Struct, frozen=True, kw_only=True):
    """How the commands that work in a copy see the project, in every mode."""

    copy: Path
    original: Path
    cwd_in_copy: Path
    at_original: bool  # whether the copy is mounted at the path of the user's tree
    borrowed: tuple[Path, ...]  # the user's ignored folders, which commands see and cannot change
    shared: tuple[Place, ...] = ()  # whatever else the copy needs
    always_confined: bool = False

    @property
    def cwd(self) -> Path:
        return self.original / self.cwd_in_copy.relative_to(self.copy) if self.at_original else self.cwd_in_copy

    @property
    def places(self) -> list[Place]:
        """Unless the copy covers the user's tree, that is read-only. Where nothing can be mounted, it is hidden."""
        copy, original = str(self.copy), str(self.original)
        if self.at_original:
            trees = (Place(original, "write", copy), Place(copy, "link", original))
        else:
            trees = (Place(original, "read" if CAN_MOUNT else "hidden"), Place(copy, "write"))
        borrowed = []
        for folder in filter(Path.is_dir, self.borrowed):
            borrowed.append(Place(str(folder), "throwaway"))
            # A copy that was mounted before has the mount points, and its commands expect the folders.
            twin = self.copy / folder.relative_to(self.original)
            if not self.at_original and CAN_MOUNT and twin.is_dir() and not _is_taken(twin):
                borrowed.append(Place(str(twin), "throwaway", str(folder)))
        other_copies = Place(str(self.copy.parent), "hidden")
        return [other_copies, *trees, *borrowed, *self.shared]

    @property
    def policy(self) -> SandboxPolicy:
        """For a program that gets this view, and is otherwise as free as the user."""
        return SandboxPolicy(str(self.cwd), self.places, confined=False, env={"PWD": str(self.cwd)})

    def borrows(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self.borrowed))

    def file_at(self, path: Path) -> Path:
        """Where the file is that commands find at this resolved path."""
        if not self.at_original:
            return path
        if path.is_relative_to(self.copy):
            users = self.original / path.relative_to(self.copy)
            return users if self.borrows(users) and users.exists() and not path.is_file() else path
        if path.is_relative_to(self.original) and not self.borrows(path):
            return self.copy / path.relative_to(self.original)
        return path


def project_view(
    copy: Path, original: Path, cwd: Path, ignored: Iterable[str], *, at_original: bool, always_confined: bool = False
) -> ProjectView:
    """`ignored` names the folders of the user's tree that commands are to see. `copy.parent` is hidden from them."""
    at_original = at_original and CAN_MOUNT
    names = {Path(name) for name in ignored}
    outermost = (name for name in sorted(names) if names.isdisjoint(name.parents))
    borrowed = tuple(original / name for name in outermost if not (at_original and _is_taken(copy / name)))
    return ProjectView(
        copy=copy,
        original=original,
        cwd_in_copy=cwd,
        at_original=at_original,
        borrowed=borrowed,
        always_confined=always_confined,
    )


def uses_daemon(script: str) -> bool:
    """Whether it may hand a path to a program outside the sandbox, which would find the user's own tree there."""
    return bool(_DAEMON_CLIENT.search(script))


def _is_taken(path: Path) -> bool:
    """Whether the copy has something of its own there, which a mount would cover."""
    return os.path.realpath(path) != str(path) or (path.exists() and (not path.is_dir() or any(path.iterdir())))
