"""Everything needed to call one model, held in one immutable value so that two models' settings never mix."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from acp_adapter.messages import Author, Usage

if TYPE_CHECKING:
    from acp_adapter.providers.key_command import KeyCommand

Wire = Literal["chat", "responses", "messages", "gemini"]
DEFAULT_OUTPUT = 32_000  # tokens; the most that we ask of a model that has no output limit of its own
EffortStyle = Literal[
    "standard",  # The format's own: reasoning_effort, reasoning.effort, adaptive thinking or thinkingLevel.
    "budget",  # A number of tokens, for older Claude and Gemini models.
    "switch",  # thinking.type alone.
    "switch_and_level",  # thinking.type, beside reasoning_effort.
    "nested",  # reasoning.effort in a chat request.
    "template",  # chat_template_kwargs.enable_thinking.
]


class Endpoint(Struct, frozen=True):
    """A provider's address, wire format and key."""

    provider: str
    wire: Wire
    base_url: str
    api_key: str = ""
    headers: Mapping[str, str] = {}
    max_concurrency: int | None = None
    stall_timeout: float = 300  # Seconds of silence after which an attempt has failed.
    key_command: KeyCommand | None = None  # It supplies the key, where there is no `api_key`.
    bearer: bool = False  # The key goes in `authorization`, whichever header the format has for it.

    @property
    def is_vertex(self) -> bool:
        return self.base_url.endswith(("/publishers/google", "/publishers/anthropic"))

    def __repr__(self) -> str:
        return f"Endpoint({self.provider})"  # This keeps the key out of logs.


class Price(Struct, frozen=True):
    """USD per million tokens."""

    input: float
    output: float
    cached_input: float
    cache_write: float
    # Dearer rates for the whole of a request that sends more than so many tokens, in rising order.
    tiers: tuple[tuple[int, Price], ...] = ()
    hourly: tuple[Price, ...] = ()  # The rates for each hour of the UTC day, where they differ.

    def cost(self, usage: Usage) -> float:
        if self.hourly:
            return self.hourly[time.gmtime().tm_hour].cost(usage)
        rate = next((price for start, price in reversed(self.tiers) if usage.sent > start), self)
        sent = usage.input * rate.input + usage.cached_input * rate.cached_input + usage.cache_write * rate.cache_write
        return (sent + usage.output * rate.output) / 1_000_000

    def uncached_cost(self, prompt: int, output: int) -> float:
        """The most that so many tokens can cost, which is when none is read from the cache."""
        return max(self.cost(Usage(input=prompt, output=output)), self.cost(Usage(cache_write=prompt, output=output)))


class Quirks(Struct, frozen=True, kw_only=True):
    """How one model's server departs from its wire format. The defaults describe a server that does not."""

    effort: EffortStyle = "standard"
    output_limit: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    largest_image: int | None = None  # In base64 characters. Such a server limits pixels too.
    usage_option: bool = True  # It takes stream_options.include_usage.
    cache_key: bool = False  # It takes prompt_cache_key.
    cache_mark: bool = False  # It caches a chat request only if that holds cache_control.
    signs_thinking: bool = False  # It checks replayed thinking, and may refuse it under another prefix.
    signs_calls: bool = False  # It refuses a tool call that has no thought signature.
    needs_reasoning: bool = False  # It refuses an earlier answer that has no reasoning_content.
    needs_responses_api: bool = False  # Its chat completions refuse tools unless thinking is off.
    omits_empty_text: bool = False  # It refuses an empty text beside tool calls, which other servers require.
    alternates: bool = False  # It refuses a user message straight after a tool result or another user message.
    summaries: bool = True  # It lets this account ask for summaries of its reasoning.
    plain_property_names: bool = False  # It refuses a tool that has a property with a name such as `DateSent<`.
    simple_schemas: bool = False  # It refuses keywords beside `$ref`, and a property with no type.


class Binding(Struct, frozen=True, kw_only=True):
    """One model at one provider, with the thinking level, limits and prices that its requests use."""

    id: str  # Finds this model again. It is an alias, `provider:model`, or the id of a pool member with overrides.
    name: str  # What people see: the alias or `provider:model`.
    endpoint: Endpoint
    model: str
    effort: str | None  # It is "off" or one of the model's levels, or None if the model cannot think.
    window: int
    max_output: int | None = None
    needs_output_limit: bool = False  # A budget rests on the limit, so no request goes without one.
    listed_output: int | None = None  # The longest answer that its provider's listing allows.
    sees_images: bool = False
    price: Price | None = None
    quirks: Quirks
    fallback: tuple[Binding, ...] = ()  # They are tried in order, and have no fallback of their own.

    @property
    def limits_output(self) -> bool:
        """Whether requests state an output limit. In two formats they state one of ours if the model has none."""
        wire = "responses" if self.quirks.needs_responses_api else self.endpoint.wire
        return bool(self.max_output) or wire in ("chat", "messages")

    @property
    def author(self) -> Author:
        return Author(self.endpoint.provider, self.endpoint.wire, self.model)
