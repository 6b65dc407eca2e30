"""Tells which files git has put in place, as when the user switches branches."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import anyio

from acp_adapter.errors import Failure
from acp_adapter.workspace.git.command import Git
from acp_adapter.workspace.git.sandbox_index import index_of

_CHECKOUT_SECONDS, _POLL_SECONDS = 2, 0.02


async def checked_out(top: Path, paths: Iterable[str]) -> set[str]:
    """Those files and folders that hold just what the index has for them."""
    found = set()
    with suppress(OSError, Failure):
        lock = anyio.Path(index_of(top)).with_suffix(".lock")
        with anyio.move_on_after(_CHECKOUT_SECONDS):  # A checkout writes the index last.
            while await lock.exists():  # noqa: ASYNC110
                await anyio.sleep(_POLL_SECONDS)
        git = (await Git.open(top)).with_env(GIT_LITERAL_PATHSPECS="1")
        for path in paths:
            listing = await git.records("ls-files", "-z", "-v", "-c", "-m", "-o", "--", path, check=False)
            if {line[0] for line in listing} == {"H"}:  # All are tracked, and none is changed or assumed unchanged.
                found.add(path)
    return found
