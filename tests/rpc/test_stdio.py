"""The pipes and the process: framing, limits, a slow reader, stray output, imports and leaving."""

import json
import os
import signal
from codecs import BOM_UTF8
from itertools import pairwise

import anyio
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from acp_adapter.rpc.lines import MAX_LINE, LineSplitter, Unreadable
from tests.harness.editor import RpcFailure
from tests.harness.editor_workspace import UNHURRIED_EXIT, adapter_after, eventually, is_alive
from tests.harness.provider import call, say
from tests.harness.world import ADAPTER

MIB = 2**20
# Linux alone enforces this limit on a process's memory.
CAPPED = "import resource; sys.platform == 'linux' and resource.setrlimit(resource.RLIMIT_DATA, (300 << 20,) * 2)"
NOISY = """
def shout(event, arguments):
    if event == "socket.connect":
        print("stray print", flush=True)
        os.write(1, b"stray write")
        assert sys.stdin.read() == ""
sys.addaudithook(shout)
"""
LISTING_IMPORTS = """
import signal
from acp_adapter import cli
cli._skip_unused_imports()  # as the command does before it imports `methods`
from acp_adapter.acp import methods
methods._SETTLE_SECONDS = 600  # after which it would import for the first prompt
def list_imports(*_):
    with open("imports.tmp", "w") as file:
        file.write(" ".join(name for name, module in sys.modules.items() if module))
    os.rename("imports.tmp", "imports")
signal.signal(signal.SIGUSR1, list_imports)
"""


async def at_rest(editor):
    process, spent = psutil.Process(editor.process.pid), None
    while spent != (spent := process.cpu_times()) or process.status() == psutil.STATUS_RUNNING:  # noqa: ASYNC110
        await anyio.sleep(0.2)


def resident(editor):
    return psutil.Process(editor.process.pid).memory_info().rss


@given(st.lists(st.tuples(st.binary(max_size=4), st.sampled_from([0, 1, 2, 499, 500, 501, 1500]))), st.data())
def test_lines_come_out_the_same_however_the_stream_is_cut(runs, data):
    stream = b"".join(piece.replace(b"\n", b"") * count + b"\n" for piece, count in runs)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(stream)))))
    splitter = LineSplitter(limit=2000)
    found = [line for start, end in pairwise([0, *cuts, len(stream)]) for line in splitter.feed(stream[start:end])]
    expected = [
        (line[:512], line[-512:]) if len(line) > 2000 else line
        for line in stream.split(b"\n")
        if line.strip() or len(line) > 2000
    ]
    assert [(line.head, line.tail) if isinstance(line, Unreadable) else line for line in found] == expected


@given(st.permutations(["jsonrpc", "id", "method", "params"]), st.sampled_from([0, -3, 2**53, "req-7"]), st.booleans())
def test_an_unreadable_request_is_known_by_its_own_id_whatever_the_order_of_its_members(order, number, spaced):
    members = {"jsonrpc": "2.0", "id": number, "method": "a/b", "params": {"id": 1, "text": "x" * 2000, "z": {"id": 2}}}
    line = json.dumps({name: members[name] for name in order}, separators=None if spaced else (",", ":"))
    unreadable = Unreadable.of(line.encode(), "too long")
    assert (json.loads(unreadable.id), unreadable.is_response) == (number, False)


async def test_a_line_past_the_limit_is_refused_without_being_kept(world):
    async with world.editor(command=adapter_after(CAPPED)) as editor:
        session = await editor.new_session()
        await editor.write(b'{"jsonrpc": "2.0", "id": "huge", "method": "session/prompt", "params": {"text": "')
        for _ in range(400):
            await editor.write(b"x" * MIB)
        await editor.write(b'"}}\n')
        with pytest.raises(RpcFailure, match="over the limit of 64 MiB") as caught:
            await editor.result("huge")
        assert caught.value.code == -32600
        await editor.write(b'{"jsonrpc": "2.0", "id": "full", "method": "auth/status"}'.ljust(MAX_LINE) + b"\n")
        assert await editor.result("full") == {"state": "authenticated"}
        assert await editor.prompt(session, "Hello") == "end_turn"


async def test_deep_nesting_and_a_flood_of_bad_blocks_are_refused(world):
    async with world.editor(command=adapter_after(CAPPED)) as editor:
        for name, nest in (("arrays", b"[" * 10**6 + b"]" * 10**6), ("objects", b'{"a":' * 10**6)):
            await editor.write(b'{"jsonrpc":"2.0","id":"%b","method":"logout","params":%b}\n' % (name.encode(), nest))
            with pytest.raises(RpcFailure, match="nested too deeply"):
                await editor.result(name)
        session = await editor.new_session()
        with pytest.raises(RpcFailure, match=r"prompt\.0"):
            await editor.request("session/prompt", sessionId=session, prompt=[0] * 10**6)
        assert await editor.prompt(session, "Hello") == "end_turn"


async def test_a_response_past_the_limit_fails_only_the_call_that_waited_for_it(world):
    world.provider.play(call(("Bash", {"command": "touch ran"})), say("Next."))
    async with world.editor() as editor:
        editor.handlers["session/request_permission"] = lambda _: {"padding": "x" * MAX_LINE}
        assert await editor.prompt(await editor.new_session(), "Go") == "end_turn"
    assert [card["status"] for card in editor.cards()] == ["failed"]


async def test_a_slow_reader_holds_the_turn_back_and_then_gets_every_chunk_in_order(world):
    chunks = tuple(f"{number:05}".ljust(20_000, ".") for number in range(2000))
    world.configure(window=10**8, tables="[budget]\nturn_usd = 1e6\n")
    world.provider.play(say("Warm"), call(("Glob", {"pattern": "*"}), text=chunks), say("End"))
    async with world.editor() as editor:
        await editor.prompt(await editor.new_session(), "Warm up")
        session, before = await editor.new_session(), resident(editor)
        async with editor.reading:
            turn = await editor.begin_prompt(session, "Go")
            await world.provider.wait_for(lambda request: request.asked("Go"))
            await at_rest(editor)
            assert len(world.provider.requests) == 2
            assert resident(editor) - before < 20 * MIB
        await editor.result(turn)
        assert editor.said(session) == "".join(chunks) + "End"


async def test_stray_output_and_readers_of_stdin_do_not_reach_the_protocol(world, capfd):
    world.provider.play(call(("Bash", {"command": "cat; echo finished"})), say("Done."))
    async with world.editor(command=adapter_after(NOISY)) as editor:
        assert await editor.prompt(await editor.new_session("yolo"), "Go") == "end_turn"
    assert "finished" in world.provider.requests[-1].results[0]
    assert "stray print\nstray write" in capfd.readouterr().err


@pytest.mark.parametrize("source", ["file", "pipe"])
async def test_requests_that_come_with_the_end_of_input_are_answered_and_stderr_stays_empty(world, source):
    requests = [("initialize", {"protocolVersion": 1}), ("session/new", {"cwd": str(world.cwd), "mcpServers": []})]
    lines = (json.dumps({"jsonrpc": "2.0", "id": name, "method": name, "params": params}) for name, params in requests)
    saved = world.write("input.jsonl", BOM_UTF8 + "\r\n".join(lines).encode())
    with saved.open("rb") as file:
        stdin = {"stdin": file} if source == "file" else {"input": file.read()}
        done = await anyio.run_process(adapter_after(UNHURRIED_EXIT), env=world.env, **stdin)
    initialized, opened = (message for message in map(json.loads, done.stdout.splitlines()) if "id" in message)
    assert (initialized["result"]["protocolVersion"], done.stderr) == (1, b"")
    assert opened["result"]["sessionId"]


async def test_it_exits_when_nobody_is_left_to_read(world):
    reader, writer = os.pipe()
    async with await anyio.open_process([ADAPTER], env=world.env, stdout=writer) as process:
        os.close(reader)
        os.close(writer)
        await process.stdin.send(b"anyone there?\n")
        with anyio.fail_after(30):
            assert await process.wait() == 0


@pytest.mark.parametrize("reading", [True, False], ids=["editor reads", "editor is stuck"])
@pytest.mark.parametrize("how", ["stdin", signal.SIGTERM], ids=["stdin", "SIGTERM"])
async def test_leaving_saves_the_turn_and_ends_every_child(world, how, reading):
    stubborn = "trap '' TERM; sleep 600 & : > {}; wait"
    commands = [
        ("Bash", {"command": stubborn.format("job"), "run_in_background": True}),
        ("Bash", {"command": stubborn.format("command")}),
    ]
    flood = say(*["x" * 20_000] * 200)
    world.provider.script = lambda request: flood if request.asked("Flood") else call(*commands, text="Starting.")
    async with world.editor(command=adapter_after(UNHURRIED_EXIT)) as editor:
        await editor.begin_prompt(session := await editor.new_session("yolo"), "Go")
        await eventually(lambda: (world.cwd / "job").exists() and (world.cwd / "command").exists())
        adapter = psutil.Process(editor.process.pid)
        children = adapter.children(recursive=True)
        if not reading:
            other = await editor.new_session()
            await editor.reading.acquire()
            await editor.begin_prompt(other, "Flood")
            await world.provider.wait_for(lambda request: request.asked("Flood"))
            await at_rest(editor)
        if how == "stdin":
            await editor.process.stdin.aclose()
        else:
            editor.process.send_signal(how)
        await eventually(lambda: not any(is_alive(process.pid) for process in (adapter, *children)))
        if not reading:
            editor.reading.release()
        assert await editor.process.wait() == 0
        assert len(children) >= 4

    async with world.editor() as editor:
        await editor.open("load", session)
    assert editor.said() == "Starting."
    assert editor.cards()[-1]["status"] == "failed"


async def test_clean_up_that_hangs_does_not_keep_the_process_alive(world):
    hanging = "import time, acp_adapter.store.database as store; store.Database.close = lambda _: time.sleep(600)"
    async with world.editor(command=adapter_after(hanging)) as editor:
        await editor.new_session()
    assert editor.process.returncode == 0


async def test_serving_imports_only_what_the_work_needs(world):
    async def imported():
        editor.process.send_signal(signal.SIGUSR1)
        await editor.request("auth/status")
        await eventually((listing := world.cwd / "imports").exists)
        names = set(listing.read_text().split())
        listing.unlink()
        return names

    never = {"starlette", "uvicorn", "rich", "click.core", "tomlkit", "mcp", "genai_prices", "yaml", "jsonschema"}
    never |= {"pydantic"}  # Its engine, pydantic_core, is enough.
    task = ("Agent", {"description": "Task", "prompt": "Work"})
    world.provider.play(call(("Write", {"path": "a", "content": ""}), ("Bash", {"command": "true"}), task), say("Done"))
    async with world.editor(command=adapter_after(LISTING_IMPORTS)) as editor:
        session = await editor.new_session()
        for_turns = {"httpx", "acp_adapter.agent.loop", "acp_adapter.tools.builtin", "acp_adapter.subagents.run"}
        for_tools = ("workspace.search", "workspace.git.command", "permissions.guarded_index", "undo.recorder")
        for_turns |= {f"acp_adapter.{name}" for name in (*for_tools, "tools.arguments")}
        assert await imported() & (never | for_turns | {"anyio"}) == {"anyio"}
        for prompt in ("Go", "/usage", "/pool"):
            await editor.prompt(session, prompt)
        assert await imported() & (never | for_turns) == for_turns
