"""Opens a session in another ACP agent, and selects its model."""

from contextlib import suppress
from pathlib import Path

import anyio

from acp_adapter import __version__
from acp_adapter.errors import did_you_mean
from acp_adapter.subagents.external.peer import Peer, PeerError
from protocol_schemas import from_agents as acp

_START_SECONDS = 60


async def open_session(peer: Peer, cwd: Path, earlier: str | None, model: str | None) -> tuple[str, bool]:
    """Return the session's id, and whether it continues the `earlier` session."""
    with anyio.move_on_after(_START_SECONDS):
        offers = await _initialize(peer)
        params = {"cwd": str(cwd), "mcpServers": []}
        state, session_id = None, earlier or ""
        method = "resume" if offers.session_capabilities.resume is not None else "load" * offers.load_session
        if earlier and method:
            with suppress(PeerError):  # it may have forgotten the session
                state = await peer.request(f"session/{method}", {**params, "sessionId": earlier}, acp.SessionState)
        continued = state is not None
        if state is None:
            state = new = await peer.request("session/new", params, acp.NewSession)
            session_id = new.session_id
        if model:
            await _select(peer, session_id, state, model)
        return session_id, continued
    raise peer.failure(f"opened no session in {_START_SECONDS:g} s. Check that its command serves ACP on stdio.")


async def _initialize(peer: Peer) -> acp.AgentCapabilities:
    """We offer no files and no terminal: it may be on another machine, and has tools of its own."""
    us = {"name": "acp-adapter", "version": __version__}
    params = {"protocolVersion": 1, "clientInfo": us, "clientCapabilities": {"session": {"notices": {}}}}
    answer = await peer.request("initialize", params, acp.Initialized)
    if answer.protocol_version != 1:
        raise peer.failure(f"speaks ACP version {answer.protocol_version}, and we speak 1.")
    return answer.agent_capabilities


async def _select(peer: Peer, session_id: str, state: acp.SessionState, model: str) -> None:
    if option := _model_option(state):
        listed = [each for entry in option.options for each in (entry, *entry.options)]
        offered = {each.value: each.name for each in listed if each.value is not None}
        if option.current_value != model and (value := _find(peer, model, offered)) != option.current_value:
            params = {"sessionId": session_id, "configId": option.id, "value": value}
            now = _model_option(await peer.request("session/set_config_option", params, acp.SessionState))
            if now is None or now.current_value != value:
                raise peer.failure(f'did not switch to the model "{model}", so the task was not sent.')
    elif state.models:
        value = _find(peer, model, {each.model_id: each.name for each in state.models.available_models})
        await peer.request("session/set_model", {"sessionId": session_id, "modelId": value}, acp.SessionState)
    else:
        raise peer.failure("offers no choice of model. Remove `model` from its entry, and set it in its own config.")


def _model_option(state: acp.SessionState) -> acp.ConfigOption | None:
    """An agent may list several in the category, such as its provider or its own subagents' model."""
    options = [option for option in state.config_options if "model" in (option.id, option.category)]
    return min(options, key=lambda option: option.id != "model", default=None)


def _find(peer: Peer, model: str, offered: dict[str, str]) -> str:
    """Find a model by its id, or by its display name if that is unique."""
    matches = [model] if model in offered else [value for value, name in offered.items() if name == model]
    if len(matches) != 1:
        hint = did_you_mean(model, offered) or "."
        raise peer.failure(f'has no model "{model}"{hint} It offers: {", ".join(list(offered)[:30])}.')
    return matches[0]
