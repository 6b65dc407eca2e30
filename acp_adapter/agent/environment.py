"""Tells an agent the date and the state of the repository, in a way that never changes a conversation's prefix.

The system prompt holds the day on which the conversation began, so all the conversations of one day share it. A later
date and the git status come in a note, at most once a day and once after each compaction.
"""

import os
import re
import time
from contextlib import suppress
from pathlib import Path

import anyio

from acp_adapter.agent.history import History
from acp_adapter.errors import Failure
from acp_adapter.text import terminal_text
from acp_adapter.workspace.project import repository_of

_DATE_LINE = re.compile(r"^Date: \d{4}-\d\d-\d\d\Z", re.MULTILINE)
_GIT_SECONDS = 1.0
_STATUS_LINES = 20
_STATUS = ("status", "--porcelain", "--branch", "--no-ahead-behind", "--no-renames", "--ignore-submodules=all")


def with_date(system: str, history: History) -> str:
    stated = _DATE_LINE.search(history.prefix.system)
    return f"{system}\n{stated[0] if stated else _date_line()}"


async def environment_note(history: History, cwd: Path | None) -> str:
    """Empty if the model has been told already. With no `cwd`, git is not asked."""
    today = _date_line()
    if any(note.startswith(today) for note in history.notes):
        return ""
    if cwd and repository_of(Path(os.path.realpath(cwd))):
        return f"{today}\n{await _git_status(cwd)}".rstrip()
    return "" if history.prefix.system.endswith(today) else today


def _date_line() -> str:
    return time.strftime("Date: %Y-%m-%d")


async def _git_status(cwd: Path) -> str:
    """Only the branch if the status is slow to come, and nothing if git is missing or refuses the repository."""
    from acp_adapter.workspace.git.command import Git

    text = ""
    with anyio.move_on_after(2 * _GIT_SECONDS), suppress(Failure):
        git = await Git.open(cwd)
        with anyio.move_on_after(_GIT_SECONDS):
            text = _shortened((await git.run(*_STATUS, "--", ".")).stdout.decode(errors="replace"))
        if not text:
            text = "Git branch: " + (await git.run("branch", "--show-current")).stdout.decode(errors="replace")
    return terminal_text(text).replace("<", r"\x3c")  # A file's name must not be able to close the note's tag.


def _shortened(status: str) -> str:
    branch, *changes = status.splitlines() or [""]
    shown = [line[:200] for line in changes[:_STATUS_LINES]] or ["No changes."]
    if len(changes) > _STATUS_LINES:
        shown.append(f"And {len(changes) - _STATUS_LINES:,} more.")
    return "\n".join(["Git branch and status, as of now, with paths from the repository's root:", branch[:200], *shown])
