"""Builds a workspace that uses the local disk and shell, and so needs no editor."""

import os
from collections.abc import Callable, Iterable, Set
from pathlib import Path

from acp_adapter.workspace.disk import DiskFiles
from acp_adapter.workspace.interfaces import Workspace
from acp_adapter.workspace.machine import Machine
from acp_adapter.workspace.shell import LocalCommands


def local_workspace(
    cwd: Path, extra_directories: Iterable[Path], hidden: Callable[[], Set[str]], machine: Machine
) -> Workspace:
    """`hidden` is called as each command starts, and gives the environment variables to keep from it."""
    roots = tuple(Path(os.path.realpath(root)) for root in (cwd, *extra_directories))
    commands = LocalCommands(cwd, hidden, machine.watchdog)
    return Workspace(
        cwd=cwd, roots=roots, files=DiskFiles(), commands=commands, hidden_variables=hidden, machine=machine
    )
