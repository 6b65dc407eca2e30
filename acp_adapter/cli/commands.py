"""Starts the front end that the arguments name. Only that one is imported."""

import gc
import sys
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace

from acp_adapter.cli.log import start_log
from acp_adapter.config.home import journal_folder
from acp_adapter.errors import Failure
from acp_adapter.settings.source import ConfigSource
from acp_adapter.text import terminal_text

_HINT = "acp-adapter is waiting for an editor on stdio. In a terminal, try `acp-adapter setup` or `acp-adapter --help`."


def run(words: list[str]) -> int:
    args = _parse(words)
    try:
        source = ConfigSource(args.config, stand_in=getattr(args, "model", None))
        start_log(source)
        front_end = _front_end(args, source)
        start_collecting()
        try:
            return front_end()
        finally:
            sys.stdout.flush()
    except BrokenPipeError:  # as after `| head`
        return 141
    except (Failure, OSError) as failure:
        print(f"acp-adapter: {terminal_text(str(failure))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def start_collecting() -> None:
    """Freeze what start-up has made, and collect from here on, less often than Python does by default.

    What we import is many objects and no garbage, so the collector need not search it. Nothing is frozen later: a
    frozen session would stay in memory, with all its history, after it was closed.
    """
    gc.freeze()
    gc.set_threshold(30_000)  # The first collection comes after the first prompt's imports.
    gc.callbacks.append(lambda *_: gc.set_threshold(10_000, 1, 2))  # Old garbage then waits no longer than usual.
    gc.enable()


def _parse(words: list[str]) -> SimpleNamespace:
    if not words:  # This is how editors start us, and they need not wait for a parser.
        return SimpleNamespace(command=None, config=None)
    from acp_adapter.cli.arguments import parse_command_line

    return parse_command_line(words)


def _front_end(args: SimpleNamespace, source: ConfigSource) -> Callable[[], int]:
    match args.command:
        case "run":
            from acp_adapter.terminal import run

            task = run.RunOptions(args.task, args.model, args.mode, args.resume, args.latest, args.stdin, args.json)
            return partial(run.main, source, task)
        case "sessions":
            from acp_adapter.terminal import sessions

            return partial(sessions.main, source, everywhere=args.all, as_json=args.json)
        case "usage":
            from acp_adapter.terminal import usage

            return partial(usage.main, source, args.days, args.json)
        case "trial":
            from acp_adapter.terminal import trial
            from acp_adapter.trial.plan import TrialOptions

            request = TrialOptions(args.verify, args.commits, args.models.replace(",", " ").split(), args.budget)
            return partial(trial.main, source, request, ask=not args.yes, as_json=args.json)
        case "setup":
            from acp_adapter.terminal import setup

            return partial(setup.main, source)
        case "check":
            from acp_adapter.terminal import check

            return partial(check.main, source, args.live)
        case "mcp":
            from acp_adapter.terminal import mcp

            if args.action == "logout":
                return partial(mcp.logout, source, args.name)
            return partial(mcp.login, source, args.name, open_browser=not args.no_open)
        case "web":
            from acp_adapter.web import server as web

            return partial(web.main, source, args.port, not args.no_open)
        case _:
            if sys.stdin.isatty():
                print(_HINT, file=sys.stderr)
            from acp_adapter.workspace.machine import Machine

            machine = Machine(journal_folder())  # A session's modes need its probe, which runs during the imports.
            from acp_adapter.acp import server

            return partial(server.main, source, machine)
