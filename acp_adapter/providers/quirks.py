"""The ways in which servers of one wire format differ."""

from typing import Literal

from msgspec import Struct

EffortStyle = Literal[
    "standard",  # The format's own: reasoning_effort, reasoning.effort, adaptive thinking or thinkingLevel.
    "budget",  # A number of tokens, for older Claude and Gemini models.
    "switch",  # thinking.type alone.
    "switch_and_level",  # thinking.type, beside reasoning_effort.
    "nested",  # reasoning.effort in a chat request.
    "template",  # chat_template_kwargs.enable_thinking.
]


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
