"""What a model's server shows about itself while the process runs, and how later requests allow for it.

A model's name cannot tell everything: an Azure deployment may have any name, and limits differ between accounts. So
when a server refuses a parameter and says why, the request is corrected. The correction is remembered for that model
at that address, unless it holds for only one request.
"""

import re
import sys

from msgspec.structs import replace

from acp_adapter.messages import AssistantMessage, Prompt
from acp_adapter.providers.binding import Binding, Wire
from acp_adapter.providers.decoder import Decoder
from acp_adapter.providers.errors import ProviderError
from acp_adapter.providers.history import suspect_images

# Without an output limit, some chat servers stop after 2,048 tokens, and OpenRouter reserves credit for the maximum.
_DEFAULT_OUTPUT = 32_000
_SMALLEST_DEFAULT = 8192  # A window with less room than this for an answer is limit enough.
_SMALLEST_OUTPUT = 1024
_SHORT_LINE = 20  # A last line of up to this many characters, such as "OK" or a path, often has no full stop.


class ServerBehaviour:
    def __init__(self) -> None:
        self.refused_images: frozenset[int] = frozenset()  # Their hashes.
        self.opens_in_thought = False  # Its last answer closed a think tag that the chat template had opened.
        self._quirks: dict[str, object] = {}
        self._has_responses_api = True
        self._needs_thinking_off = False
        self._output_cap = sys.maxsize  # 0 if the server takes none of our limits.
        self._gives_stop_reasons = False
        self._repeated: set[int] = set()  # The hashes of requests whose answers seemed to be cut.

    def adjust(self, binding: Binding) -> Binding:
        """The binding to send a request with, given all that has been learned."""
        if self._quirks:
            binding = replace(binding, quirks=replace(binding.quirks, **self._quirks))
        if binding.endpoint.wire != "chat":
            return binding
        if binding.quirks.needs_responses_api and binding.effort != "off" and self._has_responses_api:
            return _in_format(binding, "responses")
        room = binding.window // 6  # Compaction keeps this much of the window free.
        limit = binding.max_output or (min(room, _DEFAULT_OUTPUT) if room >= _SMALLEST_DEFAULT else 0)
        effort = "off" if self._needs_thinking_off else binding.effort
        return replace(binding, max_output=min(limit, self._output_cap) or None, effort=effort)

    def correct(self, binding: Binding, error: ProviderError) -> Binding | None:
        """The binding to send the request again with, or None if the error is not one that we can correct."""
        if error.status is None:
            return None
        wire, quirks = binding.endpoint.wire, binding.quirks
        if wire == "responses" and quirks.summaries and _says(error, "reasoning.summar"):
            self._quirks["summaries"] = False  # OpenAI gives them only to an organisation that it has verified.
        elif wire == "responses" and quirks.needs_responses_api and _lacks_endpoint(error):
            self._has_responses_api = False
            binding = _in_format(binding, "chat")
        elif wire != "chat":
            return None
        elif binding.effort != "off" and _says(error, "tools with reasoning_effort are not supported"):
            self._quirks["needs_responses_api"] = True
            self._needs_thinking_off = not self._has_responses_api
        elif quirks.output_limit == "max_tokens" and _says(error, r"use \W?max_completion_tokens"):
            self._quirks["output_limit"] = "max_completion_tokens"
        else:
            return self._with_lower_limit(binding, error)
        return self.adjust(binding)

    def _with_lower_limit(self, binding: Binding, error: ProviderError) -> Binding | None:
        limit = binding.max_output or 0
        if found := _says(error, r"can only afford (\d+)"):  # OpenRouter's credit.
            room = int(found[1]) * 9 // 10
        elif error.kind == "overflow" and (found := _says(error, r"limit:? (\d+), requested:? (\d+)")):
            room = limit - (int(found[2]) - int(found[1]))  # Groq counts the limit against the minute's tokens.
        elif not (limit and _says(error, rf"max_(\w+_)?tokens|\b{limit}\b")):
            return None
        elif error.kind == "overflow":  # The prompt may fit if the server chooses the limit.
            return replace(binding, max_output=None)
        elif error.kind == "rejected" and error.status in (400, 422):
            numbers = map(int, re.findall(r"(?<=[^\w\n-])\d{4,6}\b", error.reason))  # Not a code or part of a name.
            self._output_cap = max((number for number in numbers if _SMALLEST_OUTPUT <= number < limit), default=0)
            return self.adjust(binding)
        else:
            return None
        return replace(binding, max_output=room) if room >= _SMALLEST_OUTPUT else None

    def after_failure(self, binding: Binding, prompt: Prompt, error: ProviderError) -> ProviderError:
        """Handle an error that was not corrected. One that blames a tool or an image gets the next step added."""
        if error.kind != "rejected":
            return error
        self._output_cap, self._has_responses_api = sys.maxsize, True  # These were guesses, and may not have helped.
        found = _says(error, r"function_?declarations\[(\d{1,4})") or _says(error, r"\btools[.\[](\d{1,4})")
        if found and int(found[1]) < len(prompt.tools):
            name = prompt.tools[int(found[1])].name
            return error.reworded(f"{error} (this is the tool {name}; a deny rule for it leaves it out)")
        blames_image = _says(error, r"\bimage|base64_image|multimodal|\bvision") and not _says(error, "schema")
        if blames_image and (images := suspect_images(binding, prompt, self.refused_images)):
            self.refused_images |= images
            return error.reworded(f"{error} (go on, and the latest images will be left out)")
        return error

    def check_ending(self, decoder: Decoder, message: AssistantMessage, request: bytes) -> None:
        """Raise if the answer seems to be cut: a proxy ends a stream that broke behind it with no stop reason.

        Some servers never give a reason. From those, a text that stops in mid-sentence is asked for once more.
        """
        if not decoder.lacks_stop_reason:
            self._gives_stop_reasons = True
            return
        if message.calls:  # Their arguments show whether they are whole, and the model is asked again after them.
            return
        is_cut = _stops_in_mid_sentence(message.text)
        if self._gives_stop_reasons:
            is_cut = is_cut or not decoder.ends_with_usage
        elif is_cut:
            is_cut = hash(request) not in self._repeated
            self._repeated ^= {hash(request)}
        if is_cut:
            raise ProviderError("outage", "the stream was closed before the answer was complete")


def _says(error: ProviderError, pattern: str) -> re.Match[str] | None:
    return re.search(pattern, error.reason, re.IGNORECASE)


def _lacks_endpoint(error: ProviderError) -> bool:
    """Gateways that have only chat completions say so in many ways."""
    return error.status in (404, 405, 501) or bool(_says(error, "not implemented|responses.{0,40}(support|enabled)"))


def _in_format(binding: Binding, wire: Wire) -> Binding:
    base_url = binding.endpoint.base_url.replace("/chat/completions", "")
    quirks = replace(binding.quirks, signs_thinking=wire == "responses")
    return replace(binding, endpoint=replace(binding.endpoint, wire=wire, base_url=base_url), quirks=quirks)


def _stops_in_mid_sentence(text: str) -> bool:
    line = text.strip().rpartition("\n")[2]
    in_code_block = sum(row.lstrip().startswith("```") for row in text.splitlines()) % 2 == 1
    return in_code_block or (len(line) > _SHORT_LINE and (line[-1].isalnum() or line[-1] in ",;:("))
