"""The folder that holds the config, the database and the log."""

import os
from pathlib import Path

from acp_adapter.errors import Failure


def home() -> Path:
    return in_full(Path(os.environ.get("ACP_ADAPTER_HOME") or "~/.acp-adapter"))


def in_full(path: Path) -> Path:
    try:
        return path.expanduser().absolute()
    except RuntimeError:
        raise Failure(f"The home folder in {path} is not known. Set HOME, or give the whole path.") from None


def ensure_home() -> Path:
    """The home, existing and private to the user."""
    path = home()
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    if path.stat().st_mode & 0o077:
        path.chmod(0o700)
    return path


def journal_folder() -> Path:
    """Holds the changes that are being applied to the user's files."""
    return home() / "journal"


def worktrees_folder() -> Path:
    return home() / "worktrees"
