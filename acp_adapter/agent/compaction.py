"""Replaces a long history with a summary, so that the work can go on.

The summariser sees every message. If they fit, the conversation is sent as it stands, which the provider has cached.
If not, its transcript is sent in pieces, each with the summary of those before it.
"""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from acp_adapter.agent.history import History, tokens_in
from acp_adapter.agent.records import CompactionRecord
from acp_adapter.errors import Failure
from acp_adapter.gateway.gateway import Completion, ModelFailed
from acp_adapter.jsontext import dumps
from acp_adapter.messages import BYTES_PER_TOKEN, AssistantMessage, Image, Message, Prompt, Text, UserMessage, text_of
from acp_adapter.providers.binding import Binding
from acp_adapter.tools.output import clip

Ask = Callable[[Prompt, int], Awaitable[Completion]]  # Takes a request and its size in tokens.

_TASK = """\
Write the summary that will replace this conversation, from which the coding agent must be able to carry on without \
repeating anything. Cover: the task in hand and all the user's constraints; what is done, with the files changed; \
facts learned, with exact paths, names, commands and errors; ids of subagents and jobs still needed; what remains, \
starting with the very next step. Write only the summary, and call no tool."""
_PIECE_SYSTEM = f"""\
You are given a transcript. If it opens with a summary of its earlier part, keep what that says. {_TASK}"""
_SUMMARY_TOKENS = 8000
_SMALLEST_PIECE = 2000  # In bytes.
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
    """Whether the window is nearly full, and a summary would free a useful part of it."""
    free = free_window(history, binding)
    room_to_answer = min(max(binding.max_output or 0, binding.window // 6), binding.window // 2)
    if history.tokens <= binding.window - room_to_answer or history.tokens - history.prefix_tokens <= free // 2:
        return False
    # What the last summary left in this window, another would leave too. Only what came since can be freed.
    growth = history.growth_since_compaction
    return growth is None or growth > free // 4 or history.window != binding.window


def fits_as_it_stands(history: History, binding: Binding) -> bool:
    """Whether the answered messages leave the model room to write their summary."""
    return _answered_tokens(history) + min(binding.window // 10, _SUMMARY_TOKENS) <= binding.window


async def compact(history: History, window: int, scratch: Path, ask: Ask, *, as_it_stands: bool) -> CompactionRecord:
    """The result is one user message, which is valid for every model and holds no thinking."""
    room = window * BYTES_PER_TOKEN
    past, waiting = list(history.messages), [(text_of(each.content), each.content) for each in history.waiting]
    consumed = len(waiting)
    if history.summary_is_waiting:  # That message is the past. Quoted as a notice, it would repeat the summary.
        past, waiting, as_it_stands = [history.waiting[0]], waiting[1:], False
    unanswered = sum(text in history.user_prompts for text, _ in waiting)
    prompts = _prompts_to_keep(history.user_prompts, unanswered, room // 10, scratch)
    summary = history.summary
    if past:
        summary = await _summarise_in_place(history, ask) if as_it_stands else ""
        summary = summary or await _summarise_in_pieces(past, room // 2, ask)
    sections = {
        "Summary of the conversation so far": summary,
        "Keep in mind": history.lasting_note,
        "Your task list": "\n".join(f"- [{entry.status}] {entry.content}" for entry in history.plan),
        "Your last step": _last_step(past, room // 8),
        "Earlier requests, word for word": "\n\n---\n\n".join(prompts[:-1]),
        "Notices": "\n\n".join(text for text, _ in waiting if text not in prompts),
        "The latest request": "".join(prompts[-1:]),
    }
    text = "\n\n".join(f"# {title}\n{_cut(body, room // 4, scratch)}" for title, body in sections.items() if body)
    images = [part for said, parts in waiting if said in prompts[-1:] for part in parts if isinstance(part, Image)]
    return CompactionRecord(summary, (Text(text), *images), consumed)


def _answered_tokens(history: History) -> int:
    return history.tokens - sum(map(tokens_in, history.waiting))


async def _summarise_in_place(history: History, ask: Ask) -> str:
    """Empty if the request did not fit after all, or the model went on with its work."""
    messages = (*history.messages, UserMessage((Text(f"<system>{_TASK}</system>"),)))
    try:
        reply = (await ask(replace(history.prompt(), messages=messages), _answered_tokens(history))).message
    except ModelFailed as failure:
        if failure.kind not in ("overflow", "stale_thinking"):
            raise
        return ""
    return "" if reply.calls or reply.stop != "end_turn" else reply.text.strip()


async def _summarise_in_pieces(messages: Sequence[Message], size: int, ask: Ask) -> str:
    transcript, start, summary = "\n\n".join(_transcript(messages)), 0, ""
    while start < len(transcript):
        piece = transcript[start : start + size].encode()[:size].decode(errors="ignore")
        earlier = summary and f"[summary of the earlier part]\n{_ends(summary, size // 2)}\n\n"
        message = UserMessage((Text(earlier + piece),))
        try:
            done = await ask(Prompt(_PIECE_SYSTEM, (), (message,)), tokens_in(message))
        except ModelFailed as failure:
            # The text is denser, or the window smaller, than we thought. Giving up would strand the session.
            size = min(size, len(piece.encode())) // 2
            if failure.kind != "overflow" or size < _SMALLEST_PIECE:
                raise
            continue
        if not (summary := done.message.text.strip()) or done.message.stop == "refusal":
            raise Failure(f"{done.binding.name} gave no summary, so nothing was compacted; try again")
        start += len(piece)
    return summary


def _prompts_to_keep(prompts: Sequence[str], unanswered: int, share: int, scratch: Path) -> list[str]:
    """Choose the prompts to quote, and cut each but the latest to `share` bytes.

    The first and the one before the latest may state the task, and the summariser never saw the unanswered ones, so
    those are always kept. Others are kept, newest first, as far as they fit.
    """
    earlier, kept, room = prompts[:-1], set(), share
    for index in reversed(range(len(earlier))):
        size = len(earlier[index].encode())
        if index == 0 or index >= len(prompts) - max(2, unanswered) or size <= room:
            kept.add(index)
            room -= size
    return [*(_cut(earlier[index], share, scratch) for index in sorted(kept)), *prompts[-1:]]


def _last_step(past: Sequence[Message], size: int) -> str:
    """The last reply and its results, which the model may not have read yet."""
    starts = [index for index, message in enumerate(past) if isinstance(message, AssistantMessage)]
    entries = _transcript(past[starts[-1] :] if starts else ())
    return _ends("\n\n".join(_ends(entry, size) for entry in entries), size)


def _transcript(messages: Sequence[Message]) -> Iterator[str]:
    """Thinking is left out: some providers forbid turning it into text."""
    for message in messages:
        if isinstance(message, UserMessage):
            yield f"[user]\n{text_of(message.content)}"
        elif isinstance(message, AssistantMessage):
            calls = (f"{call.name} {dumps(call.arguments).decode()}" for call in message.calls)
            yield "\n".join(["[agent]", message.text, *calls])
        else:
            yield f"[result]\n{text_of(message.content)}"


def _fitting(text: str, size: int) -> int:
    """About how many of its characters make `size` bytes."""
    return size * len(text) // max(1, len(text.encode()))


def _cut(text: str, size: int, scratch: Path) -> str:
    return clip(text, _fitting(text, size), scratch)


def _ends(text: str, size: int) -> str:
    """The middle goes first: the start says what something is, and the end how it stands."""
    limit = _fitting(text, size)
    return text if len(text) <= limit else f"{text[: limit // 3]}\n[...]\n{text[len(text) - limit * 2 // 3 :]}"
