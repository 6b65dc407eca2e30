"""Replacing a long history with a summary, so that the work can go on."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from pathlib import Path

from acp_adapter.agent.history import BYTES_PER_TOKEN, History
from acp_adapter.agent.records import CompactionRecord
from acp_adapter.errors import Failure
from acp_adapter.jsontext import dumps
from acp_adapter.messages import AssistantMessage, Image, Message, Prompt, Text, UserMessage, text_of
from acp_adapter.providers.binding import Binding
from acp_adapter.tools.output import clip

_SYSTEM = """\
You are given the transcript of a coding agent's work. Write the summary that will replace it, from which the agent \
must be able to carry on without repeating anything. Cover: the task in hand and the user's constraints; what is done, \
with the files changed; facts learned, with exact paths, names, commands and errors; ids of subagents and jobs still \
needed; what remains, starting with the very next step. Write only the summary."""
_ENTRY_BYTES = 3000
_LEAST_FREE = 200


def free_window(history: History, binding: Binding) -> int:
    """The tokens that the prefix leaves for the conversation."""
    if (free := binding.window - history.prefix_tokens) < _LEAST_FREE:
        raise Failure(
            f"The instructions and {len(history.prefix.tools)} tools take about {history.prefix_tokens:,} tokens, and "
            f"{binding.name}'s window is {binding.window:,}. Use fewer MCP servers or a shorter AGENTS.md, "
            "or a model with a larger max_context_size."
        )
    return free


def is_full(history: History, binding: Binding) -> bool:
    room_to_answer = min(max(binding.max_output or 0, binding.window // 6), binding.window // 2)
    # Where the prefix is what fills the window, a summary of a short conversation would gain nothing.
    worth_it = history.tokens - history.prefix_tokens > free_window(history, binding) // 2
    return worth_it and history.tokens > binding.window - room_to_answer


async def compact(
    history: History, window: int, scratch: Path, ask: Callable[[Prompt], Awaitable[str]]
) -> CompactionRecord:
    """The result is one user message, which is valid for every model and holds no thinking.

    Half the window at most goes to the summariser, and less than that comes out.
    """
    room = window * BYTES_PER_TOKEN
    past, waiting = list(history.messages), [(text_of(each.content), each.content) for each in history.waiting]
    requests = _requests_to_keep(history.requests, room // 10, scratch)
    summary = history.summary
    if past:
        transcript = _ends("\n\n".join(_transcript(past, _ENTRY_BYTES)), room // 2)
        summary = await ask(Prompt(_SYSTEM, (), (UserMessage((Text(transcript),)),)))
    sections = {
        "Summary of the conversation so far": summary,
        "Keep in mind": history.lasting_note,
        "Your task list": "\n".join(f"- [{entry.status}] {entry.content}" for entry in history.plan),
        "Your last step": _ends("\n\n".join(_transcript(_last_step(past), room // 8)), room // 8),
        "Earlier requests, word for word": "\n\n---\n\n".join(requests[:-1]),
        "Notices": "\n\n".join(text for text, _ in waiting if text not in requests),
        "The latest request": "".join(requests[-1:]),
    }
    text = "\n\n".join(f"# {title}\n{_cut(body, room // 4, scratch)}" for title, body in sections.items() if body)
    images = [part for said, parts in waiting if said in requests[-1:] for part in parts if isinstance(part, Image)]
    return CompactionRecord(summary, (Text(text), *images), len(waiting))


def _requests_to_keep(requests: Sequence[str], share: int, scratch: Path) -> list[str]:
    """The first and the one before the latest, either of which may state the task; and more recent ones that fit."""
    earlier, kept, room = requests[:-1], set(), share
    for index in reversed(range(len(earlier))):
        size = len(earlier[index].encode())
        if index in (0, len(earlier) - 1) or size <= room:
            kept.add(index)
            room -= size
    return [*(_cut(earlier[index], share, scratch) for index in sorted(kept)), *requests[-1:]]


def _last_step(past: Sequence[Message]) -> Sequence[Message]:
    """The last reply and its results, which the model may not have read yet."""
    starts = [index for index, message in enumerate(past) if isinstance(message, AssistantMessage)]
    return past[starts[-1] :] if starts else ()


def _transcript(messages: Sequence[Message], limit: int) -> Iterator[str]:
    """Thinking is left out: some providers forbid turning it into text."""
    for message in messages:
        if isinstance(message, UserMessage):
            yield f"[user]\n{text_of(message.content)}"
        elif isinstance(message, AssistantMessage):
            calls = (f"{call.name} {_ends(dumps(call.arguments).decode(), limit)}" for call in message.calls)
            yield "\n".join(["[agent]", message.text, *calls])
        else:
            yield f"[result]\n{_ends(text_of(message.content), limit)}"


def _fitting(text: str, size: int) -> int:
    """About how many of its characters make `size` bytes."""
    return size * len(text) // max(1, len(text.encode()))


def _cut(text: str, size: int, scratch: Path) -> str:
    return clip(text, _fitting(text, size), scratch)


def _ends(text: str, size: int) -> str:
    """The middle goes first: the start says what something is, and the end how it stands."""
    limit = _fitting(text, size)
    return text if len(text) <= limit else f"{text[: limit // 3]}\n[...]\n{text[len(text) - limit * 2 // 3 :]}"
