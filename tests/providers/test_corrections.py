"""Requests that a server refuses for a parameter, and answers whose ending is in doubt."""

from base64 import b64decode, b64encode
from io import BytesIO

import PIL.Image
import pytest

from acp_adapter.events import TextDelta
from acp_adapter.jsontext import dumps
from acp_adapter.messages import Image, ToolSpec
from acp_adapter.providers.errors import ProviderError
from tests.harness.calls import READ, answered, calling, user
from tests.harness.provider import call, events, fail, raw, say
from tests.harness.wires.chat import THINKING_WITH_TOOLS, chunk

PLAIN = "custom:model"
COUNTS = {"usage": {"prompt_tokens": 9, "completion_tokens": 2}}
HALF = "I have changed the first file and now I"


@pytest.fixture
async def model():
    async with calling() as caller:
        yield caller
        assert not caller.provider.violations


async def failure(model, *arguments, **options):
    with pytest.raises(ProviderError) as caught:
        await model.ask(*arguments, **options)
    return caught.value


def claude_says(text):
    return {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": text}}


@pytest.mark.parametrize(
    ("wire", "payloads"),
    [
        ("chat", [chunk(content=HALF), "[DONE]"]),
        ("chat", [chunk(content="Now I will edit the second file."), "[DONE]"]),
        ("chat", [chunk(content=HALF), COUNTS, "[DONE]"]),
        ("chat", [chunk(content="Done with one.") | COUNTS, "[DONE]"]),
        ("messages", [claude_says(HALF), {"type": "message_stop"}]),
        ("messages", [claude_says(HALF), "[DONE]"]),
        ("responses", [{"type": "response.output_text.delta", "delta": HALF}, "[DONE]"]),
        ("gemini", [{"candidates": [{"content": {"parts": [{"text": HALF}]}}]}, "[DONE]"]),
    ],
)
async def test_the_first_text_after_tool_calls_is_not_finished_without_a_reason(model, wire, payloads):
    await model.ask(wire, reply=call(("Read", {})))
    assert [(await failure(model, wire, reply=events(*payloads))).kind for _ in range(2)] == ["outage"] * 2


@pytest.mark.parametrize("text", [HALF, "Here it is.\n```py\nprint(1)"])
async def test_a_server_that_gives_no_reasons_is_asked_once_more_after_half_a_sentence(model, text):
    for whole in ("OK", "I have changed both of the files."):
        assert (await model.ask(PLAIN, reply=events(chunk(content=whole), "[DONE]"))).text == whole
    assert (await failure(model, PLAIN, reply=events(chunk(content=text), "[DONE]"))).kind == "outage"
    assert (await model.ask(PLAIN)).text == text


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (fail(400, "Your prompt was flagged as potentially violating our usage policy."), "content_filter"),
        (fail(400, "Filtered", innererror={"code": "ResponsibleAIPolicyViolation"}), "content_filter"),
        (fail(400, "The request was rejected because it was considered high risk"), "content_filter"),
        (fail(400, "Refused", code="data_inspection_failed"), "content_filter"),
        (fail(400, "System detected potentially unsafe or sensitive content in input", code="1301"), "content_filter"),
        (fail(400, "Content Exists Risk"), "content_filter"),
        (fail(400, "Output blocked by content filtering policy"), "content_filter"),
        (fail(403, 'It requires moderation. Your input was flagged for "violence"'), "content_filter"),
        (events({"error": {"code": "content_policy_violation", "message": "No"}}), "content_filter"),
        (fail(400, "Provider error", metadata={"raw": '{"error":{"code":"context_length_exceeded"}}'}), "overflow"),
        (fail(400, "prompt is too long: 210000 tokens > 200000 maximum"), "overflow"),
        (fail(403, "You've reached your concurrent request limit.", type="permission_error"), "rate_limit"),
        (fail(403, "You may not use this model", type="permission_error"), "rejected"),
        (raw(dumps({"detail": [{"msg": "Extra inputs", "input": "usage limit"}]}), status=422), "rejected"),
        (fail(400, "Bad message: how big is your context window?"), "rejected"),
        (fail(400, "Extra inputs {'input': 'My prompt is too long for the content filter'}"), "rejected"),
        (events({"error": {"code": 400, "message": "Bad message: My prompt is too long"}}), "rejected"),
        (fail(400, "The function get_usage_limit is malformed"), "rejected"),
    ],
)
async def test_an_error_is_sorted_by_the_servers_own_words(model, reply, kind):
    asked = user("My prompt is too long for the content filter", "how big is your context window?")
    tools = (ToolSpec("get_usage_limit", "", {}),)
    assert (await failure(model, PLAIN, asked, reply=reply, tools=tools)).kind == kind


OLD, NEW = Image("image/png", "AAAA"), Image("image/png", "BBBB")


async def test_only_an_image_that_may_be_at_fault_is_left_out(model):
    tools = (READ, ToolSpec("get_image", "", {}))
    history = user(OLD), await model.ask(PLAIN, user(OLD)), user(NEW)
    for said, still_sent in (("Bad function 'get_image'", ["AAAA", "BBBB"]), ("Could not process image", ["AAAA"])):
        await failure(model, PLAIN, *history, reply=fail(400, said), tools=tools)
        await model.ask(PLAIN, *history, reply=say("OK"))
        assert model.sent.images == still_sent


async def test_an_image_with_too_many_pixels_for_claude_is_shrunk(model):
    tall = BytesIO()
    PIL.Image.new("RGB", (90, 9000)).save(tall, "PNG")
    await model.ask("messages", user(Image("image/png", b64encode(tall.getvalue()).decode())))
    assert PIL.Image.open(BytesIO(b64decode(model.sent.images[0]))).size == (20, 2000)


@pytest.mark.parametrize(
    ("name", "options", "wire", "effort"),
    [
        ("gpt-5.6-luna", {}, "chat", "none"),
        ("gpt-5.6-luna", {"effort": "high"}, "responses", "high"),
        ("gpt-6.2-sol", {}, "responses", "medium"),
    ],
)
async def test_a_recent_gpt_gets_its_tools_on_a_chat_provider(model, name, options, wire, effort):
    binding = model.bind(f"custom:{name}", **options)
    message = await model.ask(binding, reply=call(("Read", {}), thinking="Hmm"))
    await model.ask(binding, user("Hi"), *answered(message))
    assert [request.wire for request in model.provider.requests] == [wire] * 2
    assert (model.sent.body.get("reasoning_effort") or model.sent.body["reasoning"]["effort"]) == effort
    assert model.sent.all("thinking") == ["Hmm"]


@pytest.mark.parametrize("has_responses", [True, False])
async def test_a_gpt_deployed_under_another_name_is_found_out_once(model, has_responses):
    def script(request):
        if request.wire == "responses":
            return say("OK") if has_responses else fail(404, "Resource not found")
        if "max_tokens" in request.body:
            return fail(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
        return say("OK") if request.body.get("reasoning_effort") == "none" else fail(400, THINKING_WITH_TOOLS)

    model.provider.script = script
    await model.ask(PLAIN)
    model.provider.requests.clear()
    await model.ask(PLAIN)
    assert [request.wire for request in model.provider.requests] == ["responses" if has_responses else "chat"]


TOO_LARGE = "Request too large for model `m` on tokens per minute (TPM): Limit 8000, Requested {}"


@pytest.mark.parametrize(
    ("refusal", "limits"),
    [
        (fail(400, "max_tokens is too large: 32000. gpt-4o-2024-05 supports at most 16384"), [16_384, 16_384]),
        (fail(400, "max_tokens is out of range", code="1210"), [None, None]),
        (fail(400, "The maximum context length is 8192, and you requested 32000 in the output"), [None, 32_000]),
    ],
)
async def test_a_refused_output_limit_is_lowered(model, refusal, limits):
    model.provider.play(refusal, say("OK"))
    for _ in range(2):
        await model.ask(PLAIN)
    assert [request.body.get("max_tokens") for request in model.provider.requests] == [32_000, *limits]


@pytest.mark.parametrize(
    ("refusal", "kind"),
    [(fail(413, TOO_LARGE.format(39_900)), "overflow"), (fail(402, "You can only afford 90"), "quota")],
)
async def test_no_limit_is_lowered_past_use(model, refusal, kind):
    assert ((await failure(model, PLAIN, reply=refusal)).kind, len(model.provider.requests)) == (kind, 1)


async def test_a_small_window_gets_no_output_limit(model):
    await model.ask(model.bind(PLAIN, window=8192))
    assert "max_tokens" not in model.sent.body


@pytest.mark.parametrize("account", [{"tokens_per_minute": 8000}, {"affordable_tokens": 9000}])
async def test_an_accounts_limit_costs_one_refusal_and_is_tried_again_once_it_cuts_an_answer(model, account):
    vars(model.provider).update(account)
    for step in range(10):
        await model.ask(PLAIN, user("word " * (2000 + 200 * step)))
        assert model.sent.body["max_tokens"] > 2048
    assert len(model.provider.requests) == 11
    vars(model.provider).update(dict.fromkeys(account))
    await model.ask(PLAIN, reply=say("It is", stop="max_tokens"))
    await model.ask(PLAIN)
    assert model.sent.body["max_tokens"] == 32_000


def mcp_tool(name, **schema):
    return ToolSpec(f"mcp__s__{name}", "", {"properties": {"a": {"type": "string", **schema}}})


@pytest.mark.parametrize(
    ("wire", "said"),
    [
        ("messages", "tools.{0}.custom.input_schema: JSON schema is invalid"),
        ("responses", "Invalid schema for function '{1}': 'odd' is not valid"),
        ("gemini", "GenerateContentRequest.tools[0].function_declarations[{0}].parameters: unknown format"),
    ],
)
async def test_only_the_refused_mcp_tools_are_left_out_and_each_is_named_once(model, wire, said):
    def script(request):
        odd = [(at, name) for at, name in enumerate(request.tools) if "odd" in str(request.tools[name]["parameters"])]
        return fail(400, said.format(*odd[0])) if odd else say("OK")

    model.provider.script = script
    tools = (READ, *(mcp_tool(f"t{number}", format="odd") for number in range(8)), mcp_tool("t"))
    for _ in range(2):
        await model.ask(wire, tools=tools)
    assert (list(model.sent.tools), len(model.provider.requests)) == (["Read", "mcp__s__t"], 10)
    assert [text.split()[5] for text in model.warnings] == [f"mcp__s__t{number}," for number in range(8)]
    await model.ask(wire, tools=(mcp_tool("t0"),))
    assert list(model.sent.tools) == ["mcp__s__t0"]


async def test_schemas_go_as_text_if_the_refusal_names_no_tool(model):
    refusal, tools = fail(400, "JSON schema conversion failed"), (READ, mcp_tool("t", format="odd"))
    await failure(model, PLAIN, reply=refusal, tools=tools)
    model.provider.play(refusal, say("OK"))
    await model.ask(PLAIN, tools=tools)
    as_schema, as_text = (request.tools["mcp__s__t"] for request in model.provider.requests[2:])
    assert "odd" in str(as_schema["parameters"])
    assert ("odd" in str(as_text["parameters"]), "odd" in as_text["description"]) == (False, True)
    assert len(model.warnings) == 1


async def test_no_tool_is_left_out_for_a_fault_of_ours_or_of_a_call(model):
    for said in ("tools.0.custom.input_schema: JSON schema is invalid", "Unknown call of mcp__s__t"):
        await failure(model, "messages", reply=fail(400, said), tools=(READ, mcp_tool("t")))
    assert len(model.provider.requests) == 2


@pytest.mark.parametrize("name", ["responses", "custom:gpt-5.2"])
async def test_openai_is_told_what_an_array_holds(model, name):
    await model.ask(name, tools=(mcp_tool("t", type="array"),))
    assert model.sent.tools["mcp__s__t"]["parameters"]["properties"]["a"] == {"type": "array", "items": {}}


async def test_claude_says_why_it_refused(model):
    delta = {"stop_reason": "refusal", "stop_details": {"category": "cyber", "explanation": "It looks like malware."}}
    message = await model.ask("messages", reply=events({"type": "message_delta", "delta": delta}))
    assert (message.stop, model.shown(TextDelta)) == ("refusal", "Refused (cyber: It looks like malware.)")


async def test_mistrals_signature_goes_back_with_its_thinking(model):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hmm"}]}
    signed = {"type": "thinking", "thinking": [], "signature": "sig"}
    model.provider.strict = False  # OpenAI's types know no such chunk.
    message = await model.ask(
        PLAIN, reply=events(chunk(content=[thought]), chunk("stop", content=[signed, {"text": "Y"}]))
    )
    await model.ask(PLAIN, user("Hi"), message, user("On"))
    assert model.sent.body["messages"][2]["content"][0] == thought | {"signature": "sig"}


async def test_an_alias_of_claude_on_openrouter_is_cached(model):
    await model.ask("openrouter:~anthropic/claude-sonnet-latest")
    assert "cache_control" in model.sent.body
