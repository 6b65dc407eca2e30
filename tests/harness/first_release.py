"""Release 0.1.0, or a later one, taken from this repository's history and run on today's libraries."""

import subprocess
import sys
from pathlib import Path

_COMMIT = "8f09eab"
_GIT = ("git", "-C", str(Path(__file__).parent.parent.parent))


def is_in_history(commit=_COMMIT):
    return subprocess.run([*_GIT, "cat-file", "-e", commit], capture_output=True).returncode == 0


def unpack(folder, commit=_COMMIT):
    """Gives the command that launches it."""
    folder.mkdir(exist_ok=True)
    archive = subprocess.run([*_GIT, "archive", commit], capture_output=True, check=True).stdout
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    code = f"import sys; sys.path.insert(0, {str(folder)!r}); import acp_adapter.cli; sys.exit(acp_adapter.cli.main())"
    return sys.executable, "-c", code
