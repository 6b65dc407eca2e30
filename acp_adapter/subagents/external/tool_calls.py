"""Translates another agent's tool calls into our cards and access requests."""

import os
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import cast, get_args

from acp_adapter.events import Card, Display, Location, ToolKind, Verbatim
from acp_adapter.jsontext import Json, loads
from acp_adapter.messages import Text
from acp_adapter.permissions.access import AccessRequest
from acp_adapter.text import as_title
from acp_adapter.tools.diffs import show_change
from protocol_schemas import from_agents as acp

_EDITS = ("edit", "delete", "move")
_PATH_ARGUMENTS = ("path", "file_path", "filePath")
_MOST_TEXT = 10_000


class ExternalToolCall:
    """One tool call of another agent, as its updates so far describe it."""

    def __init__(self, first: acp.ToolCall, cwd: Path) -> None:
        self.id = os.urandom(8).hex()  # the agent's own id could clash with another subagent's
        self.state = first
        self.arguments: Json = {}
        self.asking = False  # The agent is waiting for our permission.
        self.asked = False  # The user was asked about it.
        self._cwd = cwd
        self._paths: dict[str, None] = {}  # a later update may replace the content that named them
        self.merge(first)

    def merge(self, update: acp.ToolCall) -> None:
        self.state = self.state.model_copy(update={name: getattr(update, name) for name in update.model_fields_set})
        self.arguments = self._given_arguments() or self.arguments
        named = [place.path for place in update.locations] + [part.path for part in update.content]
        named += [path for key in _PATH_ARGUMENTS if isinstance(path := self.arguments.get(key), str)]
        self._paths |= dict.fromkeys(self._absolute(path) for path in named if path)

    @property
    def edited(self) -> tuple[str, ...]:
        edits = self.state.kind in _EDITS or any(part.type == "diff" for part in self.state.content)
        return tuple(self._paths) if edits else ()

    @property
    def card(self) -> Card:
        state = self.state
        kind = "edit" if self.edited else state.kind if state.kind in get_args(ToolKind) else "other"
        places = tuple(Location(self._absolute(place.path), place.line) for place in state.locations)
        return Card(as_title(state.title, 200) or "Tool call", cast(ToolKind, kind), tuple(self._content()), places)

    def access_requests(self, agent: str) -> list[AccessRequest]:
        """A call whose effect is unclear is treated like an MCP tool, which asks in every mode but yolo."""
        kind, command, url = self.state.kind, self._command(), self.arguments.get("url")
        edits = [AccessRequest("Edit", "edit", path) for path in self.edited]
        if command or kind == "execute":
            # If no command is given, its title and text stand in, so that deny rules and grants apply to them.
            runs = AccessRequest("Bash", "command", command or "\n".join([self.state.title, *self._texts()]))
            return [runs, *edits] if command and kind == "execute" else [runs, *edits, self._unknown(agent)]
        if kind in _EDITS and edits:
            return edits
        if kind in ("read", "search") and self._paths:
            return [*edits, *(AccessRequest("Read", "read", path) for path in self._paths)]
        if kind == "fetch" and isinstance(url, str):
            return [*edits, AccessRequest("FetchURL", "fetch", url)]
        return [*edits, self._unknown(agent)]

    def _given_arguments(self) -> Json | None:
        """Until a call is allowed, Kimi Code gives its arguments only as JSON text in its content."""
        given = self.state.raw_input
        if given is None and self.state.status == "pending":
            with suppress(ValueError):
                given = loads("".join(self._texts()))
        return given if isinstance(given, dict) else None

    def _texts(self) -> list[str]:
        return [part.content.text for part in self.state.content if part.content]

    def _unknown(self, agent: str) -> AccessRequest:
        return AccessRequest(agent, "mcp", f"{agent}'s {self.state.title or self.id}")

    def _command(self) -> str:
        command = self.arguments.get("command")
        return shlex.join(map(str, command)) if isinstance(command, list) else str(command or "")

    def _content(self) -> Iterator[Display]:
        if (command := self._command()) and command not in as_title(self.state.title, 200):
            yield Verbatim(command)  # the user must see all that they allow
        for part in self.state.content:
            if part.type == "diff":
                before = None if part.old_text is None else part.old_text.encode()
                yield from show_change(self._absolute(part.path), before, part.new_text.encode())
            elif part.content and (text := part.content.text):
                yield Text(text) if len(text) <= _MOST_TEXT else Verbatim(f"{text[:_MOST_TEXT]}\n[cut]")

    def _absolute(self, path: str) -> str:
        return str(self._cwd / os.path.expanduser(path.replace("\0", "")))
