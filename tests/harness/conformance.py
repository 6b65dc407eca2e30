"""Checks what the adapter sent against the models of the official ACP SDK, and the rules that they cannot express."""

from functools import cache

from acp import schema
from pydantic import TypeAdapter

_adapter = cache(TypeAdapter)

_SENT = {
    "session/update": schema.SessionNotification,
    "session/request_permission": schema.RequestPermissionRequest,
    "fs/read_text_file": schema.ReadTextFileRequest,
    "fs/write_text_file": schema.WriteTextFileRequest,
    "terminal/create": schema.CreateTerminalRequest,
    "terminal/output": schema.TerminalOutputRequest,
    "terminal/wait_for_exit": schema.WaitForTerminalExitRequest,
    "terminal/kill": schema.KillTerminalRequest,
    "terminal/release": schema.ReleaseTerminalRequest,
    "elicitation/create": schema.CreateElicitationRequest,
    "$/cancel_request": schema.CancelRequestNotification,
}
_RESULTS = {
    "initialize": schema.InitializeResponse,
    "authenticate": schema.AuthenticateResponse,
    "logout": schema.LogoutResponse,
    "auth/status": schema.AuthStatusResponse,
    "session/new": schema.NewSessionResponse,
    "session/load": schema.LoadSessionResponse,
    "session/resume": schema.ResumeSessionResponse,
    "session/fork": schema.ForkSessionResponse,
    "session/list": schema.ListSessionsResponse,
    "session/close": schema.CloseSessionResponse,
    "session/delete": schema.DeleteSessionResponse,
    "session/set_title": schema.SetSessionTitleResponse,
    "session/set_mode": schema.SetSessionModeResponse,
    "session/set_config_option": schema.SetSessionConfigOptionResponse,
    "session/prompt": schema.PromptResponse,
}
_ERROR_CODES = {-32700, -32600, -32601, -32602, -32603, -32800, -32000, -32002, -31000}


def check_wire(editor):
    for message in editor.wire:
        _check_nulls(message.get("result") or message.get("params"))
        assert message["jsonrpc"] == "2.0"
        if "method" in message:
            assert message.keys() - {"id"} == {"jsonrpc", "method", "params"}
            _check(_SENT[message["method"]], message["params"])
        elif "error" in message:
            assert message.keys() == {"jsonrpc", "id", "error"}
            _check_error(message["error"])
        else:
            assert message.keys() == {"jsonrpc", "id", "result"}
            if message["id"] in editor.asked:
                _check(_RESULTS[editor.asked[message["id"]]], message["result"])
    sent = [message["params"] for message in editor.wire if "sessionId" in message.get("params", ())]
    _check_tool_calls(sent)
    _check_children(sent)


def _check_nulls(value):
    """A null is not nil in Neovim's Lua, so one is sent only for a new file and to clear a child's folder."""
    if isinstance(value, list):
        for item in value:
            _check_nulls(item)
    elif isinstance(value, dict):
        for key in value.keys() - {"rawInput", "oldText", "cwd"}:
            assert value[key] is not None, f"{key} is null in {value}"
            _check_nulls(value[key])


def _check_error(error):
    _check(schema.Error, error)
    assert error["code"] in _ERROR_CODES
    assert len(error["message"].splitlines()) == 1


def _shown(params):
    return params.get("update") or params.get("toolCall") or {}


def _check_tool_calls(sent):
    """Each is announced before it is updated or asked about, and its paths are absolute."""
    announced = set()
    for params in sent:
        if "toolCallId" in (call := _shown(params)):
            key = params["sessionId"], call["toolCallId"]
            if call.get("sessionUpdate") == "tool_call":
                announced.add(key)
            assert key in announced, call
            places = [*call.get("locations", ()), *call.get("content", ())]
            assert all(place["path"].startswith("/") for place in places if "path" in place), call


def _check_children(sent):
    """Each is announced before anything names it, keeps one parent, and is never spoken to as if by the user."""
    children = {_shown(p)["sessionId"] for p in sent if _shown(p).get("sessionUpdate") == "subagent_update"}
    parents = {}
    for params in sent:
        session, shown = params["sessionId"], _shown(params)
        assert session in parents or session not in children
        match shown.get("sessionUpdate"):
            case "subagent_update":
                assert parents.setdefault(shown["sessionId"], session) == session != shown["sessionId"]
                assert (shown.get("cwd") or "/").startswith("/")
            case "session_message":
                assert (shown["senderSessionId"], shown["recipientSessionId"]) == (parents[session], session)
            case "user_message_chunk":
                assert session not in children
        if "toolCallId" in shown:
            assert all(part["sessionId"] in parents for part in shown.get("content", ()) if part["type"] == "session")


def _check(model, value):
    """The models forgive some faults by dropping them, so the value must also come back whole."""
    adapter = _adapter(model)
    kept = adapter.dump_python(adapter.validate_python(value), mode="json", by_alias=True, exclude_unset=True)
    _assert_kept(value, kept)


def _assert_kept(sent, kept):
    if isinstance(sent, dict):
        for key, item in sent.items():
            _assert_kept(item, kept.get(key))
    elif isinstance(sent, list):
        for pair in zip(sent, kept, strict=True):
            _assert_kept(*pair)
    else:
        assert sent == kept
