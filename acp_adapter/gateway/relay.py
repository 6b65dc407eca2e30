"""The listener of one attempt."""

from acp_adapter.events import TextDelta, ThoughtDelta
from acp_adapter.host import Host
from acp_adapter.messages import Usage


class AttemptListener:
    def __init__(self, host: Host | None) -> None:
        self._host = host
        self.shown = False
        self.usage: Usage | None = None

    async def relay(self, deltas: list[TextDelta | ThoughtDelta]) -> None:
        if self._host and deltas:
            self.shown = True
            for delta in deltas:
                self._host.emit(delta)
            await self._host.drain()

    def used(self, usage: Usage) -> None:
        self.usage = usage
