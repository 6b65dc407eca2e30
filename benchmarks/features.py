"""One turn with each feature that has no benchmark of its own, on a small input and on one a hundred times as large."""

import json
from statistics import median

from benchmarks._gauges import milliseconds
from tests.harness.delegation import delegating, header, spawn, swarm
from tests.harness.provider import call, fail, say
from tests.harness.world import ADAPTER, POOL, open_world

NO_PAUSE = "[budget]\nturn_usd = 1e6\n"
RUNS = 3


async def measure():
    figures = {}
    for feature in (edit, write, command, fork, compaction, fail_over, verify, background, other_agent, run_swarm):
        for lines in (500, 50_000):
            times = [await once(feature, "".join(f"value_{n} = {n}\n" for n in range(lines))) for _ in range(RUNS)]
            figures[f"{feature.__doc__}, {lines:,} lines, ms"] = median(times)
    return figures


async def once(feature, text):
    async with open_world(strict=False) as world:
        world.configure(POOL + NO_PAUSE, window=10_000_000)
        async with world.editor() as editor:
            await editor.prompt(session := await editor.new_session("yolo"), "Hello")
            return await feature(world, editor, session, text)


async def calling(world, editor, session, made):
    world.provider.play(call(made), say("Done."))
    took = await milliseconds(editor.prompt(session, "Go"))
    assert editor.cards()[-1]["status"] == "completed"
    return took


async def spawning(world, editor, session, made):
    main = delegating(world, made)
    took = await milliseconds(editor.prompt(session, "Go"))
    assert header(main.results[0])["agent_id"]
    assert editor.cards()[0]["status"] == "completed"
    return took


async def edit(world, editor, session, text):
    """Edit a file"""
    world.write("a.py", text)
    change = {"path": "a.py", "old_string": "value_250 = 250\n", "new_string": "changed = True\n"}
    return await calling(world, editor, session, ("Edit", change))


async def write(world, editor, session, text):
    """Write a file"""
    return await calling(world, editor, session, ("Write", {"path": "a.py", "content": text}))


async def command(world, editor, session, text):
    """Print it with Bash"""
    world.write("a.py", text)
    return await calling(world, editor, session, ("Bash", {"command": "cat a.py"}))


async def fork(world, editor, session, text):
    """Fork a session"""
    await editor.prompt(session, text)
    return await milliseconds(editor.open("fork", session))


async def compaction(world, editor, session, text):
    """Compact a session"""
    await editor.prompt(session, text)
    took = await milliseconds(editor.prompt(session, "/compact"))
    assert "Compacted" in editor.said()
    return took


async def fail_over(world, editor, session, text):
    """Fail over"""
    world.config.write_text(
        world.config.read_text().replace("[models.main]\n", '[models.main]\nfallback = ["cheap"]\n')
    )
    world.provider.play(fail(429, "no quota", code="insufficient_quota"), say("Done."))
    took = await milliseconds(editor.prompt(session, text))
    assert world.provider.requests[-1].model == "cheap-model"
    return took


async def verify(world, editor, session, text):
    """A verified subagent"""
    return await spawning(world, editor, session, spawn(text, verify="true"))


async def background(world, editor, session, text):
    """A background subagent"""
    return await spawning(world, editor, session, spawn(text, run_in_background=True))


async def other_agent(world, editor, session, text):
    """A second acp-adapter as the subagent"""
    theirs = world.root / "theirs.toml"
    theirs.write_text(world.config.read_text())
    launch = json.dumps([ADAPTER, "--config", str(theirs)])
    world.configure(
        f'[agents.other]\ncommand = {launch}\n[subagent]\ndefault_model = "other"\n{NO_PAUSE}', window=10**7
    )
    return await spawning(world, editor, session, spawn(text))


async def run_swarm(world, editor, session, text):
    """`run` with a swarm of 16"""
    main = delegating(world, swarm([str(n) for n in range(16)], "{{item}}\n" + text))
    took = await milliseconds(world.run("run", "Go"))
    assert header(main.results[0])["completed"] == "16"
    return took
