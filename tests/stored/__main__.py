"""`python -m tests.stored > tests/stored/NAME.sql` has the real process store one of everything, and dumps it."""

import json
import re
import sqlite3
from contextlib import closing, suppress

import anyio

from acp_adapter.messages import Usage
from tests.harness.delegation import delegating, spawn, swarm
from tests.harness.editor import RpcFailure
from tests.harness.provider import call, fail, hang, say
from tests.harness.repository import commit
from tests.harness.world import ADAPTER, POOL, open_world

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
ATTACHED = (
    {"type": "image", "data": PIXEL, "mimeType": "image/png"},
    {"type": "resource_link", "uri": "file:///linked.txt", "name": "linked.txt"},
    {"type": "resource", "resource": {"uri": "file:///embedded.txt", "text": "embedded text"}},
)
SEEN = say("Seen.", thinking="A thought.", usage=Usage(input=2000, cached_input=20, cache_write=30, output=10))
FILTERED = fail(400, code="content_filter")
TOOLS = (
    ("Read", {"path": "a.txt", "offset": 1}),
    ("Edit", {"path": "a.txt", "old_string": "old", "new_string": "new"}),
    ("TodoList", {"todos": [{"content": "Keep it", "status": "in_progress"}]}),
    ("Glob", '{"cut sho'),
)
SUBAGENTS = [
    spawn("Isolated task", isolation="worktree", verify="true"),
    spawn("Background task", run_in_background=True),
    spawn("Task for another agent", model="other"),
    swarm(["x"], model="primary", verify="no-such-command"),
]


def configure(world):
    inner = world.root / "inner.toml"
    inner.write_text(world.config.read_text().replace("main-model", "inner-model"))
    other = f"[agents.other]\ncommand = {json.dumps([ADAPTER, '--config', str(inner)])}\n"
    home = f'env = {{ ACP_ADAPTER_HOME = "{world.root}/inner" }}\n'
    thinks = '[models.main.overrides]\nsupport_efforts = ["low", "high"]\ncapabilities = ["thinking", "image_in"]\n'
    world.configure(f'{POOL}[subagent.models]\ncheap = ""\nother = ""\n{other}{home}{thinks}', type="anthropic")


async def converse(world, editor):
    prompt = {"mode": "override", "content": [{"type": "text", "text": "Be brief."}]}
    original = await editor.new_session("plan", systemPrompt=prompt)
    session = (await editor.open("fork", original, additionalDirectories=[str(world.root)]))["sessionId"]
    await editor.request("session/delete", sessionId=original)
    await editor.set_option(session, "thinking", "low")
    await editor.set_option(session, "subagent_model", "cheap")
    world.provider.play(say("Noted."), say("A rejected summary."))
    await editor.prompt(session, "First request")
    await editor.prompt(session, "/compact")
    world.provider.script = lambda request: FILTERED if request.asked("A rejected summary.") else say("Noted.")
    await editor.prompt(session, "Filtered request")
    world.provider.play(SEEN, say("The summary."), say("No.", stop="refusal"))
    await editor.prompt(session, "First request", *ATTACHED)
    await editor.prompt(session, "/compact")
    await editor.set_option(session, "mode", "default")
    await editor.prompt(session, "Refused request")
    world.provider.play(fail(400, "A lasting fault."))
    with suppress(RpcFailure):
        await editor.prompt(session, "Failed request")
    world.provider.play(call(*TOOLS[:1]), call(*TOOLS[1:], thinking="Another thought."), say("Edited."))
    await editor.prompt(session, "Second request")
    delegating(world, SUBAGENTS)
    outer = world.provider.script
    world.provider.script = lambda request: say("Done.") if request.model == "inner-model" else outer(request)
    await editor.prompt(session, "Third request")
    await editor.set_option(session, "mode", "accept-edits")
    world.config.write_text(world.config.read_text().replace('"anthropic"', '"openai_responses"'))
    world.provider.play(call(TOOLS[0], thinking="A signed thought."), say("Signed.", thinking="And another."))
    await editor.prompt(session, "Fourth request")
    delegating(world, spawn("Unfinished task"), lambda _: hang())
    await editor.begin_prompt(session, "Last request")
    await world.provider.wait_for(lambda request: request.asked("Unfinished task"))
    await editor.kill()


def readable(blob):
    return "CAST('{}' AS BLOB)".format(bytes.fromhex(blob[1]).decode().replace("'", "''"))


async def main():
    async with open_world() as world:
        configure(world)
        commit(world, {"a.txt": "old\n"})
        async with world.editor() as editor:
            await converse(world, editor)
        with closing(sqlite3.connect(world.home / "sessions.db")) as database:
            [(version,)] = database.execute("PRAGMA user_version")
            dump = re.sub(r"X'([0-9A-F]*)'", readable, "\n".join(database.iterdump()))
        print(f"{dump.replace(str(world.root), '/stored')}\nPRAGMA user_version = {version};")


anyio.run(main)
