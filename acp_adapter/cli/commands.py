"""Parses the arguments and starts a front end. Only the chosen one is imported."""

import gc
import sys
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

from acp_adapter import __version__
from acp_adapter.cli.log import start_log
from acp_adapter.errors import Failure
from acp_adapter.settings.source import ConfigSource
from acp_adapter.text import escape_controls

_HINT = "acp-adapter is waiting for an editor on stdio. In a terminal, try `acp-adapter setup` or `acp-adapter --help`."


def run(words: list[str]) -> int:
    args = _parse(words) if words else Namespace(command=None, config=None)  # An editor need not wait for a parser.
    try:
        source = ConfigSource(args.config, stand_in=getattr(args, "model", None))
        start_log(source)
        front_end = _front_end(args, source)
        gc.freeze()
        gc.enable()
        try:
            return front_end()
        finally:
            sys.stdout.flush()
    except BrokenPipeError:  # as after `| head`
        return 141
    except (Failure, OSError) as failure:
        print(f"acp-adapter: {escape_controls(str(failure))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _parse(words: list[str]) -> Namespace:
    common = ArgumentParser(add_help=False)
    # Suppressed, so that a command's default does not undo an option given before the command.
    common.add_argument("--config", type=Path, default=SUPPRESS, metavar="FILE", help="use this config.toml")
    common.add_argument("--version", action="version", version=f"acp-adapter {__version__}")
    parser = ArgumentParser(
        "acp-adapter",
        description="A coding agent with a pool of models. With no command, it serves ACP on stdio.",
        parents=[common],
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, summary: str) -> ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, parents=[common])

    run = command("run", "do one task, with no editor")
    run.add_argument("task", help="what to do; piped input is sent with it, and - reads the task itself from stdin")
    run.add_argument("--stdin", action="store_true", help="wait for the end of stdin, however long it is silent")
    run.add_argument("--model", help="the main model: an alias or provider:model")
    run.add_argument(
        "--mode", choices=("default", "accept-edits", "sandboxed", "plan", "yolo"), help="the permission mode"
    )
    earlier = run.add_mutually_exclusive_group()
    earlier.add_argument(
        "-c", "--continue", dest="latest", action="store_true", help="continue this folder's latest session"
    )
    earlier.add_argument("--resume", metavar="ID", help="continue this session; the start of its id is enough")
    run.add_argument("--json", action="store_true", help="print the outcome as one JSON object")
    sessions = command("sessions", "list this folder's sessions, newest first")
    sessions.add_argument("--all", action="store_true", help="list those of every folder")
    sessions.add_argument("--json", action="store_true", help="print them as one JSON object")
    usage = command("usage", "show what all sessions spent, and which models paid")
    usage.add_argument("--days", type=_positive(int, 3660), default=30, help="how many days to cover (default: 30)")
    usage.add_argument("--json", action="store_true", help="print it as one JSON object")
    trial = command("trial", "measure the pool's models on this project's recent commits")
    trial.add_argument("--verify", required=True, metavar="COMMAND", help="runs the tests")
    trial.add_argument("--commits", type=_positive(int, 100), default=5, metavar="N", help="how many (default: 5)")
    trial.add_argument("--models", default="", metavar="A,B", help="only these (default: the pool and the main model)")
    trial.add_argument("--budget", type=_positive(float, 10_000), default=2.0, metavar="USD", help="(default: 2)")
    trial.add_argument("--yes", action="store_true", help="do not ask before starting")
    trial.add_argument("--json", action="store_true", help="print the results as one JSON object")
    command("setup", "choose a provider, a key, a main model and a pool")
    check = command("check", "validate the config and show the pool")
    check.add_argument("--live", action="store_true", help="also test that each model calls a tool")
    mcp = command("mcp", "sign in to a hosted MCP server, or out of it")
    mcp.add_argument("action", choices=("login", "logout"))
    mcp.add_argument("name", help="its name in the config, or the URL of one that your editor supplies")
    mcp.add_argument("--no-open", action="store_true", help="only print the URL to sign in at")
    web = command("web", "open the settings page")
    web.add_argument("--port", type=int, default=0, help="0, the default, picks a free one")
    web.add_argument("--no-open", action="store_true", help="only print the URL")
    return parser.parse_args(words, Namespace(config=None))


def _positive(kind: type[float], most: int) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < (value := kind(text)) <= most:
            raise ArgumentTypeError(f"must be above 0, and at most {most}")
        return value

    return number


def _front_end(args: Namespace, source: ConfigSource) -> Callable[[], int]:
    match args.command:
        case "run":
            from acp_adapter.terminal import run

            task = run.Task(args.task, args.model, args.mode, args.resume, args.latest, args.stdin, args.json)
            return partial(run.main, source, task)
        case "sessions":
            from acp_adapter.terminal import sessions

            return partial(sessions.main, source, everywhere=args.all, as_json=args.json)
        case "usage":
            from acp_adapter.terminal import usage

            return partial(usage.main, source, args.days, args.json)
        case "trial":
            from acp_adapter.terminal import trial
            from acp_adapter.trial.plan import Request

            request = Request(args.verify, args.commits, args.models.replace(",", " ").split(), args.budget)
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
            from acp_adapter.acp import server

            return partial(server.main, source)
