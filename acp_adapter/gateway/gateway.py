"""The one way to a model, shared by every session in the process."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from typing import TYPE_CHECKING

import anyio

from acp_adapter.gateway.call import Caller, Completion, ModelCall
from acp_adapter.gateway.limiter import Limiter
from acp_adapter.gateway.retries import Health, ModelFailed, Upstream

if TYPE_CHECKING:
    from acp_adapter.host import Host
    from acp_adapter.messages import Prompt
    from acp_adapter.providers.binding import Binding
    from acp_adapter.providers.transport import Transport

__all__ = ["Caller", "Completion", "Gateway", "ModelFailed"]


class Gateway:
    """Keeps each provider's limiter and each model's health, and starts the calls that use them."""

    def __init__(self, transport: Transport | None = None) -> None:
        self._limiters: defaultdict[Hashable, Limiter] = defaultdict(Limiter)
        self._healths: defaultdict[Hashable, Health] = defaultdict(Health)
        self._transport = transport

    def model_in_use(self, binding: Binding) -> Binding:
        """The model that new work for `binding` goes to now, which is a fallback while it cools down."""
        now = anyio.current_time()
        ready = (upstream.binding for upstream in self._chain(binding) if not upstream.health.cooling(now))
        return next(ready, binding)

    def is_unreachable(self, binding: Binding) -> bool:
        return self._upstream(binding).health.is_unreachable(anyio.current_time())

    async def complete(
        self,
        binding: Binding,
        prompt: Prompt,
        caller: Caller,
        host: Host,
        attempts: int,
        *,
        quiet: bool = False,
        tokens: int = 0,
        conversation: object = None,
    ) -> Completion:
        """One answer, from the model or a fallback. Raises `ModelFailed` or `OverBudget`.

        `tokens` is the size of the prompt. A fallback that it does not fit fails as an overflow, with no request.
        While `conversation` lives, the transport encodes only what each of its prompts adds to the one before.
        """
        if caller.is_main:  # The user may have mended something, or the main agent may resume a subagent.
            for health in self._healths.values():
                health.reset_failures()
        call = ModelCall(
            self._chain(binding), caller, host, attempts, quiet=quiet, tokens=tokens, conversation=conversation
        )
        try:
            return await call.run(self._connect(), prompt)
        except ModelFailed as failure:
            if not failure.caused_by_prompt:
                self._upstream(binding).health.failed_at = anyio.current_time()
            raise

    async def aclose(self) -> None:
        if self._transport:
            await self._transport.aclose()

    def _chain(self, binding: Binding) -> list[Upstream]:
        """The model, then its fallbacks."""
        return [self._upstream(each) for each in (binding, *binding.fallback)]

    def _upstream(self, binding: Binding) -> Upstream:
        endpoint = binding.endpoint
        # A changed URL, key or header is another account, about which nothing is known.
        provider = endpoint.provider, endpoint.base_url, endpoint.api_key, *endpoint.headers.items()
        return Upstream(binding, self._limiters[provider], self._healths[provider, binding.model])

    def _connect(self) -> Transport:
        if self._transport is None:
            from acp_adapter.providers.transport import Transport

            self._transport = Transport()
        return self._transport
