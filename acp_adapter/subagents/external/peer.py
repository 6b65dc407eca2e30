"""Launches another ACP agent, opens a session in it, prompts it, and explains its failures."""

import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TypeVar

import anyio
from anyio.abc import ByteReceiveStream
from pydantic import BaseModel, ValidationError

from acp_adapter import __version__
from acp_adapter.errors import Failure, did_you_mean
from acp_adapter.host import Host
from acp_adapter.jsontext import Json
from acp_adapter.keys import redact_keys
from acp_adapter.pool.choose import ExternalAgent
from acp_adapter.rpc.connection import Connection
from acp_adapter.rpc.dispatch import Handler
from acp_adapter.rpc.errors import Disconnected, RpcError
from acp_adapter.text import as_title
from acp_adapter.tools.base import ToolContext
from acp_adapter.workspace.processes import environment, not_found_advice
from acp_adapter.workspace.sandbox.policy import CAN_MOUNT
from acp_adapter.workspace.stdio_child import StdioChild, stdio_child
from protocol_schemas import from_agents as acp

_DEPTH = "ACP_ADAPTER_DEPTH"
_DEEPEST = 2
_AUTH_REQUIRED = -32000
_START_SECONDS = 60
_EXIT_SECONDS = 0.6  # to save its session and end its own children

M = TypeVar("M", bound=BaseModel)


class PeerError(Failure):
    """The agent answered a request with an error."""


class Peer:
    """The connection to a running agent, and its one session."""

    def __init__(self, agent: ExternalAgent, child: StdioChild, host: Host) -> None:
        self._agent = agent
        self._child = child
        self._output = _PacedStream(child.stdout, host)
        self._bad_line = ""
        self._connection = Connection(self._output, child.stdin, self._on_bad_line)
        self.close = self._connection.close
        self.session_id = ""

    async def open_session(self, cwd: Path, earlier: str | None) -> bool:
        """Open a session on the agent's model. Return whether it continues the `earlier` session."""
        with anyio.move_on_after(_START_SECONDS):
            offers = await self._initialize()
            params = {"cwd": str(cwd), "mcpServers": []}
            state, self.session_id = None, earlier or ""
            method = "resume" if offers.session_capabilities.resume is not None else "load" * offers.load_session
            if earlier and method:
                with suppress(PeerError):  # it may have forgotten the session
                    state = await self._request(f"session/{method}", {**params, "sessionId": earlier}, acp.SessionState)
            continued = state is not None
            if state is None:
                state = new = await self._request("session/new", params, acp.NewSession)
                self.session_id = new.session_id
            if self._agent.model:
                await self._select(state, self._agent.model)
            return continued
        raise self.failure(f"opened no session in {_START_SECONDS:g} s. Check that its command serves ACP on stdio.")

    async def prompt(self, text: str) -> acp.Prompted:
        params = {"sessionId": self.session_id, "prompt": [{"type": "text", "text": text}]}
        return await self._request("session/prompt", params, acp.Prompted)

    def cancel(self) -> None:
        self._connection.notify("session/cancel", {"sessionId": self.session_id})

    def failure(self, what: str) -> Failure:
        said = self._without_keys(self._child.error_output)[-1000:]
        return Failure(self._explain(what) + (said and f" Its last error output:\n{said}"))

    async def serve(self, handlers: Mapping[str, Handler]) -> None:
        """Serve until `close`. This outlasts a cancellation, so that the agent can still be told to stop."""
        with anyio.CancelScope(shield=True):
            await self._connection.serve(handlers)

    async def close_on_exit(self) -> None:
        """The agent's stdout does not end when it exits if one of its children still holds the pipe."""
        await self._child.wait_for_exit(poll_seconds=0.2)
        await anyio.sleep(1)  # to read the rest of its output
        self.close()

    async def _request(self, method: str, params: Json, answer: type[M]) -> M:
        try:
            return answer.model_validate(await self._connection.request(method, params) or {})
        except Disconnected:
            raise await self._explain_disconnect() from None
        except RpcError as error:
            advice = " Run it by itself and sign in, or give it a key in its env." * (error.code == _AUTH_REQUIRED)
            detail = f" ({error.data})" if error.data else ""
            raise PeerError(self._explain(f"failed at {method}: {error.message}{detail}.{advice}")) from None
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))
            raise self.failure(f"gave an answer to {method} that is not ACP ({where}: {first['msg']}).") from None

    async def _initialize(self) -> acp.AgentCapabilities:
        """We offer no files and no terminal: it may be on another machine, and has tools of its own."""
        us = {"name": "acp-adapter", "version": __version__}
        params = {"protocolVersion": 1, "clientInfo": us, "clientCapabilities": {"session": {"notices": {}}}}
        answer = await self._request("initialize", params, acp.Initialized)
        if answer.protocol_version != 1:
            raise self.failure(f"speaks ACP version {answer.protocol_version}, and we speak 1.")
        return answer.agent_capabilities

    async def _select(self, state: acp.SessionState, model: str) -> None:
        if option := _model_option(state):
            listed = [each for entry in option.options for each in (entry, *entry.options)]
            offered = {each.value: each.name for each in listed if each.value is not None}
            if option.current_value != model and (value := self._find(model, offered)) != option.current_value:
                params = {"sessionId": self.session_id, "configId": option.id, "value": value}
                now = _model_option(await self._request("session/set_config_option", params, acp.SessionState))
                if now is None or now.current_value != value:
                    raise self.failure(f'did not switch to the model "{model}", so the task was not sent.')
        elif state.models:
            value = self._find(model, {each.model_id: each.name for each in state.models.available_models})
            await self._request("session/set_model", {"sessionId": self.session_id, "modelId": value}, acp.SessionState)
        else:
            raise self.failure(
                "offers no choice of model. Remove `model` from its entry, and set it in its own config."
            )

    def _find(self, model: str, offered: dict[str, str]) -> str:
        """Find a model by its id, or by its display name if that is unique."""
        matches = [model] if model in offered else [value for value, name in offered.items() if name == model]
        if len(matches) != 1:
            hint = did_you_mean(model, offered) or "."
            raise self.failure(f'has no model "{model}"{hint} It offers: {", ".join(list(offered)[:30])}.')
        return matches[0]

    def _on_bad_line(self, _: str) -> None:
        if not self._bad_line:
            lines = self._without_keys(self._output.last.decode(errors="replace")).strip().splitlines()
            self._bad_line = as_title(min(lines, key=lambda line: line.startswith('{"'), default="?"), 200)
        self._connection.close()

    async def _explain_disconnect(self) -> Failure:
        if self._bad_line:
            return self.failure(f"printed something that is not ACP: {self._bad_line!r}. Check its command.")
        code = await self._child.exit_code()
        ending = "closed its output" if code is None else f"exited with code {code}"
        return self.failure(f"{ending} before it was done. {not_found_advice(code)}".rstrip())

    def _explain(self, what: str) -> str:
        return f'The agent "{self._agent.name}" {self._without_keys(what)[:2000]}'

    def _without_keys(self, text: str) -> str:
        return redact_keys(text, self._agent.env.values())


class _PacedStream(ByteReceiveStream):
    """Reads no faster than the user's editor does."""

    def __init__(self, inner: ByteReceiveStream, host: Host) -> None:
        self._inner = inner
        self._host = host
        self.last = b""

    async def receive(self, max_bytes: int = 65536) -> bytes:
        await self._host.drain()
        self.last = await self._inner.receive(max_bytes)
        return self.last

    async def aclose(self) -> None:
        await self._inner.aclose()


@asynccontextmanager
async def launch(agent: ExternalAgent, context: ToolContext, handlers: Mapping[str, Handler]) -> AsyncIterator[Peer]:
    """Run the agent for the length of the block. None of its processes is left afterwards."""
    depth = len(os.environ.get(_DEPTH, ""))
    if depth >= _DEEPEST:
        raise Failure(
            f'"{agent.name}" was not launched: agents are already nested {depth} deep, so one may be launching '
            "itself. Do the task yourself, or choose a model."
        )
    workspace = context.workspace
    env = {
        **environment(workspace.hidden_variables()),
        **agent.env,
        "PWD": str(workspace.cwd),
        _DEPTH: ">" * (depth + 1),
    }
    # In a worktree, the user's tree is read-only to it. On macOS that would break a sandbox of the agent's own.
    launcher = workspace.machine.sandbox.launcher(workspace.view.policy) if workspace.view and CAN_MOUNT else ()
    async with (
        stdio_child(agent.command, workspace.cwd, env, _EXIT_SECONDS, launcher) as child,
        anyio.create_task_group() as tasks,
    ):
        peer = Peer(agent, child, context.host)
        tasks.start_soon(peer.serve, handlers)
        tasks.start_soon(peer.close_on_exit)
        try:
            yield peer
        finally:
            peer.close()
            tasks.cancel_scope.cancel()


def _model_option(state: acp.SessionState) -> acp.ConfigOption | None:
    """An agent may list several in the category, such as its provider or its own subagents' model."""
    options = [option for option in state.config_options if "model" in (option.id, option.category)]
    return min(options, key=lambda option: option.id != "model", default=None)
