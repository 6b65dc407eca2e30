"""Swarms of 51 and 512, whose members each read a file and report."""

import anyio

from benchmarks._gauges import cpu_seconds, resident_mib
from tests.harness.delegation import delegating, header, swarm
from tests.harness.editor import CHILD_SESSIONS
from tests.harness.provider import call, say
from tests.harness.world import POOL, open_world

CASES = {"": ({}, 32), ", child sessions": (CHILD_SESSIONS, 32), ", all at once": ({}, 512)}


async def measure():
    figures = {}
    for name, (capabilities, parallel) in CASES.items():
        (small, _), (large, peak) = [await middle_run(size, capabilities, parallel) for size in (51, 512)]
        figures |= {
            f"51 members{name}: CPU, ms": small * 1000,
            f"512 members{name}: CPU, ms": large * 1000,
            f"512 over 51{name}": large / small,
            f"512 members{name}: peak MiB": peak,
        }
    return figures


async def middle_run(*case):
    return sorted([await run(*case) for _ in range(3)])[1]


async def member(request):
    await anyio.sleep(0.05)
    return say("It holds fifty lines.") if request.results else call(("Read", {"path": "a.py"}))


async def run(size, capabilities, parallel):
    async with open_world(strict=False) as world:
        world.configure(f"{POOL}max_parallel = {parallel}\n")
        world.write("a.py", "value = 1\n" * 50)
        async with world.editor(capabilities) as editor, anyio.create_task_group() as tasks:
            await editor.prompt(session := await editor.new_session(), "Hello")
            main, memory = delegating(world, swarm([f"item {n}" for n in range(size)]), member), []

            async def watch_memory():
                while True:
                    memory.append(resident_mib(editor))
                    await anyio.sleep(0.02)

            tasks.start_soon(watch_memory)
            before = cpu_seconds(editor)
            await editor.prompt(session, "Go")
            tasks.cancel_scope.cancel()
            assert header(main.results[0])["completed"] == str(size)
            return cpu_seconds(editor) - before, max(memory)
