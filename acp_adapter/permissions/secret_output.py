"""Keeps the content of secret files out of a command's output.

An allowed command, such as `grep -r`, can open files that it never names. So the output is searched for what the
workspace's secret files hold. This catches slips, base64, hex and URL encoding, but no other disguise.
"""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from acp_adapter.errors import Failure
from acp_adapter.keys import WITHHELD, redact_encoded, redact_keys
from acp_adapter.patterns import lazy_pattern
from acp_adapter.workspace.disk import open_regular

_MAX_FILE_BYTES = 1 << 16

_GREP_LINE = lazy_pattern(r"^([^:\n\0]{1,500}+)(:(?:\d+:)?).+", re.MULTILINE)
_GIT_DIFF = lazy_pattern(
    r'^(diff --(?:git .{1,999} "?\w/|git \S+ |cc "?)([^"\n]+)"?\n)((?:(?!diff --|commit |\n).*\n?)*)', re.MULTILINE
)
_ASSIGNMENT = lazy_pattern(r"(?<!\w)(\w++) *+= *+([^\r\n]+)")
_SECRET_VALUES = (
    lazy_pattern(r"""(?i)(?:key|token|secret|pass|pwd|auth)\w{0,40}["']?[ =:]+["']?(?![/.~$])([^\s"',]+)"""),
    lazy_pattern(r"://[^\s:/]*:([^\s@/]+)@"),  # A password in a URL.
    lazy_pattern(r"""=["']?((?=[\w+-]*\d)[\w+-]{20,})"""),  # A long token, under any name.
    lazy_pattern(r"(?m)^([A-Za-z0-9+/=]{16,})\r?$"),  # A line of a PEM file.
)


def redact_files(output: str, cwd: Path, secret_files: Iterable[str], is_hidden: Callable[[str], bool]) -> str:
    """Withholds a hidden file's lines in the output of grep and git, and the values in the hidden `secret_files`."""

    @cache
    def names_hidden_file(name: str) -> bool:
        path = os.path.join(cwd, name)
        return os.path.isfile(path) and is_hidden(path)

    output = _GREP_LINE.sub(
        lambda line: line[1] + line[2] + WITHHELD if names_hidden_file(line[1]) else line[0], output
    )
    # Git's history can hold a secret file that is no longer on the disk.
    output = _GIT_DIFF.sub(lambda diff: f"{diff[1]}{WITHHELD}\n" if is_hidden(str(cwd / diff[2])) else diff[0], output)
    contents = [_read(path).strip() for path in secret_files if is_hidden(path)]
    if not (content := "\n".join(contents)):
        return output
    # A short value, such as "true", is withheld only after its own name.
    assignments = {(name, value.rstrip()) for name, value in _ASSIGNMENT.findall(content)}
    output = _ASSIGNMENT.sub(
        lambda found: f"{found[1]}={WITHHELD}" if (found[1], found[2].rstrip()) in assignments else found[0], output
    )
    values = {value for pattern in _SECRET_VALUES for value in pattern.findall(content)}
    return redact_encoded(redact_keys(output, values), {*values, *contents})


def _read(path: str) -> str:
    with suppress(OSError, Failure), open_regular(Path(path)) as file:
        return file.read(_MAX_FILE_BYTES).decode(errors="replace")
    return ""
