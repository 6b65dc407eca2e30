"""Lets one trial at a time run in a project, so that no task counts twice and a killed trial can be cleaned up."""

import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import gettempdir

from acp_adapter.config.home import ensure_home, home
from acp_adapter.errors import Failure
from acp_adapter.locks import NumberedLocks


def folder_prefix(top: Path) -> str:
    """How the names of this project's temporary folders begin, in our home and in the system's temporary folder."""
    return f"acp-adapter-trial-{_number(top):08x}-"


@contextmanager
def only_trial(top: Path) -> Iterator[None]:
    """Raises `Failure` if another trial runs in the project. Removes the folders that a killed one left."""
    with closing(NumberedLocks(ensure_home() / "trials.lock")) as locks:
        if not locks.try_acquire(_number(top)):
            raise Failure(f"Another trial is running in {top}. Wait for it, or stop it.")
        for parent in (home(), Path(gettempdir())):
            for folder in parent.glob(f"{folder_prefix(top)}*"):
                shutil.rmtree(folder, ignore_errors=True)
        yield


def _number(top: Path) -> int:
    return zlib.crc32(os.fsencode(f"{home()} {top}"))
