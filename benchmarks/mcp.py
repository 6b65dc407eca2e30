"""Sessions with an MCP server of 20 and of 200 tools, on the official SDK over stdio."""

import sys
from pathlib import Path
from statistics import median

from benchmarks._gauges import milliseconds, resident_mib
from tests import harness
from tests.harness.provider import call, say
from tests.harness.world import open_world

_SERVER = str(Path(harness.__file__).with_name("mcp_server.py"))
_OWN_TOOLS = 9  # what the server has without any added
_ROUNDS = 30


async def measure() -> dict[str, float]:
    figures = {}
    for count in (20, 200):
        figures |= {f"{count} tools: {label}": figure for label, figure in (await _with_tools(count)).items()}
    return figures


async def _with_tools(count: int) -> dict[str, float]:
    server = {"name": "s", "command": sys.executable, "args": [_SERVER, "stdio", str(count - _OWN_TOOLS)], "env": []}
    async with open_world(strict=False) as world, world.editor() as editor:
        opening = await milliseconds(editor.open("new", mcpServers=[server]))
        session = next(
            message["result"]["sessionId"] for message in editor.wire if "sessionId" in message.get("result", {})
        )
        await editor.request("session/set_mode", sessionId=session, modeId="yolo")
        first = await milliseconds(editor.prompt(session, "Hello."))
        assert f"mcp__s__tool{count - _OWN_TOOLS - 1}".encode() in world.provider.requests[-1].raw
        request_size = len(world.provider.requests[-1].raw)
        turns = [await milliseconds(editor.prompt(session, "Hello.")) for _ in range(_ROUNDS)]
        world.provider.play(*(call(("mcp__s__add", {"a": a, "b": 42 - a})) for a in range(_ROUNDS)), say("Done."))
        calls = await milliseconds(editor.prompt(session, "Add."))
        assert world.provider.requests[-1].results == ["42"] * _ROUNDS
        return {
            "session/new (ms)": opening,
            "first prompt, server start included (ms)": first,
            "first request (kB)": request_size / 1000,
            "plain turn (ms)": median(turns),
            "tool step (ms)": calls / _ROUNDS,
            "resident memory (MiB)": resident_mib(editor),
        }
