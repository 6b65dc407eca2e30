"""What all the commands of one process share on this machine."""

from pathlib import Path

from acp_adapter.workspace.sandbox.engine import Engine
from acp_adapter.workspace.watchdog import Watchdog


class Machine:
    """The sandbox and the watchdog. Make it early, so that nothing has to wait for the sandbox's probe."""

    def __init__(self, journal: Path) -> None:
        self.sandbox = Engine()
        self.watchdog = Watchdog(journal)

    def close(self) -> None:
        self.watchdog.close()
        self.sandbox.close()
