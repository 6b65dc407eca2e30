"""`acp-adapter sessions`: lists the stored sessions, newest first."""

import time
from pathlib import Path

import anyio

from acp_adapter.sessions.registry import Summary, open_sessions
from acp_adapter.settings.source import ConfigSource
from acp_adapter.terminal.output import print_err, print_json, print_out
from acp_adapter.text import escape_controls, valid_utf8

_SHORT_ID = 8


def main(source: ConfigSource, *, everywhere: bool, as_json: bool) -> int:
    found = anyio.run(_find, source, None if everywhere else valid_utf8(Path.cwd()))
    if as_json:
        entries = [{"session_id": s.id, "title": s.title, "cwd": s.cwd, "updated_at": s.updated_at} for s in found]
        print_json({"sessions": entries})
    elif found:
        print_out("\n".join(_line(summary, with_folder=everywhere) for summary in found))
    else:
        print_err("There are no sessions yet." if everywhere else "No session has worked in this folder. Try --all.")
    return 0


async def _find(source: ConfigSource, cwd: str | None) -> list[Summary]:
    async with open_sessions(source) as sessions:
        found, cursor = sessions.list(cwd, None)
        while cursor:
            page, cursor = sessions.list(cwd, cursor)
            found += page
    return found


def _line(summary: Summary, *, with_folder: bool) -> str:
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(summary.updated))
    folder = [summary.cwd] if with_folder else []
    return escape_controls("  ".join([summary.id[:_SHORT_ID], when, *folder, summary.title or "(no title)"]))
