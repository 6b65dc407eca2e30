"""Tests models with one request each, like a session's first, to learn whether they can call tools."""

from collections.abc import Iterable, Sequence

import anyio
from msgspec import Struct

from acp_adapter.events import TextDelta, ThoughtDelta
from acp_adapter.messages import Prompt, Text, ToolSpec, Usage, UserMessage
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


class _WarningListener:
    def __init__(self) -> None:
        self.warnings: list[str] = []

    def warn(self, text: str) -> None:
        self.warnings.append(text)

    async def relay(self, deltas: list[TextDelta | ThoughtDelta]) -> None:
        pass

    def used(self, usage: Usage, billed: float | None) -> None:
        pass

    def generated(self, size: int) -> None:
        pass


async def probe(bindings: Sequence[Binding], tools: Iterable[ToolSpec]) -> list[Probe]:
    """The outcomes, in order. Each provider gets one request at a time, with no retry or fallback. No tool is run."""
    transport, prompt = Transport(), Prompt(_SYSTEM, tuple(tools), (_TASK,), cache_key="connection-test")
    turns = {binding.endpoint.provider: anyio.Lock() for binding in bindings}
    outcomes: dict[int, Probe] = {}

    async def take_turn(index: int, binding: Binding) -> None:
        async with turns[binding.endpoint.provider]:
            outcomes[index] = await _probe(transport, binding, prompt)

    try:
        async with anyio.create_task_group() as tasks:
            for index, binding in enumerate(bindings):
                tasks.start_soon(take_turn, index, binding)
    finally:
        await transport.aclose()
    return [outcomes[index] for index in range(len(bindings))]


async def _probe(transport: Transport, binding: Binding, prompt: Prompt) -> Probe:
    start, cause, listener = anyio.current_time(), "", _WarningListener()
    try:
        with anyio.fail_after(_TIMEOUT_SECONDS):
            answer = await transport.attempt(binding, prompt, listener)
        if prompt.tools and all(call.fault for call in answer.calls):
            cause = _NO_CALL
    except ProviderError as error:
        cause = str(error) or error.kind
    except TimeoutError:
        cause = f"no answer in {_TIMEOUT_SECONDS} s"
    return Probe(binding.name, not cause, anyio.current_time() - start, cause or " ".join(listener.warnings))
