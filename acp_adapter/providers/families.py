"""The thinking levels, and what a model's name says about it. Every rule that matches applies, in order."""

import re
from collections.abc import Iterable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from acp_adapter.providers.binding import Quirks, Wire

OFF = "off"
BASIC = ("low", "medium", "high")
COMMON = (OFF, *BASIC)
DEEP = (*BASIC, "xhigh", "max")
LEVELS = (OFF, "minimal", *DEEP)


def in_order(levels: Iterable[str]) -> tuple[str, ...]:
    """Weakest first, each once. Levels with names of their own come last."""
    return tuple(sorted(dict.fromkeys(levels), key=lambda level: LEVELS.index(level) if level in LEVELS else 99))


def fit(wanted: str | None, levels: tuple[str, ...], default: str | None) -> str | None:
    """The model's level that is nearest to the one wanted, or else to its default. None if it cannot think."""
    if not levels:
        return None
    goal = next(level for level in (wanted, default, "medium") if level in levels or level in LEVELS)
    if goal in levels:
        return goal
    thinking = [level for level in levels if level != OFF] or [OFF]  # Asking for any thinking never gives "off".
    ranked = [level for level in thinking if level in LEVELS]
    # Of two that are equally near, the stronger wins.
    return min(reversed(ranked), key=lambda level: abs(LEVELS.index(level) - LEVELS.index(goal)), default=thinking[0])


class Traits(Struct, frozen=True):
    """What a model can do, and how its server must be spoken to."""

    wire: Wire
    efforts: tuple[str, ...] = ()  # Weakest first, with "off" if thinking can be turned off. Empty if it cannot think.
    default_effort: str | None = None
    sees_images: bool = False
    max_output: int | None = None
    quirks: Quirks = Quirks()


class Rule:
    """Sets fields of `Traits` and of `Quirks` for the models whose name matches a pattern."""

    def __init__(self, pattern: str, **fields: Any) -> None:
        self._pattern = pattern
        self._quirks = {name: fields.pop(name) for name in Quirks.__struct_fields__ if name in fields}
        self._traits = fields

    def apply(self, traits: Traits, model: str) -> Traits:
        if not re.search(self._pattern, model.lower()):
            return traits
        return replace(traits, quirks=replace(traits.quirks, **self._quirks), **self._traits)


ANYWHERE = (
    Rule(r"claude|gemini|gpt-(4o|4\.1|[5-9])|kimi-k(2\.[5-9]|[3-9])|vision|llava|pixtral|vl\b", sees_images=True),
    Rule("claude", largest_image=5_000_000, plain_property_names=True),
    Rule("kimi|moonshot", simple_schemas=True),
    Rule("(mi|dev|code|mini|magi)stral|[mp]ixtral|gemma", alternates=True),  # Or their templates fail.
)

CLAUDE = (
    Rule("claude", efforts=DEEP, default_effort="high", max_output=64_000),
    Rule(r"(opus|sonnet)-(4[-.][78]|5(?![-.]\d\b))|haiku-5", efforts=("off", *DEEP)),
    Rule(r"(opus|sonnet)-4[-.]6", efforts=(*COMMON, "max")),
    Rule(r"claude-(3|4|\w+-4(?![-.][6-9]\b))", efforts=COMMON, default_effort="medium", effort="budget"),
    Rule(r"opus-4(?![-.][5-9]\b)", max_output=32_000),
    Rule(r"claude-3[-.](?!7)", efforts=(), default_effort=None, max_output=4096),
)

GPT = (
    Rule(r"^(o\d|gpt-[5-9])", efforts=BASIC, default_effort="medium", output_limit="max_completion_tokens"),
    Rule(r"^o[13](?!-mini)|^o4", sees_images=True),
    Rule(r"^gpt-5(?!\.)", efforts=("minimal", *BASIC)),
    Rule(r"^gpt-5\.1", efforts=COMMON),
    Rule(r"^gpt-5\.[2-5]", efforts=(*COMMON, "xhigh")),
    Rule(r"^gpt-(5\.[6-9]|[6-9])", efforts=DEEP),
    Rule(r"^gpt-(5\.6-sol|6-sol|.*luna|.*terra)", efforts=("off", *DEEP)),
    Rule(r"^gpt-.*codex", efforts=BASIC),
    Rule(r"^gpt-.*-pro", efforts=("high",), default_effort="high"),
    Rule(r"^gpt-.*chat", efforts=(), default_effort=None),
)
# From GPT-5.4 on, chat completions refuses tools unless thinking is off. So it is off by default where it can be.
GPT_IN_CHAT = (
    *GPT,
    Rule(r"^gpt-(5\.[4-9]|[6-9])(?!.*chat)", needs_responses_api=True),
    Rule(r"^gpt-(5\.[45]|5\.6-sol|6-sol|.*luna|.*terra)(?!.*(codex|-pro|chat))", default_effort="off"),
)

GPT_OSS = (Rule("gpt-oss", efforts=BASIC, default_effort="medium"),)

GEMINI = (
    Rule(r"gemini-(?![12]\.)", efforts=BASIC, default_effort="high", signs_calls=True),
    Rule(r"gemini-3-pro", efforts=("low", "high")),
    Rule(r"gemini-2\.5", efforts=COMMON, default_effort="medium", effort="budget"),
    Rule(r"gemini-2\.5-pro", efforts=BASIC),
)

DEEPSEEK = (
    Rule(r"deepseek-(?!chat)", efforts=("off", "low", "high", "max"), default_effort="high"),
    Rule(r"deepseek-(v4-)?flash", sees_images=True),
)

KIMI = (
    Rule("", simple_schemas=True),
    Rule(r"kimi-k2\.[56]", efforts=("off", "high"), default_effort="high"),
    Rule(r"kimi-k2(\.7|-thinking)", efforts=("high",), default_effort="high"),
    Rule(r"^(kimi-)?k[3-9]", efforts=("low", "high", "max"), default_effort="high", sees_images=True),
    Rule(r"^(kimi-)?k[3-9]", effort="standard"),  # It always thinks, and has no switch.
)

MISTRAL = (
    Rule(r"mistral-(small|medium|large|[5-9])|ministral", sees_images=True),
    Rule(r"mistral-(small|medium)-(26|3-5|latest)", efforts=("off", "high"), default_effort="high"),
    Rule(r"mistral-large-(4|latest)", efforts=BASIC, default_effort="high"),
    Rule(r"mistral-[5-9]", efforts=("low", "high", "max"), default_effort="high"),
)

ROUTED = (
    Rule(r"claude-(?!3)|gpt-[5-9]|gpt-oss|gemini-(2\.5|[3-9])", efforts=BASIC, default_effort="medium"),
    Rule(r"deepseek-v[4-9]|kimi-k[3-9]", efforts=("low", "high"), default_effort="high"),
    Rule("^~?anthropic/", cache_mark=True),
)
