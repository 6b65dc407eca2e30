"""Runs the user's `[[hooks]]`: commands that can refuse a tool call, comment on its result, or keep an agent working.

The JSON and the exit codes are those that Kimi Code and Claude Code share, so a script written for either works.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence, Set
from contextlib import nullcontext, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import anyio
from msgspec import Struct
from msgspec.structs import replace

from acp_adapter.config.schema import HookConfig, HookEvent
from acp_adapter.jsontext import Json, dumps, loads
from acp_adapter.messages import Text, ToolCall, text_of
from acp_adapter.permissions.access import AccessRequest
from acp_adapter.permissions.authorization import Refused
from acp_adapter.tools.base import Action, Outcome, ToolContext
from acp_adapter.tools.names import tools_meant
from acp_adapter.workspace.local import shell
from acp_adapter.workspace.processes import CannotStart, environment, not_found_advice, spawn

MAX_CONTINUATIONS = 3  # Stop hooks can send an agent back to work this often in one run.
_OBJECTS = 2  # the exit code
_CANNOT_EXECUTE = 126  # From here on, a code means that the shell could not run the command, or a signal ended it.
_MAX_OUTPUT_BYTES = 1 << 20
_MAX_REASON_CHARACTERS = 10_000
_FILE_TOOLS = ("Read", "Write", "Edit")
_PATH_KEYS = ("path", "file_path")
_CALLS_BY_ACCESS = {
    "command": ("Bash", ("command",)),
    "edit": ("Edit", _PATH_KEYS),
    "read": ("Read", _PATH_KEYS),
    "fetch": ("FetchURL", ("url",)),
}


class _Exit(Struct, frozen=True):
    """How a hook's command ended."""

    code: int | None  # None if it timed out
    stdout: str
    stderr: str


class Hooks:
    """One session's hooks, which its subagents share."""

    def __init__(
        self, configured: Callable[[], Sequence[HookConfig]], session_id: str, cwd: Path, warn: Callable[[str], None]
    ) -> None:
        self._configured = configured  # The user can change them during a turn.
        self._session_id = session_id
        self._cwd = cwd
        self._warn = warn

    async def before_tool(self, call: ToolCall, action: Action, context: ToolContext) -> None:
        """Raises `Refused` if a hook objects. A command that comes with a call, such as `verify`, counts as Bash."""
        if self._configured():
            await self._raise_if_refused(_tool_fields(call, action), context)
            if call.name != "Bash":
                commands = [request for request in action.access_requests if request.access == "command"]
                await self.before_requests(call.id, commands, context)

    async def before_requests(self, call_id: str, requests: Sequence[AccessRequest], context: ToolContext) -> None:
        """Show the hooks each request as a call of our tool for that access. Raises `Refused` if one objects."""
        for access, target in dict.fromkeys((request.access, request.target) for request in requests):
            tool, keys = _CALLS_BY_ACCESS.get(access, (target, ()))
            await self._raise_if_refused(_tool_fields(ToolCall(call_id, tool, dict.fromkeys(keys, target))), context)

    async def after_tool(self, call: ToolCall, action: Action, outcome: Outcome, context: ToolContext) -> Outcome:
        """The outcome, with what the hooks have to say about it."""
        if outcome.failed or not (hooks := self._for_tool("PostToolUse", call.name)):
            return outcome
        output = text_of(outcome.parts)
        fields = _tool_fields(call, action) | {"tool_output": output, "tool_response": output}
        if not (reasons := await self._objections(hooks, fields, context)):
            return outcome
        comment = f"\n\nThe call ran. A hook of the user's then said: {reasons}"
        return replace(
            outcome, content=output + comment if isinstance(outcome.content, str) else (*outcome.parts, Text(comment))
        )

    async def before_stop(self, continuations: int, context: ToolContext, *, is_main: bool) -> str:
        """What to tell an agent that must go on, or "" if it may stop."""
        agent, others = ("main", "subagent") if is_main else ("subagent", "main")
        hooks = [hook for hook in self._configured() if hook.event == "Stop" and hook.matcher != others]
        fields = {"agent": agent, "stop_hook_active": continuations > 0}
        if not (hooks and (reasons := await self._objections(hooks, fields, context))):
            return ""
        if continuations >= MAX_CONTINUATIONS:
            self._warn(f"A Stop hook still objects after {continuations} more tries, so the agent stops: {reasons}")
            return ""
        return f"A hook of the user's says that you are not done yet: {reasons}"

    def _for_tool(self, event: HookEvent, tool: str) -> list[HookConfig]:
        return [hook for hook in self._configured() if hook.event == event and _matches(hook.matcher, tool)]

    async def _raise_if_refused(self, fields: Json, context: ToolContext) -> None:
        for hook in self._for_tool("PreToolUse", fields["tool_name"]):
            if reason := await self._objection(hook, fields, context):
                raise Refused(f"Refused. A hook of the user's did not allow this: {reason}")

    async def _objections(self, hooks: Sequence[HookConfig], fields: Json, context: ToolContext) -> str:
        # These hooks often format what the turn changed, so /undo must cover them. A turn that changed nothing has
        # nothing to undo, and is spared a checkpoint, which is slow in a large repository.
        async with context.recording() if context.changes and context.changes.has_changes else nullcontext():
            return "\n".join(filter(None, [await self._objection(hook, fields, context) for hook in hooks]))

    async def _objection(self, hook: HookConfig, fields: Json, context: ToolContext) -> str:
        """Run one hook. Gives its reason to object, or "" if it has none."""
        common = {"hook_event_name": hook.event, "session_id": self._session_id, "cwd": str(context.workspace.cwd)}
        ended = await self._run(hook, dumps(common | fields), context.workspace.hidden_variables())
        if ended.code not in (0, _OBJECTS):
            return await self._report_failure(hook, ended, context)
        reason = (ended.stderr or "It gave no reason.") if ended.code else _objection_in(ended.stdout)
        return (await context.without_secrets(reason))[:_MAX_REASON_CHARACTERS]

    async def _report_failure(self, hook: HookConfig, ended: _Exit, context: ToolContext) -> str:
        """Tell the user. A guard that did not run to its end has allowed nothing, so that counts as an objection."""
        what = f"timed out after {hook.timeout:g} s" if ended.code is None else f"exited with code {ended.code}"
        refuses = hook.event == "PreToolUse" and not (ended.code is not None and 0 < ended.code < _CANNOT_EXECUTE)
        said = (await context.without_secrets(ended.stderr)).rpartition("\n")[2][:300]
        place = f"{hook.event} hook for {hook.matcher}" if hook.matcher else f"{hook.event} hook"
        result = "the call was refused" if refuses else "it was ignored"
        self._warn(" ".join(filter(None, (f"Your {place} {what}, so {result}.", not_found_advice(ended.code), said))))
        return f"It {what}. Ask the user to fix it." if refuses else ""

    async def _run(self, hook: HookConfig, payload: bytes, hidden: Set[str]) -> _Exit:
        """It runs in the user's own folder: in a worktree, a subagent could have rewritten the hook's script."""
        env = environment(hidden) | dict.fromkeys(("PWD", "CLAUDE_PROJECT_DIR"), str(self._cwd))
        code = None
        # Unlike pipes, files do not block when a hook ignores its input or leaves a child running.
        with TemporaryFile() as stdin, TemporaryFile() as stdout, TemporaryFile() as stderr:
            stdin.write(payload + b"\n")
            stdin.seek(0)
            try:
                async with spawn(
                    [shell(), "-c", hook.command],
                    self._cwd,
                    env,
                    stdin=stdin.fileno(),
                    stdout=stdout.fileno(),
                    stderr=stderr.fileno(),
                    sweep="if_stopped",
                ) as child:
                    with anyio.move_on_after(hook.timeout):
                        code = await child.wait()
            except CannotStart as error:
                return _Exit(_CANNOT_EXECUTE, "", str(error))
            return _Exit(code, _read_output(stdout), _read_output(stderr))


def _matches(matcher: str, tool: str) -> bool:
    """A matcher is a regular expression. Other agents' names for our tools, such as `Shell`, match too."""
    if matcher in ("", "*") or re.search(matcher, tool):
        return True
    is_list_of_names = re.fullmatch(r"[\w|, ^$()]+", matcher)
    return bool(is_list_of_names) and any(tools_meant(name, [tool]) for name in re.findall(r"\w+", matcher))


def _tool_fields(call: ToolCall, action: Action | None = None) -> Json:
    arguments = call.arguments
    if call.name in _FILE_TOOLS and action and action.card.locations:
        arguments = arguments | dict.fromkeys(_PATH_KEYS, action.card.locations[0].path)
    return {"tool_name": call.name, "tool_input": arguments, "tool_call_id": call.id, "tool_use_id": call.id}


def _objection_in(stdout: str) -> str:
    """A hook that exits with 0 may object in JSON. It cannot grant anything, and `ask` is taken as a refusal."""
    with suppress(ValueError):
        match loads(stdout):
            case {"hookSpecificOutput": {"permissionDecision": "deny" | "ask"} as answer}:
                return str(answer.get("permissionDecisionReason") or "It gave no reason.")
            case {"decision": "block"} as answer:
                return str(answer.get("reason") or "It gave no reason.")
    return ""


def _read_output(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read(_MAX_OUTPUT_BYTES).decode(errors="replace").strip()
