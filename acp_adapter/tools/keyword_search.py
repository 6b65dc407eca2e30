"""Makes the tools that search named things, such as skills or MCP tools, by keywords."""

from collections.abc import Callable, Iterable
from typing import Protocol, TypeVar

from acp_adapter.events import Card
from acp_adapter.tools.arguments import Arguments, define
from acp_adapter.tools.base import Action, Outcome, Tool, ToolContext


class Described(Protocol):
    """Anything that has a name and a description."""

    @property
    def name(self) -> str: ...

    @property
    def description(self) -> str: ...


D = TypeVar("D", bound=Described)


class QueryArguments(Arguments):
    query: str


def search_tool(name: str, description: str, title: str, search: Callable[[str], str]) -> Tool:
    """`search` gives the text for a query, which is empty if nothing matches. `title` goes before the query."""

    async def prepare(call_id: str, arguments: QueryArguments, context: ToolContext) -> Action:
        async def run() -> Outcome:
            found = search(arguments.query)
            return Outcome(content=context.clip(found) or "Nothing matches. Try other or shorter words.")

        return Action(Card(f"{title} {arguments.query[:100]}", "search"), run)

    return define(name, description, QueryArguments, prepare, "reads")


def best_matches(entries: Iterable[D], query: str) -> list[D]:
    """The entries that match any word, best first."""
    words = query.casefold().replace(",", " ").split()[:20]

    def score(entry: D) -> int:
        name, description = entry.name.casefold(), entry.description.casefold()
        return sum(100 * (word == name) + 3 * (word in name) + (word in description) for word in words)

    return sorted(filter(score, entries), key=score, reverse=True)
