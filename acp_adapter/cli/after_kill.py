"""What the watchdog runs once the adapter has been killed. Its arguments are the adapter's mark and the journal."""

import sys
from pathlib import Path

import anyio

from acp_adapter.permissions.set_aside import finish_interrupted
from acp_adapter.workspace.processes import kill_marked

if __name__ == "__main__":
    mark, journal = sys.argv[1:]
    anyio.run(kill_marked, mark)
    finish_interrupted(Path(journal), keep_records=True)
