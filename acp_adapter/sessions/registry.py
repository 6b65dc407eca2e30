"""The sessions of this process, open and stored."""

from __future__ import annotations

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from functools import cached_property

import anyio
from anyio.abc import TaskGroup, TaskStatus
from msgspec import Struct
from msgspec.structs import replace

from acp_adapter.config.home import ensure_home
from acp_adapter.errors import Failure
from acp_adapter.events import TitleChanged, as_title
from acp_adapter.gateway.gateway import Gateway
from acp_adapter.host import Host
from acp_adapter.jsontext import dumps
from acp_adapter.keys import withhold
from acp_adapter.sessions.parts import Parts, Shared, scratch_folder
from acp_adapter.sessions.session import Session
from acp_adapter.sessions.setup import Setup, State
from acp_adapter.sessions.turn import first_cause
from acp_adapter.settings.settings import Settings
from acp_adapter.settings.source import ConfigSource
from acp_adapter.store import sessions as store
from acp_adapter.store.database import Database

MakeHost = Callable[[str], Host]
_LONGEST_TITLE = 500
_log = logging.getLogger(__name__)


class Summary(Struct, frozen=True):
    id: str
    cwd: str
    extra_directories: tuple[str, ...]
    title: str | None
    updated: float


@asynccontextmanager
async def open_sessions(source: ConfigSource) -> AsyncIterator[Sessions]:
    with ExitStack() as at_end:
        async with anyio.create_task_group() as tasks:
            yield Sessions(source, tasks, at_end)
            tasks.cancel_scope.cancel()


class Sessions:
    """Opening a session validates the config first, so a broken one leaves nothing stored or started."""

    def __init__(self, source: ConfigSource, tasks: TaskGroup, at_end: ExitStack) -> None:
        self.source = source
        self._shared = Shared(source, Gateway())
        self._tasks, self._at_end = tasks, at_end
        self._open: dict[str, Session] = {}  # one that is closing stays until it has ended, as it may still write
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
        state = _state_for(setup, State(settings.default_model, settings.default_mode), settings)
        return await self._start(store.create(self._database, str(setup.cwd), state), setup, settings, make_host)

    async def reopen(self, session_id: str, setup: Setup, make_host: MakeHost) -> Session:
        settings = self.source.current()
        async with self._opening:
            if session := self._open.get(session_id):
                if not session.closed and (session.turn or session.setup == setup):
                    return session
                await session.close()
            return await self._start(store.find(self._database, session_id), setup, settings, make_host)

    async def fork(self, session_id: str, setup: Setup, make_host: MakeHost) -> Session:
        settings = self.source.current()
        original = store.find(self._database, session_id)
        state = State.decode(original.state)
        copy = original.fork(dumps(replace(state, ancestors=(*state.ancestors, original.id))))
        return await self._start(copy, setup, settings, make_host)

    async def close(self, session_id: str) -> None:
        await self.get(session_id).close()

    async def delete(self, session_id: str) -> None:
        """Worktrees stay: unapplied work is never deleted."""
        async with self._opening:
            if session := self._open.get(session_id):
                await session.close()
            with suppress(store.UnknownSession):
                (stored := store.find(self._database, session_id)).delete()
                for owner in (stored.id, *State.decode(stored.state).ancestors):
                    self._remove_unused_scratch(owner)

    def list(self, cwd: str | None, after: store.Position | None) -> tuple[list[Summary], store.Position | None]:
        found, more = store.page(self._database, cwd, after)
        return [_summary(stored) for stored in found], more

    def find(self, session_id: str) -> Summary:
        return _summary(store.find(self._database, session_id))

    def set_title(self, session_id: str, title: str) -> str:
        session, title = self._open.get(session_id), as_title(title, _LONGEST_TITLE)
        with suppress(Failure):
            title = withhold(title.encode(), self.source.current().secrets).decode()
        (session.parts.stored if session else store.find(self._database, session_id)).set_title(title)
        if session:
            session.host.emit(TitleChanged(title))
        return title

    def _remove_unused_scratch(self, owner: str) -> None:
        import shutil

        if (folder := scratch_folder(owner)).exists() and not store.is_known(self._database, owner):
            shutil.rmtree(folder, ignore_errors=True)

    async def _start(
        self, stored: store.StoredSession, setup: Setup, settings: Settings, make_host: MakeHost
    ) -> Session:
        stored.save(str(setup.cwd), _state_for(setup, State.decode(stored.state), settings))

        async def live(*, task_status: TaskStatus[Session]) -> None:
            session = None
            try:
                async with anyio.create_task_group() as tasks:
                    parts = Parts(self._shared, stored, setup, settings, make_host(stored.id), tasks)
                    session = self._open[stored.id] = Session(parts, setup, tasks.cancel_scope)
                    task_status.started(session)
                    await anyio.sleep_forever()
            except ExceptionGroup as group:
                if not session:
                    raise first_cause(group) from None
                _log.exception("A background task failed, so session %s was closed", stored.id)
            finally:
                if session:
                    await session.stop_working()
                    del self._open[stored.id]
                    session.ended.set()

        session: Session = await self._tasks.start(live)
        return session


def _state_for(setup: Setup, state: State, settings: Settings) -> bytes:
    system_prompt = setup.system_prompt or state.system_prompt
    state = replace(state, extra_directories=setup.extra_directories, system_prompt=system_prompt)
    return withhold(dumps(state), settings.secrets)


def _summary(stored: store.StoredSession) -> Summary:
    directories = State.decode(stored.state).extra_directories
    return Summary(stored.id, stored.cwd, directories, stored.title, stored.updated / 1e6)
