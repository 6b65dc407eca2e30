"""Checks the work of a subagent without isolation."""

from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Literal

from msgspec import Struct

from acp_adapter.agent.calls import CallLog
from acp_adapter.subagents.authorship import FileAuthor
from acp_adapter.subagents.checks.command import CheckResult, run_check
from acp_adapter.subagents.checks.preflight import Preflight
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

    async def check_alone(self, line: str) -> CheckResult | None:
        await save_buffers(self.author.written, self.context.workspace.files, self.disk)
        return await self.check_user_tree(line)

    async def check_user_tree(self, line: str) -> CheckResult:
        top, host = self.shared_top, self.context.host
        async with confirming_lock(top, host, shared=True, on_wait=self.on_wait) if top else nullcontext():
            return await run_check(line, self.calls, self.context)
