"""Runs the user's `worktree_setup` in a new worktree."""

import dataclasses
import re
from pathlib import Path

from msgspec.structs import replace

from acp_adapter.agent.calls import CallLog
from acp_adapter.errors import Failure
from acp_adapter.subagents.checks.command import run_check
from acp_adapter.subagents.worktree.worktree import StartOver
from acp_adapter.tools.base import ToolContext
from acp_adapter.workspace.sandbox.policy import CAN_MOUNT
from acp_adapter.workspace.sandbox.view import setup_view

# These programs cannot work in any sandbox. A script may run them too, and then this is how they say so.
_NEEDS_NO_SANDBOX = re.compile(r"(?<![\w.-])(sudo|doas|ssh|podman|snap)\s")
_REFUSED_SANDBOX = re.compile(
    r'"no new privileges" flag|sudo: .*(owned by uid|setuid)|Bad owner or permissions on /etc/|newuidmap|snap-confine'
)


async def run_setup(line: str, calls: CallLog, context: ToolContext, start_over: StartOver) -> None:
    """It runs the project's own scripts, so the user's tree is read-only to it. Raises `Failure` if it fails."""
    copy, view = context.workspace, None
    can_confine = copy.has_sandbox and CAN_MOUNT and not _NEEDS_NO_SANDBOX.search(line)
    # A project that holds the home also holds the caches that an installer must write.
    if can_confine and copy.original and not Path.home().resolve().is_relative_to(copy.original):
        view = setup_view(copy.roots[0], copy.original, copy.cwd)
    viewed = dataclasses.replace(context, workspace=replace(copy, view=view))
    result = await run_check(line, calls, viewed, "Setup", confinable=False)
    if view and result.verdict != "passed" and _REFUSED_SANDBOX.search(result.report):
        await start_over()
        result = await run_check(line, calls, context, "Setup", confinable=False)
    if result.verdict != "passed":
        raise Failure(f"The worktree could not be set up (subagent.worktree_setup). {result.report}")
