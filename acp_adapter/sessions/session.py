"""An open session: it takes prompts, one turn at a time."""

from __future__ import annotations

import os
from base64 import b64decode
from collections.abc import Awaitable, Callable
from functools import partial

import anyio

from acp_adapter.agent import records
from acp_adapter.agent.conversation import read_log
from acp_adapter.agent.prompt import paragraphs
from acp_adapter.agent.replay import replay
from acp_adapter.config.problems import AuthRequired, ConfigInvalid
from acp_adapter.errors import Failure
from acp_adapter.events import (
    CommandsChanged,
    Input,
    OptionsChanged,
    TextDelta,
    TitleChanged,
    UsageChanged,
    as_markdown,
    as_title,
)
from acp_adapter.messages import Image, Text
from acp_adapter.sessions import commands
from acp_adapter.sessions.parts import Parts
from acp_adapter.sessions.setup import Setup
from acp_adapter.sessions.turn import StopReason, Turn


class Session:
    def __init__(self, parts: Parts, setup: Setup, lifetime: anyio.CancelScope) -> None:
        self.parts, self.setup = parts, setup
        self.id, self.host, self.options = parts.stored.id, parts.host, parts.options
        self.turn: Turn | None = None
        self.closed = False
        self.ended = anyio.Event()
        self._lifetime = lifetime
        self._cancels = 0
        self._prompted = False
        self._shown = (self.options.settings, self.options.state)
        for name in sorted(parts.skills.keys() & commands.HANDLERS.keys()):
            parts.warn(f'/{name} is built in, so it does not run the skill "{name}". Rename the skill to call it so.')

    async def prompt(self, content: tuple[Input, ...]) -> StopReason:
        name, argument = commands.parse(content)
        cancels = self._cancels
        while self.turn and (name == "compact" or not self.turn.joinable):
            await self.turn.done.wait()
        if cancels != self._cancels:
            return "cancelled"
        self._take_up_config()
        is_command = name in commands.HANDLERS
        if not (turn := self.turn):
            turn = Turn(joinable=not is_command)
            work = partial(self._command, name, argument) if is_command else partial(self._talk, content, name, turn)
            await self._run_alone(turn, work)
        elif is_command:
            turn.tasks.start_soon(self._command, name, argument, "\n\n")
        else:
            self._say(content, name)
            if turn.crew:
                turn.crew.main.news.set()
        return await turn.outcome()

    def cancel(self, agent_id: str = "") -> None:
        """The turn, or just one subagent of it."""
        if not agent_id:
            self._cancels += 1
            if self.turn:
                self.turn.cancel()
        elif self.turn and self.turn.crew and (scope := self.turn.crew.running.get(agent_id)):
            scope.cancel()

    async def close(self) -> None:
        with anyio.CancelScope(shield=True):
            await self.stop_working()
            self._lifetime.cancel()
            await self.ended.wait()

    async def stop_working(self) -> None:
        self.closed = True
        self.cancel()
        if self.turn:
            with anyio.CancelScope(shield=True):
                await self.turn.done.wait()

    async def replay(self) -> None:
        parts = self.parts
        await replay(partial(read_log, parts.stored), self.host, running=bool(self.turn))
        if not self.turn:
            self._catch_up()
        if (history := parts.conversation.history).window:
            self.host.emit(UsageChanged(history.tokens, history.window, parts.cost()))
        if parts.stored.title:
            self.host.emit(TitleChanged(parts.stored.title))

    def set_option(self, option_id: str, value: str) -> None:
        self._read_config()
        self.options.set(option_id, value)
        self.parts.permissions.mode = self.options.state.mode
        self._show_options()

    def announce_commands(self) -> None:
        self.host.emit(CommandsChanged(commands.available(self.parts.skills)))

    async def _run_alone(self, turn: Turn, work: Callable[[], Awaitable[StopReason]]) -> None:
        with self.parts.stored.exclusive():
            self._catch_up()
            self.turn = turn
            try:
                await turn.run(work)
            finally:
                self.turn = None
                turn.done.set()

    async def _talk(self, content: tuple[Input, ...], command: str, turn: Turn) -> StopReason:
        self._say(content, command)  # stored before anything can fail or be cancelled
        return await turn.run_agent(self.parts)

    def _say(self, content: tuple[Input, ...], command: str) -> None:
        skill = self.parts.skills.get(command)
        aside = paragraphs(
            f'<skill path="{skill.path}">\n{skill.body}\n</skill>' if skill else "",
            *(self._save_image(part) for part in content if isinstance(part, Image)),
        )
        said = self.parts.conversation.append(records.UserRecord(content, aside))
        if not self.parts.stored.title and (text := next((p.text for p in said.content if isinstance(p, Text)), "")):
            self.parts.stored.set_title(title := as_title(text))
            self.host.emit(TitleChanged(title))

    async def _command(self, name: str, argument: str, margin: str = "") -> StopReason:
        """`margin` sets the answer apart from a model's text around it."""
        try:
            answer = await commands.HANDLERS[name](self.parts, argument)
        except Failure as failure:
            answer = as_markdown(str(failure))
        record = self.parts.conversation.append(records.SlashCommandRecord(f"/{name} {argument}".rstrip(), answer))
        self.host.emit(TextDelta(margin + record.answer + margin))
        self._show_options()
        return "end_turn"

    def _save_image(self, image: Image) -> str:
        """With a path, a model that cannot see can hand the image to a subagent that can."""
        scratch = self.parts.context.scratch
        path = scratch / f"image-{os.urandom(4).hex()}.{''.join(filter(str.isalnum, image.media_type[6:16]))}"
        try:
            scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.write_bytes(b64decode(image.base64))
        except OSError as error:
            raise Failure(f"The image could not be saved in {scratch}: {error.strerror}") from error
        return f"(The attached image is saved at {path})"

    def _catch_up(self) -> None:
        if self.parts.conversation.catch_up():
            self.parts.ledger.reload()

    def _take_up_config(self) -> None:
        if not self._prompted:
            self._prompted = True
            self.announce_commands()
        self._read_config()
        self._show_options()

    def _read_config(self) -> None:
        try:
            self.parts.current_settings()
        except (ConfigInvalid, AuthRequired) as problem:
            self.parts.warn(f"{problem} This session keeps its last valid config, and starts no subagent meanwhile.")

    def _show_options(self) -> None:
        now = (self.options.settings, self.options.state)
        if now != self._shown:
            self._shown = now
            self.host.emit(OptionsChanged(self.options.listed()))
