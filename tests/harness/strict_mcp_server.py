"""A quick MCP server on stdio that speaks one version and notes what a client does wrong.

Run it as `strict_mcp_server.py VERSION [ARGUMENT...]`. With a COUNT in the environment, it has that many more tools.
"""

import json
import os
import sys

VERSION = sys.argv[1]
STATELESS = VERSION == "2026-07-28"
META = {f"io.modelcontextprotocol/{key}" for key in ("protocolVersion", "clientInfo", "clientCapabilities")}
DESCRIPTION = {"capabilities": {"tools": {"listChanged": True}}, "instructions": "Count twice."}

names = ["seen", "launch", "grow", "rounds", "odd", "hang"]
names += [f"tool{number}" for number in range(int(os.environ.get("COUNT", 0)))]
seen = {"cancelled": [], "answers": {}, "faults": []}
unanswered = {}
state = {"ready": STATELESS, "notifies": not STATELESS}


def send(**message):
    message = {"jsonrpc": "2.0", **message}
    is_batch = VERSION == "2025-03-26" and "method" in message  # Only that version has batches.
    print(json.dumps([message] if is_batch else message), flush=True)


def text(value):
    return {"content": [{"type": "text", "text": value if isinstance(value, str) else json.dumps(value)}]}


def tool(name):
    schema = {"type": "object", "properties": {"count": {"type": "integer", "description": "How many. " * 20}}}
    return {"name": name, "description": f"All about {name}-things.", "inputSchema": schema}


def call(number, params):
    match params["name"], params["arguments"].get("how"):
        case "seen", _:
            send(id=number, result=text(seen))
        case "launch", _:
            send(id=number, result=text({"arguments": sys.argv[2:], "env": dict(os.environ)}))
        case "hang", _:
            unanswered[number] = "hang"
            open(f"{VERSION}.hangs", "w").close()
        case "grow", _:
            names.append("grown")
            if state["notifies"]:
                send(method="notifications/tools/list_changed")
            send(id=number, result=text("ok"))
        case "rounds", _:
            rounds = int(params.get("requestState", 0))
            again = {"resultType": "input_required", "requestState": str(rounds + 1)}
            send(id=number, result=again if rounds < 2 else text(f"state {rounds}"))
        case "odd", "error":
            send(id=number, error={"code": -32602, "message": "Invalid arguments for odd"})
        case "odd", "null":
            send(id=number, result=None)
        case "odd", "parts":
            send(id=number, result={"content": [7, {"type": "image", "data": "?"}, {"type": "text", "text": "kept"}]})
        case name, _:
            send(id=number, result=text([name, params["arguments"]]))


def handle(message):
    number, method, params = message.get("id"), message.get("method"), message.get("params", {})
    if method == "initialize":
        if STATELESS:
            return send(id=number, error={"code": -32600, "message": "Unsupported", "data": {"supported": [VERSION]}})
        return send(id=number, result={"protocolVersion": VERSION, "serverInfo": {"name": "strict"}, **DESCRIPTION})
    if method == "notifications/initialized" and not state["ready"]:
        state["ready"] = True
        send(method="notifications/message", params={"level": "info", "data": "up"})
        send(id="ping", method="ping")
        return send(id="roots/list", method="roots/list")
    if not state["ready"] or (STATELESS and "id" in message and set(params.get("_meta", ())) != META):
        seen["faults"].append(message)
    match method:
        case None if number in ("ping", "roots/list"):
            seen["answers"][number] = message["error"]["code"] if "error" in message else message["result"]
        case "server/discover" if STATELESS:
            send(id=number, result={"supportedVersions": [VERSION], **DESCRIPTION})
        case "subscriptions/listen" if STATELESS:
            state["notifies"] = params["notifications"]["toolsListChanged"]
            send(method="notifications/subscriptions/acknowledged", params=params)
        case "tools/list" if "cursor" in params:
            send(id=number, result={"tools": list(map(tool, names[int(params["cursor"]) :]))})
        case "tools/list":
            unusable = [{"name": "broken"}, tool("task") | {"execution": {"taskSupport": "required"}}]
            send(id=number, result={"tools": [*map(tool, names[:3]), *unusable], "nextCursor": "3"})
        case "tools/call":
            call(number, params)
        case "notifications/cancelled":
            seen["cancelled"].append(unanswered.pop(params["requestId"]))
            send(id=params["requestId"], result=text("too late"))
        case _:
            seen["faults"].append(message)
    return None


print('A banner.\n{"level": "info", "msg": "a log"}', flush=True)
for line in sys.stdin:
    handle(json.loads(line))
