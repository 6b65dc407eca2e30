"""Chat completions as the many servers that imitate it bend and break it."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acp_adapter.events import TextDelta, ThoughtDelta
from acp_adapter.jsontext import dumps
from acp_adapter.messages import Author, Thinking, Usage
from acp_adapter.providers.errors import ProviderError
from acp_adapter.providers.wires import codec_for
from tests.harness.calls import answered, calling, user
from tests.harness.provider import HANG, RESET, events, raw, say
from tests.harness.replies import frame, made
from tests.harness.wires.chat import chunk

PLAIN = "custom:model"
A, B = '{"path":"a"}', '{"path":"b"}'


@pytest.fixture
async def model():
    async with calling(strict=False) as caller:
        yield caller


def piece(index, id=None, name=None, arguments=None, **rest):
    fields = {"index": index, "id": id, "function": {"name": name, "arguments": arguments}, **rest}
    return chunk(tool_calls=[{key: value for key, value in fields.items() if value is not None}])


STOP = chunk("stop")


ONE, TWO = ["Read a"], ["Read a", "Read b"]
CALLS = {
    "all at index 0": ([piece(0, "x", "Read", A), piece(0, "y", "Read"), piece(0, arguments=B)], TWO),
    "no index": ([piece(None, "x", "Read"), piece(None, arguments=A), piece(None, "y", "Read", B)], TWO),
    "no id": ([piece(0, None, "Read", A), piece(1, None, "Read", B)], TWO),
    "neither": ([piece(None, "", "Read", A), piece(None, "", "Read"), piece(None, arguments=B)], TWO),
    "one id for all": ([piece(0, "x", "Read", A), piece(1, "x", "Read", B)], TWO),
    "interleaved": ([piece(0, "x", "Read"), piece(1, "y", "Read"), piece(1, arguments=B), piece(0, arguments=A)], TWO),
    "interleaved by id": (
        [piece(0, "x", "Read"), piece(0, "y", "Read"), piece(0, "x", None, A), piece(0, "y", None, B)],
        TWO,
    ),
    "head and tail at different indexes": (
        [piece(0, "x", "Read", A), piece(0, "y", "Read"), piece(1, arguments=B)],
        TWO,
    ),
    "the same call twice, with two ids": ([piece(0, "x", "Read", A), piece(1, "y", "Read", A)], ONE * 2),
    "one call at two indexes": ([piece(0, "x", "Read"), piece(1, "x", "Read", A), piece(2, "x", "Read", A)], ONE),
    "a new id on each piece": ([piece(0, "x", "Read", A[:4]), piece(0, "y", None, A[4:])], ONE),
    "the name on each piece": (
        [piece(0, "x", "Read", A[:4]), piece(0, "x", "Read", A[4:]), piece(0, "x", "Read")],
        ONE,
    ),
    "the name in pieces": ([piece(0, "x", "Re"), piece(0, None, "ad"), piece(0, arguments=A)], ONE),
    "the name last": ([piece(0, "x", None, A), piece(0, None, "Read")], ONE),
    "arguments as an object": ([piece(0, "x", "Read", {"path": "a"})], ONE),
    "arguments encoded twice": ([piece(0, "x", "Read", dumps(A).decode())], ONE),
    "arguments sent again": ([piece(0, "x", "Read", A[:4]), piece(0, arguments=A[4:]), piece(0, arguments=A)], ONE),
    "arguments so far": ([piece(0, "x", "Read", A[:3]), piece(0, arguments=A[:7]), piece(0, arguments=A)], ONE),
    "a stand-in before": ([piece(0, "x", "Read", "{}"), piece(0, arguments=A[:4]), piece(0, arguments=A[4:])], ONE),
    "a stand-in after": ([piece(0, "x", "Read", A), piece(0, arguments="{}")], ONE),
    "null arguments": ([piece(0, "x", "Job", "null")], ["Job"]),
    "an empty piece": ([piece(0, "x", "Read", A), piece(1, "", "", "")], ONE),
    "the older function_call": ([chunk(function_call={"name": "Read"}), chunk(function_call={"arguments": A})], ONE),
    "null everywhere": ([chunk(content=None, tool_calls=None), {"choices": None}, "null", piece(0, 7, "Read", A)], ONE),
    "the whole message again": (
        [
            piece(0, "x", "Read", A),
            {"choices": [{"message": {"tool_calls": [{"id": "z", "function": {"name": "Read"}}]}}]},
        ],
        ONE,
    ),
}


@pytest.mark.parametrize("name", CALLS)
async def test_chat_tool_calls_under_finish_reason_stop(model, name):
    chunks, expected = CALLS[name]
    assert made(await model.ask(PLAIN, reply=events(*chunks, STOP, "[DONE]"))) == expected


async def test_call_ids_that_repeat_between_turns_become_our_own(model):
    reply = events(piece(0, "call_0", "Read", A), STOP)
    first, second = await model.ask(PLAIN, reply=reply), await model.ask(PLAIN, reply=reply)
    assert first.calls[0].id != second.calls[0].id


HELLO = frame(chunk(content="Hé\u2028llo"))
END = frame(STOP)
TEXTS = {
    "comments and keep-alives": events(b": wait\n\n", b"event: ping\ndata: 1\n\n", b"data:\n\n", HELLO, END),
    "CRLF": raw((HELLO + END).replace(b"\n", b"\r\n")),
    "a BOM": raw(b"\xef\xbb\xbf" + HELLO + END),
    "no space after data": raw((HELLO + END).replace(b"data: ", b"data:")),
    "a byte at a time": raw(*(bytes([byte]) for byte in HELLO + END)),
    "an unterminated last event": raw(HELLO, END.strip()),
    "no blank lines": raw((HELLO + END).replace(b"\n\n", b"\n"), b"data: [DONE]\n"),
    "the wrong content type": raw(HELLO, END, headers={"content-type": "text/plain; charset=latin-1"}),
    "no finish reason": events(HELLO, "[DONE]"),
    "an empty finish reason first": events(chunk(""), HELLO, chunk("eos_token")),
    "a filter report first": events({"choices": [], "prompt_filter_results": []}, HELLO, {"choices": [{}]}, END),
    "a reset after the finish": events(HELLO, END, RESET),
    "an open connection after the end": events(HELLO, END, "[DONE]", HANG),
    "rubbish after the end": events(HELLO, END, "[DONE]", "{cost"),
    "content as a list": events(chunk(content=[{"type": "text", "text": "Hé\u2028llo"}]), END),
    "not streamed, with no reason": raw(dumps({"choices": [{"message": {"content": "Hé\u2028llo"}}]})),
    "not streamed": raw(dumps({"choices": [{"message": {"content": "Hé\u2028llo"}, "finish_reason": "stop"}]})),
}


@pytest.mark.parametrize("name", TEXTS)
async def test_chat_text_is_intact(model, name):
    message = await model.ask(PLAIN, reply=TEXTS[name])
    assert message.text == model.shown(TextDelta) == "Hé\u2028llo"


async def test_half_a_surrogate_pair_is_replaced(model):
    reply = events('{"choices":[{"delta":{"content":"a\\ud83d"}}]}', STOP)
    assert (await model.ask(PLAIN, reply=reply)).text == "a\ufffd"


BROKEN = {
    "garbage": (events(HELLO, "{not json", END), "outage"),
    "the wrong shape": (events(HELLO, chunk(content=5), END), "outage"),
    "nothing": (raw(), "outage"),
    "a cut after the word null as the reason": (events(chunk("null", content="So")), "outage"),
    "only the end": (events("[DONE]"), "outage"),
    "only white space": (events(chunk(content="\n"), END), "outage"),
    "only thinking": (events(chunk(reasoning="Hmm"), END), "outage"),
    "an error chunk": (events(HELLO, {"error": {"code": 429, "message": "slow down"}}, "[DONE]"), "rate_limit"),
    "an error event": (events(HELLO, b"event: error\ndata: upstream died\n\n", "[DONE]"), "outage"),
    "an error field": (
        events(HELLO, b'error: {"code":400,"message":"exceeds context size"}\n\n', "[DONE]"),
        "overflow",
    ),
    "a call that the server could not parse": (
        events({"error": {"type": "invalid_request_error", "code": "tool_use_failed", "status_code": 400}}),
        "outage",
    ),
    "an error as the finish reason": (events(HELLO, chunk("error"), "[DONE]"), "outage"),
    "a server out of capacity": (events(HELLO, chunk("insufficient_system_resource"), "[DONE]"), "outage"),
    "an error under status 200": (raw(b'{"error":{"code":"insufficient_quota","message":"pay"}}'), "quota"),
    "a web page": (raw(b"<!doctype html><p>Sign in"), "rejected"),
}


@pytest.mark.parametrize("name", BROKEN)
async def test_a_broken_chat_answer_fails(model, name):
    reply, kind = BROKEN[name]
    with pytest.raises(ProviderError) as caught:
        await model.ask(PLAIN, reply=reply)
    assert caught.value.kind == kind


@pytest.mark.parametrize(
    "usage",
    [
        [{"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 5, "prompt_cache_hit_tokens": 4}}],
        [{"choices": [{"usage": {"prompt_tokens": 10, "completion_tokens": 5, "cached_tokens": 4}}]}],
        [{"x_groq": {"usage": {"prompt_tokens": 10, "completion_tokens": 5, "cached_tokens": 4}}}],
        [{"usage": {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 15, "cached_tokens": 4}}],
        [{"usage": {"prompt_tokens": 10, "completion_tokens": count, "cached_tokens": 4}} for count in (1, 5, 5)],
    ],
)
async def test_chat_usage_is_found_and_counted_once(model, usage):
    await model.ask(PLAIN, reply=events(HELLO, END, *usage, {"usage": None}, "[DONE]"))
    assert model.usages == [Usage(input=6, cached_input=4, output=5)]


def detail(**fields):
    return {"type": "reasoning.text", "index": 0, **fields}


THOUGHT = {"type": "thinking", "thinking": [{"type": "text", "text": "Hmm"}]}
SEALED = {"type": "reasoning.encrypted", "data": "xyz"}
REASONING = {
    "reasoning_content": ([chunk(reasoning_content="Hmm")], {"reasoning_content": "Hmm"}),
    "reasoning": ([chunk(reasoning="H", content=""), chunk(reasoning="mm")], {"reasoning": "Hmm"}),
    "both at once": ([chunk(reasoning="Hmm", reasoning_content="Hmm")], {"reasoning_content": "Hmm"}),
    "details": (
        [
            chunk(reasoning="H", reasoning_details=[detail(text="H")]),
            chunk(reasoning_details=[detail(text="mm")]),
            chunk(reasoning_details=[detail(signature="sig"), SEALED]),
        ],
        {"reasoning_details": [detail(text="Hmm", signature="sig"), SEALED]},
    ),
    "chunks": ([chunk(content=[THOUGHT])], {"content": [THOUGHT, {"type": "text", "text": "Yes"}]}),
    "tags": (
        [chunk(content=text) for text in ("\n<th", "ink>Hm", "m</", "think>")],
        {"content": "<think>Hmm</think>Yes"},
    ),
}


@pytest.mark.parametrize("name", REASONING)
async def test_reasoning_goes_back_as_it_came_and_only_there(model, name):
    chunks, expected = REASONING[name]
    message = await model.ask(PLAIN, reply=events(*chunks, chunk(content="Yes"), STOP))
    assert (model.shown(ThoughtDelta), model.shown(TextDelta)) == ("Hmm", "Yes")
    for target, extra in ((PLAIN, expected), ("groq:model", {})):
        await model.ask(target, user("Hi"), message, user("On"), reply=say("OK"))
        assert model.sent.body["messages"][2] == {"role": "assistant", "content": "Yes"} | extra


@pytest.mark.parametrize("pieces", [["<"], ["<", "table>"], ["Use ", "<think>", " tags"]])
async def test_text_that_only_looks_like_thinking_is_text(model, pieces):
    assert (await model.ask(PLAIN, reply=say(*pieces))).text == "".join(pieces)


async def test_a_signature_on_a_chat_call_goes_back(model):
    signed = {"google": {"thought_signature": "sig"}}
    message = await model.ask(PLAIN, reply=events(piece(0, "x", "Read", A, extra_content=signed), STOP))
    await model.ask(PLAIN, user("Hi"), *answered(message))
    assert model.sent.body["messages"][2]["tool_calls"][0]["extra_content"] == signed


@pytest.mark.parametrize("last", [piece(0, "x", "Read", A), {"usage": {"prompt_tokens": 9, "completion_tokens": 2}}])
async def test_a_whole_call_or_final_counts_stand_in_for_a_reason(model, last):
    await model.ask(PLAIN, reply=say("Whole"))
    assert (await model.ask(PLAIN, reply=events(HELLO, last, "[DONE]"))).stop == "end_turn"


def decode(payloads):
    reply = codec_for("chat").decoder()
    for payload in payloads:
        reply.feed(payload)
    return reply.message(Author("p", "chat", "m"))


def split(text, data):
    cuts = sorted(data.draw(st.sets(st.integers(0, len(text)), max_size=12)))
    return [text[start:end] for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True)]


quick = settings(derandomize=True, max_examples=150, deadline=None, database=None)
values = st.recursive(st.text('{}"\\a', max_size=3), lambda inner: st.dictionaries(st.text("a{", max_size=1), inner))


@quick
@given(st.dictionaries(st.text("a", max_size=1), values), st.data())
def test_arguments_survive_any_split(arguments, data):
    pieces = [piece(0, "x", "Read", part) for part in split(dumps(arguments).decode(), data)]
    assert [(call.arguments, call.fault) for call in decode([*pieces, STOP]).calls] == [(arguments, "")]


@quick
@given(st.text("</think a", max_size=12), st.data())
def test_think_tags_survive_any_split(thought, data):
    message = decode([*(chunk(content=part) for part in split(f"<think>{thought}</think>Yes", data)), STOP])
    assert (message.parts[0], message.text) == (Thinking(thought, {"field": "<think>"}), "Yes")
