"""How the commands print and exit. All that they print goes through here, so no text can send escape sequences.

Output to a pipe is escaped too, since a pipe often ends on a terminal.
"""

import re
import sys

from acp_adapter.jsontext import Json, dumps
from acp_adapter.text import terminal_text


def print_out(text: str = "") -> None:
    print(terminal_text(text), flush=True)


def print_err(text: str = "", end: str = "\n") -> None:
    print(terminal_text(text), end=end, file=sys.stderr, flush=True)


def print_json(value: Json) -> None:
    """Print one line of JSON. JSON allows DEL and the C1 controls unescaped, but terminals obey them."""
    line = re.sub(r"[\x7f-\x9f]", lambda match: f"\\u{ord(match[0]):04x}", dumps(value).decode())
    sys.stdout.buffer.write(line.encode() + b"\n")


def exit_code(status: str) -> int:
    return {"completed": 0, "cancelled": 130}.get(status, 1)
