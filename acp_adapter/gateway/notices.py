"""What the user is told about one call. A subagent's notices depend only on the cause, so a swarm's fold into one."""

from typing import Literal

from acp_adapter.events import Notice
from acp_adapter.gateway.limiter import SHORT_WAIT
from acp_adapter.host import Host
from acp_adapter.providers.binding import Binding
from acp_adapter.providers.errors import ProviderError

_TROUBLE = {"quota": "is out of quota", "rate_limit": "is rate-limited", "outage": "is failing"}


class CallNotices:
    """Words the retries, waits and fail-overs of one call."""

    def __init__(self, host: Host, given: set[str], *, is_main: bool) -> None:
        self._host = host
        self._given = given
        self._is_main = is_main
        self._announced_retry = False
        self._left: list[str] = []  # why each earlier model was left

    def retrying(self, binding: Binding, error: ProviderError, delay: float, attempt: int, attempts: int) -> None:
        self._announced_retry = True
        if self._is_main:
            when = f"Retrying in {delay:.1f} s (attempt {attempt} of {attempts})."
            self._host.emit(Notice(f"{_trouble(binding, error)}: {_sentence(error)} {when}"))
        elif delay > SHORT_WAIT:
            self._host.emit(Notice(f"{_trouble(binding, error)}; subagents may wait another minute or two for it."))
        else:
            self._host.emit(Notice(f"{_trouble(binding, error)}; retrying."))

    def restarting(self) -> None:
        whose = "The reply above" if self._is_main else "A subagent's reply"
        self._host.emit(Notice(f"{whose} was cut off, and starts again from its beginning.", retracts=True))

    def queueing(self, binding: Binding) -> None:
        if not self._announced_retry:
            self.once(f"{binding.name} is rate-limited; requests are waiting their turn.", "info")

    def moving(self, binding: Binding, error: ProviderError, to: Binding) -> None:
        self._left.append(_trouble(binding, error))
        self.once(f"{_trouble(binding, error)}; continuing on {to.name}.", "warning")

    def stopping(self, binding: Binding, error: ProviderError) -> None:
        self.once(f"{_trouble(binding, error)}; its subagents stop, and each can be resumed.", "error")

    def failure(self, binding: Binding, error: ProviderError, note: str) -> str:
        facts = ", ".join(filter(None, (f"provider {binding.endpoint.provider}", f"model {binding.model}", note)))
        earlier = f" It was a fallback: {'; '.join(self._left)}." if self._left else ""
        return f"{binding.name} failed ({facts}): {_sentence(error)}{earlier}"

    def once(self, text: str, severity: Literal["info", "warning", "error"] = "warning") -> None:
        """Give a notice unless an earlier call of the same agent has."""
        if text not in self._given:
            self._given.add(text)
            self._host.emit(Notice(text, severity))


def _trouble(binding: Binding, error: ProviderError) -> str:
    return f"{binding.name} {_TROUBLE[error.kind]}"


def _sentence(error: ProviderError) -> str:
    text = str(error).strip()
    return text if text.endswith((".", "!", "?")) else f"{text}."
