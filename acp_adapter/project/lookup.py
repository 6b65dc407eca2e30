"""Keeps the model's lists of skills and profiles short, and gives it a tool to search what they leave out."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from acp_adapter.project.skills import Skill
from acp_adapter.tools.base import Tool

if TYPE_CHECKING:
    from acp_adapter.tools.keyword_search import Described

LOOKUP = "Lookup"
MAX_LIST_BYTES = 10_000
_SHORTEST_DESCRIPTION = 30  # A shorter piece says no more than the name does.
_MAX_RESULTS = 10


class Listing(Struct, frozen=True):
    """A list for the model, of at most `MAX_LIST_BYTES`."""

    text: str
    shortened: bool


def list_for_model(entries: Collection[Described]) -> Listing:
    """Gives the whole list if it fits. Otherwise descriptions are cut, then dropped, and then the last names are."""
    whole = "\n".join(map(_line, entries))
    if len(whole.encode()) <= MAX_LIST_BYTES:
        return Listing(whole, shortened=False)
    advice = f"\nThis list of {len(entries):,} is shortened. Use {LOOKUP} to find one, with its details."
    room = MAX_LIST_BYTES - len(advice)
    share = (room - sum(len(f"- {entry.name}: \n".encode()) for entry in entries)) // len(entries)
    if share >= _SHORTEST_DESCRIPTION:
        text = "\n".join(f"- {entry.name}: {_first_bytes(entry.description, share)}" for entry in entries)
    else:
        text = _first_bytes("".join(f"{entry.name}, " for entry in entries), room).rpartition(", ")[0]
    return Listing(text + advice, shortened=True)


def lookup_tool(entries: Sequence[Described]) -> Tool:
    from acp_adapter.tools.keyword_search import best_matches, search_tool  # Most sessions open without this tool.

    def search(query: str) -> str:
        matches = best_matches(entries, query)
        lines = [_line(entry, "skill " if isinstance(entry, Skill) else "subagent_type ") for entry in matches]
        if len(lines) > _MAX_RESULTS:
            lines[_MAX_RESULTS:] = [f"{len(lines) - _MAX_RESULTS:,} more match. Use other words to see them."]
        return "\n".join(lines)

    description = "Find skills and subagent types by name or keywords. Gives their descriptions, and each skill's file."
    return search_tool(LOOKUP, description, "Look up", search)


def _line(entry: Described, kind: str = "") -> str:
    path = f" ({entry.path})" if isinstance(entry, Skill) else ""
    return f"- {kind}{entry.name}{path}: {entry.description}"


def _first_bytes(text: str, size: int) -> str:
    return text.encode()[:size].decode(errors="ignore")
