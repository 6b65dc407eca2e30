"""Cuts a tool's output to fit the model's window, and saves the whole in a file."""

import os
import re
from pathlib import Path
from typing import Literal

_MAX_SAVED_CHARACTERS = 16 << 20  # in one file
_MAX_SAVED_BYTES = 64 << 20  # in one session


def clip(text: str, limit: int, scratch: Path, keep: Literal["head", "tail"] = "head") -> str:
    """Gives at most about `limit` characters, with a note that says where the whole was saved."""
    if len(text) <= limit:
        return text
    whole = _wrap(text[:_MAX_SAVED_CHARACTERS] if keep == "head" else text[-_MAX_SAVED_CHARACTERS:], limit // 2)
    try:
        rest = f"Read or Grep {_save(whole, scratch)} for the rest"
    except OSError as error:
        rest = f"The rest could not be saved: {error.strerror}"
    room = max(limit - len(rest) - 100, limit // 2)
    if keep == "tail":
        return f"[Cut: only the last {room:,} of {len(text):,} characters follow. {rest}.]\n{text[-room:]}"
    line = whole.count("\n", 0, room) + 1
    return f"{text[:room]}\n[Cut in line {line}, after {room:,} of {len(text):,} characters. {rest}.]"


def _wrap(text: str, width: int) -> str:
    """Break lines that are too long for Read to show whole."""
    return re.sub(
        rf"(?m)^.{{{width + 1},}}",
        lambda line: "\n".join(line[0][start : start + width] for start in range(0, len(line[0]), width)),
        text,
    )


def _save(text: str, scratch: Path) -> Path:
    scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = scratch / f"output-{os.urandom(4).hex()}.txt"
    path.write_bytes(text.encode(errors="replace"))
    _delete_oldest(scratch)
    return path


def _delete_oldest(scratch: Path) -> None:
    total = 0
    saved = [(path.stat(), path) for path in scratch.glob("output-*.txt")]
    for status, path in sorted(saved, key=lambda entry: -entry[0].st_mtime_ns):
        total += status.st_size
        if total > _MAX_SAVED_BYTES:
            path.unlink(missing_ok=True)
