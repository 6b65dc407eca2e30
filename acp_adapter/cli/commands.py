"""Starting the chosen front end. Each is imported only when it is the one."""

import gc
import sys
from argparse import Namespace
from collections.abc import Callable
from functools import partial

from acp_adapter.cli import arguments
from acp_adapter.cli.log import keep_log
from acp_adapter.config.problems import printable
from acp_adapter.errors import Failure
from acp_adapter.settings.source import ConfigSource

_HINT = "acp-adapter is waiting for an editor on stdio. In a terminal, try `acp-adapter setup` or `acp-adapter --help`."


def run(words: list[str]) -> int:
    given = arguments.parse(words)
    try:
        source = ConfigSource(given.config, stand_in=getattr(given, "model", None))
        keep_log(source)
        front_end = _front_end(given, source)
        gc.freeze()
        gc.enable()
        try:
            return front_end()
        finally:
            sys.stdout.flush()
    except BrokenPipeError:  # as after `| head`
        return 141
    except (Failure, OSError) as failure:
        print(f"acp-adapter: {printable(str(failure))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _front_end(given: Namespace, source: ConfigSource) -> Callable[[], int]:
    match given.command:
        case "run":
            from acp_adapter.terminal import run

            return partial(run.main, source, run.Task(given.task, given.model, given.mode, given.resume, given.json))
        case "setup":
            from acp_adapter.terminal import setup

            return partial(setup.main, source)
        case "check":
            from acp_adapter.terminal import check

            return partial(check.main, source, given.live)
        case "web":
            from acp_adapter.web import server as web

            return partial(web.main, source, given.port, not given.no_open)
        case _:
            if sys.stdin.isatty():
                print(_HINT, file=sys.stderr)
            from acp_adapter.acp import server

            return partial(server.main, source)
