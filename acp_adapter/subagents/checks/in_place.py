"""Checks the work of a subagent without isolation."""

import hashlib
import os
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Literal

import anyio
from msgspec import Struct

from acp_adapter.agent.calls import CallLog
from acp_adapter.subagents.authorship import FileAuthor
from acp_adapter.subagents.checks.command import CheckResult, run_check
from acp_adapter.subagents.checks.preflight import Preflight
from acp_adapter.subagents.takeover import FileStates
from acp_adapter.subagents.user_tree import confirming_lock, save_buffers
from acp_adapter.tools.base import ToolContext
from acp_adapter.workspace.interfaces import Files


class InPlaceWork(Struct, frozen=True):
    """Work that is in the user's files from the start, and cannot be taken back."""

    calls: CallLog
    context: ToolContext
    disk: Files
    author: FileAuthor
    shared_top: Path | None  # the repository, if other sessions may work in it too
    on_wait: Callable[[], None]
    isolated: Literal[False] = False

    async def preflight(self, line: str, preflight: Preflight) -> None:
        """A run that is cut short among the user's files is a risk worth taking only to save a swarm's cost."""
        await preflight.try_once(line, self.context, nullcontext(), may_run=preflight.is_swarm)

    async def file_states(self) -> FileStates:
        await save_buffers(self.author.written, self.context.workspace.files, self.disk)
        paths = [*self.author.written, *self.author.found.paths, *self.author.found.unsure]
        return await anyio.to_thread.run_sync(_states_of, paths)

    async def check_alone(self, line: str) -> CheckResult | None:
        await save_buffers(self.author.written, self.context.workspace.files, self.disk)
        return await self.check_user_tree(line)

    async def check_user_tree(self, line: str) -> CheckResult:
        top, host = self.shared_top, self.context.host
        async with confirming_lock(top, host, shared=True, on_wait=self.on_wait) if top else nullcontext():
            return await run_check(line, self.calls, self.context)


def _states_of(paths: Iterable[str]) -> FileStates:
    states: dict[str, int | None] = {}
    for path in set(map(os.path.realpath, paths)):
        states[path] = None
        if os.path.isfile(path):
            with open(path, "rb") as file:  # It may be too large to hold in memory.
                states[path] = hash((hashlib.file_digest(file, "sha256").digest(), os.access(path, os.X_OK)))
    return states
