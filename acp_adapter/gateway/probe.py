"""Tests models with one request each, like a session's first, to learn whether they can call tools."""

from collections.abc import Iterable, Sequence
from contextlib import aclosing

import anyio
from msgspec import Struct

from acp_adapter.gateway.call import AttemptListener
from acp_adapter.messages import Prompt, Text, ToolSpec, UserMessage
from acp_adapter.providers.binding import Binding
from acp_adapter.providers.errors import ProviderError
from acp_adapter.providers.transport import Transport

_SYSTEM = "You are a coding agent, and this is a test of your tools."
_TASK = UserMessage((Text("Call a tool now: Read on README.md if you have it, or else any other."),))
_NO_CALL = "it answered, but called no tool; check that the model and its server support tool calls"
_TIMEOUT_SECONDS = 120  # a local server may first have to load the model


class Probe(Struct, frozen=True):
    """How one model's test went."""

    name: str
    ok: bool
    seconds: float
    detail: str = ""  # why it failed, or what had to be changed for it to pass


async def probe(bindings: Sequence[Binding], tools: Iterable[ToolSpec]) -> list[Probe]:
    """The outcomes, in order. Each provider gets one request at a time, with no retry or fallback. No tool is run."""
    prompt = Prompt(_SYSTEM, tuple(tools), (_TASK,), cache_key="connection-test")
    turns = {binding.endpoint.provider: anyio.Lock() for binding in bindings}

    async def take_turn(binding: Binding) -> Probe:
        async with turns[binding.endpoint.provider]:
            return await _probe(transport, binding, prompt)

    async with aclosing(Transport()) as transport, anyio.create_task_group() as tasks:
        probes = [tasks.create_task(take_turn(binding)) for binding in bindings]
    return [each.return_value for each in probes]


async def _probe(transport: Transport, binding: Binding, prompt: Prompt) -> Probe:
    start, cause = anyio.current_time(), ""
    warnings: list[str] = []
    try:
        with anyio.fail_after(_TIMEOUT_SECONDS):
            answer = await transport.attempt(binding, prompt, AttemptListener(None, warnings.append))
        if prompt.tools and all(call.fault for call in answer.calls):
            cause = _NO_CALL
    except ProviderError as error:
        cause = str(error) or error.kind
    except TimeoutError:
        cause = f"no answer in {_TIMEOUT_SECONDS} s"
    return Probe(binding.name, not cause, anyio.current_time() - start, cause or " ".join(warnings))
