"""Bent and broken streams: in Messages, Responses and Gemini, and what holds for every format."""

import anyio
import msgspec
import pytest

from acp_adapter.events import TextDelta
from acp_adapter.jsontext import dumps, loads
from acp_adapter.messages import AssistantMessage, Usage
from acp_adapter.providers.errors import ProviderError
from tests.harness import provider as fake
from tests.harness.calls import WIRES, answered, calling, user
from tests.harness.provider import call, events, raw, say
from tests.harness.replies import made
from tests.harness.wires.chat import chunk

A, B = '{"path":"a"}', '{"path":"b"}'
every_wire = pytest.mark.parametrize("wire", WIRES)


@pytest.fixture
async def model():
    async with calling(strict=False) as caller:
        yield caller


@every_wire
@pytest.mark.parametrize("how", ["cut", "reset", "stall"])
async def test_a_stream_with_no_final_event_fails(model, wire, how):
    reply = getattr(call(("Read", {"path": "a"}), text="So far"), how)()
    with pytest.raises(ProviderError, match="stalled" if how == "stall" else "ended before|broke") as caught:
        await model.ask(model.bind(wire, stall_timeout=0.3 if how == "stall" else 30), reply=reply)
    assert caught.value.kind == "outage"


def block(index, start, *deltas):
    opening = {"type": "content_block_start", "index": index, "content_block": start}
    return opening, *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)


def ended(reason):
    return {"type": "message_delta", "delta": {"stop_reason": reason}}, {"type": "message_stop"}


USE = {"type": "tool_use", "id": "x", "name": "Read"}


@pytest.mark.parametrize(
    ("start", "streamed", "expected"),
    [
        ({"input": {"path": "a"}}, "", "Read a"),
        ({}, A, "Read a"),
        ({}, "", "Read"),
        ({"input": {"path": "a"}}, B, "Read b"),
    ],
)
async def test_messages_input_comes_at_the_start_or_streamed_or_never(model, start, streamed, expected):
    reply = events(*block(0, USE | start, {"type": "input_json_delta", "partial_json": streamed}), *ended("end_turn"))
    assert made(await model.ask("messages", reply=reply)) == [expected]


async def test_messages_replays_redacted_thinking_and_drops_what_is_unsigned_or_unknown(model):
    redacted = {"type": "redacted_thinking", "data": "xyz"}
    unsigned = block(1, {"type": "thinking", "thinking": "Hmm"}, {"type": "signature_delta", "signature": ""})
    unknown = block(2, {"type": "server_tool_use"}, {"type": "input_json_delta", "partial_json": A})
    reply = events(*block(0, redacted), *unsigned, *unknown, {"type": "novel"}, *block(3, USE), *ended("tool_use"))
    await model.ask("messages", user("Hi"), *answered(await model.ask("messages", reply=reply)))
    assert model.sent.body["messages"][1]["content"] == [redacted, USE | {"input": {}}]


@pytest.mark.parametrize(
    ("wire", "payloads"),
    [
        ("chat", [chunk(content="So"), "[DONE]"]),
        ("messages", [*block(0, {"type": "text", "text": "So"}), {"type": "message_stop"}]),
    ],
)
async def test_an_end_with_no_reason_is_a_cut_from_a_server_that_gives_reasons(model, wire, payloads):
    assert (await model.ask(wire, reply=events(*payloads))).stop == "end_turn"
    await model.ask(wire, reply=say("Whole"))
    with pytest.raises(ProviderError, match="before the answer was complete") as caught:
        await model.ask(wire, reply=events(*payloads))
    assert caught.value.kind == "outage"


async def test_claude_may_end_a_turn_with_nothing_to_add(model):
    assert (await model.ask("messages", reply=say())).parts == ()


def item(event, index, **fields):
    return {"type": f"response.output_item.{event}", "output_index": index, "item": fields}


def completed(*output, status="completed", **fields):
    return {"type": f"response.{status}", "response": {"output": output, **fields}}


FUNCTION = {"type": "function_call", "call_id": "x", "name": "Read"}
WHOLE = FUNCTION | {"arguments": A}
MESSAGE = {"type": "message", "content": [{"type": "output_text", "text": "Yes"}]}
YES = {"type": "response.output_text.delta", "delta": "Yes"}
ARGUMENTS = {"type": "response.function_call_arguments.delta", "output_index": 1, "delta": A}
GEMINI_PARTS = {"parts": [{"text": "Yes"}, {"functionCall": {"name": "Read", "args": {"path": "a"}}}]}
GEMINI_WHOLE = {"candidates": [{"content": GEMINI_PARTS, "finishReason": "STOP"}]}
CLAUDE_WHOLE = [{"type": "text", "text": "Yes"}, USE | {"input": {"path": "a"}}]


@pytest.mark.parametrize(
    ("wire", "reply"),
    [
        ("responses", events(completed(MESSAGE, WHOLE))),
        ("responses", events(item("done", 0, **MESSAGE), item("done", 1, **WHOLE), completed())),
        ("responses", events(YES, item("added", 1, **FUNCTION), ARGUMENTS, completed())),
        ("responses", events(YES, item("added", 1, **FUNCTION), completed(MESSAGE, WHOLE))),
        ("responses", events(YES, item("added", 1, id="1", **FUNCTION), item("done", 1, id="2", **WHOLE), completed())),
        ("responses", raw(dumps({"status": "completed", "error": None, "output": [MESSAGE, WHOLE]}))),
        ("messages", raw(dumps({"type": "message", "content": CLAUDE_WHOLE, "stop_reason": "tool_use"}))),
        ("gemini", raw(dumps([GEMINI_WHOLE]))),
        ("gemini", events({"usageMetadata": {}}, {"candidates": [{"content": {}}]}, GEMINI_WHOLE)),
    ],
)
async def test_an_answer_is_found_wherever_the_server_put_it(model, wire, reply):
    message = await model.ask(wire, reply=reply)
    assert (message.text, model.shown(TextDelta), made(message)) == ("Yes", "Yes", ["Read a"])


async def test_responses_replays_items_whole_with_their_phase(model):
    message = await model.ask("responses", reply=call(("Read", {}), text="So", thinking="Hmm"))
    await model.ask("responses", user("Hi"), *answered(message))
    reasoning, text, function = model.sent.body["input"][1:4]
    assert (set(reasoning), text["phase"]) == ({"type", "id", "summary", "encrypted_content"}, "commentary")
    assert all("id" in sent for sent in (text, function))


async def test_responses_drops_ids_that_depend_on_reasoning_it_cannot_replay(model):
    reply = events(completed({"type": "reasoning", "id": "r", "summary": []}, WHOLE | {"id": "f"}))
    await model.ask("responses", user("Hi"), *answered(await model.ask("responses", reply=reply)))
    assert model.sent.body["input"][1] == WHOLE | {"status": "completed"}


async def test_a_gemini_signature_at_the_end_of_a_text_goes_back(model):
    parts = [{"text": "Yes"}, {"text": "", "thoughtSignature": "c2ln"}]
    reply = events({"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}]})
    await model.ask("gemini", user("Hi"), await model.ask("gemini", reply=reply), user("On"))
    assert model.sent.body["contents"][1]["parts"] == [{"text": "Yes", "thoughtSignature": "c2ln"}]


@pytest.mark.parametrize(
    ("wire", "payloads"),
    [
        ("chat", [chunk("stop", refusal="No")]),
        ("responses", [completed({"type": "message", "content": [{"type": "refusal", "refusal": "No"}]})]),
        ("gemini", [{"promptFeedback": {"blockReason": "SAFETY"}}]),
    ],
)
async def test_a_refusal_is_reported_as_one(model, wire, payloads):
    assert (await model.ask(wire, reply=events(*payloads))).stop == "refusal"


@pytest.mark.parametrize(
    ("wire", "payloads", "kind"),
    [
        ("messages", [{"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}], "outage"),
        ("messages", [{"type": "error", "error": {"type": "rate_limit_error", "message": "Wait"}}], "rate_limit"),
        ("messages", [*block(0, USE), *ended("schema_enforcement_failed")], "outage"),
        ("responses", [YES, completed(status="failed", error={"code": "context_length_exceeded"})], "overflow"),
        ("responses", [YES, completed(status="failed", error={"code": "invalid_prompt"})], "rejected"),
        ("responses", [completed(status="failed", error={"code": "image_too_large"})], "rejected"),
        ("responses", [completed(status="failed", error={"code": "invalid_base64_image"})], "rejected"),
        ("responses", [YES, completed(status="incomplete", incomplete_details={"reason": "max_messages"})], "outage"),
        ("responses", [YES, {"type": "error", "code": "server_error", "message": "Oops"}], "outage"),
        ("responses", [YES, "[DONE]"], "outage"),
        ("responses", [completed()], "outage"),
        ("gemini", [{"candidates": [{"content": GEMINI_PARTS, "finishReason": "MALFORMED_FUNCTION_CALL"}]}], "outage"),
        ("gemini", [{"candidates": [{"finishReason": "STOP"}]}], "outage"),
        ("gemini", [{"error": {"code": 429, "status": "RESOURCE_EXHAUSTED", "message": "Wait"}}], "rate_limit"),
    ],
)
async def test_a_failure_inside_a_stream_is_a_failure(model, wire, payloads, kind):
    with pytest.raises(ProviderError) as caught:
        await model.ask(wire, reply=events(*payloads))
    assert caught.value.kind == kind


@every_wire
async def test_text_is_relayed_before_the_rest_arrives(model, wire):
    rest = anyio.Event()

    async def relay(deltas):
        model.deltas += deltas
        rest.set()

    model.relay = relay
    await model.ask(wire, reply=say("One ", "two ", rest, "three"))
    assert model.deltas == [TextDelta("One two "), TextDelta("three")]


async def test_an_answer_past_the_limit_is_refused(model, monkeypatch):
    monkeypatch.setattr("acp_adapter.providers.stream._MAX_BYTES", 1 << 20)
    with pytest.raises(ProviderError, match="over 1 MiB"):
        await model.ask("chat", reply=say(*["x" * 1000] * 1100).stall())


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@every_wire
async def test_no_value_of_the_wrong_type_gets_past_as_anything_but_a_provider_error(model, wire):
    await model.ask(wire)
    body, ending = getattr(fake, wire).stream(call(("Read", {}), text="So", thinking="Hmm"), Usage(5), model.sent, {})
    payloads = loads(dumps([*body, *ending]))
    for holder, key in list(places(payloads)):
        right = holder[key]
        for wrong in (None, 7, ["x"]):
            holder[key] = wrong
            try:
                message = await model.ask(wire, reply=events(*(dumps(payload).decode() for payload in payloads)))
            except ProviderError:
                continue
            assert msgspec.json.decode(dumps(message), type=AssistantMessage) == message
        holder[key] = right
