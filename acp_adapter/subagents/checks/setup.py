"""Runs the user's `worktree_setup` in a new worktree."""

import dataclasses
import re

from msgspec.structs import replace

from acp_adapter.agent.calls import CallLog
from acp_adapter.errors import Failure
from acp_adapter.subagents.checks.command import run_check
from acp_adapter.tools.base import ToolContext
from acp_adapter.workspace.sandbox.policy import CAN_MOUNT
from acp_adapter.workspace.sandbox.view import setup_view

# How sudo, ssh, podman and snaps say that they cannot work in any sandbox.
_NEEDS_NO_SANDBOX = re.compile(
    r'"no new privileges" flag|sudo: .*(owned by uid|setuid)|Bad owner or permissions on /etc/|newuidmap|snap-confine'
)


async def run_setup(line: str, calls: CallLog, context: ToolContext) -> None:
    """It runs the project's own scripts, so the user's tree is read-only to it. Raises `Failure` if it fails."""
    copy, result = context.workspace, None
    if copy.has_sandbox and CAN_MOUNT and copy.original:
        viewed = replace(copy, view=setup_view(copy.roots[0], copy.original, copy.cwd))
        result = await run_check(line, calls, dataclasses.replace(context, workspace=viewed), "Setup", confinable=False)
    if not result or _NEEDS_NO_SANDBOX.search(result.report):
        result = await run_check(line, calls, context, "Setup", confinable=False)
    if result.verdict != "passed":
        raise Failure(f"The worktree could not be set up (subagent.worktree_setup). {result.report}")
