"""MCP, through the real process and against servers on the official SDK."""

import json
import re
import signal
import socket
import ssl
import sys
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import anyio
import psutil
import pytest
import trustme

from acp_adapter.providers.tool_schemas import as_object
from tests.harness.editor import NOTICES
from tests.harness.editor_workspace import UNHURRIED_EXIT, adapter_after, eventually, is_alive, override, workbench
from tests.harness.provider import FakeProvider, call, fail, raw, reset
from tests.harness.tool_session import rules, tool_session
from tests.harness.world import POOL

SERVER = str((Path(__file__).parents[1] / "harness") / "mcp_server.py")
TOKEN = [{"name": "Authorization", "value": "Bearer letmein-token"}]
ADD = ("mcp__sample__add", {"a": 20, "b": 22})


def program(name, *args, env=()):
    return {"name": name, "command": sys.executable, "args": list(args), "env": list(env)}


@asynccontextmanager
async def serving(transport):
    """The editor's entry for a server, and the server's process if we started it."""
    if transport == "stdio":
        yield program("sample", SERVER, "stdio"), None
        return
    async with await anyio.open_process([sys.executable, SERVER, transport], env={}) as process:
        try:
            url = f"http://127.0.0.1:{int(await process.stdout.receive())}/{'sse' if transport == 'sse' else 'mcp'}"
            yield {"type": transport, "name": "sample", "url": url, "headers": TOKEN}, process
        finally:
            if process.returncode is None:
                process.kill()


async def listing(session, tool="mcp__sample__add"):
    """The first request that offers the tool: on a busy machine a server can miss the first prompt."""
    with anyio.fail_after(60):
        while tool not in (request := await session.ask_model()).tools:
            await anyio.wait_all_tasks_blocked()
    return request


async def notice(session, text):
    with anyio.fail_after(60):
        return await session.editor.wait_for(lambda: [each for each in session.editor.notices() if text in each])


@pytest.mark.parametrize("transport", ["stdio", "http", "sse"])
async def test_a_subagent_calls_a_server(world, transport):
    async with serving(transport) as (server, process), tool_session(world, mcpServers=[server]) as session:
        assert (await listing(session)).tools[ADD[0]]["description"] == "Add two numbers."
        assert "Add before you subtract." in world.provider.requests[-1].system
        assert await session.do(ADD, profile="coder", answer="allow_always") == "42"
        assert session.request.model == "cheap-model"
        assert session.always == "Always allow mcp__sample__add with any arguments (this session)"
        assert await session.decision(ADD[0], **ADD[1]) == "free"
        assert await session.decision("mcp__sample__complain") == "asks"
        await session.set_mode("yolo")
        assert "no tool named" in await session.do(ADD, profile="explore")

        world.provider.play(call(("mcp__sample__wait", {})))
        turn = await session.editor.begin_prompt(session.session, "Wait.")
        await session.editor.wait_for(lambda: session.editor.cards()[-1]["status"] == "in_progress")
        await session.editor.cancel(session.session)
        assert (await session.editor.result(turn))["stopReason"] == "cancelled"
        assert len(await session.do(("mcp__sample__repeat", {"text": "a", "times": 2_000_000}))) < 100_000

        assert "may or may not" in await session.do(("mcp__sample__crash", {}))
        [told] = await notice(session, "stopped")
        assert process or "code 3, saying: out of cheese" in told
        assert ("is down" if process else "42") in await session.do(ADD)
        assert len(await notice(session, "stopped")) == 1


async def test_a_server_from_the_config(world):
    world.env |= {"OPENAI_API_KEY": "sk-other-0123456789", "ORDINARY": "kept"}
    entry = f"[mcp_servers.sample]\ncommand = '{sys.executable}'\nargs = ['{SERVER}', 'stdio']\nenv.OWN = 'given'\n"
    world.configure(POOL + entry + rules(allow=["mcp__sample"], deny=["mcp__sample__cr*"]))
    folder = world.write("folder/a", "").parent
    async with tool_session(world, cwd=str(folder)) as session:
        await listing(session)
        found = json.loads(await session.do(("mcp__sample__surroundings", {})))
        assert found["cwd"] == str(folder)
        assert [found["env"].get(name) for name in ("OPENAI_API_KEY", "ORDINARY", "OWN")] == [None, "kept", "given"]
        assert await session.decision("mcp__sample__crash") == "refused"

        assert "no such record" in await session.do(("mcp__sample__complain", {}))
        assert session.editor.cards()[-1]["status"] == "failed"
        assert "left out" in await session.do(("mcp__sample__picture", {}))
        assert len(session.request.images) == 1
        assert b"image/png" in session.request.raw

        cut = await session.do(("mcp__sample__repeat", {"text": "line\n", "times": 100_000}))
        assert await session.decision("Read", path=re.search(r"/\S+\.txt", cut)[0], offset=100_000) == "free"
        assert session.results == ["100000\tline"]

        names = ["a.b", "a_b", "x" * 100, "x" * 101]
        await session.do(("mcp__sample__learn", {"names": names}))
        tools = (await listing(session, "mcp__sample__a_b")).tools
        learned = [name for name in tools if re.match("mcp__sample__(a_b|x)", name)]
        assert all(re.fullmatch(r"[\w-]{1,64}", name) for name in learned)
        await session.do(*((name, {}) for name in learned))
        assert session.results == names

        await session.set_mode("plan")
        assert await session.decision(ADD[0], **ADD[1]) == "refused"
        await session.set_mode("default")
        child = int(await session.do(("mcp__sample__leave_child", {})))
        await session.editor.request("session/close", sessionId=session.session)
        assert not is_alive(found["pid"])
        await eventually(lambda: not is_alive(child))


async def test_servers_that_fail_are_reported_once_and_hold_nothing_up(world):
    deaf = "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(100)"
    tells = "import os, sys; sys.exit('bad token ' + os.environ['TOKEN'])"
    causes = {"deaf": "not answered", "quits": "code 1, saying: bad token", "missing": "no such file"}
    causes |= {"locked": "HTTP 401", "absent": "cannot connect", "misplaced": "HTTP 404"}
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nowhere = f"http://127.0.0.1:{closed.getsockname()[1]}/mcp?key=hush-hush-hush"
        async with serving("http") as (locked, _):
            servers = [
                program("deaf", "-c", deaf),
                program("quits", "-c", tells, env=[{"name": "TOKEN", "value": "hush-hush-hush"}]),
                program("missing") | {"command": str(world.root / "nothing")},
                locked | {"name": "locked", "headers": []},
                locked | {"name": "absent", "url": nowhere},
                locked | {"name": "misplaced", "type": "sse", "url": locked["url"] + "/sse?key=hush-hush-hush"},
            ]
            async with workbench(world, NOTICES, command=adapter_after(UNHURRIED_EXIT), mcpServers=servers) as session:
                await session.ask_model()
                for cause in causes.values():
                    await notice(session, cause)
                assert not any(name.startswith("mcp__") for name in (await session.ask_model()).tools)
                children = [child.pid for child in psutil.Process(session.editor.process.pid).children()]
    for name, cause in causes.items():  # on a busy machine, one may first be reported as slow
        told = [text for text in session.editor.notices() if f'"{name}"' in text]
        assert [cause in text for text in told if cause in text or "not answered" not in text] == [True], name
    assert "hush" not in str(session.editor.notices()) + world.log
    assert [is_alive(pid) for pid in children] == [False]


def with_a_malformed_tool(request):
    results = {
        "initialize": {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "sample", "version": "1"},
        },
        "tools/list": {"tools": [{"name": "add"}]},
    }
    reply = {"jsonrpc": "2.0", "id": request.body.get("id"), "result": results.get(request.body["method"])}
    return raw(json.dumps(reply).encode(), headers={"content-type": "application/json"})


async def test_an_http_server_that_fails_is_reported_with_its_cause(world):
    untrusted = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(untrusted)
    fakes = {
        "(HTTP 403)": FakeProvider(lambda _: fail(403), strict=False),
        "(HTTP 503)": FakeProvider(lambda _: fail(503), strict=False),
        "certificate verify failed": FakeProvider(tls=untrusted),
        "the connection broke": FakeProvider(lambda _: reset(), strict=False),
        "(tools.0.inputSchema: Field required)": FakeProvider(with_a_malformed_tool, strict=False),
    }
    async with AsyncExitStack() as stack:
        # A fake provider runs its script only at a model's path.
        urls = [f"{(await stack.enter_async_context(fake)).url}/messages" for fake in fakes.values()]
        servers = [{"type": "http", "name": f"s{index}", "url": url, "headers": []} for index, url in enumerate(urls)]
        async with tool_session(world, mcpServers=servers) as session:
            await session.ask_model()
            for cause in fakes:
                await notice(session, cause)


async def test_a_frozen_http_server_does_not_keep_the_adapter_from_exiting(world):
    patient_client = override("mcp.client.streamable_http._TERMINATION_GRACE_SECONDS", 600)
    command = adapter_after(UNHURRIED_EXIT, patient_client)
    async with serving("http") as (server, process), workbench(world, command=command, mcpServers=[server]) as session:
        await listing(session)
        process.send_signal(signal.SIGSTOP)
    assert session.editor.process.returncode == 0


MODERN_ONLY = """
import json, sys
known = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
results = {
    "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}},
    "tools/list": {"tools": [{"name": "add", "inputSchema": {"type": "object"}}], "nextCursor": "more"},
    "more": {"tools": [{"name": "paged", "inputSchema": {"type": "object"}}]},
}
for request in map(json.loads, sys.stdin):
    result = results.get(request.get("params", {}).get("cursor") or request["method"])
    reply = {"result": known | result} if result else {"error": {"code": -32601, "message": "Method not found"}}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""


async def test_a_server_with_no_handshake_and_a_list_in_pages(world):
    async with tool_session(world, mcpServers=[program("my server", "-c", MODERN_ONLY)]) as session:
        assert "mcp__my_server__add" in (await listing(session, "mcp__my_server__paged")).tools


async def test_an_http_server_with_no_handshake_reports_new_tools(world):
    async with serving("http") as (server, _):
        server["headers"] = [*TOKEN, {"name": "X-Stateless", "value": "1"}]
        async with tool_session(world, "yolo", mcpServers=[server]) as session:
            await listing(session)
            await session.do(("mcp__sample__learn", {"names": ["later"]}))
            await listing(session, "mcp__sample__later")


def test_a_schema_becomes_a_plain_object():
    branches = [{"properties": {"id": {"type": "integer"}}}, {"properties": {"name": {"type": "string"}}}, True]
    assert as_object({"oneOf": branches, "allOf": 1, "not": {}}) == {
        "type": "object",
        "properties": {"id": {"type": "integer"}, "name": {"type": "string"}},
    }


async def test_an_edit_of_the_configs_servers_reaches_an_open_session(world):
    async with tool_session(world) as session:
        assert ADD[0] not in (await session.ask_model()).tools
        server = f"command = {json.dumps(sys.executable)}\nargs = {json.dumps([SERVER, 'stdio'])}\n"
        world.configure(f"{POOL}[mcp_servers.sample]\n{server}")
        await listing(session)
        [child] = psutil.Process(session.editor.process.pid).children()
        world.configure()
        assert ADD[0] not in (await session.ask_model()).tools
        await eventually(lambda: not is_alive(child.pid))
