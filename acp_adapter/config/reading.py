"""Reads the config file and parses its TOML, with limits on size and depth."""

import os
import re
import tomllib
from pathlib import Path

from acp_adapter.config.problems import ConfigInvalid, Problem
from acp_adapter.jsontext import Json, deeper_than

MAX_BYTES = 2**20
MAX_DEPTH = 64

_LONG_KEY = rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{MAX_DEPTH}}}"""
_TYPOGRAPHY = "[\u2018\u2019\u201c\u201d\u00a0]"


def whole_file_fault(path: Path, message: str) -> ConfigInvalid:
    return ConfigInvalid(path, [Problem("", message)])


def read_bytes(path: Path) -> bytes | None:
    """None if there is no such file. Reads just past the limit, for `parse_toml` to refuse."""
    try:
        if path.is_file():
            with path.open("rb") as file:
                # A read with a limit first sets that much memory aside, and a fresh file is read for each request.
                return file.read(MAX_BYTES + 1 if os.fstat(file.fileno()).st_size > MAX_BYTES else -1)
        if path.exists():
            raise whole_file_fault(path, "the config is not a regular file")
    except OSError as error:
        raise whole_file_fault(path, f"the file cannot be read: {error.strerror}") from None
    return None


def parse_toml(content: bytes, path: Path) -> Json:
    if len(content) > MAX_BYTES:
        raise whole_file_fault(path, "the file is over the limit of 1 MiB")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise whole_file_fault(path, f"the file is not UTF-8 (at line {line}); save it as UTF-8") from None
    try:
        return _load_with_depth_limit(text)
    except ValueError as error:
        raise whole_file_fault(path, _bad_toml(str(error), text)) from None
    except RecursionError:
        raise whole_file_fault(path, "bad TOML: it is nested too deeply") from None


def _load_with_depth_limit(text: str) -> Json:
    """Raises RecursionError if it is too deep. Long dotted keys are caught first, as they parse in quadratic time."""
    if re.search(_LONG_KEY, text) or deeper_than(MAX_DEPTH, data := tomllib.loads(text)):
        raise RecursionError
    return data


def _bad_toml(cause: str, text: str) -> str:
    """The parser's message, always with a line number. The line itself is never quoted: it may hold a key."""
    lines = text.split("\n")
    cause = cause.replace("at end of document", f"at line {len(lines)}, the end of the file")
    place = re.search(r"\(at line (\d+)", cause)
    pasted = place and re.search(_TYPOGRAPHY, lines[int(place[1]) - 1])
    return f"bad TOML: {cause}" + ("; retype that line's curly quotes or no-break spaces" if pasted else "")
