"""What the user sees of a delegation: who runs what, how far it is, and what it has cost."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from acp_adapter.events import Card, Display, SubagentLink, Verbatim
from acp_adapter.messages import Text
from acp_adapter.subagents.member import Member
from acp_adapter.subagents.results import cost_of, describe_route
from acp_adapter.subagents.specs import SubagentSpec
from acp_adapter.text import as_markdown, as_title

_LINE_LENGTH = 120
_TASK_LENGTH = 500
_LINK_OR_TAG = re.compile(r"(?<=\])(?=[(\[])|(?<=<)(?=[\w/!?])")
_FENCE = re.compile(r"\s*(`{3,}(?=[^`]*$)|~{3,})")
# The first group stays as it is. A code span with a bar does not count, since a table would cut it in two.
_INLINE = re.compile(
    r"""( \\[!-/:-@\[-`{-~] | (`++)(?:[^`|]++|(?!\2(?!`))`++){1,50}+\2(?!`) )
      | `+ | ~{3,} | [<\[$@] | :(?=//) | (?<=www)\.""",
    re.VERBOSE | re.IGNORECASE,
)


def opening_card(description: str, specs: Sequence[SubagentSpec]) -> Card:
    """The card before anything runs, which lists the commands that allowing the call also allows."""
    commands = dict.fromkeys(request.target for spec in specs for request in spec.access_requests)
    title = _title(_who(description, (spec.selections[0].target.name for spec in specs)))
    content = (Text("This also runs:"), Verbatim("\n".join(commands))) if commands else ()
    return Card(title, "execute" if commands else "other", (Text(_task(specs)), *content))


def agent_card(description: str, members: Sequence[Member]) -> Card:
    [member] = members
    facts = [f"effort {member.effort} · {_spent(members)}", describe_route(member)]
    text = "\n\n".join(filter(None, [_state(member), *map(as_markdown, facts), _task([member.spec])]))
    content: list[Display] = [Text(text), SubagentLink(member.spec.agent_id)]
    if member.ended:
        content += as_prose(member.answer)
    state = _verdict(member) if member.ended else as_title(member.monitor.activity)
    return Card(_title(_who(description, [_path(member)]), state, _cost(members)), content=tuple(content))


def swarm_card(description: str, members: Sequence[Member]) -> Card:
    counts = Counter(member.status for member in members)
    tallies = {
        "did not complete": sum(member.ended is not None for member in members) - counts["completed"],
        "passed the check": sum(member.passed_check for member in members),
        "changed nothing": sum(member.changed_nothing for member in members),
        "changed tests": sum(bool(member.changed_tests) for member in members),
    }
    score = [f"{counts['completed']}/{len(members)}", *(f"{n} {what}" for what, n in tallies.items() if n)]
    busy = next((member for member in members if member.status == "running"), None)
    activity = f"{counts['running']} running: {as_title(busy.monitor.activity, 40)}" if busy else ""
    who = _who(description, (model for member in members for model in member.models))
    progress = ", ".join(f"{count} {status}" for status, count in counts.items())
    rows = [f"**{progress}** · {as_markdown(_spent(members))}\n", *map(_row, members)]
    text = "\n".join([*rows, "", _task([member.spec for member in members])])
    return Card(_title(f"{who} {', '.join(score)}", activity, _cost(members)), content=(Text(text),))


def _who(description: str, models: Iterable[str]) -> str:
    return f"{description} ({', '.join(dict.fromkeys(models))})"


def _path(member: Member) -> str:
    return " → ".join(member.models)


def _title(*parts: str) -> str:
    """A collapsed card shows only this. Some editors read it as Markdown and some do not, so spaces break its links."""
    return _LINK_OR_TAG.sub(" ", " · ".join(filter(None, parts)))


def _task(specs: Sequence[SubagentSpec]) -> str:
    return f"{'First task' if len(specs) > 1 else 'Task'}: {as_markdown(as_title(specs[0].prompt, _TASK_LENGTH))}"


def _verdict(member: Member) -> str:
    last = member.attempts[-1].verdict if member.attempts and member.spec.verify else ""
    remarks = {
        f"check {last}": last in ("passed", "failed", "could not start"),
        "changed nothing": member.changed_nothing,
        "changed tests": member.changed_tests,
    }
    return ", ".join([member.status, *(remark for remark, applies in remarks.items() if applies)])


def _cost(members: Sequence[Member]) -> str:
    cost = cost_of(members)
    return "cost unknown" if cost == "unknown" else cost


def _row(member: Member) -> str:
    who = f"{member.spec.title} ({_path(member)}, effort {member.effort})"
    facts = " · ".join(filter(None, [_spent([member]), describe_route(member)]))
    return f"- {as_markdown(who)}: {_state(member)} · {as_markdown(facts)}"


def _state(member: Member) -> str:
    if member.ended is None:
        return as_markdown(member.monitor.activity[:_LINE_LENGTH])
    cause = member.ended.cause and f": {as_markdown(member.ended.cause[: 2 * _LINE_LENGTH])}"
    return f"**{_verdict(member)}**{cause}"


def _spent(members: Sequence[Member]) -> str:
    return f"{sum(member.account.usage.total for member in members):,} tokens · cost {cost_of(members)}"


def as_prose(markdown: str) -> Iterator[Text | Verbatim]:
    """A model's Markdown, with nothing in it that an editor would load or run.

    Headings, lists, tables, emphasis and code keep their look. Links, images and HTML show as they were typed.
    """
    lines = iter(markdown.splitlines())
    prose: list[str] = []
    for line in lines:
        if fence := _FENCE.match(line):
            yield from _paragraphs(prose)
            prose = []
            yield Verbatim("\n".join(_until_closed(lines, fence[1])))
        else:
            prose.append(_INLINE.sub(_escaped, line))
    yield from _paragraphs(prose)


def _escaped(match: re.Match[str]) -> str:
    return match[1] or "".join(f"\\{character}" for character in match[0])


def _paragraphs(lines: list[str]) -> Iterator[Text]:
    if text := "\n".join(lines).strip():
        yield Text(text)


def _until_closed(lines: Iterator[str], fence: str) -> Iterator[str]:
    for line in lines:
        if line.strip().startswith(fence) and not line.strip().strip(fence[0]):
            return
        yield line
