"""The built-in slash commands. Only /compact calls a model."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from acp_adapter.events import Command, Input
from acp_adapter.host import NoPicker
from acp_adapter.messages import Text
from acp_adapter.pool.choices import default_choices, set_default_patch
from acp_adapter.pool.describe import pool_summary
from acp_adapter.project.loader import Project
from acp_adapter.project.templates import has_shell_lines
from acp_adapter.sessions.options import Options
from acp_adapter.store.sessions import StoredSession
from acp_adapter.text import as_markdown
from acp_adapter.workspace.project import project_folders

if TYPE_CHECKING:
    from acp_adapter.sessions.main_agent import MainAgent

_LINE = re.compile(r"\s*/([\w.:-]+)(?:\s+(.*))?", re.DOTALL)
_BUILT_IN = (
    Command("pool", "Show the models that subagents can run on, and their results"),
    Command("usage", "Show tokens and cost by model"),
    Command("compact", "Summarise the conversation now"),
    Command("undo", "Take back the last turn's changes to files"),
    Command("redo", "Restore what /undo took back"),
    Command("diff", "Show what the last turn changed", "turns back"),
    Command("secondary-model", "Save the default model for subagents", "name"),
)
_UNDO = ("undo", "redo", "diff")
ON_EARLIER_TURNS = ("compact", *_UNDO)  # These also wait for a running turn to end.


def parse_command(content: tuple[Input, ...]) -> tuple[str, str]:
    """The command's name and its argument. Both are empty if the prompt is not a slash command."""
    match = _LINE.fullmatch(content[0].text) if isinstance(content[0], Text) else None
    return (match[1], (match[2] or "").strip()) if match else ("", "")


class SlashCommands:
    def __init__(
        self, options: Options, project: Project, agent: Callable[[], MainAgent], stored: StoredSession
    ) -> None:
        self._options, self._agent, self._stored = options, agent, stored
        self._handlers: dict[str, Callable[[str], Awaitable[str]]] = {
            "pool": self._pool,
            "usage": self._usage,
            "compact": self._compact,
            "secondary-model": self._secondary_model,
            "secondary_model": self._secondary_model,
            **{name: partial(self._undo, name) for name in _UNDO},
        }
        self._custom = project.commands
        if hidden := ", ".join(f"/{name}" for name in self._custom if name in self):
            options.warn(f"{hidden} is built in, so it does not run the skill or command of that name. Rename yours.")

    def __contains__(self, name: str) -> bool:
        return name in self._handlers

    def needs_own_turn(self, name: str) -> bool:
        """Whether this command must wait for a running turn to end."""
        if name in self:
            return name in ON_EARLIER_TURNS
        return name in self._custom and has_shell_lines(self._custom[name])

    def listed(self) -> tuple[Command, ...]:
        """The built-in commands, then the skills and the custom commands."""
        custom = (each for each in self._custom.values() if each.name not in self)
        return (*_BUILT_IN, *(Command(each.name, each.description, each.hint or "request") for each in custom))

    async def run(self, name: str, argument: str) -> str:
        """Return the command's answer as Markdown, or raise a `Failure`."""
        return await self._handlers[name](argument)

    async def _pool(self, _: str, /) -> str:
        state = self._options.state
        summary = pool_summary(self._options.current_settings(), state.model, state.subagent_model)
        return "\n".join(map(as_markdown, summary.splitlines())) + self._scores()

    def _scores(self) -> str:
        """The results in this project, or else those that a new project starts from."""
        from acp_adapter.costs.report import SCORE_HEADINGS, ModelNames, markdown_table, score_rows
        from acp_adapter.costs.results import RECENT_DAYS, read_results

        here = str(project_folders(Path(self._stored.cwd))[0])
        for project, where in ((here, "this project"), (None, "other projects")):
            if scores := read_results(self._stored.database, project=project).scores:
                rows = score_rows(scores, ModelNames(self._options.settings))
                table = markdown_table(SCORE_HEADINGS, rows, text_columns=1)
                return f"\n\nChecked tasks in {where}, over the last {RECENT_DAYS} days:\n\n{table}"
        return ""

    async def _usage(self, _: str, /) -> str:
        from acp_adapter.costs.report import usage_report
        from acp_adapter.costs.results import read_results

        stored = self._stored
        return usage_report(stored.spending(), read_results(stored.database, session=stored.id).saving)

    async def _compact(self, _: str, /) -> str:
        if not (tokens := await self._agent().compact()):
            return "There is nothing to compact yet."
        return f"Compacted the conversation from about {tokens[0]:,} tokens to {tokens[1]:,}."

    async def _undo(self, name: str, argument: str) -> str:
        return await self._agent().run_undo_command(name, argument)

    async def _secondary_model(self, name: str, /) -> str:
        options = self._options
        if not name:
            choices = default_choices(options.current_settings())
            try:
                name = await options.host.pick("Which model should subagents run on by default?", choices) or ""
            except NoPicker:
                listed = "\n".join(f"- {as_markdown(choice.value)}" for choice in choices)
                return f"Choose with `/secondary-model NAME`:\n{listed}"
            if not name:
                return "Nothing was changed."
        await anyio.to_thread.run_sync(options.source.update, lambda data: set_default_patch(data, name))
        options.current_settings()
        options.change(subagent_model=None)
        return as_markdown(f"Subagents now run on {name} by default. Saved in {options.source.path}.")
