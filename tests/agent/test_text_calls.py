"""Tool calls and thinking that arrive as text."""

import json
from itertools import pairwise

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from acp_adapter.agent.text_calls import find_text_calls
from acp_adapter.events import TextDelta, ThoughtDelta
from acp_adapter.messages import Author, Thinking
from acp_adapter.providers.wires import codec_for
from tests.harness.delegation import delegating, header, spawn
from tests.harness.editor import NOTICES
from tests.harness.provider import TYPES, call, say
from tests.harness.wires.chat import chunk

BAR, LOW = "\uff5c", "\u2581"


def whole(name, arguments):
    return json.dumps({"name": name, "arguments": arguments})


def each(pattern, arguments):
    return "".join(pattern.format(key, value) for key, value in arguments.items())


def deepseek(*words):
    return f"<{BAR}{LOW.join(('tool', *words))}{BAR}>"


FORMS = {
    "Hermes": lambda n, a: f"<tool_call>\n{whole(n, a)}\n</tool_call>",
    "no closing tag": lambda n, a: f"<tool_call>{whole(n, a)}",
    "bare": whole,
    "Qwen3-Coder": lambda n, a: f"<function={n}>\n" + each("<parameter={}>\n{}\n</parameter>\n", a) + "</function>",
    "Qwen3-Coder, wrapped": lambda n, a: f"<tool_call>\n{FORMS['Qwen3-Coder'](n, a)}\n</tool_call>",
    "Llama": lambda n, a: f"<function={n}>{json.dumps(a)}</function>",
    "Llama, tagged": lambda n, a: "<|python_tag|>" + json.dumps({"name": n, "parameters": a}),
    "GLM": lambda n, a: (
        f"<tool_call>{n}\n" + each("<arg_key>{}</arg_key><arg_value>{}</arg_value>", a) + "</tool_call>"
    ),
    "MiniMax": lambda n, a: (
        f'<minimax:tool_call><invoke name="{n}">'
        + each('<parameter name="{}">{}</parameter>\n', a)
        + "</invoke></minimax:tool_call>"
    ),
    "Mistral": lambda n, a: f"[TOOL_CALLS]{n}[ARGS]{json.dumps(a)}",
    "Mistral, a list": lambda n, a: f"[TOOL_CALLS] [{whole(n, a)}]",
    "Kimi": lambda n, a: (
        f"<|tool_calls_section_begin|><|tool_call_begin|>functions.{n}:0<|tool_call_argument_begin|>{json.dumps(a)}"
        "<|tool_call_end|><|tool_calls_section_end|>"
    ),
    "DeepSeek": lambda n, a: (
        f"{deepseek('calls', 'begin')}{deepseek('call', 'begin')}{n}{deepseek('sep')}{json.dumps(a)}"
        f"{deepseek('call', 'end')}{deepseek('calls', 'end')}"
    ),
    "gpt-oss": lambda n, a: f"<|channel|>commentary to=functions.{n} <|constrain|>json<|message|>{json.dumps(a)}",
}
forms = st.sampled_from(list(FORMS.values()))
values = st.lists(st.sampled_from([*'a é{}[]<>"\\:,\n\t', "`", "<b>", "Let me"]), max_size=12).map("".join)
arguments = st.dictionaries(st.sampled_from(["path", "content", "old_string"]), values, max_size=3)
calls = st.tuples(st.sampled_from(["Write", "mcp__files-2__get"]), arguments)
LEADS = ["", "It looks like a typo. Let me fix it:", "I'll check if example.py works for you."]
WRITE = FORMS["Hermes"]("Write", {"path": "a.txt", "content": "new"})


def find(text):
    return find_text_calls(text, ["Write", "mcp__files-2__get"])


@given(forms, st.lists(calls, min_size=1, max_size=3), st.sampled_from(LEADS))
def test_every_form_gives_back_exactly_its_calls(form, made, lead):
    found = find("\n".join([lead, *(form(*one) for one in made)]))
    assert (found.lead, list(found.calls)) == (lead, made)


@given(forms, calls, st.data())
def test_a_call_that_is_cut_off_runs_whole_or_not_at_all(form, made, data):
    text = form(*made)
    found = find(text[: data.draw(st.integers(0, len(text)))])
    assert not found or found.calls in ((), (made,))


QUOTES = [
    "Models write this:\n```\n{}\n```",
    "```xml\n{}\n```\nThat is the markup.",
    "For example:\n{}",
    "The file contains:\n\n{}\n\nIt is a fixture.",
    "The parser turns {} into a call.",
    "It wrote `{}`",
    "> {}",
]
# These speak of a next step, but do not announce that the call is made.
UNDECIDED = [
    "Let me explain what the model emitted:\n{}",
    "Let me know whether to run:\n{}",
    "If you agree, I'll run:\n{}",
    "I'll wait for approval before running:\n{}",
    "I'll avoid this:\n{}",
    "I'll write the fixture as:\n{}",
]


@given(forms, calls)
def test_a_quoted_call_never_runs(form, made):
    for quote in QUOTES + UNDECIDED:
        found = find(quote.format(form(*made)))
        assert not found or not found.calls, quote


@given(
    st.lists(st.sampled_from([WRITE[:20], WRITE[20:], "<function=", "Write>", "[" * 2000, "```\n", "\\ud800", "{}"]))
)
def test_no_text_breaks_the_parser(pieces):
    found = find(text := "".join(pieces))
    assert not found or text.startswith(found.lead)


@pytest.mark.parametrize(
    "text",
    [
        *(quote.format(WRITE) for quote in QUOTES),
        "<tool_call> is the tag that Qwen uses.",
        '{"name": "Ada", "arguments": {}}',
        "x < y and {a}",
        f"Let me show what a call looks like:\n{WRITE}",
    ],
)
def test_an_explanation_is_an_ordinary_answer(text):
    assert find(text) is None


@pytest.mark.parametrize(
    "text",
    [
        WRITE[:40],
        f"{WRITE}\nI wrote the file.",
        f"The bug is in a.txt.\n{WRITE}",
        f"The fix is simple {WRITE}",
        f"It looks like the import is wrong.\n{WRITE}",
        f"```json\n{whole('Write', {})}\n```",
        "<function=Write><parameter=path>a<parameter=content>b</parameter></function>",
        "<tool_call>Write(path='a')</tool_call>",
    ],
)
def test_what_may_be_a_call_is_asked_for_again(text):
    assert find(text).calls == ()


@pytest.mark.parametrize("type", TYPES.values())
async def test_a_call_written_as_text_runs_and_goes_back_as_a_real_one(world, type):
    world.configure(type=type)
    world.provider.play(say("I'll write it.\n", WRITE[:9], WRITE[9:], thinking="Hmm."), say("Written."))
    async with world.editor() as editor:
        assert await editor.prompt(await editor.new_session("yolo"), "Go") == "end_turn"
    _, last = world.provider.requests
    assert (last.all("assistant"), last.all("call")) == (["I'll write it."], ["Write"])
    assert (world.cwd / "a.txt").read_text() == "new"


async def test_markup_is_never_a_report_and_never_runs_when_quoted_or_refused(world):
    world.write("fixture.txt", one_line := WRITE.replace("\n", ""))
    async with world.editor() as editor:
        main = delegating(world, spawn("Work"), lambda _: say(WRITE[:40]))
        await editor.prompt(await editor.new_session("yolo"), "Go")
        assert header(main.results[0])["status"] == "failed"

        world.provider.play(call(("Read", {"path": "fixture.txt"})), say(one_line), say(f"It holds `{one_line}`."))
        assert await editor.prompt(await editor.new_session("yolo"), "Print the fixture") == "end_turn"
        assert world.provider.requests[-1].asked("nothing was run")

        world.provider.play(say(WRITE), say("Refused."))
        await editor.prompt(await editor.new_session("plan"), "Go")
        assert len(world.provider.requests[-1].results) == 1
    assert not (world.cwd / "a.txt").exists()


def decode(text, cuts, expected):
    decoder, shown = codec_for("chat").decoder(), []
    decoder.opens_in_thought = expected
    edges = [0, *sorted(cuts), len(text)]
    for event in [*(chunk(content=text[a:b]) for a, b in pairwise(edges)), chunk("stop")]:
        decoder.feed(event)
        for delta in decoder.take_deltas():
            if isinstance(delta, TextDelta):
                shown.append(delta.text)
            elif isinstance(delta, ThoughtDelta) and delta.retracts:
                shown.clear()
    message = decoder.message(Author("p", "chat", "m"))
    assert "".join(shown) == message.text
    return [part.text for part in message.parts if isinstance(part, Thinking)], message.text


cuts = st.lists(st.integers(0, 40), max_size=8)


@given(st.sampled_from(["Hmm.", "a < b\n", "Try `x`. ", "Say </b>"]), cuts, st.booleans())
def test_text_before_a_lone_closing_tag_is_thinking_however_it_is_split(thought, cuts, expected):
    assert decode(f"{thought}</think>Yes </think>", cuts, expected) == ([thought], "Yes </think>")
    assert decode("No thought <", cuts, expected) == ([], "No thought <")


@given(st.sampled_from(["Strip `</think>`.", "The </think> tag", "```\n</think>\n```", "See <think>a</think>"]), cuts)
def test_a_quoted_closing_tag_is_text(text, cuts):
    assert decode(text, cuts, False) == ([], text)


async def test_after_one_lone_closing_tag_the_models_thinking_streams_as_thinking(world):
    async with world.editor(NOTICES) as editor:
        session = await editor.new_session()
        for kind, thought in (("agent_message_chunk", "First thought."), ("agent_thought_chunk", "Second thought.")):
            world.provider.play(say(thought, shown := anyio.Event(), "</think>", "Answer."))
            turn = await editor.begin_prompt(session, "Go")
            await editor.wait_for(lambda kind=kind: editor.updates(kind))
            shown.set()
            await editor.result(turn)
        assert editor.said() == "First thought.Answer.Answer."
        assert len(editor.notices()) == 1
        main = delegating(world, spawn("Work"), lambda _: say("Private.</think>Report."))
        await editor.prompt(session, "Go")
    assert main.results[0].endswith("\n\nReport.")
