"""Finds the message that a provider's content filter rejects, so that the session can go on without it.

The provider does not say which message it was. The request is therefore made again with one guess after another left
out, from the smallest and likeliest to the whole conversation. Only the guess that gets an answer is stored.
"""

from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

from acp_adapter.agent.conversation import Conversation
from acp_adapter.agent.history import History
from acp_adapter.agent.records import FilteredRecord
from acp_adapter.events import Notice
from acp_adapter.gateway.gateway import ModelFailed
from acp_adapter.host import Host

T = TypeVar("T")

_SINGLE_GUESSES = 4
_RANGES = (8, 64)


async def omitting_rejected(conversation: Conversation, host: Host, request: Callable[[History], Awaitable[T]]) -> T:
    """Make the request. If no guess helps, the cause is in the prefix: nothing is left out, and the error is raised."""
    try:
        return await request(conversation.history)
    except ModelFailed as failure:
        if failure.kind != "content_filter":
            raise
        rejection = failure
    for guess in _guesses(conversation.history):
        try:
            answer = await request(conversation.history.without(guess))
        except ModelFailed as failure:
            if failure.kind != "content_filter":
                raise
        else:
            conversation.append(guess)
            what = "one message" if len(guess.indexes) == 1 else f"{len(guess.indexes)} messages"
            host.emit(
                Notice(f"A content filter rejected the request, so the session goes on without {what}. {rejection}")
            )
            return answer
    raise rejection


def _guesses(history: History) -> Iterator[FilteredRecord]:
    messages = history.prompt().messages
    newest_first = range(len(messages) - 1, -1, -1)
    # The latest prompt is spared for as long as possible, since the model cannot work without it.
    prompt = next((index for index in newest_first if history.holds_latest_prompt(messages[index])), None)
    guesses: list[tuple[int, ...]] = [(index,) for index in newest_first[:_SINGLE_GUESSES]]
    for size in (*_RANGES, len(messages)):
        guesses += [tuple(index for index in newest_first[:size] if index != prompt), tuple(newest_first[:size])]
    yield from (FilteredRecord(indexes) for indexes in dict.fromkeys(guesses) if indexes)
    if history.summary:
        yield FilteredRecord((0,), summary=True)
        yield FilteredRecord(tuple(newest_first), summary=True)
