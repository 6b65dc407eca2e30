"""Ends the commands that are running if this process is killed.

One small shell is told of each command through a pipe, and acts when our death closes that pipe.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

import anyio

from acp_adapter.workspace.processes import kill_marked

# Each mark and process group is kept as a variable's name. A shell cannot search for marks, so it runs this module.
_SCRIPT = r"""
exec 3<&0
(
  while read -r verb name <&3; do
    case $verb in add) export "$name=1" ;; remove) unset "$name" ;; esac
  done
  listed() { env | sed -n "s/^$1_\(.*\)=1/\1/p"; }
  signal() { for group in $(listed group); do kill -s "$1" -- "-$group"; done; }
  marks=$(listed mark)
  [ "$marks" ] || exit
  signal TERM; sleep 1; signal KILL
  exec "$0" -m acp_adapter.workspace.watchdog $marks
) &
"""
_INHERITED = ("PATH", "HOME", "PYTHONPATH")


@contextmanager
def watched(mark_or_group: str | int) -> Iterator[None]:
    """Within this, our death ends the processes with this mark, or in this process group."""
    name = f"group_{mark_or_group}" if isinstance(mark_or_group, int) else f"mark_{mark_or_group}"
    added = _tell(f"add {name}")
    try:
        yield
    finally:
        if added:
            _tell(f"remove {name}")


def _tell(line: str) -> bool:
    """Commands still run if the watchdog cannot start or is gone."""
    with suppress(OSError):
        return bool(os.write(_pipe(), f"{line}\n".encode()))
    return False


@cache
def _pipe() -> int:
    """Starts the watchdog on first use. It detaches itself, so nobody has to wait for it."""
    reader, writer = os.pipe()
    try:
        subprocess.run(
            ["/bin/sh", "-c", _SCRIPT, sys.executable],
            cwd="/",
            env={name: os.environ[name] for name in _INHERITED if name in os.environ},
            stdin=reader,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
    except OSError:
        os.close(writer)
        raise
    finally:
        os.close(reader)
    os.set_blocking(writer, False)
    return writer


if __name__ == "__main__":
    anyio.run(kill_marked, *sys.argv[1:])
