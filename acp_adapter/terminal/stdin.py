"""Reads what is piped to `run`."""

import os
import select
import sys

from acp_adapter.errors import Failure
from acp_adapter.terminal.output import print_err

_FIRST_SECONDS = 3
_PAUSE_SECONDS = 10
_MAX_MIB = 16


def read_stdin(*, to_the_end: bool) -> str:
    """The text on stdin. Unless `to_the_end`, this skips a terminal, and gives up on a pipe that stays silent.

    Programs that start us often leave a pipe open that they never write to.
    """
    if sys.stdin is None or (sys.stdin.isatty() and not to_the_end):
        return ""
    data = bytearray()
    while True:
        patience = None if to_the_end else _PAUSE_SECONDS if data else _FIRST_SECONDS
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
        if len(data) > _MAX_MIB << 20:
            raise Failure(f"stdin holds over {_MAX_MIB} MiB. Save it in a file, and name the file in the task.")
    return data.decode("utf-8-sig", "replace")
