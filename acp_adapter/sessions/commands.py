"""Slash commands. None calls a model, except for the summary that /compact asks for."""

import re
from collections.abc import Awaitable, Callable, Mapping

import anyio

from acp_adapter.costs.report import usage_report
from acp_adapter.events import Command, Input, as_markdown
from acp_adapter.host import NoPicker
from acp_adapter.messages import Text
from acp_adapter.pool.describe import pool_summary
from acp_adapter.pool.secondary import default_choices, set_default_patch
from acp_adapter.project.skills import Skill
from acp_adapter.sessions.parts import Parts

Handler = Callable[[Parts, str], Awaitable[str]]

_LINE = re.compile(r"\s*/([\w.:-]+)(?:\s+(.*))?", re.DOTALL)
_BUILT_IN = (
    Command("pool", "Show the models that subagents can run on"),
    Command("usage", "Show tokens and cost by model"),
    Command("compact", "Summarise the conversation now"),
    Command("secondary-model", "Save the default model for subagents", "name"),
)


def available(skills: Mapping[str, Skill]) -> tuple[Command, ...]:
    own = (skill for skill in skills.values() if skill.name not in HANDLERS)
    return (*_BUILT_IN, *(Command(skill.name, skill.description, "request") for skill in own))


def parse(content: tuple[Input, ...]) -> tuple[str, str]:
    """The name and the argument; both empty if this is not a slash command."""
    match = _LINE.fullmatch(content[0].text) if isinstance(content[0], Text) else None
    return (match[1], (match[2] or "").strip()) if match else ("", "")


async def _pool(parts: Parts, _: str) -> str:
    state = parts.options.state
    summary = pool_summary(parts.current_settings(), state.model, state.subagent_model)
    return "\n".join(map(as_markdown, summary.splitlines()))


async def _usage(parts: Parts, _: str) -> str:
    return usage_report(parts.ledger.spending)


async def _compact(parts: Parts, _: str) -> str:
    history = parts.conversation.history
    if not history.messages and not history.waiting:
        return "There is nothing to compact yet."
    agent, before = await parts.main_agent(), history.tokens
    agent.calls.close_interrupted(agent.context)
    await agent.compact(agent.binding(), agent.binding().window, keep_images=False)
    agent.show_usage()
    return f"Compacted the conversation from about {before:,} tokens to {history.tokens:,}."


async def _secondary_model(parts: Parts, name: str) -> str:
    if not name:
        choices = default_choices(parts.current_settings())
        try:
            name = await parts.host.pick("Which model should subagents run on by default?", choices) or ""
        except NoPicker:
            listed = "\n".join(f"- {as_markdown(choice.value)}" for choice in choices)
            return f"Choose with `/secondary-model NAME`:\n{listed}"
        if not name:
            return "Nothing was changed."
    source = parts.shared.source
    await anyio.to_thread.run_sync(source.update, lambda data: set_default_patch(data, name))
    parts.current_settings()
    parts.options.change(subagent_model=None)
    return as_markdown(f"Subagents now run on {name} by default. Saved in {source.path}.")


HANDLERS: dict[str, Handler] = {
    "pool": _pool,
    "usage": _usage,
    "compact": _compact,
    "secondary-model": _secondary_model,
    "secondary_model": _secondary_model,
}
