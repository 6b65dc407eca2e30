"""Many sessions: stored, open at once, and left at work."""

from statistics import median

import anyio

from benchmarks._gauges import milliseconds, resident_mib
from tests.harness.editor_workspace import bash, eventually, is_alive
from tests.harness.provider import call
from tests.harness.world import open_world


async def measure():
    return await stored(200) | await stored(2000) | await at_once(5) | await at_once(50) | await leaving()


async def stored(count):
    async with open_world(strict=False) as world:
        async with world.editor() as editor:
            for _ in range(count):
                await editor.prompt(session := await editor.new_session(), "Hello")
                await editor.request("session/close", sessionId=session)
                editor.wire.clear()
                world.provider.requests.clear()
            memory = resident_mib(editor)
        async with world.editor() as editor:
            first = await milliseconds(editor.new_session())
            pages = [await milliseconds(editor.request("session/list", cwd=str(world.cwd))) for _ in range(9)]
            loading = await milliseconds(editor.open("load", session))
            assert editor.said() == "OK"
        listing = await milliseconds(world.run("sessions"))
    return {
        f"{count:,} stored: acp-adapter sessions, ms": listing,
        f"{count:,} stored: memory of the process that made them, MiB": memory,
        f"{count:,} stored: first session/new, ms": first,
        f"{count:,} stored: a page of session/list, ms": median(pages),
        f"{count:,} stored: session/load, ms": loading,
    }


async def at_once(count):
    async with open_world(strict=False) as world, world.editor() as editor:
        sessions = [await editor.new_session() for _ in range(count)]
        await editor.prompt(sessions[0], "Hello")

        async def talk(session):
            for _ in range(20):
                assert await editor.prompt(session, "Hello") == "end_turn"

        async def all_talk():
            async with anyio.create_task_group() as tasks:
                for session in sessions:
                    tasks.start_soon(talk, session)

        took = await milliseconds(all_talk())
        return {f"{count} open: a turn, ms": took / count / 20, f"{count} open: memory, MiB": resident_mib(editor)}


async def leaving(count=50):
    async with open_world(strict=False) as world, world.editor() as editor:
        world.provider.script = lambda _: call(bash("trap '' TERM; : > $$; sleep 600"))
        for _ in range(count):
            await editor.begin_prompt(await editor.new_session("yolo"), "Go")
        await eventually(lambda: len(list(world.cwd.iterdir())) == count)
        editor.process.terminate()
        took = await milliseconds(editor.process.wait())
        await eventually(lambda: not any(is_alive(int(path.name)) for path in world.cwd.iterdir()))
    return {f"{count} open, each in a command that ignores SIGTERM: exit, ms": took}
