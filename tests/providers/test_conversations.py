"""One table of conversations through every wire format, against the strict fake."""

from base64 import b64decode, b64encode
from io import BytesIO
from itertools import pairwise, product
from random import Random

import msgspec
import PIL.Image
import pytest

from acp_adapter.events import TextDelta, ThoughtDelta
from acp_adapter.jsontext import dumps
from acp_adapter.messages import AssistantMessage, Author, Image, Text, Thinking, ToolCall, ToolResult, ToolSpec, Usage
from acp_adapter.providers.errors import ProviderError
from acp_adapter.providers.presets import PRESETS
from tests.harness.calls import KEY, READ, WIRES, answered, calling, user
from tests.harness.provider import call, fail, say
from tests.harness.wires.messages import unmarked

PNG = Image("image/png", "iVBORw0KGgo=")
READ_A = ("Read", {"path": "a"})
every_wire = pytest.mark.parametrize("wire", WIRES)


@pytest.fixture
async def model():
    async with calling() as caller:
        yield caller
        assert caller.provider.violations == []


def other(*parts):
    return AssistantMessage(parts, Author("elsewhere", "chat", "other"))


def other_call(call_id, name="Read"):
    return ToolCall(call_id, name, {"path": "a"}, "functions.Read:0", {"signed": "SECRET"})


CONVERSATIONS = {
    "plain": (
        [user("Hi"), other(Text("Hello")), user("Bye \u2028 é 😀")],
        [("user", "Hi"), ("assistant", "Hello"), ("user", "Bye \u2028 é 😀")],
    ),
    "an image": ([user("Look", PNG)], [("user", "Look"), ("image", PNG.base64)]),
    "an image of a kind that nobody takes": (
        [user(Image("image/svg+xml", "AAAA"))],
        [("user", "[image omitted: this model cannot read its format]")],
    ),
    "two prompts in a row": ([user("One"), user("Two")], [("user", "One"), ("user", "Two")]),
    "an empty prompt": ([user(" ")], [("user", "(empty message)")]),
    "an answer that said nothing": (
        [user("One"), other(Thinking("SECRET"), Text("\n")), user("Two")],
        [("user", "One"), ("user", "Two")],
    ),
    "parallel calls that share a wire id": (
        [user("Go"), *answered(other(Text("Reading"), other_call("a"), other_call("b")))],
        [("user", "Go"), ("assistant", "Reading"), *[("call", "Read")] * 2, *[("result", "contents")] * 2],
    ),
    "another model's thinking": (
        [user("Go"), *answered(other(Thinking("SECRET", {"signature": "SECRET"}), other_call("a")))],
        [("user", "Go"), ("call", "Read"), ("result", "contents")],
    ),
    "an empty result": (
        [user("Go"), *answered(other(other_call("a")), Text(""))],
        [("user", "Go"), ("call", "Read"), ("result", "(no output)")],
    ),
    "an interrupted call, then a prompt": (
        [user("Go"), other(other_call("a")), ToolResult("a", (Text("Interrupted"),), failed=True), user("Again")],
        [("user", "Go"), ("call", "Read"), ("result", "Interrupted"), ("user", "Again")],
    ),
    "an invented tool name": (
        [user("Go"), *answered(other(other_call("a", "functions.Read<|end|>"), other_call("b", "")))],
        [("user", "Go"), ("call", "functions_Read__end__"), ("call", "unnamed"), *[("result", "contents")] * 2],
    ),
}


@every_wire
@pytest.mark.parametrize("name", CONVERSATIONS)
async def test_a_conversation_reads_the_same_in_every_format(model, wire, name):
    messages, expected = CONVERSATIONS[name]
    await model.ask(wire, *messages)
    assert [turn for turn in model.sent.turns if turn != ("thinking", " ")] == [("system", "Be brief."), *expected]
    assert model.sent.tools == {"Read": {"description": READ.description, "parameters": READ.parameters}}
    assert b"SECRET" not in model.sent.raw


@every_wire
async def test_an_answer_reads_the_same_in_every_format(model, wire):
    usage = Usage(input=30, cached_input=900, output=21)
    reply = call(READ_A, ("Job", {}), text=("One\u2028", "two\r\n"), thinking="Hmm", usage=usage)
    message = await model.ask(wire, reply=reply)
    assert (model.shown(ThoughtDelta), model.shown(TextDelta)) == ("Hmm", "One\u2028two\r\n")
    assert [(made.name, made.arguments, made.fault) for made in message.calls] == [(*READ_A, ""), ("Job", {}, "")]
    assert (message.text, message.stop, message.usage, model.usages) == ("One\u2028two\r\n", "end_turn", usage, [usage])


@pytest.mark.parametrize("wire", ["chat", "responses", "messages"])
async def test_cache_writes_are_counted_apart(model, wire):
    usage = Usage(input=3, cached_input=50, cache_write=700, output=9)
    assert (await model.ask(wire, reply=say("Hi", usage=usage))).usage == usage


@every_wire
@pytest.mark.parametrize("stop", ["max_tokens", "refusal"])
async def test_an_answer_that_was_stopped_says_so(model, wire, stop):
    assert (await model.ask(wire, reply=say("So", stop=stop))).stop == stop


@every_wire
async def test_a_refused_answer_runs_no_tool(model, wire):
    assert (await model.ask(wire, reply=call(READ_A, stop="refusal"))).calls[0].fault


@every_wire
@pytest.mark.parametrize(
    ("arguments", "stop"),
    [('{"path": "a', "end_turn"), ('{"path": "a', "max_tokens"), ("", "max_tokens"), ("[1]", "end_turn")],
)
async def test_broken_arguments_are_not_run_and_replay_as_json(model, wire, arguments, stop):
    message = await model.ask(wire, reply=call(READ_A, ("Read", arguments), stop=stop))
    assert [(made.arguments, bool(made.fault)) for made in message.calls] == [({"path": "a"}, False), ({}, True)]
    await model.ask(wire, user("Hi"), *answered(message), reply=say("Sorry"))


@every_wire
async def test_empty_arguments_are_an_empty_object(model, wire):
    (made,) = (await model.ask(wire, reply=call(("Job", "")))).calls
    assert (made.arguments, made.fault) == ({}, "")


@every_wire
@pytest.mark.parametrize("failed", [False, True])
async def test_images_in_results_follow_all_the_results(model, wire, failed):
    message = await model.ask(wire, reply=call(READ_A, READ_A))
    first, second = (ToolResult(made.id, (Text("a.png"), PNG), failed) for made in message.calls)
    await model.ask(wire, user("Hi"), message, first, second, user("And?"))
    assert (model.sent.results, model.sent.images) == (["a.png"] * 2, [PNG.base64] * 2)


@every_wire
async def test_a_model_that_cannot_see_gets_placeholders(model, wire):
    await model.ask(model.bind(wire, sees_images=False), user(PNG), *answered(other(other_call("a")), PNG))
    assert model.sent.images == []
    assert model.sent.user_texts == model.sent.results == ["[image omitted: this model cannot see images]"]


async def test_an_image_too_large_for_claude_is_shrunk_for_it_alone(model):
    noise = BytesIO()
    PIL.Image.frombytes("RGB", (2400, 800), Random(1).randbytes(2400 * 800 * 3)).save(noise, "PNG")
    large = Image("image/png", b64encode(noise.getvalue()).decode())
    await model.ask("messages", user(large))
    assert PIL.Image.open(BytesIO(b64decode(model.sent.images[0]))).size == (2000, 667)
    assert len(model.sent.images[0]) < 5_000_000
    await model.ask("responses", user(large))
    assert model.sent.images == [large.base64]


@every_wire
async def test_a_refused_image_does_not_end_the_conversation(model, wire):
    model.provider.script = lambda request: (
        fail(400, "image exceeds 5 MB") if PNG.base64 in request.images else say("OK")
    )
    with pytest.raises(ProviderError, match=r"exceeds 5 MB.*will be left out"):
        await model.ask(wire, user(PNG))
    await model.ask(wire, user(PNG), user(Image("image/png", "BBBB")))
    assert model.sent.images == ["BBBB"]


@every_wire
async def test_the_schemas_of_mcp_tools_pass(model, wire):
    rich = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "properties": {"kind": {"const": "a"}, "item": {"$ref": "#/$defs/item"}},
        "$defs": {"item": {"type": "string"}},
    }
    union = {"anyOf": [{"properties": {"a": {"type": "string"}}}, {"properties": {"b": {"type": "string"}}}]}
    await model.ask(wire, tools=(ToolSpec("rich", "", rich), ToolSpec("bare", "", {}), ToolSpec("union", "", union)))
    sent = {name: tool["parameters"] for name, tool in model.sent.tools.items()}
    assert (sent["rich"], sent["bare"]) == (rich, {"type": "object", "properties": {}})
    assert set(sent["union"]["properties"]) == {"a", "b"}


@every_wire
async def test_a_bare_request_passes(model, wire):
    assert (await model.ask(model.bind(wire, effort=None, max_output=1), system="", tools=())).text == "OK"


async def work(model, wire, history):
    message = await model.ask(wire, *history, reply=call(READ_A, READ_A, text="Reading", thinking=f"{wire} thinks"))
    stored = msgspec.json.decode(msgspec.json.encode(message), type=AssistantMessage)
    history += answered(stored, Text("a.png"), PNG)


@pytest.mark.parametrize(("first", "second"), list(product(WIRES, WIRES)))
async def test_a_conversation_moves_between_any_two_formats_and_back(model, first, second):
    history = [user("Go", PNG)]
    for wire in (first, second, first, second):
        await work(model, wire, history)
    assert len(model.sent.results) == 6
    assert {thought for thought in model.sent.all("thinking") if thought.strip()} <= {f"{second} thinks"}
    assert first == second or f"{first} thinks".encode() not in model.sent.raw


@every_wire
async def test_each_request_extends_the_last_byte_for_byte(model, wire):
    history = [user("Go"), *answered(other(other_call("a")))]
    for step in range(4):
        await work(model, wire, history)
        history += [user("More")] * (step % 2)
    for before, after in pairwise(dumps(unmarked(request.body)) for request in model.provider.requests):
        assert after.startswith(before.removesuffix(b"]}"))


@every_wire
async def test_signed_thinking_goes_back_to_its_author_even_if_empty(model, wire):
    message = await model.ask(wire, reply=call(READ_A, thinking="Hmm" if wire == "chat" else ""))
    await model.ask(wire, user("Hi"), *answered(message))
    sign = {"chat": b'"reasoning_content":"Hmm"', "responses": b'"encrypted_content"', "messages": b'"signature"'}
    assert sign.get(wire, b'"thoughtSignature"') in model.sent.raw
    assert b"skip_thought" not in model.sent.raw


@every_wire
async def test_bound_thinking_is_dropped_when_the_prefix_changes(model, wire):
    history = [user("Hi"), *answered(await model.ask(wire, reply=call(READ_A, text="So", thinking="Old")))]
    changed = {"system": "Changed.", "bound_from": len(history)}
    history += answered(await model.ask(wire, *history, reply=call(READ_A, thinking="New"), **changed))
    await model.ask(wire, *history, **changed)
    assert model.sent.all("thinking") == {"chat": ["Old", "New"], "gemini": []}.get(wire, ["New"])


@pytest.mark.parametrize("wire", ["responses", "messages"])
async def test_an_answer_cut_while_thinking_is_not_replayed(model, wire):
    message = await model.ask(wire, reply=say(thinking="Hmm", stop="max_tokens"))
    await model.ask(wire, user("Hi"), message, user("Go on"), reply=say("OK"))
    assert model.sent.all("thinking") == []


async def test_a_providers_own_call_id_is_kept_until_it_repeats(model):
    author = model.bind("chat").author
    first, second = (AssistantMessage((ToolCall(ours, "Read", {}, "Read:0"),), author) for ours in "ab")
    await model.ask("chat", user("Go"), *answered(first), *answered(second))
    ids = [message["tool_call_id"] for message in model.sent.body["messages"] if message["role"] == "tool"]
    assert ids[0] == "Read:0" != ids[1]


async def test_cache_marks_cover_the_shared_prefix_and_the_last_two_requests(model):
    history = [user("Go")]
    for _ in range(3):
        await work(model, "messages", history)
    body = model.sent.body
    assert "cache_control" in body["system"][-1]
    assert ["cache_control" in turn["content"][-1] for turn in body["messages"]] == [False, False, True, False, True]


@pytest.mark.parametrize("preset", PRESETS.values(), ids=PRESETS)
async def test_each_preset_takes_over_a_conversation_in_its_own_dialect(preset):
    async with calling(dialect=preset.id if preset.wire == "chat" else None) as model:
        history = [user("Go"), *answered(other(Thinking("Hmm", {"field": "reasoning"}), other_call("a"))), user("On")]
        for name in (preset.main_model, preset.cheap_model):
            message = await model.ask(f"{preset.id}:{name}", *history, reply=call(READ_A), cache_key="key")
            history += answered(message, PNG)
        assert model.provider.violations == []


@pytest.mark.parametrize(
    ("name", "effort", "expected"),
    [
        ("custom:any", "low", {"reasoning_effort": "low"}),
        ("custom:any", "off", {"reasoning_effort": "none"}),
        ("deepseek:deepseek-flash", "max", {"thinking": {"type": "enabled"}, "reasoning_effort": "max"}),
        ("moonshot:kimi-k2.6", "off", {"thinking": {"type": "disabled"}}),
        ("moonshot:kimi-k2.6", "high", {"thinking": {"type": "enabled"}}),
        ("moonshot:kimi-k3", "low", {"reasoning_effort": "low"}),
        ("openrouter:a/b", "high", {"reasoning": {"effort": "high"}}),
        ("vllm:qwen", "high", {"chat_template_kwargs": {"enable_thinking": True}}),
        ("llamacpp:qwen", "off", {"chat_template_kwargs": {"enable_thinking": False}}),
        ("openai:gpt-5.5", "xhigh", {"reasoning": {"effort": "xhigh", "summary": "auto"}}),
        ("openai:gpt-5.5", "off", {"reasoning": {"effort": "none"}}),
        (
            "anthropic:claude-opus-5-6",
            "max",
            {"thinking": {"type": "adaptive", "display": "summarized"}, "output_config": {"effort": "max"}},
        ),
        ("anthropic:claude-haiku-4-5", "low", {"thinking": {"type": "enabled", "budget_tokens": 2048}}),
        ("anthropic:claude-opus-5", "off", {"thinking": {"type": "disabled"}}),
        ("google:gemini-3.8-flash", "low", {"thinkingConfig": {"thinkingLevel": "LOW", "includeThoughts": True}}),
        ("google:gemini-2.5-flash", "off", {"thinkingConfig": {"thinkingBudget": 0, "includeThoughts": False}}),
    ],
)
async def test_effort_is_spelled_as_each_provider_wants_and_absent_without_thinking(model, name, effort, expected):
    fields = ("reasoning_effort", "reasoning", "thinking", "chat_template_kwargs", "output_config", "thinkingConfig")
    for level, wanted in ((effort, expected), (None, {})):
        await model.ask(model.bind(name, effort=level))
        body = model.sent.body.get("generationConfig", model.sent.body)
        assert {field: body[field] for field in fields if field in body} == wanted


@pytest.mark.parametrize("limit", [500, 2048, 5000])
async def test_a_thinking_budget_fits_under_the_output_limit(model, limit):
    await model.ask(model.bind("anthropic:claude-haiku-4-5", effort="high", max_output=limit))
    assert model.sent.body["max_tokens"] == limit


async def test_openai_reasoning_models_get_their_own_name_for_the_output_limit(model):
    await model.ask(model.bind("custom:o4-mini", "openai", max_output=99))
    assert model.sent.body["max_completion_tokens"] == 99


@pytest.mark.parametrize("name", ["llamacpp:Devstral-Small-2", "vllm:google/gemma-3-27b-it", "mistral:any"])
async def test_roles_alternate_for_a_chat_template_that_demands_it(model, name):
    await model.ask(name, user("Go"), user("Go!"), *answered(other(other_call("a")), PNG), user("On"))
    roles = [
        sent["role"] for sent in model.sent.body["messages"] if sent["role"] != "tool" and "tool_calls" not in sent
    ]
    assert roles == ["system", *["user", "assistant"] * 3, "user"]


async def test_an_account_that_may_not_have_reasoning_summaries_goes_without(model):
    refusal = fail(400, "Your organization must be verified to generate reasoning summaries.")
    model.provider.script = lambda request: refusal if "summary" in request.body["reasoning"] else say("OK")
    assert [(await model.ask("responses")).text for _ in range(2)] == ["OK", "OK"]
    assert len(model.provider.requests) == 3
    with pytest.raises(ProviderError, match="must be verified"):
        await model.ask("responses", reply=refusal)


async def test_gemini_behind_chat_completions_gets_a_stand_in_signature():
    async with calling(strict=False) as model:
        await model.ask(model.bind("google:gemini-3.8-flash", "openai"), user("Go"), *answered(other(other_call("a"))))
        assert b'{"google":{"thought_signature":"skip_thought_signature_validator"}}' in model.sent.raw


@pytest.mark.parametrize(
    ("wire", "header"),
    [
        ("chat", "authorization"),
        ("responses", "authorization"),
        ("messages", "x-api-key"),
        ("gemini", "x-goog-api-key"),
    ],
)
async def test_a_key_and_headers_go_only_with_their_own_provider(model, wire, header):
    await model.ask(model.bind(wire, headers={"X-Team": "blue"}))
    assert [name for name, value in model.sent.headers.items() if KEY in value] == [header]
    assert model.sent.headers["x-team"] == "blue"
    assert KEY not in model.sent.path
    await model.ask(model.bind(wire, api_key=""))
    assert not {header, "x-team"} & set(model.sent.headers)


@every_wire
@pytest.mark.parametrize("spoil", ["unanswered", "unsigned"])
async def test_the_fake_is_strict(wire, spoil):
    async with calling() as model:
        message = await model.ask(wire, reply=call(READ_A, thinking="Hmm"))
        forged = {"chat": {"field": "invented"}, "responses": {"type": "reasoning", "id": "x", "summary": []}}
        native = forged.get(wire, {"signature": "AAAA"} if wire == "messages" else {"thoughtSignature": "AAAA"})
        kind = ToolCall if wire == "gemini" else Thinking
        parts = (msgspec.structs.replace(p, native=native) if isinstance(p, kind) else p for p in message.parts)
        rest = [message] if spoil == "unanswered" else answered(AssistantMessage(tuple(parts), message.author))
        with pytest.raises(ProviderError, match="HTTP 400"):
            await model.ask(wire, user("Hi"), *rest, user("On"))
        assert len(model.provider.violations) == 1
