"""Declares the commands and their options."""

from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import get_args

from acp_adapter import __version__
from acp_adapter.config.schema import Mode


def parse_command_line(words: list[str]) -> SimpleNamespace:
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
    run.add_argument("--mode", choices=get_args(Mode), help="the permission mode")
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
    return parser.parse_args(words, SimpleNamespace(config=None))


def _positive(kind: type[float], most: int) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < (value := kind(text)) <= most:
            raise ArgumentTypeError(f"must be above 0, and at most {most}")
        return value

    return number
