"""The handlers of the ACP methods that an editor calls."""

from __future__ import annotations

import logging
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import anyio
from anyio.abc import TaskGroup

from acp_adapter import __version__
from acp_adapter.acp import inputs, translate
from acp_adapter.acp.auth import Auth
from acp_adapter.acp.hosts import CHILD_SEPARATOR, Editor, SessionHost
from acp_adapter.config.problems import AuthRequired, ConfigInvalid
from acp_adapter.events import ModeChanged
from acp_adapter.jsontext import Json
from acp_adapter.rpc.connection import Connection
from acp_adapter.rpc.dispatch import Handler
from acp_adapter.rpc.errors import INVALID_REQUEST, NOT_FOUND, RpcError
from acp_adapter.sessions.options import UnknownValue
from acp_adapter.sessions.registry import Sessions, Summary
from acp_adapter.sessions.session import Session
from acp_adapter.sessions.setup import Setup
from acp_adapter.store.sessions import UnknownSession
from acp_adapter.text import escape_controls
from protocol_schemas import requests

AUTH_REQUIRED = -32000
CONFIG_INVALID = -31000
_SETTLE_SECONDS = 0.1
_CAPABILITIES = {
    "loadSession": True,
    "promptCapabilities": {"image": True, "embeddedContext": True},
    "mcpCapabilities": {"http": True, "sse": True},
    "sessionCapabilities": {
        **{name: {} for name in ("list", "resume", "fork", "close", "delete", "title", "additionalDirectories")},
        "systemPrompt": {"mode": {"override": {}}},
    },
    "auth": {"status": {}, "logout": {}},
}
_STOP_REASONS = dict.fromkeys(("max_steps", "looping", "over_budget"), "max_turn_requests")


class Methods:
    """The ACP methods of one connection."""

    def __init__(self, connection: Connection, sessions: Sessions, tasks: TaskGroup) -> None:
        self._connection = connection
        self._sessions = sessions
        self._tasks = tasks
        self._auth = Auth(sessions.source)
        self._editor: Editor | None = None

    def handlers(self) -> dict[str, Handler]:
        table: dict[str, tuple[type[requests.Incoming], Callable[[Any], Awaitable[Json | None]]]] = {
            "initialize": (requests.Initialize, self.initialize),
            "authenticate": (requests.Authenticate, self._auth.authenticate),
            "logout": (requests.Incoming, self._auth.logout),
            "auth/status": (requests.Incoming, self._auth.status),
            "session/new": (requests.OpenSession, self.new),
            "session/load": (requests.OpenSession, self.load),
            "session/resume": (requests.OpenSession, self.resume),
            "session/fork": (requests.OpenSession, self.fork),
            "session/list": (requests.ListSessions, self.list),
            "session/close": (requests.AboutSession, self.close),
            "session/delete": (requests.AboutSession, self.delete),
            "session/set_title": (requests.SetTitle, self.set_title),
            "session/set_mode": (requests.SetMode, self.set_mode),
            "session/set_config_option": (requests.SetConfigOption, self.set_config_option),
            "session/prompt": (requests.Prompt, self.prompt),
            "session/cancel": (requests.AboutSession, self.cancel),
        }
        return {name: self._handler(*entry) for name, entry in table.items()}

    async def initialize(self, request: requests.Initialize) -> Json:
        self._editor = Editor(
            connection=self._connection,
            tasks=self._tasks,
            reads=request.offers("fs", "readTextFile"),
            writes=request.offers("fs", "writeTextFile"),
            terminal=request.offers("terminal"),
            display_terminals=request.offers("_meta", "terminal_output"),
            compaction=request.offers("session", "compaction"),
            subagents=request.offers("subagents"),
            notices=request.offers("session", "notices"),
            forms=request.offers("elicitation", "form"),
        )
        return {
            "protocolVersion": 1,
            "agentInfo": {"name": "acp-adapter", "title": "acp-adapter", "version": __version__},
            "agentCapabilities": _CAPABILITIES,
            "authMethods": self._auth.methods(request),
        }

    async def new(self, request: requests.OpenSession) -> Json:
        with self._opening(request) as setup:
            return self._opened(await self._sessions.new(setup, self._host), with_id=True)

    async def load(self, request: requests.OpenSession) -> Json:
        with self._opening(request) as setup:
            session = await self._sessions.reopen(inputs.session_id_of(request), setup, self._host)
        await session.replay()
        return self._opened(session)

    async def resume(self, request: requests.OpenSession) -> Json:
        with self._opening(request) as setup:
            return self._opened(await self._sessions.reopen(inputs.session_id_of(request), setup, self._host))

    async def fork(self, request: requests.OpenSession) -> Json:
        if request.cursor_id is not None:
            raise inputs.invalid("cursorId", "only a whole session can be forked; leave it out")
        with self._opening(request) as setup:
            session = await self._sessions.fork(inputs.session_id_of(request), setup, self._host)
            return self._opened(session, with_id=True)

    async def list(self, request: requests.ListSessions) -> Json:
        updated, _, number = (request.cursor or "").partition("-")
        found, more = self._sessions.list(request.cwd, (int(updated), int(number)) if request.cursor else None)
        listed: Json = {"sessions": [_info(summary) for summary in found]}
        return listed | {"nextCursor": f"{more[0]}-{more[1]}"} if more else listed

    async def close(self, request: requests.AboutSession) -> None:
        await self._sessions.close(request.session_id)

    async def delete(self, request: requests.AboutSession) -> None:
        await self._sessions.delete(request.session_id)

    async def set_title(self, request: requests.SetTitle) -> Json:
        if not request.title.strip():
            raise inputs.invalid("title", "it is empty")
        return {"title": self._sessions.set_title(request.session_id, request.title)}

    async def set_mode(self, request: requests.SetMode) -> None:
        self._set_option(request.session_id, "mode", request.mode_id, "modeId")

    async def set_config_option(self, request: requests.SetConfigOption) -> Json:
        session = self._set_option(request.session_id, request.config_id, request.value, "value")
        return {"configOptions": translate.config_options(session.options())}

    async def prompt(self, request: requests.Prompt) -> Json:
        session = self._sessions.get(request.session_id)
        self._auth.require()
        with _host_of(session).during_prompt():
            turn = await session.submit(inputs.prompt_of(request))
            stop = await turn.wait()
        return {"stopReason": _STOP_REASONS.get(stop, stop)}

    async def cancel(self, request: requests.AboutSession) -> None:
        session_id, _, agent_id = request.session_id.partition(CHILD_SEPARATOR)
        self._sessions.get(session_id).cancel(agent_id)

    def _handler(self, model: type[requests.Incoming], method: Callable[[Any], Awaitable[Json | None]]) -> Handler:
        async def handle(params: Json) -> Json:
            if self._editor is None and model is not requests.Initialize:
                raise RpcError(INVALID_REQUEST, "Invalid request: call initialize first")
            try:
                if method != self.cancel:
                    self._refuse_child(params.get("sessionId"))
                return await method(inputs.validated(model, params)) or {}
            except UnknownSession as error:
                raise RpcError(NOT_FOUND, str(error), {"sessionId": error.session_id}) from None
            except AuthRequired as error:
                raise RpcError(AUTH_REQUIRED, str(error)) from None
            except ConfigInvalid as error:
                raise _report(error) from None

        return handle

    def _refuse_child(self, session_id: object) -> None:
        if isinstance(session_id, str) and CHILD_SEPARATOR in session_id:
            with suppress(UnknownSession):
                parent = self._sessions.find(session_id.partition(CHILD_SEPARATOR)[0])
                raise inputs.invalid("sessionId", f"a subagent's session can only be cancelled; use {parent.id}")

    def _host(self, session_id: str) -> SessionHost:
        assert self._editor
        return SessionHost(self._editor, session_id)

    @contextmanager
    def _opening(self, request: requests.OpenSession) -> Iterator[Setup]:
        self._auth.require()
        with anyio.CancelScope(shield=True):  # a cancel would leave a session that the editor does not know
            yield inputs.setup_of(request)

    def _opened(self, session: Session, *, with_id: bool = False) -> Json:
        _host_of(session).mark_opened()
        self._tasks.start_soon(_after_opening, session)
        state = translate.session_state(session.options())
        return {"sessionId": session.id, **state} if with_id else state

    def _set_option(self, session_id: str, option_id: str, value: str, value_field: str) -> Session:
        session = self._sessions.get(session_id)
        try:
            session.set_option(option_id, value)
        except UnknownValue as error:
            raise inputs.invalid(value_field if error.option_exists else "configId", str(error)) from None
        if option_id == "mode":
            session.host.emit(ModeChanged(value))
        return session


async def _after_opening(session: Session) -> None:
    """Send the first updates a moment after the response, since some editors drop those that follow it at once."""
    await anyio.sleep(_SETTLE_SECONDS)
    if not session.closed:
        session.announce_commands()
        _host_of(session).mark_ready()
        requests.AboutSession.schema_validator()  # so that the first cancel does not wait for its validator
        session.warm_up()


def _report(error: ConfigInvalid) -> RpcError:
    """Some editors hide the text of an error, so it goes to the log and to stderr as well."""
    logging.getLogger(__name__).error("%s", error)
    with suppress(OSError):
        print(f"acp-adapter: {escape_controls(str(error))}", file=sys.stderr, flush=True)
    problems = [{"key": problem.key, "message": problem.message} for problem in error.problems]
    data = {"code": "CONFIG_INVALID", "path": str(error.path), "problems": problems}
    return RpcError(CONFIG_INVALID, str(error), data)


def _host_of(session: Session) -> SessionHost:
    assert isinstance(session.host, SessionHost)
    return session.host


def _info(summary: Summary) -> Json:
    info = {
        "sessionId": summary.id,
        "cwd": summary.cwd,
        "additionalDirectories": summary.extra_directories,
        "updatedAt": summary.updated_at,
    }
    return info | {"title": summary.title} if summary.title else info
