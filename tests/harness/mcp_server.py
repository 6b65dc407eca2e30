"""A server on the official MCP SDK: `mcp_server.py stdio|http|sse [COUNT]`, with COUNT more tools.

Over HTTP it prints its port, and wants the header `Authorization: Bearer letmein-token`.
"""

import os
import socket
import subprocess
import sys
from base64 import b64decode

import anyio
import uvicorn
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
UNSUPPORTED = {"code": -32022, "message": "Unsupported protocol version"}

server = MCPServer("sample", instructions="Add before you subtract.", log_level="CRITICAL")


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def surroundings() -> dict:
    return {"cwd": os.getcwd(), "env": dict(os.environ), "pid": os.getpid()}


@server.tool()
def picture() -> list:
    return [Image(data=b64decode(PNG), format="jpeg"), Image(data=b"<svg/>", format="png")]


@server.tool(structured_output=False)
def repeat(text: str, times: int) -> str:
    return text * times


@server.tool()
def complain() -> str:
    raise ToolError("no such record")


@server.tool()
def crash() -> str:
    print("out of cheese", file=sys.stderr, flush=True)
    os._exit(3)


@server.tool()
async def wait() -> str:
    await anyio.sleep_forever()


@server.tool()
def leave_child() -> int:
    return subprocess.Popen(["sleep", "60"], stdin=subprocess.DEVNULL).pid


@server.tool()
async def learn(names: list[str], context: Context) -> str:
    for name in names:
        server.add_tool(echoing(name), name)
    await context.session.send_tool_list_changed()
    await context.notify_tools_changed()  # A stateless client hears only this one.
    return "learned"


def echoing(name):
    def echo(text: str = "") -> str:
        """Give the tool's own name, followed by the text."""
        return name + text

    return echo


def serve(app):
    async def guarded(scope, receive, send):
        allowed = scope["type"] != "http" or (b"authorization", b"Bearer letmein-token") in scope["headers"]
        headers = dict(scope.get("headers", ()))
        if b"x-stateless" in headers and b"mcp-method" not in headers:  # It plays a server with no handshake.
            refusal = {"jsonrpc": "2.0", "id": (await Request(scope, receive).json())["id"], "error": UNSUPPORTED}
            await JSONResponse(refusal, 400)(scope, receive, send)
        else:
            await (app if allowed else Response(status_code=401))(scope, receive, send)

    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(guarded, log_level="critical")).run([listener])


if __name__ == "__main__":
    transport, *count = sys.argv[1:]
    for number in range(int(count[0]) if count else 0):
        server.add_tool(echoing(f"tool{number}"), f"tool{number}")
    if transport == "stdio":
        print("A banner, which is not JSON.", flush=True)
        server.run()
    else:
        serve(server.sse_app() if transport == "sse" else server.streamable_http_app())
