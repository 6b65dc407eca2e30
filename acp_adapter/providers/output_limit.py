"""Chooses the output limit of a chat request, and lowers it when the server refuses it."""

import re
import sys

from msgspec.structs import replace

from acp_adapter.providers.binding import DEFAULT_OUTPUT, Binding
from acp_adapter.providers.errors import ProviderError

_SMALLEST_DEFAULT = 8192  # A window with less room than this for an answer is limit enough.
_SMALLEST = 1024
_MARGIN = 1.1  # Another prompt may have more tokens to the byte.


class OutputLimit:
    """What one server has shown of the model's own limit, and of what the account allows."""

    def __init__(self) -> None:
        self._most = sys.maxsize  # 0 if the server takes none of our limits.
        self._allowance = 0  # The tokens that the account allows a request, or 0 if none was refused.
        self._tokens_per_byte = 0.0  # How much the prompt counts against the allowance.

    def choose(self, binding: Binding) -> int | None:
        """With no limit, some chat servers stop after 2,048 tokens, and OpenRouter reserves credit for the maximum."""
        room = binding.window // 6  # Compaction keeps this much of the window free.
        limit = binding.max_output or (min(room, DEFAULT_OUTPUT) if room >= _SMALLEST_DEFAULT else 0)
        return min(limit, self._most) or (limit if binding.needs_output_limit else None)

    def within_allowance(self, binding: Binding, size: int) -> Binding | None:
        """The binding with a lower limit, if the account needs one for a request of `size` bytes."""
        if not self._allowance:
            return None
        room = max(_SMALLEST, self._allowance - round(size * self._tokens_per_byte * _MARGIN))
        return replace(binding, max_output=room) if room < (binding.max_output or sys.maxsize) else None

    def correct(self, binding: Binding, error: ProviderError, size: int) -> Binding | None:
        """The binding to send a refused request of `size` bytes again with, or None if no limit would help."""
        limit = binding.max_output or 0
        if found := error.says(r"can only afford (\d+)"):  # OpenRouter's credit, which the next steps will lower.
            allowance, prompt_tokens = int(found[1]) * 3 // 4, 0
        elif error.kind == "overflow" and (found := error.says(r"limit:? (\d+), requested:? (\d+)")):
            allowance, prompt_tokens = int(found[1]), int(found[2]) - limit  # Groq's tokens per minute.
        elif not (limit and error.says(rf"max_(\w+_)?tokens|\b{limit}\b")):
            return None
        elif error.kind == "overflow":  # The prompt may fit if the server chooses the limit.
            return _with_limit(binding, 0)
        elif error.kind == "rejected" and error.status in (400, 422):
            numbers = map(int, re.findall(r"(?<=[^\w\n-])\d{4,6}\b", error.reason))  # Not a code or part of a name.
            self._most = max((number for number in numbers if _SMALLEST <= number < limit), default=0)
            return _with_limit(binding, self._most)
        else:
            return None
        if allowance - prompt_tokens < _SMALLEST:
            return None
        self._allowance, self._tokens_per_byte = allowance, max(0, prompt_tokens) / size
        return self.within_allowance(binding, size)

    def forget(self) -> None:
        """What was learned is in doubt, or the account may have been given more since."""
        self._most, self._allowance = sys.maxsize, 0


def _with_limit(binding: Binding, limit: int) -> Binding | None:
    return replace(binding, max_output=limit or None) if limit or not binding.needs_output_limit else None
