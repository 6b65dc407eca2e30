"""What all the commands of one process share: the sandbox, and a watchdog that cleans up if the process is killed."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from acp_adapter.workspace.processes import new_mark
from acp_adapter.workspace.sandbox.engine import Engine

# Each process group is kept as a variable's name. The script's arguments are the program that does the rest.
_SCRIPT = r"""
exec 3<&0
(
  while read -r verb group <&3; do
    case $verb in add) export "group_$group=1" ;; remove) unset "group_$group" ;; done) exit ;; esac
  done
  groups=$(env | sed -n 's/^group_\(.*\)=1/\1/p')
  signal() { for group in $groups; do kill -s "$1" -- "-$group"; done; }
  [ "$groups" ] && { signal TERM; sleep 0.2; signal KILL; }
  exec "$@"
) &
"""
_INHERITED = ("PATH", "HOME", "PYTHONPATH")


class Machine:
    """Make it early, so that nothing has to wait for the sandbox's probe."""

    def __init__(self, journal: Path) -> None:
        self.sandbox = Engine()
        self.watchdog = Watchdog(journal)

    def close(self) -> None:
        self.watchdog.close()
        self.sandbox.close()


class Watchdog:
    """A small shell that listens on a pipe, and acts if our death closes that pipe before we have said we are done.

    It starts with the first command. Commands still run if it cannot start or is gone.
    """

    def __init__(self, journal: Path) -> None:
        self._mark = new_mark()
        self._after_kill = (sys.executable, "-m", "acp_adapter.cli.after_kill", self._mark, str(journal))
        self._pipe: int | None = None

    def new_mark(self) -> str:
        """A mark for a command. Our death ends all that has it, even a daemon of a command that has finished."""
        if self._pipe is None:
            with suppress(OSError):
                self._pipe = self._start()
        return new_mark(within=self._mark)

    @contextmanager
    def watching(self, group: int) -> Iterator[None]:
        """Within this, our death also ends the process group, whose members may have cleared their environment."""
        self._tell(f"add {group}")
        try:
            yield
        finally:
            self._tell(f"remove {group}")

    def close(self) -> None:
        self._tell("done")
        if self._pipe is not None:
            os.close(self._pipe)
            self._pipe = None

    def _tell(self, line: str) -> None:
        if self._pipe is not None:
            with suppress(OSError):
                os.write(self._pipe, f"{line}\n".encode())

    def _start(self) -> int:
        """The shell detaches itself, so nobody has to wait for it."""
        reader, writer = os.pipe()
        try:
            subprocess.run(
                ["/bin/sh", "-c", _SCRIPT, "watchdog", *self._after_kill],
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
