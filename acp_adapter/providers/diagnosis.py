"""Turns a provider's error response, in any wire format, into a `ProviderError` of the right kind.

Only the error's code and message decide the kind. Other fields, and anything in the message that repeats the request,
hold text from the user or the model, which may mention context windows or rate limits for reasons of its own.
"""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from acp_adapter.jsontext import dumps, loads
from acp_adapter.keys import redact
from acp_adapter.providers.binding import Endpoint
from acp_adapter.providers.errors import Kind, ProviderError

# The server could not parse what the model wrote, and quotes it. Another attempt gives other words.
_UNPARSED_OUTPUT = r"tool_use_failed|output_parse_failed|(failed to parse|error parsing) (tool call|input at pos)"
_CONTENT_FILTER = (
    r"content.?(filter|policy|management policy|exists risk)|responsibleaipolicy|data.?inspection.?failed"
    r"|(inappropriate|sensitive|prohibited).content|considered high risk|敏感内容|violat\w+ (\w+ ){1,2}usage polic"
    r"|\b(cyber|bio)_policy|(input|prompt|content) was flagged|content violates|\b(input|output) new_sensitive"
)
_QUOTA = (
    r"insufficient.(quota|balance|credits|funds)|exceeded_current_quota|credit balance|billing_(error|hard_limit)"
    r"|usage.limit|spend(ing)?.(limit|cap)|^\w+perday"
)
_CONTEXT = r"context.?(length|window|size|limit)"
_OVERFLOW = (
    rf"(exceed|maximum|longer than|greater than|larger than|too (long|large)).{{0,60}}{_CONTEXT}"
    rf"|{_CONTEXT}.{{0,40}}(exceed|overflow|is only|of only|is full|reached)"
    r"|(prompt|input) is too long|prompt too long|maximum prompt length"
    r"|input token count.*exceeds|model token limit|reduce the length|request_too_large|maximum model length"
    r"|prompt exceeds max|maximum allowed input length|range of input length|prompt token count.*exceeds"
)
_STALE_THINKING = (
    r"(invalid|corrupted).{0,20}signature|signature.{0,20}(invalid|not valid)|thinking.{0,80}be modified"
    r"|encrypted.content.{0,200}(verified|decrypted)|invalid_encrypted_content|block is bound to"
)
_RATE_LIMIT = r"rate.?limit|resource.exhausted|too many (concurrent )?requests|concurren\w+ (request )?limit"
_REJECTED = r"invalid.(request|prompt|argument|api.key)|authentication|permission|not.found|_policy|image_|_image"
_WAIT = r'(?:"retrydelay": ?"|(?:try again|retry) (?:in|after) )(?:(\d+)h)?(?:(\d+)m(?!s))?(?:(\d+(?:\.\d+)?) ?(ms|s))?'
_ADVICE = {401: "check the provider's key", 404: "check the model's name and the provider's base_url"}

_REASON_FIELDS = ("code", "type", "status", "reason", "quotaId", "param", "message", "msg")
_NESTING_FIELDS = ("error", "innererror", "detail", "details", "violations", "metadata", "raw")
_MAX_REASON = 4000


def from_response(status: int, headers: Mapping[str, str], body: bytes, request: bytes) -> ProviderError:
    """The error for a response whose status is not a success. `request` is the body that was sent."""
    text = body.decode(errors="replace")
    try:
        error = loads(text)
    except ValueError:
        error = re.sub(r"<[^<>]*>", " ", text)
    said, reason = _message(error), _without_echoes(_reason(error), request)
    if 300 <= status < 400:
        said = f"redirected to {headers.get('location', 'another address')}; correct the provider's base_url"
    advice = f" ({_ADVICE[status]})" if status in _ADVICE else ""
    kind, wait = _kind(status, reason), _wait_in_headers(headers)
    if kind == "rejected" and headers.get("x-should-retry") == "true":
        kind = "outage"
    message = f"HTTP {status}{advice}: {said.strip() or 'no reason given'}"
    wait = _wait_in_text(text) if wait is None else wait
    return ProviderError(kind, message, retry_after=wait, status=status, reason=reason)


def from_event(error: Any, request: bytes) -> ProviderError:
    """The error for an event that came inside a stream, after a status of 200."""
    if isinstance(error, dict) and isinstance(error.get("error"), dict):
        error = error["error"]
    code = str(error.get("code") or error.get("status_code")) if isinstance(error, dict) else ""
    status = int(code) if re.fullmatch(r"[45]\d\d", code) else None
    reason, wait = _without_echoes(_reason(error), request), _wait_in_text(dumps(error).decode())
    return ProviderError(_kind(status, reason), _message(error), retry_after=wait, reason=reason)


def fit_to_show(error: ProviderError, endpoint: Endpoint) -> ProviderError:
    """Make the message one short line with no secret in it, since servers often repeat the key that they refuse."""
    values = (endpoint.api_key, *endpoint.headers.values(), *re.findall(r"//[^/:]*:([^/]*)@", endpoint.base_url))
    words = {word.strip() for value in values for word in (value, *value.split()[1:])}
    text = redact(str(error), (word for word in words if len(word) >= 4), "***")
    line = "".join(filter(str.isprintable, " ".join(text.split())[:400]))
    return error.reworded(line)


def _kind(status: int | None, reason: str) -> Kind:
    def says(pattern: str) -> bool:
        return re.search(pattern, reason, re.IGNORECASE | re.MULTILINE) is not None

    if says(_UNPARSED_OUTPUT):
        return "outage"
    if says("in_flight_budget"):  # OpenRouter sets credit aside for each request, and answers 402 until some end.
        return "rate_limit"
    if status == 402 or says(_QUOTA):
        return "quota"
    if says("request too large for"):  # It holds more tokens than a whole minute allows, so no wait helps.
        return "overflow"
    if status == 429 or (status in (403, None) and says(_RATE_LIMIT)):
        return "rate_limit"
    if status == 413 or says(_OVERFLOW):
        return "overflow"
    if status in (400, 403, 421, 422, 451, None) and says(_CONTENT_FILTER):
        return "content_filter"
    if status in (400, None) and says(_STALE_THINKING):
        return "stale_thinking"
    if says("image input is not supported|jinja exception"):  # llama.cpp answers these with a 500.
        return "rejected"
    if status is None:
        return "rejected" if says(_REJECTED) else "outage"
    return "outage" if status >= 500 or status in (408, 409, 425, 498) else "rejected"


def _reason(error: Any) -> str:
    return "\n".join(_codes_and_messages(error, depth=10))[:_MAX_REASON]


def _codes_and_messages(error: Any, depth: int) -> Iterator[str]:
    """Includes those of the errors that this one wraps, which a router passes on as JSON text."""
    if isinstance(error, str):
        with suppress(ValueError):
            error = loads(error)
    if isinstance(error, dict):
        error = [error[name] for name in (*_REASON_FIELDS, *_NESTING_FIELDS) if error.get(name)]
    if not isinstance(error, list):
        yield str(error)
    elif depth:
        for part in error:
            yield from _codes_and_messages(part, depth - 1)


def _without_echoes(reason: str, request: bytes) -> str:
    """Remove the phrases and tool names that the server quotes from the request.

    A quotation starts after a quote mark or a colon. The words that open a line are always the server's own, even if
    the conversation happens to hold the same words.
    """

    def unless_sent(found: re.Match[str], form: str) -> str:
        return " " if form.format(found[0].strip(" .")).encode() in request else found[0]

    reason = re.sub(r"""(?<=["'`:])[^"'`:\n]*\w [^"'`:\n]*""", lambda phrase: unless_sent(phrase, "{}"), reason)
    return re.sub(r"\b\w+_\w+", lambda word: unless_sent(word, '"name":"{}"'), reason)


def _message(error: Any) -> str:
    if isinstance(error, list) and error:
        return _message(error[0])
    if not isinstance(error, dict):
        return str(error)
    said = error.get("error") if isinstance(error.get("error"), dict) else None
    said = said or error.get("message") or error.get("error") or error.get("detail")
    if not said:
        return dumps(error).decode()
    # A router passes on the error of the provider behind it.
    upstream = error["metadata"].get("raw") if isinstance(error.get("metadata"), dict) else None
    return f"{_message(said)}: {upstream}" if upstream else _message(said)


def _wait_in_headers(headers: Mapping[str, str]) -> float | None:
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        if re.fullmatch(r"\d{1,12}(\.\d+)?", headers.get(name, "")):
            return float(headers[name]) / per_second
    with suppress(ValueError, OverflowError):
        return max(0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    return None


def _wait_in_text(text: str) -> float | None:
    for hours, minutes, rest, unit in re.findall(_WAIT, text[:8000].lower()):
        if hours or minutes or rest:
            return (
                float(hours or 0) * 3600 + float(minutes or 0) * 60 + float(rest or 0) / (1000 if unit == "ms" else 1)
            )
    return None
