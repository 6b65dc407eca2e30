"""The `Host` of `run`. It prints progress on stderr, and asks questions if there is a terminal."""

from __future__ import annotations

import difflib
import os
import sys
import termios
from collections.abc import Iterator, Sequence

import anyio
from msgspec.structs import replace

from acp_adapter import events
from acp_adapter.costs.report import format_cost
from acp_adapter.events import Card, Choice, Event, PermissionOption, PermissionRequest, Subagent
from acp_adapter.host import Host, NoPicker
from acp_adapter.messages import Text
from acp_adapter.terminal.output import print_err
from acp_adapter.text import as_title
from acp_adapter.workspace.interfaces import Workspace

_KEYS = {"allow_once": "y", "allow_always": "a", "reject_once": "n", "reject_always": "s"}
_LINE_LENGTH = 160


class _Screen:
    """Holds progress back while a question is open, so that it cannot scroll the question away."""

    def __init__(self) -> None:
        self.held: list[str] | None = None

    def show(self, line: str) -> None:
        if self.held is None:
            print_err(line)
        else:
            self.held.append(line)

    async def ask(self, text: str, choices: str) -> str:
        self.held = []
        try:
            termios.tcflush(0, termios.TCIFLUSH)  # what was typed before the question is no answer to it
            print_err(text)
            print_err(choices, end=" ")
            await anyio.wait_readable(0)
            return os.read(0, 4096).decode(errors="replace").strip()
        finally:
            held, self.held = self.held, None
            for line in held:
                print_err(line)


class TerminalHost:
    """Shows one agent's events. Its subagents get hosts of their own, which share its screen."""

    def __init__(self, screen: _Screen | None = None, subagent: Subagent | None = None) -> None:
        self._screen = screen or _Screen()
        self._subagent = subagent
        self._text: list[str] = []
        self._plan = ""
        self._titles: dict[str, str] = {}
        self._delegations: set[str] = set()
        self._usage = ""

    @property
    def answer(self) -> str:
        """The text since the last tool call, or else a plan that was not approved."""
        return "".join(self._text).strip() or self._plan

    def emit(self, event: Event) -> None:
        match event:
            case events.TextDelta(text):
                self._text.append(text)
            case events.ToolStarted(card=Card(kind="switch_mode")):
                self._plan, self._text = self.answer, []
            case events.ModeChanged():
                self._plan = ""
            case events.ToolStarted(call_id, card=card):
                self._flush_text()
                self._show_title(call_id, card)
                if event.delegates:
                    self._delegations.add(call_id)
            case events.ToolUpdated(call_id, "in_progress") if call_id in self._delegations:
                pass  # Its subagents print their own progress.
            case events.ToolUpdated(call_id, "failed", card):
                self._show(f"  failed: {as_title(_cause(card) or self._titles.get(call_id, ''), _LINE_LENGTH)}")
            case events.ToolUpdated(call_id, _, Card() as card):
                self._show_title(call_id, card)
            case events.Notice(text, retracts=retracts):
                if retracts:
                    self._flush_text()
                self._show(f"! {text}")
            case events.UsageChanged(cost=cost):
                self._usage = f", cost {format_cost(cost)}"
            case Subagent():
                self._subagent = event
            case events.SubagentEnded(status, cause):
                self._show(f"{status}{self._usage}{cause and f': {as_title(cause, _LINE_LENGTH)}'}")

    async def drain(self) -> None:
        pass

    async def ask(self, question: PermissionRequest) -> PermissionOption | None:
        if not (sys.stdin.isatty() and sys.stderr.isatty()):
            self._show(f"  nobody to ask about: {question.card.title[:_LINE_LENGTH]} (see --mode)")
            return None
        by_key = {_KEYS[answer.kind]: answer for answer in question.answers}
        heading = f"\n? {self._prefix.lstrip()}{question.card.title}"
        choices = "  ".join(f"[{key}] {answer.label}" for key, answer in by_key.items())
        text = "\n".join([heading, *_details(question.card), "(Other text refuses, and the model reads it.)"])
        typed = await self._screen.ask(text, f"{choices} >")
        key = {"yes": "y", "always": "a", "no": "n", "": "n"}.get(typed.lower(), typed.lower())
        if key in by_key or "n" not in by_key:
            return by_key.get(key)
        return replace(by_key["n"], feedback=typed)

    async def pick(self, title: str, choices: Sequence[Choice]) -> str | None:
        raise NoPicker

    def child(self, child: Subagent) -> Host:
        return TerminalHost(self._screen, child)

    def workspace(self, local: Workspace) -> Workspace:
        return local

    @property
    def _prefix(self) -> str:
        return f"  {self._subagent.label} " if self._subagent else ""

    def _show(self, line: str) -> None:
        self._screen.show(self._prefix + line)

    def _show_title(self, call_id: str, card: Card) -> None:
        if self._titles.get(call_id) != card.title:
            self._titles[call_id] = card.title
            self._show(f"> {as_title(card.title, _LINE_LENGTH)}")

    def _flush_text(self) -> None:
        """Print as progress the text that turned out not to be the final answer."""
        if (text := "".join(self._text).strip()) and not self._subagent:
            self._show(text)
        self._text.clear()


def _cause(card: Card | None) -> str:
    texts = [part.text for part in card.content if isinstance(part, events.Verbatim)] if card else []
    return texts[-1].strip().rpartition("\n")[2] if texts else ""


def _details(card: Card) -> Iterator[str]:
    for part in card.content:
        if isinstance(part, events.Diff):
            old, new = (part.old or "").splitlines(), part.new.splitlines()
            yield from difflib.unified_diff(old, new, part.path, part.path, lineterm="")
        elif isinstance(part, Text | events.Verbatim):
            yield part.text
