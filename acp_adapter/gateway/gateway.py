"""The one way to a model, shared by every session in the process."""

from __future__ import annotations

from typing import TYPE_CHECKING

import anyio

from acp_adapter.gateway.call import Completion, ModelCall, ModelFailed
from acp_adapter.gateway.routes import Routes

if TYPE_CHECKING:
    from acp_adapter.gateway.caller import Caller
    from acp_adapter.host import Host
    from acp_adapter.messages import Prompt
    from acp_adapter.providers.binding import Binding
    from acp_adapter.providers.transport import Transport

__all__ = ["Completion", "Gateway", "ModelFailed"]


class Gateway:
    def __init__(self, transport: Transport | None = None) -> None:
        self._routes = Routes()
        self._transport = transport

    def route(self, binding: Binding) -> Binding:
        """Where new work for this model goes now."""
        now = anyio.current_time()
        ready = (route.binding for route in self._routes.chain(binding) if not route.health.cooling(now))
        return next(ready, binding)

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
    ) -> Completion:
        """One answer, from the model or a fallback. Raises `ModelFailed` or `OverBudget`.

        `tokens` is the size of the prompt. A fallback that it does not fit fails as an overflow, with no request.
        """
        if caller.is_main:
            self._routes.forgive()  # the user may have mended something, or the main agent may resume a subagent
        call = ModelCall(self._routes.chain(binding), caller, host, attempts, quiet=quiet, tokens=tokens)
        return await call.run(self._connect(), prompt)

    async def aclose(self) -> None:
        if self._transport:
            await self._transport.aclose()

    def _connect(self) -> Transport:
        if self._transport is None:
            from acp_adapter.providers.transport import Transport

            self._transport = Transport()
        return self._transport
