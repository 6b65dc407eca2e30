"""Ranks named things, such as skills or MCP tools, by how well they match a few keywords."""

from collections.abc import Iterable
from typing import Protocol, TypeVar


class Described(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def description(self) -> str: ...


D = TypeVar("D", bound=Described)


def best_matches(entries: Iterable[D], query: str) -> list[D]:
    """The entries that match any word, best first."""
    words = query.casefold().replace(",", " ").split()[:20]

    def score(entry: D) -> int:
        name, description = entry.name.casefold(), entry.description.casefold()
        return sum(100 * (word == name) + 3 * (word in name) + (word in description) for word in words)

    return sorted(filter(score, entries), key=score, reverse=True)
