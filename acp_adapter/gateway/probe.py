"""One tiny request to each of some models, to learn whether they answer. It never retries or falls back."""

from collections.abc import Sequence

import anyio
from msgspec import Struct

from acp_adapter.events import TextDelta, ThoughtDelta
from acp_adapter.messages import Prompt, Text, Usage, UserMessage
from acp_adapter.providers.binding import Binding
from acp_adapter.providers.errors import ProviderError
from acp_adapter.providers.transport import Transport

_PROMPT = Prompt("This is a connection test.", (), (UserMessage((Text("Reply with OK."),)),))
_TIMEOUT_SECONDS = 120  # a local server may first have to load the model


class Probe(Struct, frozen=True):
    """How one model's test went."""

    name: str
    ok: bool
    seconds: float
    detail: str = ""  # why it failed


class _SilentListener:
    async def relay(self, deltas: list[TextDelta | ThoughtDelta]) -> None:
        pass

    def used(self, usage: Usage) -> None:
        pass

    def generated(self, size: int) -> None:
        pass


async def probe(bindings: Sequence[Binding]) -> list[Probe]:
    """The outcomes, in order. Providers are tried together, but each gets one request at a time."""
    transport = Transport()
    turns = {binding.endpoint.provider: anyio.Lock() for binding in bindings}
    outcomes: dict[int, Probe] = {}

    async def take_turn(index: int, binding: Binding) -> None:
        async with turns[binding.endpoint.provider]:
            outcomes[index] = await _probe(transport, binding)

    try:
        async with anyio.create_task_group() as tasks:
            for index, binding in enumerate(bindings):
                tasks.start_soon(take_turn, index, binding)
    finally:
        await transport.aclose()
    return [outcomes[index] for index in range(len(bindings))]


async def _probe(transport: Transport, binding: Binding) -> Probe:
    start, cause = anyio.current_time(), ""
    try:
        with anyio.fail_after(_TIMEOUT_SECONDS):
            await transport.attempt(binding, _PROMPT, _SilentListener())
    except ProviderError as error:
        cause = str(error) or error.kind
    except TimeoutError:
        cause = f"no answer in {_TIMEOUT_SECONDS} s"
    return Probe(binding.name, not cause, anyio.current_time() - start, cause)
