"""The interfaces through which an agent uses files and runs commands."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Set
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol

from msgspec import Struct

if TYPE_CHECKING:
    from acp_adapter.workspace.machine import Machine
    from acp_adapter.workspace.sandbox.view import ProjectView

Settlement = Literal["editor", "always the editor", "disk"]


class Dispute(Struct, frozen=True):
    """The editor's text differs from the disk's, and only the user can say which one counts."""

    buffer: bytes  # the editor's text
    disk_changed: bool  # whether the disk is known to have changed under the buffer
    settle: Callable[[Settlement], None]


class FileContent(Struct, frozen=True):
    """A file's bytes, with any doubt about whether they are the latest."""

    data: bytes
    conflict: str = ""  # why writing the file now could lose somebody's work
    dispute: Dispute | None = None  # set with a conflict


class Files(Protocol):
    """Reads and writes whole files. Paths are absolute, with symlinks resolved. Both methods raise `Failure`."""

    async def read(self, path: Path) -> FileContent | None:
        """The whole file, or None if it does not exist."""

    async def write(self, path: Path, data: bytes) -> bytes:
        """Create or replace a file. Gives what it then holds: an editor may format it on saving."""


class Running(Protocol):
    """A command that has been started."""

    @property
    def terminal(self) -> str | None:
        """The editor's terminal that shows this command, if there is one."""

    @property
    def mark(self) -> str:
        """What finds every process that it started, even one that detached itself."""

    async def wait(self) -> int:
        """The exit code; 128 + N after signal N. Output is gathered meanwhile. May be cancelled and called again."""

    async def linger(self, seconds: float) -> None:
        """After the exit, give what the command started with `&` this long to finish."""

    async def output(self) -> str:
        """Both output streams so far, bounded, with a note where some was dropped."""


class Commands(Protocol):
    """Runs shell commands, on this machine or in the editor's terminal."""

    def start(self, line: str, launcher: Sequence[str] = ()) -> AbstractAsyncContextManager[Running]:
        """Run a shell line in the working directory. Leaving the context ends all that still runs.

        `launcher` is a program with its arguments, such as a sandbox, that is to start the shell.
        """


class Workspace(Struct, frozen=True, kw_only=True):
    """The folders that an agent works in, with the means to use files and run commands there."""

    cwd: Path
    roots: tuple[Path, ...]  # `cwd` and any extra directories, with symlinks resolved
    files: Files
    commands: Commands
    hidden_variables: Callable[[], Set[str]]  # the environment variables that no child process may see
    machine: Machine
    original: Path | None = None  # In a worktree, `roots[0]` is a copy of this folder.
    view: ProjectView | None = None  # In a worktree, what a sandbox shows to its commands.

    @property
    def has_sandbox(self) -> bool:
        return self.machine.sandbox.works

    @property
    def isolated(self) -> bool:
        """Whether it is a copy, whose edits reach the user's files only when they are applied."""
        return self.original is not None

    @property
    def always_confined(self) -> bool:
        """Whether its commands run in the full sandbox, whatever the mode and the config say."""
        return bool(self.view and self.view.always_confined)

    def root_of(self, path: Path) -> Path | None:
        """The root that holds a resolved path."""
        return next((root for root in self.roots if path.is_relative_to(root)), None)
