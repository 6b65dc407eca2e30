"""What a model's server shows about itself while the process runs, and how later requests allow for it.

A model's name cannot tell everything: an Azure deployment may have any name, and limits differ between accounts. So
when a server refuses a parameter and says why, the request is corrected. The correction is remembered for that model
at that address, unless it holds for only one request.
"""

from msgspec.structs import replace

from acp_adapter.messages import AssistantMessage, Prompt
from acp_adapter.providers.binding import Binding, Wire
from acp_adapter.providers.decoder import Decoder
from acp_adapter.providers.errors import ProviderError
from acp_adapter.providers.history import suspect_images
from acp_adapter.providers.output_limit import OutputLimit
from acp_adapter.providers.refused_tools import RefusedTools

_SHORT_LINE = 20  # A last line of up to this many characters, such as "OK" or a path, often has no full stop.


class ServerBehaviour:
    """What has been learned about one model at one address."""

    def __init__(self) -> None:
        self.refused_images: frozenset[int] = frozenset()  # Their hashes.
        self.opens_in_thought = False  # Its last answer closed a think tag that the chat template had opened.
        self.refused_tools = RefusedTools()
        self.output_limit = OutputLimit()
        self._quirks: dict[str, object] = {}
        self._has_responses_api = True
        self._needs_thinking_off = False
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
        effort = "off" if self._needs_thinking_off else binding.effort
        return replace(binding, max_output=self.output_limit.choose(binding), effort=effort)

    def correct(self, binding: Binding, error: ProviderError, size: int) -> Binding | None:
        """The binding to send a request of `size` bytes again with, or None if we cannot correct the error."""
        if error.status is None:
            return None
        wire, quirks = binding.endpoint.wire, binding.quirks
        if wire == "responses" and quirks.summaries and error.says("reasoning.summar"):
            self._quirks["summaries"] = False  # OpenAI gives them only to an organisation that it has verified.
        elif wire == "responses" and quirks.needs_responses_api and _lacks_endpoint(error):
            self._has_responses_api = False
            binding = _in_format(binding, "chat")
        elif wire != "chat":
            return None
        elif binding.effort != "off" and error.says("tools with reasoning_effort are not supported"):
            self._quirks["needs_responses_api"] = True
            self._needs_thinking_off = not self._has_responses_api
        elif quirks.output_limit == "max_tokens" and error.says(r"use \W?max_completion_tokens"):
            self._quirks["output_limit"] = "max_completion_tokens"
        else:
            return self.output_limit.correct(binding, error, size)
        return self.adjust(binding)

    def after_failure(self, binding: Binding, prompt: Prompt, error: ProviderError) -> ProviderError:
        """Handle an error that was not corrected. One that blames an image gets the next step added."""
        if error.kind != "rejected":
            return error
        self._has_responses_api = True  # This and the limit were guesses, and may not have helped.
        self.output_limit.forget()
        blames_image = error.says(r"\bimage|base64_image|multimodal|\bvision") and not error.says("schema")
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


def _lacks_endpoint(error: ProviderError) -> bool:
    """Gateways that have only chat completions say so in many ways."""
    return error.status in (404, 405, 501) or bool(error.says("not implemented|responses.{0,40}(support|enabled)"))


def _in_format(binding: Binding, wire: Wire) -> Binding:
    base_url = binding.endpoint.base_url.replace("/chat/completions", "")
    quirks = replace(binding.quirks, signs_thinking=wire == "responses")
    return replace(binding, endpoint=replace(binding.endpoint, wire=wire, base_url=base_url), quirks=quirks)


def _stops_in_mid_sentence(text: str) -> bool:
    line = text.strip().rpartition("\n")[2]
    in_code_block = sum(row.lstrip().startswith("```") for row in text.splitlines()) % 2 == 1
    return in_code_block or (len(line) > _SHORT_LINE and (line[-1].isalnum() or line[-1] in ",;:("))
