"""The Bash tool, and the Job tool for its background commands."""

import signal
from contextlib import AbstractAsyncContextManager, suppress
from typing import TYPE_CHECKING

import anyio
from msgspec import Struct

from acp_adapter.errors import Failure
from acp_adapter.events import Card, Display, Terminal, ToolUpdated, Verbatim
from acp_adapter.patterns import lazy_pattern
from acp_adapter.permissions.access import AccessRequest, Confinement
from acp_adapter.permissions.file_commands import only_reads
from acp_adapter.permissions.shell_line import plain_commands
from acp_adapter.tools.arguments import Arguments, define
from acp_adapter.tools.base import Action, Outcome, ToolContext, ToolError
from acp_adapter.tools.jobs import Job
from acp_adapter.workspace.interfaces import Running
from protocol_schemas.model import Field

if TYPE_CHECKING:
    from acp_adapter.tools.sandboxed import SandboxedCommands

MAX_TIMEOUT_SECONDS = 3600
_MAX_COMMAND_BYTES = 120_000  # Linux takes 128 KiB in one argument.
_REFRESH_SECONDS = 0.25
_STARTUP_SECONDS = 0.3  # A background command that fails within this time is reported at once.
_STRAGGLER_SECONDS = 1  # A child may outlive the shell by this long, as the `tee` in `> >(tee log)` does.
_LAST_OUTPUT_SECONDS = 0.3  # A cancel waits this long for the output so far.
_CARD_CHARACTERS = 4000
_KILLED = {128 + each: signal.strsignal(each) for each in (signal.SIGKILL, signal.SIGTERM, signal.SIGSEGV)}
_ESCAPES = lazy_pattern(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][0-9A-Z])")


class BashArguments(Arguments):
    command: str = Field(min_length=1)
    timeout: float = Field(120, gt=0, le=MAX_TIMEOUT_SECONDS, description="Seconds: 120 by default, at most 3600")
    run_in_background: bool = Field(False, description="For servers and watchers, in place of &. Gives an id for Job")
    sandbox: bool = Field(True, description="Omit, unless a sandbox blocked it")


class JobArguments(Arguments):
    id: str
    stop: bool = False


class CommandResult(Struct, frozen=True):
    """How a command ended."""

    exit_code: int | None  # None if it timed out
    output: str

    @property
    def timed_out(self) -> bool:
        return self.exit_code is None


async def run_command(
    line: str,
    seconds: float,
    context: ToolContext,
    call_id: str | None = None,
    *,
    confinement: Confinement | None = None,
) -> CommandResult:
    """Run a line with no permission check, live on the card of `call_id`. Raises `Failure` if it cannot start."""
    code = None
    sandbox = _sandbox(context, confinement, background=False)
    async with _recording(line, context, confinement), (sandbox or context.workspace.commands).start(line) as running:
        (context.jobs.daemons if call_id else context.jobs.check_daemons).expect_from(running)
        try:
            with anyio.move_on_after(seconds):
                code = await (_wait_on_card(running, line, call_id, context) if call_id else running.wait())
        except anyio.get_cancelled_exc_class():
            if call_id:
                await _keep_output(running, call_id, context)
            raise
        if code is not None:
            await running.linger(_STRAGGLER_SECONDS)
        output = await running.output()
    # This may ask, so it comes after the recording: what the user edits meanwhile is not the command's work.
    if sandbox and (report := await sandbox.settle_new_files(call_id)):
        output = f"{output.rstrip()}\n{report}".lstrip("\n")
    return CommandResult(code, await _for_model(output, line, context, bool(confinement)))


def _recording(line: str, context: ToolContext, confinement: Confinement | None) -> AbstractAsyncContextManager[None]:
    return context.recording(line, only_reads=confinement == "read-only" or only_reads(plain_commands(line) or ()))


def _sandbox(context: ToolContext, confinement: Confinement | None, *, background: bool) -> "SandboxedCommands | None":
    if not (confinement or context.workspace.view):
        return None
    from acp_adapter.tools.sandboxed import SandboxedCommands

    return SandboxedCommands(context, confinement, background=background)


async def _wait_on_card(running: Running, line: str, call_id: str, context: ToolContext) -> int:
    if running.terminal:
        context.host.emit(ToolUpdated(call_id, "in_progress", _card(line, Terminal(running.terminal))))
        return await running.wait()
    shown = ""
    while True:
        with anyio.move_on_after(_REFRESH_SECONDS):
            return await running.wait()
        if shown != (shown := context.without_keys(_plain((await running.output())[-2 * _CARD_CHARACTERS :]))):
            context.host.emit(ToolUpdated(call_id, "in_progress", _card(line, Verbatim(shown[-_CARD_CHARACTERS:]))))
            await context.host.drain()


async def _keep_output(running: Running, call_id: str, context: ToolContext) -> None:
    with anyio.move_on_after(_LAST_OUTPUT_SECONDS, shield=True), suppress(Failure):
        output = await _for_model((await running.output())[-2 * _CARD_CHARACTERS :], "", context)
        context.cut_output[call_id] = output[-_CARD_CHARACTERS:]


async def _prepare_bash(call_id: str, arguments: BashArguments, context: ToolContext) -> Action:
    line = arguments.command
    if "\0" in line or len(line.encode()) > _MAX_COMMAND_BYTES:
        raise ToolError(
            f"command must have no NUL and at most {_MAX_COMMAND_BYTES:,} bytes. Write a script and run that."
        )

    confinements: tuple[Confinement, ...] = ("read-only", "workspace") if arguments.sandbox else ()
    request = AccessRequest("Bash", "command", line, confinements, leaves_sandbox=not arguments.sandbox)

    async def in_foreground() -> Outcome:
        confinement = context.permissions.confinement(request, context)
        finished = await run_command(line, arguments.timeout, context, call_id, confinement=confinement)
        return _outcome(line, finished.output, _ending(finished, arguments.timeout), finished.exit_code != 0, context)

    async def in_background() -> Outcome:
        confinement = context.permissions.confinement(request, context)
        async with _recording(line, context, confinement):
            sandbox = _sandbox(context, confinement, background=True)
            job = context.jobs.start(line, sandbox or context.workspace.commands)
            job.confined = bool(confinement)
            if context.changes:
                context.changes.add_job(job)
            try:
                with anyio.move_on_after(_STARTUP_SECONDS):
                    await job.ended.wait()
                return await _report(job, job.failed, context)
            except anyio.get_cancelled_exc_class():  # Nobody would learn its id, so nobody could stop it.
                job.stop()
                raise

    run = in_background if arguments.run_in_background else in_foreground
    return Action(_card(line), run, (request,))


async def _prepare_job(call_id: str, arguments: JobArguments, context: ToolContext) -> Action:
    job = context.jobs.get(arguments.id)

    async def run() -> Outcome:
        if arguments.stop:
            job.stop()
            await job.ended.wait()
        await job.wait_if_polled()
        return await _report(job, False, context)

    return Action(_card(job.line), run)


async def _report(job: Job, failed: bool, context: ToolContext) -> Outcome:
    state = job.state  # It is read first, so that "exited" never comes with only part of the output.
    output = await _for_model(await job.new_output(), job.line, context, job.confined)
    return _outcome(job.line, output, f"[{job.id}: {state}]", failed, context)


def _ending(finished: CommandResult, timeout: float) -> str:
    if finished.timed_out:
        return f"[Timed out after {timeout:g} s and was killed. Raise timeout, or use run_in_background.]"
    if cause := _KILLED.get(finished.exit_code or 0):
        return f"[Exit code {finished.exit_code}: {cause}]"
    if finished.exit_code:
        return f"[Exit code {finished.exit_code}]"
    return "" if finished.output else "[No output]"


def _outcome(line: str, output: str, ending: str, failed: bool, context: ToolContext) -> Outcome:
    text = "\n".join(filter(None, (context.clip(output, "tail"), ending)))
    return Outcome(content=text, card=_card(line, Verbatim(text[-_CARD_CHARACTERS:])), failed=failed)


def _card(line: str, *content: Display) -> Card:
    return Card(line, "execute", content)


async def _for_model(output: str, line: str, context: ToolContext, confined: bool = False) -> str:
    return await context.without_secrets(_plain(output), line, confined=confined)


def _plain(output: str) -> str:
    """Removes colours and a terminal's line endings, which only cost tokens."""
    return _ESCAPES.sub("", output).replace("\r\n", "\n").rstrip()


BASH = define(
    "Bash",
    "Run a command in a new bash shell in the working directory: cd and variables do not carry over. "
    "There is no stdin, so pass non-interactive flags. Long output keeps its end. "
    "For files, prefer Read, Edit, Glob and Grep.",
    BashArguments,
    _prepare_bash,
    "runs",
)
JOB = define("Job", "Get a background command's state and new output, or stop it.", JobArguments, _prepare_job, "runs")
