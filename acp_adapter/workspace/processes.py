"""Finds a program, starts it as a child process, and ends it together with every process that it started."""

import os
import re
import shutil
import signal
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence, Set
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Literal

import anyio
from anyio.abc import Process

from acp_adapter.errors import Failure

Sweep = Literal["always", "if_stopped", "never"]

# Descendants inherit this variable, which finds those that left the process group or that an editor started for us.
MARK = "ACP_ADAPTER_CHILD"
_GRACE_SECONDS = 0.2  # The time between SIGTERM and SIGKILL is enough to remove a lock file.

# The event loop owns the marks that wait for the next search.
_PENDING_KILLS = anyio.lowlevel.RunVar[set[str | int]]("pending_kills")

_NOT_FOUND = 127  # A shell or `env` exits with this when it cannot find a program.
_PATH_ADVICE = (
    "An editor often has a shorter PATH than your terminal. "
    "Write the program's full path, which `command -v` prints in a terminal."
)
_HOME = re.compile(r"^(--?[\w-]+=)?~(?=/|$)")


class CannotStart(Failure):
    """The program could not be launched."""


def environment(hidden: Set[str]) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in hidden}


def new_mark(within: str = "") -> str:
    """A search for the mark `within` also finds the new one."""
    return f"{within}-{os.urandom(12).hex()}".lstrip("-")


@asynccontextmanager
async def spawn(
    command: Sequence[str],
    cwd: Path,
    env: Mapping[str, str],
    *,
    stdin: int = DEVNULL,
    stdout: int = PIPE,
    stderr: int = PIPE,
    sweep: Sweep = "always",
    mark: str = "",
) -> AsyncIterator[Process]:
    """Starts a child in its own session, where it has no terminal to prompt on. Leaving the context ends it.

    Its process group always ends with it. `sweep` says when to search for descendants that left the group.
    """
    mark = mark or new_mark()
    await anyio.lowlevel.checkpoint_if_cancelled()
    try:
        with anyio.CancelScope(shield=True):
            process = await anyio.open_process(
                command,
                cwd=cwd,
                env={**env, MARK: mark},
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
    except (OSError, ValueError) as error:
        raise CannotStart(f"Cannot start {command[0]} in {cwd}: {error}.") from None
    try:
        yield process
    finally:
        sweeps = sweep == "always" or (sweep == "if_stopped" and process.returncode is None)
        with anyio.CancelScope(shield=True):
            await _end(process, mark if sweeps else None)


def group_lives(leader: int) -> bool:
    """Whether any member still runs. In a container, dead orphans can wait long to be reaped."""
    if not _signal_group(leader, 0):
        return False
    import psutil

    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            if os.getpgid(pid) == leader and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                return True
    return False


def _signal_group(leader: int, number: int) -> bool:
    """Returns whether the group had any member."""
    with suppress(ProcessLookupError, PermissionError):  # macOS refuses to signal a group of zombies.
        os.killpg(leader, number)
        return True
    return False


async def kill_marked(*marks_or_sessions: str | int) -> None:
    """Kill every process with one of these marks or session ids. Commands that end together share one search.

    The session finds those whose environment was cleared, or cannot be read.
    """
    _PENDING_KILLS.set({*_PENDING_KILLS.get(set()), *marks_or_sessions})
    await anyio.lowlevel.cancel_shielded_checkpoint()
    marks = _PENDING_KILLS.get()
    _PENDING_KILLS.set(set())
    killed: set[int] = set()
    while marks and (found := _kill_matching(marks) - killed):  # A process may fork during a search.
        killed |= found


async def _end(process: Process, mark: str | None) -> None:
    if process.returncode is None:
        _signal_group(process.pid, signal.SIGTERM)
        with anyio.move_on_after(_GRACE_SECONDS):
            await process.wait()
    _signal_group(process.pid, signal.SIGKILL)
    if mark:
        await kill_marked(mark, process.pid)
    with anyio.move_on_after(_GRACE_SECONDS):
        await process.aclose()


def marked(marks_or_sessions: Set[str | int]) -> Iterator[int]:
    """The ids of the processes that have one of these marks, or are in one of these sessions."""
    import psutil

    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            if (session := os.getsid(pid)) in marks_or_sessions:
                yield pid
                continue
            if not session and not os.path.exists(f"/proc/{pid}/exe"):
                continue  # This is one of the kernel's threads, which are often most of the list.
            mark = psutil.Process(pid).environ().get(MARK, "")
            if mark in marks_or_sessions or mark.partition("-")[0] in marks_or_sessions:
                yield pid


def _kill_matching(marks: Set[str | int]) -> set[int]:
    killed = set()
    for pid in marked(marks):
        with suppress(OSError):
            os.kill(pid, signal.SIGKILL)
            killed.add(pid)
    return killed


def launchable(command: Sequence[str], cwd: Path, env: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
    """The words and the environment for a command as a user writes it. Raises `CannotStart` if its program is missing.

    `~` is the home folder. A first word with spaces that names no file is a whole command line, for the shell.
    """
    program, *arguments = map(_with_home, command)
    path = env.get("PATH", os.defpath)
    if not cwd.is_dir():
        raise CannotStart(f"Cannot start {program}: the folder {cwd} does not exist.")
    if "/" in program and os.path.isfile(cwd / program):
        # A script such as npx needs its interpreter, which is often beside it and off an editor's PATH too.
        beside = {"PATH": os.pathsep.join((path, os.path.dirname(program)))} if os.path.isabs(program) else {}
        return [program, *arguments], {**env, **beside}
    if len(program.split()) > 1:
        return ["/bin/sh", "-c", f'{command[0].strip()} "$@"', "sh", *arguments], dict(env)
    if "/" in program:
        raise CannotStart(f"Cannot start {program}: there is no such file.")
    if not shutil.which(program, path=os.pathsep.join(str(cwd / folder) for folder in path.split(os.pathsep))):
        raise CannotStart(f"Cannot start {program}: it is not on the PATH. {_PATH_ADVICE}")
    return [program, *arguments], dict(env)


def not_found_advice(exit_code: int | None) -> str:
    """What to do about a command that exited because a program was missing. It is empty for any other ending."""
    return f"A program was not found. {_PATH_ADVICE}" if exit_code == _NOT_FOUND else ""


def _with_home(word: str) -> str:
    return _HOME.sub(lambda found: (found[1] or "") + os.path.expanduser("~"), word)
