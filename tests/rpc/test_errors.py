"""JSON-RPC as the editor meets it: ids, errors, notifications, and cancelling a request in either direction."""

import json
import random

import anyio
import pytest

from tests.harness.editor import RpcFailure, never
from tests.harness.provider import call, hang, say

TEXT = [{"type": "text", "text": "Hello"}]
WRITE = ("Write", {"path": "new.txt", "content": "text"})


async def refusal(request):
    with pytest.raises(RpcFailure) as caught:
        await request
    return caught.value


async def answers_to(editor, line):
    """The responses that a raw line brings. Lines are taken in order, so a later request marks the end."""
    start = len(editor.wire)
    await editor.write(line + b"\n")
    await editor.result(marker := await editor.begin("auth/status"))
    return [message for message in editor.wire[start:] if "method" not in message and message["id"] != marker]


async def test_a_line_that_is_no_request_is_refused_and_the_connection_lives_on(world):
    cases = {
        b"hello": (-32700, None),
        b'{"jsonrpc": "2.0", "id": 7, "method": "sess': (-32700, None),
        b"\xff\xfe{\0}\0": (-32700, None),
        b"Content-Length: 52\r": (-32700, None),
        b"42": (-32600, None),
        b"null": (-32600, None),
        b"[]": (-32600, None),
        b'[{"jsonrpc": "2.0", "id": 8, "method": "logout"}]': (-32600, None),
        b'{"colour": "red"}': (-32600, None),
        b'{"id": "a", "method": "logout"}': (-32600, "a"),
        b'{"jsonrpc": "2.0", "id": "b", "method": 5}': (-32600, "b"),
        b'{"jsonrpc": "2.0", "id": "c", "method": "logout", "params": "text"}': (-32600, "c"),
        b'{"jsonrpc": "2.0", "id": {}, "method": "logout"}': (-32600, None),
        b'{"jsonrpc": "2.0", "id": "d", "method": "logout", "params": [1]}': (-32602, "d"),
        b'{"jsonrpc": "2.0", "id": "e", "method": "session/dance"}': (-32601, "e"),
        b'{"jsonrpc": "2.0", "id": "f", "method": "_vendor/extra", "params": {}}': (-32601, "f"),
    }
    async with world.editor() as editor:
        for line, expected in cases.items():
            assert [(answer["error"]["code"], answer["id"]) for answer in await answers_to(editor, line)] == [expected]
        assert await editor.prompt(await editor.new_session(), "Hello") == "end_turn"


async def test_an_id_comes_back_as_it_was_sent(world):
    async with world.editor() as editor:
        for number in (0, -5, 2**63 - 1, "", "7", "naïve \n id", None):
            line = json.dumps({"jsonrpc": "2.0", "id": number, "method": "session/list", "params": None})
            assert await answers_to(editor, line.encode()) == [
                {"jsonrpc": "2.0", "id": number, "result": {"sessions": []}}
            ]


async def test_notifications_blank_lines_and_stray_responses_get_no_answer(world):
    async with world.editor() as editor:
        session = await editor.new_session()
        quiet = [
            {"method": "session/cancel", "params": {"sessionId": session}},
            {"method": "session/cancel", "params": {"sessionId": "absent"}},
            {"method": "session/cancel"},
            {"method": "_vendor/news", "params": {}},
            {"method": "mcp/message", "params": {"requestId": "1", "method": "notifications/progress"}},
            {"method": "mcp/message", "params": [1]},
            {"method": "$/cancel_request", "params": {"requestId": 999}},
            {"method": "$/cancel_request", "params": {}},
            {"id": 999, "result": {}},
            {"id": None, "error": {"code": -32700, "message": "Parse error"}},
        ]
        lines = ["", " \t\r", *(json.dumps({"jsonrpc": "2.0", **message}) for message in quiet)]
        assert await answers_to(editor, "\n".join(lines).encode()) == []
        assert await editor.prompt(session, "Hello") == "end_turn"


async def test_only_initialize_may_come_first_and_any_version_is_answered_with_1(world):
    async with world.editor(initialize=False) as editor:
        for request in (editor.new_session(), editor.request("auth/status")):
            assert (await refusal(request)).code == -32600
        assert (await refusal(editor.request("initialize"))).data == {"field": "protocolVersion"}
        for version, capabilities in ((0, None), (2, []), (65535, {"fs": "all"}), (1, {})):
            answer = await editor.request("initialize", protocolVersion=version, clientCapabilities=capabilities)
            assert answer["protocolVersion"] == 1
        assert answer["agentInfo"]["name"] == "acp-adapter"
        assert (await world.run("--version")).stdout.split() == ["acp-adapter", answer["agentInfo"]["version"]]
        assert await editor.new_session() != await editor.new_session()


async def test_bad_params_name_the_field_and_change_nothing(world):
    cwd = str(world.cwd)
    async with world.editor() as editor:
        session = await editor.new_session()
        about = {"sessionId": session}
        cases = [
            ("session/new", {"mcpServers": []}, "cwd"),
            ("session/new", {"cwd": "project"}, "cwd"),
            ("session/new", {"cwd": 5}, "cwd"),
            ("session/new", {"cwd": f"{cwd}/no\nsuch"}, "cwd"),
            ("session/new", {"cwd": f"{cwd}/{'long' * 100}"}, "cwd"),
            ("session/new", {"cwd": cwd, "additionalDirectories": ["lib"]}, "additionalDirectories.0"),
            ("session/new", {"cwd": cwd, "mcpServers": [{"name": "a"}]}, "mcpServers.0"),
            ("session/new", {"cwd": cwd, "mcpServers": [{"name": "a", "type": "acp"}]}, "mcpServers.0.type"),
            ("session/load", {"cwd": ".", **about}, "cwd"),
            ("session/fork", {"cwd": cwd, "cursorId": "earlier", **about}, "cursorId"),
            ("session/list", {"cwd": "project"}, "cwd"),
            ("session/list", {"cursor": "next"}, "cursor"),
            ("session/set_mode", {"modeId": "turbo", **about}, "modeId"),
            ("session/set_config_option", {"configId": "colour", "value": "red", **about}, "configId"),
            ("session/set_config_option", {"configId": "model", "value": "absent", **about}, "value"),
            ("session/set_config_option", {"configId": "mode", "type": "boolean", "value": True, **about}, "value"),
            ("session/set_title", {"title": " \n", **about}, "title"),
            ("session/prompt", {"prompt": TEXT}, "sessionId"),
            ("session/prompt", {"prompt": "Hello", **about}, "prompt"),
            ("session/prompt", {"prompt": [], **about}, "prompt"),
            (
                "session/prompt",
                {"prompt": [{"type": "audio", "data": "", "mimeType": "audio/wav"}], **about},
                "prompt.0",
            ),
            ("authenticate", {"methodId": "password"}, "methodId"),
        ]
        for method, params, field in cases:
            failure = await refusal(editor.request(method, **params))
            assert (failure.code, failure.data) == (-32602, {"field": field}), failure.message
            assert field in failure.message
        assert world.stored_sessions() == [session]
    assert world.provider.requests == []


async def test_unknown_fields_and_meta_are_ignored(world):
    extra = {"_meta": {"traceparent": "00-01-02-01"}, "call": 1, "novel": [2]}
    async with world.editor() as editor:
        session = await editor.new_session(systemPrompt=None, additionalDirectories=None, **extra)
        params = {"sessionId": session, "prompt": [TEXT[0] | extra], **extra}
        await editor.send(id="turn", method="session/prompt", params=params, trace="on")
        assert await editor.result("turn") == {"stopReason": "end_turn"}


async def test_an_unknown_or_closed_session_is_not_found(world):
    rest = {"cwd": str(world.cwd), "prompt": TEXT, "modeId": "plan", "configId": "mode", "value": "plan", "title": "A"}
    need_it_open = ("prompt", "set_mode", "set_config_option", "close")
    need_it_stored = ("load", "resume", "fork", "set_title")
    async with world.editor() as editor:
        await editor.request("session/close", sessionId=(closed := await editor.new_session()))
        cases = [(closed, method) for method in need_it_open]
        cases += [(name, method) for name in ("absent", "../a:b\n\0") for method in need_it_open + need_it_stored]
        for session, method in cases:
            failure = await refusal(editor.request(f"session/{method}", sessionId=session, **rest))
            assert (failure.code, failure.data) == (-32002, {"sessionId": session}), method


async def test_cancel_request_ends_a_prompt_and_its_model_call(world):
    world.provider.play(hang(), say("Back"))
    async with world.editor() as editor:
        turn = await editor.begin_prompt(session := await editor.new_session(), "First")
        request = await world.provider.wait_for()
        await editor.notify("$/cancel_request", requestId=turn)
        assert (await refusal(editor.result(turn))).code == -32800
        await request.abandoned.wait()
        await editor.notify("$/cancel_request", requestId=turn)
        assert await editor.prompt(session, "Second") == "end_turn"
    assert world.provider.requests[-1].user_texts == ["First", "Second"]


async def test_a_session_that_was_made_is_reported_even_if_its_request_was_cancelled(world):
    new = {"jsonrpc": "2.0", "id": "new", "method": "session/new", "params": {"cwd": str(world.cwd)}}
    cancel = {"jsonrpc": "2.0", "method": "$/cancel_request", "params": {"requestId": "new"}}
    async with world.editor() as editor:
        await editor.write(f"{json.dumps(new)}\n{json.dumps(cancel)}\n".encode())
        assert await editor.prompt((await editor.result("new"))["sessionId"], "Hello") == "end_turn"


async def test_a_cancelled_turn_withdraws_its_question_and_a_late_yes_runs_nothing(world):
    world.provider.play(call(WRITE), say("Next"))
    async with world.editor() as editor:
        editor.handlers["session/request_permission"] = never
        turn = await editor.begin_prompt(session := await editor.new_session(), "Go")
        [question] = await editor.wait_for(lambda: [m for m in editor.wire if "options" in m.get("params", ())])
        await editor.cancel(session)
        assert await editor.result(turn) == {"stopReason": "cancelled"}
        assert editor.received("$/cancel_request") == [{"requestId": question["id"]}]
        yes = {"outcome": "selected", "optionId": question["params"]["options"][0]["optionId"]}
        await editor.send(id=question["id"], result={"outcome": yes})
        await editor.request("session/list")

    end = editor.wire.index({"jsonrpc": "2.0", "id": turn, "result": {"stopReason": "cancelled"}})
    assert "toolCallId" not in str(editor.wire[end:])
    assert [card["status"] for card in editor.cards()] == ["failed"]
    assert not (world.cwd / "new.txt").exists()


async def test_any_answer_but_an_allow_option_is_a_refusal(world):
    def rejecting(params):
        return next(option["optionId"] for option in params["options"] if option["kind"] == "reject_once")

    def erring(_):
        raise RpcFailure.of(-32800, "Request cancelled")

    handlers = [
        lambda params: {"outcome": {"outcome": "selected", "optionId": rejecting(params)}},
        lambda _: {"outcome": {"outcome": "selected", "optionId": "never-offered"}},
        lambda _: {"outcome": {"outcome": "cancelled"}},
        lambda _: None,
        erring,
    ]
    async with world.editor() as editor:
        session = await editor.new_session()
        for editor.handlers["session/request_permission"] in handlers:
            world.provider.play(call(WRITE), say("As you wish."))
            assert await editor.prompt(session, "Go") == "end_turn"
    assert [card["status"] for card in editor.cards()] == ["failed"] * len(handlers)
    assert not (world.cwd / "new.txt").exists()


ODD_VALUES = [None, True, 0, -1, 1.5, 2**70, "", " ", "\0", "\ud800", "é" * 300, "/", "a:b", [], [[]], [None], {}]


def mutated(value, chance):
    """A copy with one part, at any depth, replaced or left out."""
    if not (value and isinstance(value, dict | list)) or chance.random() < 0.1:
        return chance.choice(ODD_VALUES)
    copy = value.copy()
    key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if chance.random() < 0.2:
        del copy[key]
    else:
        copy[key] = mutated(value[key], chance)
    return copy


def sample_requests(session, cwd):
    about = {"sessionId": session}
    opening = {"cwd": cwd, "additionalDirectories": [cwd], "systemPrompt": {"mode": "append", "content": TEXT}}
    blocks = [
        *TEXT,
        {"type": "image", "mimeType": "image/png", "data": "iVBORw0KGgo="},
        {"type": "resource_link", "uri": "file:///a", "name": "a"},
        {"type": "resource", "resource": {"uri": "file:///b", "mimeType": "text/plain", "text": "b"}},
    ]
    return [
        ("initialize", {"protocolVersion": 1, "clientCapabilities": {"session": {"notices": {}}}}),
        ("authenticate", {"methodId": "config"}),
        ("session/new", opening),
        *((f"session/{how}", opening | about) for how in ("load", "resume", "fork")),
        ("session/list", {"cwd": cwd, "cursor": "1-1"}),
        ("session/set_title", about | {"title": "Title"}),
        ("session/set_mode", about | {"modeId": "plan"}),
        ("session/set_config_option", about | {"configId": "model", "value": "main"}),
        *[("session/prompt", about | {"prompt": blocks})] * 4,
        ("session/cancel", about),
        ("$/cancel_request", {"requestId": "none"}),
    ]


async def test_fuzzed_params_never_cause_an_internal_error(world):
    chance = random.Random(1)
    async with world.editor() as editor:
        for number in range(600):
            if number % 50 == 0:  # or the history, and with it each request, would keep growing
                session = await editor.new_session()
            method, params = chance.choice(sample_requests(session, str(world.cwd)))
            params = mutated(params, chance)
            await editor.send(id=f"fuzz {number}", method=method, params=params)
            try:
                await editor.result(f"fuzz {number}")
            except RpcFailure as failure:
                assert failure.code in (-32600, -32602, -32002), (method, params, failure.message)  # noqa: PT017


async def test_fuzzed_lines_get_at_most_one_answer_and_never_break_the_connection(world):
    chance = random.Random(2)
    envelope = {"jsonrpc": "2.0", "method": "session/list", "params": {"cursor": "1-1"}}
    pieces = [b"", *(bytes([byte]) for byte in b'"\\{}[],:\0\r\xff\xc3'), b"\\ud800", b"9" * 5000, b"1e999"]
    async with world.editor() as editor:
        for number in range(1000):
            message = envelope | {"id": f"fuzz {number}"}
            line = bytearray(json.dumps(mutated(message, chance) if number % 2 else message).encode())
            for _ in range(chance.randrange(3)):
                start = chance.randrange(len(line) + 1)
                line[start : start + chance.randrange(4)] = chance.choice(pieces)
            editor._responses.clear()  # a mangled id may repeat
            with anyio.fail_after(20):
                answers = await answers_to(editor, bytes(line))
            assert len(answers) <= 1
            assert all(answer.get("error", {}).get("code") != -32603 for answer in answers), line
        assert await editor.prompt(await editor.new_session(), "Hello") == "end_turn"
