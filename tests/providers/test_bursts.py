"""Events that arrive together are parsed together, which must never change the answer."""

import random

import httpx
import pytest

from acp_adapter.jsontext import dumps
from acp_adapter.providers.stream import Stream
from acp_adapter.providers.wires.chat_decoder import ChatDecoder

WORDS = ["a", "}", "{", "},{", "\n\ndata: {", "]", "é", " "]
IGNORED = [b": a comment {}\n\n", b'event: ping\ndata: {"choices":[{"delta":{"content":"no"}}]}\n\n', b"\n"]


def event(word, start=b"data: ", end=b"\n\n"):
    return start + dumps({"choices": [{"delta": {"content": word}}]}) + end


async def read(pieces):
    async def arriving():
        for piece in pieces:
            yield piece
            await stream.relay_arrived()

    async def relay(deltas):
        shown.extend(delta.text for delta in deltas)

    shown = []
    stream = Stream(ChatDecoder(), relay)
    await stream.read(httpx.Response(200, content=arriving()))
    return "".join(shown)


@pytest.mark.parametrize("seed", range(20))
async def test_the_text_is_the_same_however_events_are_mixed_and_cut(seed):
    dice = random.Random(seed)
    words, body = ["Start", *dice.choices(WORDS, k=400)], b""
    usual = dice.choice([b"data: ", b"event: text.delta\ndata: "])
    for word in words:
        if dice.random() < seed / 40:
            start = dice.choice([b"data:", b"data: ", b"id: 1\ndata: ", b"event: other.delta\ndata: "])
            body += dice.choice(IGNORED) + event(word, start, dice.choice([b"\n\n", b"\r\n\r\n", b"\r\r", b"\n\n\n"]))
        else:
            body += event(word, usual)
    body += b"data: [DONE]\n\n" + event("late") * 3
    cuts = sorted(dice.sample(range(1, len(body)), (seed % 7) ** 4))
    pieces = [body[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    assert await read(pieces) == "".join(words)
