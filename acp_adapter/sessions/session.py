"""An open session, as the front ends see it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from threading import Thread
from typing import TYPE_CHECKING

import anyio
from anyio.abc import TaskGroup

from acp_adapter.agent import records
from acp_adapter.agent.conversation import MAIN, Conversation, command_answer_id, read_log
from acp_adapter.agent.replay import replay
from acp_adapter.costs.ledger import Ledger
from acp_adapter.errors import Failure
from acp_adapter.events import (
    CommandsChanged,
    Input,
    Option,
    PromptStored,
    StopReason,
    TextDelta,
    TitleChanged,
    TurnStarted,
    UsageChanged,
)
from acp_adapter.gateway.gateway import Gateway
from acp_adapter.messages import Spend, Text
from acp_adapter.project.loader import Project
from acp_adapter.sessions.commands import SlashCommands, parse_command
from acp_adapter.sessions.options import Options
from acp_adapter.sessions.servers import SessionServers
from acp_adapter.sessions.setup import Setup
from acp_adapter.sessions.turn import Turn
from acp_adapter.store.sessions import StoredSession
from acp_adapter.system import ssl_context
from acp_adapter.tasks import import_in_thread
from acp_adapter.text import as_markdown, as_title

if TYPE_CHECKING:
    from acp_adapter.costs.saving import Saving
    from acp_adapter.sessions.main_agent import MainAgent


class Session:
    """Takes prompts and runs one turn at a time. What happens in a turn reaches the front end through `host`."""

    def __init__(
        self,
        stored: StoredSession,
        setup: Setup,
        options: Options,
        servers: SessionServers,
        gateway: Gateway,
        tasks: TaskGroup,
    ) -> None:
        self.id, self.setup, self.host = stored.id, setup, options.host
        self.turn: Turn | None = None
        self.closed = False
        self.ended = anyio.Event()  # It is set once the closed session's last task has stopped.
        self._stored, self._options, self._gateway, self._tasks = stored, options, gateway, tasks
        self._cancels = 0
        self._prompted = False
        self._conversation = Conversation(stored, MAIN, lambda: options.settings.secrets)
        self._ledger = Ledger(stored)
        self._servers = servers
        self._project = Project(setup.cwd, options.source.path, lambda: options.settings, servers.configs)
        options.warn_of(self._project.files.report.problems)
        self._commands = SlashCommands(options, self._project, lambda: self._agent, stored)

    @cached_property
    def _agent(self) -> MainAgent:
        """Opening and replaying a session need none of the loop, whose modules are slow to import."""
        from acp_adapter.sessions.main_agent import MainAgent

        parts = self._project, self._servers, self._conversation, self._ledger, self._gateway
        return MainAgent(self._stored, self.setup, self._options, *parts, self._tasks)

    async def submit(self, content: tuple[Input, ...]) -> Turn:
        """Start a turn with this prompt, or add the prompt to the running turn. Returns that turn.

        If the running turn cannot take the prompt, this first waits for it to end.
        """
        name, argument = parse_command(content)
        cancels = self._cancels
        while self.turn and (self._commands.needs_own_turn(name) or not self.turn.joinable):
            await self.turn.done.wait()
        if cancels != self._cancels:  # a cancel also drops the prompts that were waiting
            dropped = Turn("", joinable=False)
            dropped.done.set()
            return dropped
        if not self._prompted:
            self._prompted = True
            self._load_certificates()
            self.announce_commands()
        self._options.refresh()
        self._options.announce()
        if not self.turn:
            return self._start_turn(content, name, argument)
        if name in self._commands:
            self.turn.start_soon(partial(self._run_command, name, argument, margin="\n\n"))
        else:
            self._store_prompt(content, name, argument)
        return self.turn

    def cancel(self, agent_id: str = "") -> None:
        """Cancel the turn, or only the subagent with this id."""
        if agent_id:
            self._agent.cancel_subagent(agent_id)
        else:
            self._cancels += 1
            if self.turn:
                self.turn.cancel()

    def usage(self) -> list[Spend]:
        """The tokens and cost of the whole session, subagents included."""
        return self._ledger.spending

    def saving(self) -> Saving | None:
        """What this session's subagents saved or lost."""
        from acp_adapter.costs.results import read_results

        return read_results(self._stored.database, session=self.id).saving

    def options(self) -> tuple[Option, ...]:
        return self._options.listed()

    def set_option(self, option_id: str, value: str) -> None:
        self._options.refresh()
        self._options.set(option_id, value)
        self._options.announce()

    def set_title(self, title: str) -> None:
        self._stored.set_title(title)
        self.host.emit(TitleChanged(title))

    def announce_commands(self) -> None:
        self.host.emit(CommandsChanged(self._commands.listed()))

    async def replay(self) -> None:
        """Send the stored conversation to the host."""
        main = self._conversation.read()
        if not self.turn:
            self._ledger.reload()
        await replay(main, partial(read_log, self._stored), self.host, running=bool(self.turn))
        if (history := self._conversation.history).window:
            self.host.emit(UsageChanged(history.tokens, history.window, self._ledger.shown_cost()))

    def warm_up(self) -> None:
        """Load what the first prompt needs, while the user is still typing it."""

        async def load() -> None:
            if self.turn:  # A prompt has already come, and must not share the GIL with imports that it may not need.
                await self.turn.done.wait()
            for module in ("sessions.main_agent", "providers.transport", "subagents.delegation"):
                await import_in_thread(f"acp_adapter.{module}")
            await self._agent.warm_up()
            from acp_adapter.providers.wires import codec_for

            with suppress(Failure, OSError):  # The first prompt reports what is wrong.
                await anyio.to_thread.run_sync(codec_for, self._options.binding().endpoint.wire, abandon_on_cancel=True)

        self._load_certificates()
        self._tasks.start_soon(load)

    async def close(self) -> None:
        """Stop the turn, and then tell the MCP servers and background commands to stop."""
        self.closed = True
        self.cancel()
        if self.turn:
            await self.turn.stop()
        self._tasks.cancel_scope.cancel()
        if "_agent" in vars(self):  # It is built on first use.
            self._agent.close()

    def _load_certificates(self) -> None:
        """OpenSSL reads them without the GIL, so a thread runs beside our imports. A task would start only after those.

        This makes no binding, since that may have to wait for the catalog of prices.
        """

        def load() -> None:
            with suppress(OSError):  # The request reports it.
                ssl_context()

        for model in self._options.settings.usable([self._options.state.model]):
            if model.provider.url.startswith("https:"):
                Thread(target=load, daemon=True).start()

    def _start_turn(self, content: tuple[Input, ...], name: str, argument: str) -> Turn:
        with ExitStack() as lock:
            lock.enter_context(self._stored.exclusive())
            self._catch_up()
            turn = Turn(self._conversation.ids.next_prompt(), joinable=name not in self._commands)
            # The prompt is stored before anything can fail or be cancelled.
            title = self._store_prompt(content, name, argument) if turn.joinable else ""
            work = self._agent.run if turn.joinable else lambda _: self._run_command(name, argument)
            self._tasks.start_soon(self._run_turn, turn, title, work, lock.pop_all())
        self.turn = turn
        self.host.emit(TurnStarted(turn.id))
        return turn

    async def _run_turn(
        self, turn: Turn, title: str, work: Callable[[TaskGroup], Awaitable[StopReason]], lock: ExitStack
    ) -> None:
        """No tool of the turn runs before `turn.run` or after it, and no other process can work in the session."""
        has_prompt = self._conversation.ids.next_prompt() != turn.id  # A slash command is stored only with its answer.
        try:
            with lock:
                async with self._agent.changes.turn(title):
                    ended = await turn.run(work)
                self._agent.end_turn()
                if ended.error and has_prompt:
                    with suppress(Failure):  # The error may be a full disk.
                        self._conversation.append(records.EarlyEndRecord(f"Error: {ended.error}"))
                self.host.emit(ended)
        finally:
            self.turn = None
            turn.done.set()

    def _store_prompt(self, content: tuple[Input, ...], command: str, argument: str) -> str:
        """Gives a title for the prompt."""
        stored = self._agent.add_prompt(content, command, argument)
        self.host.emit(PromptStored(self._conversation.ids.latest))
        title = as_title(next((part.text for part in stored.content if isinstance(part, Text)), ""))
        if title and not self._stored.title:
            self.set_title(title)
        return title

    async def _run_command(self, name: str, argument: str, margin: str = "") -> StopReason:
        """`margin` sets the answer apart from a model's text around it."""
        try:
            answer = await self._commands.run(name, argument)
        except Failure as failure:
            answer = as_markdown(str(failure))
            if self.turn:
                self.turn.command_failed = True
        record = self._conversation.append(records.SlashCommandRecord(f"/{name} {argument}".rstrip(), answer))
        self.host.emit(PromptStored(prompt_id := self._conversation.ids.latest))
        self.host.emit(TextDelta(margin + record.answer + margin, command_answer_id(prompt_id)))
        self._options.announce()
        return "end_turn"

    def _catch_up(self) -> None:
        """Read what another process has added to the session."""
        if self._conversation.catch_up():
            self._ledger.reload()
