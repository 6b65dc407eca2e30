"""Keeps a file's time current while a check runs, so that a later process can tell when a killed check ended."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio

from acp_adapter.tasks import task_group

_INTERVAL_SECONDS = 0.25
_SLACK_SECONDS = 1  # A command outlives a killed process by a moment.


class Heartbeat:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._is_ours = False

    @asynccontextmanager
    async def beating(self) -> AsyncIterator[None]:
        self._is_ours = True
        async with task_group() as tasks:
            tasks.start_soon(self._beat)
            yield
            tasks.cancel_scope.cancel()

    def ended(self) -> float:
        """The latest time at which the last check can have written a file."""
        if self._is_ours or not self._path.exists():
            return math.inf
        return self._path.stat().st_mtime + _SLACK_SECONDS

    async def _beat(self) -> None:
        while True:
            with suppress(OSError):
                self._path.touch()
            await anyio.sleep(_INTERVAL_SECONDS)
