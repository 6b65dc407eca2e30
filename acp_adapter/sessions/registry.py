"""Creates, reopens, forks, lists and deletes sessions."""

from __future__ import annotations

import logging
import shutil
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, aclosing, asynccontextmanager, closing, suppress
from datetime import UTC, datetime
from functools import cached_property

import anyio
from anyio.abc import TaskGroup, TaskStatus
from msgspec import Struct
from msgspec.structs import replace

from acp_adapter.config.home import ensure_home, journal_folder
from acp_adapter.errors import Failure, first_cause
from acp_adapter.events import Notice
from acp_adapter.gateway.gateway import Gateway
from acp_adapter.host import Host
from acp_adapter.jsontext import dumps
from acp_adapter.keys import redact_json, redact_keys
from acp_adapter.sessions.options import Options
from acp_adapter.sessions.servers import SessionServers
from acp_adapter.sessions.session import Session
from acp_adapter.sessions.setup import Setup, State, scratch_folder, with_addresses
from acp_adapter.settings.settings import Settings
from acp_adapter.settings.source import ConfigSource
from acp_adapter.store import sessions as store
from acp_adapter.store.database import Database
from acp_adapter.text import as_title
from acp_adapter.workspace.disk import explained
from acp_adapter.workspace.machine import Machine

MakeHost = Callable[[str], Host]
_LONGEST_TITLE = 500
_log = logging.getLogger(__name__)


class Summary(Struct, frozen=True):
    """A stored session, as it appears in a list."""

    id: str
    cwd: str
    extra_directories: tuple[str, ...]
    title: str | None
    updated: float  # seconds since the epoch

    @property
    def updated_at(self) -> str:
        return datetime.fromtimestamp(self.updated, UTC).isoformat()


@asynccontextmanager
async def open_sessions(source: ConfigSource, machine: Machine | None = None) -> AsyncIterator[Sessions]:
    with closing(machine or Machine(journal_folder())) as machine, ExitStack() as at_end:
        async with aclosing(Gateway()) as gateway, anyio.create_task_group() as tasks:
            yield Sessions(source, gateway, machine, tasks, at_end)
            tasks.cancel_scope.cancel()


class Sessions:
    """The sessions of one process. The config is validated first, so an invalid one leaves nothing behind."""

    def __init__(
        self, source: ConfigSource, gateway: Gateway, machine: Machine, tasks: TaskGroup, at_end: ExitStack
    ) -> None:
        self.source = source
        self._gateway, self._machine = gateway, machine
        self._tasks, self._at_end = tasks, at_end
        self._open: dict[str, Session] = {}  # a closing session stays here until it has ended, as it may still write
        self._opening = anyio.Lock(fast_acquire=True)

    @cached_property
    def _database(self) -> Database:
        try:
            return self._at_end.enter_context(closing(Database(ensure_home())))
        except OSError as error:
            raise Failure(f"{error.filename} cannot be used: {error.strerror}. Set ACP_ADAPTER_HOME.") from error

    def get(self, session_id: str) -> Session:
        if session_id not in self._open or self._open[session_id].closed:
            raise store.UnknownSession(session_id, "is not open; load it")
        return self._open[session_id]

    async def new(self, setup: Setup, make_host: MakeHost) -> Session:
        settings = self.source.current()
        defaults = with_addresses(State(settings.default_model, settings.default_mode), settings)
        state = _state_for(setup, defaults, settings)
        return await self._start(store.create(self._database, str(setup.cwd), state), setup, settings, make_host)

    async def reopen(self, session_id: str, setup: Setup, make_host: MakeHost) -> Session:
        settings = self.source.current()
        async with self._opening:
            if session := self._open.get(session_id):
                if not session.closed and (session.turn or session.setup == setup):
                    return session
                await self._close(session)
            return await self._start(store.find(self._database, session_id), setup, settings, make_host)

    async def fork(self, session_id: str, setup: Setup, make_host: MakeHost) -> Session:
        from acp_adapter.undo.recorder import checkpoints_of

        settings = self.source.current()
        original = store.find(self._database, session_id)
        state = State.decode(original.state)
        copy = original.fork(dumps(replace(state, ancestors=(*state.ancestors, original.id))))
        with explained("copy", (checkpoints := checkpoints_of(original.id)).folder):
            await anyio.to_thread.run_sync(checkpoints.copy_to, checkpoints_of(copy.id))
        return await self._start(copy, setup, settings, make_host)

    async def close(self, session_id: str) -> None:
        await self._close(self.get(session_id))

    async def delete(self, session_id: str) -> None:
        """Delete a session but not its worktrees, which may hold work that was never applied."""
        from acp_adapter.undo.recorder import checkpoints_of

        async with self._opening:
            if session := self._open.get(session_id):
                await self._close(session)
            with suppress(store.UnknownSession):
                (stored := store.find(self._database, session_id)).delete()
                await anyio.to_thread.run_sync(checkpoints_of(stored.id).delete)
                for owner in (stored.id, *State.decode(stored.state).ancestors):
                    self._remove_unused_scratch(owner)

    def list(self, cwd: str | None, after: store.Position | None) -> tuple[list[Summary], store.Position | None]:
        found, more = store.page(self._database, cwd, after)
        return [_summary(stored) for stored in found], more

    def find(self, session_id: str) -> Summary:
        return _summary(store.find(self._database, session_id))

    def find_by_prefix(self, prefix: str) -> Summary:
        """The one session whose id starts like this."""
        ids = store.ids_starting_with(self._database, prefix) if prefix else []
        if len(ids) > 1:
            raise Failure(f'Several sessions start with "{prefix}", such as {", ".join(ids)}. Give more of the id.')
        return self.find(ids[0] if ids else prefix)

    def set_title(self, session_id: str, title: str) -> str:
        session, title = self._open.get(session_id), as_title(title, _LONGEST_TITLE)
        with suppress(Failure):
            title = redact_keys(title, self.source.current().secrets)
        (session or store.find(self._database, session_id)).set_title(title)
        return title

    async def _close(self, session: Session) -> None:
        with anyio.CancelScope(shield=True):
            await session.close()
            await session.ended.wait()

    def _remove_unused_scratch(self, owner: str) -> None:
        if (folder := scratch_folder(owner)).exists() and not store.is_known(self._database, owner):
            shutil.rmtree(folder, ignore_errors=True)

    async def _start(
        self, stored: store.StoredSession, setup: Setup, settings: Settings, make_host: MakeHost
    ) -> Session:
        stored.save(str(setup.cwd), _state_for(setup, State.decode(stored.state), settings))

        async def keep_open(*, task_status: TaskStatus[Session]) -> None:
            session = None
            try:
                async with anyio.create_task_group() as tasks:
                    host = make_host(stored.id)
                    await _take_back_interrupted_changes(host)
                    options = Options(stored, self.source, settings, host, self._machine)
                    await (servers := SessionServers(setup, options, tasks)).launch()
                    session = Session(stored, setup, options, servers, self._gateway, tasks)
                    self._open[stored.id] = session
                    task_status.started(session)
                    await anyio.sleep_forever()
            except ExceptionGroup as group:
                if not session:
                    raise first_cause(group) from None
                _log.exception("A background task failed, so session %s was closed", stored.id)
            finally:
                if session:
                    await session.close()
                    self._open.pop(stored.id)
                    session.ended.set()

        session: Session = await self._tasks.start(keep_open)
        return session


def _state_for(setup: Setup, state: State, settings: Settings) -> bytes:
    system_prompt = setup.system_prompt or state.system_prompt
    state = replace(state, extra_directories=setup.extra_directories, system_prompt=system_prompt)
    return redact_json(dumps(state), settings.secrets)


def _summary(stored: store.StoredSession) -> Summary:
    directories = State.decode(stored.state).extra_directories
    return Summary(stored.id, stored.cwd, directories, stored.title, stored.updated / 1e6)


async def _take_back_interrupted_changes(host: Host) -> None:
    """Repair what a killed process left half done in the user's files."""
    folder, notices = journal_folder(), []
    if any(folder.glob("*.apply")):  # Almost every start finds nothing, and then imports nothing.
        from acp_adapter.workspace.git.journal import Journal
        from acp_adapter.workspace.git.recovery import recover

        notices += await recover(Journal(folder))
    if any(folder.glob("*.command")):
        from acp_adapter.permissions.set_aside import finish_interrupted

        notices += await anyio.to_thread.run_sync(finish_interrupted, folder)
    for notice in notices:
        host.emit(Notice(notice))
