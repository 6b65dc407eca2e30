"""Turns a command, as a user writes it in a config or an editor, into one that can be launched."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from acp_adapter.workspace.processes import CannotStart

_NOT_FOUND = 127  # A shell or `env` exits with this when it cannot find a program.
_PATH_ADVICE = (
    "An editor often has a shorter PATH than your terminal. "
    "Write the program's full path, which `command -v` prints in a terminal."
)
_HOME = re.compile(r"^(--?[\w-]+=)?~(?=/|$)")


def launchable(command: Sequence[str], cwd: Path, env: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
    """The words to launch and their environment. Raises `CannotStart` if there is no such program.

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
