"""`acp-adapter run`: one task, through the same session code that an editor uses."""

import os
import select
import sys
from pathlib import Path

import anyio
from msgspec import Struct
from msgspec.structs import asdict

from acp_adapter.costs import report
from acp_adapter.costs.ledger import Tally
from acp_adapter.costs.saving import Saving
from acp_adapter.errors import Failure
from acp_adapter.messages import Spend, Text
from acp_adapter.sessions.commands import ON_EARLIER_TURNS, parse_command
from acp_adapter.sessions.registry import Sessions, Summary, open_sessions
from acp_adapter.sessions.session import Session
from acp_adapter.sessions.setup import Setup
from acp_adapter.settings.source import ConfigSource
from acp_adapter.tasks import on_stop_signal
from acp_adapter.terminal.output import exit_code, print_err, print_json, print_out
from acp_adapter.terminal.run_host import TerminalHost
from acp_adapter.terminal.usage import usage_table
from acp_adapter.text import valid_utf8

_STDIN_FIRST_SECONDS = 3
_STDIN_PAUSE_SECONDS = 10
_STDIN_MAX_MIB = 16


class RunOptions(Struct, frozen=True):
    """The arguments of the command."""

    text: str
    model: str | None
    mode: str | None
    resume: str | None  # the start of a session's id
    continue_latest: bool
    wait_for_stdin: bool
    as_json: bool

    @property
    def continues(self) -> bool:
        return self.continue_latest or self.resume is not None


class _Result(Struct):
    session_id: str | None = None
    status: str = "failed"
    answer: str = ""
    error: str | None = None
    spending: list[Spend] = []
    saving: Saving | None = None


def main(source: ConfigSource, task: RunOptions) -> int:
    try:
        result = anyio.run(_run, source, task, _prompt(task))
    except Failure as failure:
        result = _Result(error=str(failure))
    (_print_json if task.as_json else _print_text)(result)
    return exit_code(result.status)


def _prompt(task: RunOptions) -> tuple[Text, ...]:
    """The task, and then what was piped in."""
    text = _read_stdin(to_the_end=True) if task.text == "-" else valid_utf8(task.text)
    if not text.strip():
        raise Failure("The task is empty. Say what to do.")
    piped = "" if task.text == "-" else _read_stdin(to_the_end=task.wait_for_stdin)
    return (Text(text), Text(f"\n\n<stdin>\n{piped.rstrip()}\n</stdin>")) if piped.strip() else (Text(text),)


def _read_stdin(*, to_the_end: bool) -> str:
    """The text on stdin. Unless `to_the_end`, this skips a terminal, and gives up on a pipe that stays silent.

    Programs that start us often leave a pipe open that they never write to.
    """
    if sys.stdin is None or (sys.stdin.isatty() and not to_the_end):
        return ""
    data = bytearray()
    while True:
        patience = None if to_the_end else _STDIN_PAUSE_SECONDS if data else _STDIN_FIRST_SECONDS
        if not select.select([0], [], [], patience)[0]:
            going_on = "with what has come" if data else "without it"
            print_err(
                f"acp-adapter: stdin was silent for {patience} s, so the task goes on {going_on}. "
                "Pass --stdin to wait for its end, or </dev/null to skip it."
            )
            data += b"\n[The input was still open here, so it may be incomplete.]" if data.strip() else b""
            break
        if not (chunk := os.read(0, 1 << 16)):
            break
        data += chunk
        if len(data) > _STDIN_MAX_MIB << 20:
            raise Failure(f"stdin holds over {_STDIN_MAX_MIB} MiB. Save it in a file, and name the file in the task.")
    return data.decode("utf-8-sig", "replace")


async def _run(source: ConfigSource, task: RunOptions, prompt: tuple[Text, ...]) -> _Result:
    if not task.continues and (command := parse_command(prompt)[0]) in ON_EARLIER_TURNS:
        raise Failure(f"/{command} works on a session's earlier turns. Add --continue, or --resume with its id.")
    result, host = _Result(), TerminalHost()
    async with open_sessions(source) as sessions, anyio.create_task_group() as tasks:
        try:
            session = await _open(sessions, task, host)
            result.session_id = session.id
            tasks.start_soon(on_stop_signal, session.cancel)
            try:
                turn = await session.submit(prompt)
                stop = await turn.wait()
            finally:
                result.spending, result.saving = session.usage(), session.saving()
            result.answer = host.answer
            if not turn.command_failed:
                result.status = "completed" if stop == "end_turn" else stop
            if turn.is_command and not task.continues:  # Otherwise --continue would take this for the latest work.
                await sessions.delete(session.id)
                result.session_id = None
        except Failure as failure:
            result.error = str(failure)
        tasks.cancel_scope.cancel()
    return result


def _earlier_session(sessions: Sessions, task: RunOptions) -> Summary | None:
    if task.resume is not None:  # an empty id, as from an unset variable, must not start a new session
        return sessions.find_by_prefix(valid_utf8(task.resume))
    if not task.continue_latest:
        return None
    if newest_first := sessions.list(valid_utf8(Path.cwd()), None)[0]:
        return newest_first[0]
    raise Failure("No session has worked in this folder. Leave out --continue, or see `acp-adapter sessions --all`.")


async def _open(sessions: Sessions, task: RunOptions, host: TerminalHost) -> Session:
    if stored := _earlier_session(sessions, task):
        if not Path(stored.cwd).is_dir():
            raise Failure(f"This session worked in {stored.cwd}, which no longer exists. Start a new one.")
        setup = Setup(cwd=Path(stored.cwd), extra_directories=stored.extra_directories)
        session = await sessions.reopen(stored.id, setup, lambda _: host)
    else:
        session = await sessions.new(Setup(cwd=Path.cwd()), lambda _: host)
    for option, value in (("model", task.model), ("mode", task.mode)):
        if value is not None:
            try:
                session.set_option(option, value)
            except Failure as failure:
                if not stored:
                    await sessions.delete(session.id)
                raise Failure(f"--{option}: {failure}") from None
    return session


def _print_text(result: _Result) -> None:
    if result.answer:
        print_out(result.answer)
    if result.spending:
        print_err(f"\n{usage_table(result.spending, result.saving)}")
    if result.error:
        print_err(f"acp-adapter: {result.error}")
    elif result.status != "completed":
        print_err(f"acp-adapter: the turn did not complete ({result.status})")
    if result.session_id:
        print_err(f"To continue: acp-adapter run --resume {result.session_id} ...")


def _print_json(result: _Result) -> None:
    usage = [
        {"model": model, "subagent": delegated, "requests": total.requests, "cost_usd": total.cost}
        | {f"{field}_tokens": count for field, count in asdict(total.usage).items()}
        for (model, delegated), total in report.by_model(result.spending).items()
    ]
    fields = {name: value for name, value in asdict(result).items() if name not in ("spending", "saving")}
    print_json(fields | {"cost_usd": Tally(result.spending).cost, "usage": usage})
