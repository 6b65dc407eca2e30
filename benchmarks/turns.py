"""The agent's own cost in an editor: start-up, a turn, a step, a relay, a load and a cancel, small and large."""

import time
from statistics import median

from benchmarks._gauges import milliseconds, resident_mib
from tests.harness.provider import call, hang, say
from tests.harness.world import POOL, open_world


async def measure():
    async with open_world(strict=False) as world:
        launches = [await launch(world) for _ in range(7)]
        figures = {label: median(each[label] for each in launches) for label in launches[0]}
        async with world.editor() as editor:
            figures |= await turns(world, editor) | await cancels(world, editor)
        for count in (200, 2000):
            figures |= await steps(world, count)
        return figures | await run_command(world)


async def launch(world):
    start = time.perf_counter()
    async with world.editor() as editor:
        session = await editor.new_session()
        opened = time.perf_counter()
        await editor.prompt(session, "Hello")
        assert editor.said() == "OK"
        return {
            "launch to session, ms": (opened - start) * 1000,
            "launch to first answer, ms": (time.perf_counter() - start) * 1000,
            "memory after one turn, MiB": resident_mib(editor),
            "first request, kB": len(world.provider.requests[-1].raw) / 1000,
        }


async def turns(world, editor):
    session = await editor.new_session()
    figures = {"plain turn, ms": median([await milliseconds(editor.prompt(session, "Hi")) for _ in range(50)])}
    for count in (10_000, 100_000):
        session = await editor.new_session()
        world.provider.play(say(*["word "] * count))
        figures[f"relay {count:,} deltas, ms"] = await milliseconds(editor.prompt(session, "Write"))
        assert editor.said(session) == "word " * count
    return figures


async def cancels(world, editor):
    world.provider.play(hang())
    session, times = await editor.new_session(), []
    for _ in range(15):
        world.provider.requests.clear()
        turn = await editor.begin_prompt(session, "Think")
        await world.provider.wait_for()
        await editor.cancel(session)
        times.append(await milliseconds(editor.result(turn)))
        assert await editor.result(turn) == {"stopReason": "cancelled"}
    return {"cancel, ms": median(times)}


async def steps(world, count):
    world.configure(f"{POOL}[budget]\nturn_usd = 1e6\n", window=10_000_000)
    unread, sent = [world.write(f"{n}.py", f"value_{n} = {n}\n" * 30).name for n in range(count)], []

    def script(request):
        sent.append(len(request.raw))
        world.provider.requests.clear()
        return call(("Read", {"path": unread.pop()})) if unread else say("Finished.")

    world.provider.script = script
    async with world.editor() as editor:
        await editor.prompt(await editor.new_session(), "/pool")
        took = await milliseconds(editor.prompt(session := await editor.new_session(), "Read"))
        memory = resident_mib(editor)
    async with world.editor() as editor:
        loading = await milliseconds(editor.open("load", session))
        assert [card["status"] for card in editor.cards()] == ["completed"] * count
    return {
        f"{count:,} steps: one step, ms": took / count,
        f"{count:,} steps: mean request, kB": sum(sent) / len(sent) / 1000,
        f"{count:,} steps: memory, MiB": memory,
        f"{count:,} steps: load in a new process, ms": loading,
    }


async def run_command(world):
    figures = {}
    for count in (1, 200):
        replies = [call(("Read", {"path": f"{n}.py"})) for n in range(count - 1)]
        world.provider.play(*replies, say("Finished."))
        start = time.perf_counter()
        assert (await world.run("run", "Go")).stdout == "Finished.\n"
        figures[f"`run` of {count} step{'s' * (count > 1)}, ms"] = (time.perf_counter() - start) * 1000
    return figures
