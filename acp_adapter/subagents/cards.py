"""What the user sees of a delegation: who runs what, how far it is, and what it has cost."""

from collections import Counter
from collections.abc import Iterable, Sequence

from acp_adapter.events import Card, Display, SubagentLink, Verbatim, as_markdown
from acp_adapter.messages import Text
from acp_adapter.subagents.member import Member
from acp_adapter.subagents.results import cost_of, describe_route
from acp_adapter.subagents.specs import SubagentSpec

_LINE_LENGTH = 120


def opening_card(description: str, specs: Sequence[SubagentSpec]) -> Card:
    """The card before anything runs, which lists the commands that allowing the call also allows."""
    commands = dict.fromkeys(request.target for spec in specs for request in spec.access_requests)
    title = _title(description, (spec.selections[0].record().target for spec in specs))
    content = (Text("This also runs:"), Verbatim("\n".join(commands))) if commands else ()
    return Card(title, "execute" if commands else "other", content)


def agent_card(description: str, members: Sequence[Member]) -> Card:
    [member] = members
    facts = f"effort {member.effort} · {_spent(members)}"
    text = "\n\n".join(filter(None, [_state(member), as_markdown(facts), as_markdown(describe_route(member))]))
    content: list[Display] = [Text(text), SubagentLink(member.spec.agent_id)]
    if member.ended and member.answer:
        content.append(Verbatim(member.answer))
    return Card(_title(description, [member.model]), content=tuple(content))


def swarm_card(description: str, members: Sequence[Member]) -> Card:
    counts = Counter(member.status for member in members)
    unfinished = sum(member.ended is not None for member in members) - counts["completed"]
    score = f"{counts['completed']}/{len(members)}" + (f", {unfinished} did not complete" if unfinished else "")
    progress = ", ".join(f"{count} {status}" for status, count in counts.items())
    rows = [f"**{progress}** · {as_markdown(_spent(members))}\n", *map(_row, members)]
    title = f"{_title(description, (member.model for member in members))} {score}"
    return Card(title, content=(Text("\n".join(rows)),))


def _title(description: str, models: Iterable[str]) -> str:
    return f"{description} ({', '.join(dict.fromkeys(models))})"


def _row(member: Member) -> str:
    who = f"{member.spec.title} ({member.model}, effort {member.effort})"
    facts = " · ".join(filter(None, [_spent([member]), describe_route(member)]))
    return f"- {as_markdown(who)}: {_state(member)} · {as_markdown(facts)}"


def _state(member: Member) -> str:
    if member.ended is None:
        return as_markdown(member.monitor.activity[:_LINE_LENGTH])
    cause = member.ended.cause and f": {as_markdown(member.ended.cause[: 2 * _LINE_LENGTH])}"
    return f"**{member.ended.status}**{cause}"


def _spent(members: Sequence[Member]) -> str:
    return f"{sum(member.account.usage.total for member in members):,} tokens · cost {cost_of(members)}"
