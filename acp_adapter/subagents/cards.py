"""What the user sees of a delegation: who runs what, how far it is, and what it has cost."""

from collections import Counter
from collections.abc import Iterable, Sequence

from acp_adapter.events import Card, Display, SubagentLink, Verbatim, as_markdown
from acp_adapter.messages import Text
from acp_adapter.subagents.results import cost_of, model_of, status_of
from acp_adapter.subagents.run import SubagentRun
from acp_adapter.subagents.specs import SubagentSpec

_LINE = 120


def opening_card(description: str, orders: Sequence[SubagentSpec]) -> Card:
    """Before anything runs. It lists the commands that a yes would allow."""
    commands = dict.fromkeys(request.target for order in orders for request in order.access_requests)
    title = _title(description, (order.picks[0].record().target for order in orders))
    content = (Text("This also runs:"), Verbatim("\n".join(commands))) if commands else ()
    return Card(title, "execute" if commands else "other", content)


def agent_card(description: str, members: Sequence[SubagentRun]) -> Card:
    [member] = members
    facts = f"effort {member.watch.subject.effort or 'off'} · {_spent(members)}"
    content: list[Display] = [Text(f"{_state(member)}\n\n{as_markdown(facts)}"), SubagentLink(member.order.agent_id)]
    if member.ended and member.answer:
        content.append(Verbatim(member.answer))
    return Card(_title(description, [model_of(member)]), content=tuple(content))


def swarm_card(description: str, members: Sequence[SubagentRun]) -> Card:
    counts = Counter(map(status_of, members))
    short = sum(member.ended is not None for member in members) - counts["completed"]
    score = f"{counts['completed']}/{len(members)}" + (f", {short} did not complete" if short else "")
    progress = ", ".join(f"{count} {status}" for status, count in counts.items())
    rows = [f"**{progress}** · {as_markdown(_spent(members))}\n", *map(_row, members)]
    title = f"{_title(description, map(model_of, members))} {score}"
    return Card(title, content=(Text("\n".join(rows)),))


def _title(description: str, models: Iterable[str]) -> str:
    return f"{description} ({', '.join(dict.fromkeys(models))})"


def _row(member: SubagentRun) -> str:
    who = f"{member.order.title} ({model_of(member)}, effort {member.watch.subject.effort or 'off'})"
    return f"- {as_markdown(who)}: {_state(member)} · {as_markdown(_spent([member]))}"


def _state(member: SubagentRun) -> str:
    if member.ended is None:
        return as_markdown(member.watch.activity[:_LINE])
    cause = member.ended.cause and f": {as_markdown(member.ended.cause[: 2 * _LINE])}"
    return f"**{member.ended.status}**{cause}"


def _spent(members: Sequence[SubagentRun]) -> str:
    return f"{sum(member.account.usage.total for member in members):,} tokens · cost {cost_of(members)}"
