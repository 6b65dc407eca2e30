"""Runs an agent's command in its sandbox, and tells the model what the sandbox did to it."""

import re
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from msgspec.structs import replace

from acp_adapter.permissions.access import Confinement
from acp_adapter.permissions.confinement import Confiner
from acp_adapter.tools.base import ToolContext
from acp_adapter.tools.guarded_watch import GuardedWatch
from acp_adapter.workspace.interfaces import Running
from acp_adapter.workspace.local import shell
from acp_adapter.workspace.processes import CannotStart
from acp_adapter.workspace.sandbox.policy import CAN_MOUNT, SandboxPolicy
from acp_adapter.workspace.sandbox.view import uses_daemon

_STARTS_CHILD = re.compile(r"(?<![&>|])&(?![&>])|>\(")
# All that runs in a sandbox ends with its first process. So this one waits for the others, at most $0 times.
# It pauses by reading a silent terminal where it can, since starting `sleep` would make an idle command look busy.
_WAIT_FOR_CHILDREN = """\
"$@"; code=$? n=$0
while [ $((n -= 1)) != 0 ] && kill -0 -1; do read -t 0.05 <>/dev/ptmx || [ $? -gt 128 ] || sleep 0.05; done 2>&-
exit $code"""

_SYMPTOMS = re.compile(
    r"read-only file ?system|permission denied|not permitted|resource busy|cross-device|unreachable|connection refused"
    r"|name resolution|not resolve|n.t connect|failed to connect|not known|no such host|dns error|^bwrap:"
    r"|\bE(ROFS|ACCES|PERM|BUSY|AI_AGAIN|NOTFOUND|CONNREFUSED|NETUNREACH)\b|\.sock\b|(?<![\w.])/tmp/\S*: No such file",
    re.IGNORECASE | re.MULTILINE,
)
# A line such as `make | tail` exits with 0 whatever happened. These are rare in anything but an error's own words.
_SURE_SYMPTOMS = re.compile(
    r"[:\]] (Read-only file system|Permission denied|Device or resource busy|Network is unreachable|Connection refused"
    r"|Temporary failure in name resolution|Could not resolve host)|\b(code|getaddrinfo) (EROFS|EAI_AGAIN)\b"
)
_HIDES_EXIT_CODE = re.compile(r"[|;\n]")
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
    """Starts one command. Without a `confinement`, that only gets a worktree's view of the project."""

    def __init__(self, context: ToolContext, confinement: Confinement | None, *, background: bool) -> None:
        self._context, self._confinement, self._background = context, confinement, background
        self._watch: GuardedWatch | None = None

    @asynccontextmanager
    async def start(self, line: str, launcher: Sequence[str] = ()) -> AsyncIterator[Running]:
        context = self._context
        confiner = Confiner(self._confinement, context.permissions, context) if self._confinement else None
        async with AsyncExitStack() as stack:
            try:
                policy = await confiner.policy(line, background=self._background) if confiner else self._view_only(line)
                if confiner and self._confinement == "workspace":
                    watch = GuardedWatch.open(line, confiner, context, background=self._background)
                    self._watch = await stack.enter_async_context(watch)
            except OSError as error:
                raise CannotStart(f"The sandbox could not be set up: {error}.") from None
            launcher = [*launcher, *context.workspace.machine.sandbox.launcher(policy)]
            if CAN_MOUNT and _STARTS_CHILD.search(line):
                launcher += (shell(), "-c", _WAIT_FOR_CHILDREN, "-1" if self._background else "20")
            running = await stack.enter_async_context(context.workspace.commands.start(line, launcher))
            if self._watch:
                await stack.enter_async_context(self._watch.following(running))
            job_watch = self._watch if self._background else None
            yield _SandboxedCommand(running, line, policy, self._explanation(), job_watch)

    async def settle_new_files(self, call_id: str | None) -> str:
        """After a call's command, ask about the guarded files that it left. Gives what the model must know."""
        if self._watch and call_id:
            await self._watch.offer_back(self._context.recording())
        return self._watch.report if self._watch else ""

    def _explanation(self) -> str:
        context = self._context
        must_stay = context.read_only or context.permissions.mode == "plan" or context.workspace.always_confined
        return f"{_LIMITS[self._confinement]}{_WAY_OUT if self._confinement and not must_stay else ''}]"

    def _view_only(self, line: str) -> SandboxPolicy:
        view = self._context.workspace.view
        assert view
        return (replace(view, at_original=False) if uses_daemon(line) else view).policy


class _SandboxedCommand:
    """Adds to a command's output why it may have failed, and what its `watch` has set aside so far."""

    def __init__(
        self, inner: Running, line: str, policy: SandboxPolicy, explanation: str, watch: GuardedWatch | None
    ) -> None:
        self.terminal, self.mark = inner.terminal, inner.mark
        self._inner, self._line, self._policy, self._explanation = inner, line, policy, explanation
        self._watch = watch
        self._code: int | None = None

    async def wait(self) -> int:
        self._code = await self._inner.wait()
        if self._watch:  # A job's last output is read before the watch has ended.
            await self._watch.look()
        return self._code

    async def linger(self, seconds: float) -> None:
        await self._inner.linger(seconds)

    async def output(self) -> str:
        output = await self._inner.output()
        blocked = self._code is not None and _was_blocked(self._line, self._code, output, self._policy)
        notes = [self._explanation] if blocked else []
        notes += [self._watch.report] if self._watch and self._watch.report else []
        return "\n".join([output.removesuffix("\n"), *notes]).lstrip("\n") if notes else output


def _was_blocked(line: str, exit_code: int, output: str, policy: SandboxPolicy) -> bool:
    """Whether the command failed in a way that the sandbox may have caused."""
    if not exit_code and not (_HIDES_EXIT_CODE.search(line) and _SURE_SYMPTOMS.search(output)):
        return False
    if not policy.confined:
        return any(symptom in output.casefold() for symptom in ("read-only file system", "no new privileges"))
    hidden = (place.path for place in policy.places if place.access == "hidden")
    # That is how `curl -s` and `git stash` fail.
    silent = not output.strip() and (exit_code != 1 or "git stash" in line)
    return silent or bool(_SYMPTOMS.search(output)) or any(f"{path}/" in output for path in hidden)
