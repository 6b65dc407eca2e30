"""The errors that one failed attempt at a model call raises."""

import re
from typing import Literal

from acp_adapter.errors import Failure

Kind = Literal[
    "rate_limit",
    "quota",
    "outage",  # A 5xx, no connection, a stall, or a stream that was cut or garbled.
    "stale_connection",  # A kept-alive connection had been closed, and nothing was received.
    "overflow",  # The prompt does not fit the context window.
    "stale_thinking",  # Replayed thinking no longer matches the prompt that it was signed with.
    "content_filter",  # The provider's filter refuses something in the conversation, and will do so again.
    "rejected",  # The key, the model or the request is wrong, so trying again cannot help.
]


class ProviderError(Failure):
    """One request failed, for a reason of this `kind`.

    `status` is the HTTP status, if it was refused with one. `reason` is the server's code and message, less whatever
    they repeat of the request. It is for matching, and is never shown, because it may hold a key.
    """

    def __init__(
        self, kind: Kind, message: str, *, retry_after: float | None = None, status: int | None = None, reason: str = ""
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.retry_after = retry_after
        self.status = status
        self.reason = reason

    @property
    def overloaded(self) -> bool:
        """Whether this is an outage that comes of heavy load, which often passes within a minute or so."""
        return self.kind == "outage" and (self.status == 529 or "overloaded" in f"{self} {self.reason}".lower())

    def says(self, pattern: str) -> re.Match[str] | None:
        return re.search(pattern, self.reason, re.IGNORECASE)

    def reworded(self, message: str) -> "ProviderError":
        return ProviderError(self.kind, message, retry_after=self.retry_after, status=self.status, reason=self.reason)


class StreamedError(Exception):
    """An error event inside a stream. Decoders raise it, and the transport makes a `ProviderError` of it."""


def gave_up(reason: str) -> ProviderError:
    """The error for a stop reason that means that the answer is broken."""
    return ProviderError("outage", f"the server gave up on the answer ({reason})")
