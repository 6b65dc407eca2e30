"""Keeping what was encoded must never change a request."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from acp_adapter.jsontext import dumps
from acp_adapter.messages import AssistantMessage, Image, Prompt, Text, Thinking, ToolCall
from acp_adapter.providers.binding import Binding, Endpoint, Quirks
from acp_adapter.providers.encoder import Encoder
from acp_adapter.providers.history import CallIds, adapt
from acp_adapter.providers.wires import codec_for
from tests.harness.calls import READ, WIRES, answered, user

PNG = Image("image/png", "iVBORw0KGgo=")
QUIRKS = Quirks(signs_thinking=True, signs_calls=True, alternates=True)
THOUGHT = Thinking("Hmm", {"field": "reasoning"})
STEPS = ["user", "image", "text", "thought", *["calls"] * 4, "rewind", "rebind", "switch", "retool", "refuse"]


def all_at_once(binding, prompt, refused):
    codec = codec_for(binding.endpoint.wire)
    turns = codec.turns(binding, list(adapt(binding, prompt, refused, CallIds(), 0)))
    return dumps(codec.request(binding, prompt, turns))


@pytest.mark.parametrize("wire", WIRES)
@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.sampled_from(STEPS), min_size=8, max_size=30))
def test_a_request_is_the_same_however_its_conversation_came_about(wire, steps):
    where = Endpoint("p", wire, "http://127.0.0.1")
    binding = Binding(id="m", name="m", endpoint=where, model="m", effort=None, window=10**5, quirks=QUIRKS)
    binding, encoder, refused = replace(binding, sees_images=True), Encoder(), frozenset()
    prompts = [Prompt("Be brief.", (READ,), (user("Go"),))]
    for number, step in enumerate(steps):
        prompt = prompts[len(prompts) // 2 if step == "rewind" else -1]
        calls = [ToolCall(f"{number}{which}", "Read", {}, "repeated") for which in "ab"]
        added = {
            "image": [user(PNG)],
            "text": [AssistantMessage((Text("So"),), binding.author)],
            "thought": [AssistantMessage((THOUGHT,), binding.author)],
            "calls": answered(AssistantMessage((THOUGHT, *calls), binding.author), PNG),
        }.get(step, [user(f"Prompt {number}")])
        changes = {"rebind": {"bound_from": len(prompt.messages)}, "retool": {"tools": ()}}.get(step, {})
        prompts.append(prompt := replace(prompt, messages=(*prompt.messages, *added), **changes))
        binding = replace(binding, model=f"m{number}") if step == "switch" else binding
        refused |= {hash(PNG)} if step == "refuse" else set()
        assert encoder.encode(binding, prompt, refused) == all_at_once(binding, prompt, refused)
