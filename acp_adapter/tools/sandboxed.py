"""Runs an agent's command in its sandbox, and tells the model what the sandbox did to it."""

import os
import re
import shutil
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence, Set
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
from msgspec.structs import replace

from acp_adapter.config.home import home
from acp_adapter.events import Notice
from acp_adapter.permissions.access import Confinement
from acp_adapter.permissions.confinement import Confiner
from acp_adapter.text import escape_controls, valid_utf8
from acp_adapter.tools.base import ToolContext
from acp_adapter.workspace.interfaces import Running
from acp_adapter.workspace.processes import CannotStart
from acp_adapter.workspace.sandbox.engine import engine
from acp_adapter.workspace.sandbox.policy import SandboxPolicy
from acp_adapter.workspace.sandbox.view import uses_daemon

_ATTRIBUTED_SECONDS = 60  # What appears during a background command that runs longer is likely the user's own.
_STARTS_CHILD = re.compile(r"(?<![&>|])&(?![&>])|>\(")
# All that runs in a sandbox ends with its first process. So this one waits for the others, at most $0 times.
_WAIT_FOR_CHILDREN = (
    '"$@"; code=$?; n=$0; while [ $((n -= 1)) != 0 ] && kill -0 -1; do sleep 0.05; done 2>&-; exit $code'
)
_SYMPTOMS = re.compile(
    r"read-only file ?system|permission denied|not permitted|resource busy|cross-device|unreachable|connection refused"
    r"|name resolution|not resolve|n.t connect|failed to connect|not known|no such host|dns error|^bwrap:"
    r"|\bE(ROFS|ACCES|PERM|BUSY|AI_AGAIN|NOTFOUND|CONNREFUSED|NETUNREACH)\b|\.sock\b|(?<![\w.])/tmp/\S*: No such file",
    re.IGNORECASE | re.MULTILINE,
)
_LIMITS: dict[Confinement | None, str] = {
    "read-only": "[This ran in a read-only sandbox, with no network or secrets, which may be why it failed.",
    "workspace": (
        "[This ran in a sandbox, which may be why it failed: it can write only the workspace (not .git) and $TMPDIR, "
        "and cannot reach secrets, sockets, or servers that the same command did not start."
    ),
    None: "[A sandbox keeps your commands from changing the user's own tree, which may be why this failed.",
}
_WAY_OUT = " If it must run outside, pass sandbox=false, which asks the user."


class SandboxedCommands:
    """Without a `confinement`, commands only get a worktree's view of the project."""

    def __init__(self, context: ToolContext, confinement: Confinement | None, *, background: bool) -> None:
        self._context, self._confinement, self._background = context, confinement, background

    def hidden(self) -> Set[str]:
        return self._context.workspace.commands.hidden()

    @asynccontextmanager
    async def start(self, line: str, launcher: Sequence[str] = ()) -> AsyncIterator[Running]:
        context, began = self._context, time.monotonic()
        confiner = Confiner(self._confinement, context.permissions, context) if self._confinement else None
        try:
            policy = await confiner.policy(line) if confiner else self._view_only(line)
        except OSError as error:
            raise CannotStart(f"The sandbox could not be set up: {error}.") from None
        launcher = [*launcher, *engine().launcher(policy)]
        if engine().can_mount and _STARTS_CHILD.search(line):
            launcher += ("/bin/sh", "-c", _WAIT_FOR_CHILDREN, "-1" if self._background else "20")

        async def review() -> str:
            if not confiner:
                return ""
            is_ours = not self._background or time.monotonic() - began < _ATTRIBUTED_SECONDS
            if note := await anyio.to_thread.run_sync(_set_aside_new_files, confiner, is_ours):
                context.host.emit(Notice(note))
            return note

        command = None
        try:
            async with context.workspace.commands.start(line, launcher) as running:
                command = _SandboxedCommand(running, policy, self._explanation(), review)
                yield command
        finally:
            if command and command.review_note is None:  # It was stopped before its end.
                with anyio.CancelScope(shield=True):
                    await review()

    def _view_only(self, line: str) -> SandboxPolicy:
        view = self._context.workspace.view
        assert view
        view = replace(view, at_original=False) if uses_daemon(line) else view
        return SandboxPolicy(str(view.cwd), view.places, confined=False, network=True, env={"PWD": str(view.cwd)})

    def _explanation(self) -> str:
        may_leave = self._confinement and not self._context.read_only and self._context.permissions.mode != "plan"
        return f"{_LIMITS[self._confinement]}{_WAY_OUT if may_leave else ''}]"


class _SandboxedCommand:
    """Adds to the output what the `review` of a finished command found, and explains a failure in the sandbox."""

    def __init__(
        self, inner: Running, policy: SandboxPolicy, explanation: str, review: Callable[[], Awaitable[str]]
    ) -> None:
        self.terminal = inner.terminal
        self.review_note: str | None = None
        self._review = review
        self._inner, self._policy, self._explanation = inner, policy, explanation
        self._code = 0

    async def wait(self) -> int:
        self._code = await self._inner.wait()
        return self._code

    async def linger(self, seconds: float) -> None:
        await self._inner.linger(seconds)
        self.review_note = await self._review()

    async def output(self) -> str:
        output = await self._inner.output()
        notes = [self._explanation] if self._code and self._was_blocked(output) else []
        notes += [f"[{self.review_note}]"] if self.review_note else []
        return "\n".join([output.removesuffix("\n"), *notes]).lstrip("\n") if notes else output

    def _was_blocked(self, output: str) -> bool:
        if not self._policy.confined:
            return any(symptom in output.casefold() for symptom in ("read-only file system", "no new privileges"))
        hidden = (place.path for place in self._policy.places if place.access == "hidden")
        silent = self._code > 1 and not output.strip()  # That is how `curl -s` fails.
        return silent or bool(_SYMPTOMS.search(output)) or any(f"{path}/" in output for path in hidden)


def _set_aside_new_files(confiner: Confiner, is_ours: bool) -> str:
    """Move the new guarded files to where they do nothing, and say so. None is deleted: one may be the user's."""
    if not (paths := confiner.new_guarded_files()):
        return ""
    appeared = f"Guarded files appeared while a sandboxed command ran: {escape_controls(valid_utf8(', '.join(paths)))}."
    if not is_ours:
        return f"{appeared} Review any that you did not make."
    folder = home() / "set-aside" / f"{time.strftime('%Y-%m-%d-%H%M%S')}-{os.urandom(2).hex()}"
    try:
        for path in filter(os.path.lexists, paths):
            target = folder / Path(path).relative_to("/")
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(path, target)
    except OSError as error:
        return f"{appeared} They could not all be moved to {folder} ({error.strerror}), so review them."
    return f"{appeared} The sandbox may not make those, so they were moved to {folder}."
