"""An editing turn with checkpoints, the syntax check and the sandbox, at one size and at ten times that.

Each file is read and edited, and then a command writes another. CPU time includes git, bubblewrap and the commands.
"""

from itertools import count
from statistics import median

from benchmarks._gauges import command_cpu_milliseconds, cpu_milliseconds
from benchmarks._repository import large_repository
from tests.harness.editor_workspace import bash, edit
from tests.harness.provider import call, say
from tests.harness.world import POOL, open_world

RUNS = 3
SOURCES = {
    "py": "def add_{0}(value):\n    return value + {0}\n",
    "ts": "export function add{0}(value: number): number {{\n  return value + {0};\n}}\n",
    "rs": "pub fn add_{0}(value: i64) -> i64 {{\n    return value + {0};\n}}\n",
}


async def measure():
    figures = {}
    for files in (2_000, 20_000):
        async with open_world(strict=False) as world:
            world.configure(
                f"{POOL}[budget]\nturn_usd = 1e6\n", top='default_permission_mode = "sandboxed"', window=10**7
            )
            await large_repository(world, files)
            figures |= {f"{files:,} files: {label}": figure for label, figure in (await in_project(world)).items()}
    return figures


async def in_project(world):
    turns = Turns(world)
    async with world.editor() as editor:
        session = await editor.new_session()

        async def cost(edits, lines):
            return await cpu_milliseconds(editor, turns.check(editor.prompt(session, turns.prepare(edits, lines))))

        figures = {"the first turn, 3 edits, CPU ms": await cost(3, 500)}
        for edits, lines in ((3, 500), (3, 5_000), (30, 500)):
            costs = [await cost(edits, lines) for _ in range(RUNS if edits < 30 else 1)]
            figures[f"{edits} edits in {lines:,} lines, CPU ms"] = median(costs)
        assert not editor.questions
    run = world.run("run", turns.prepare(3, 500))
    return figures | {"`run` with 3 edits, launch to exit, CPU ms": await command_cpu_milliseconds(turns.check(run))}


class Turns:
    """Scripts one turn after another, each on files of its own."""

    def __init__(self, world):
        self._world, self._numbers, self._edited = world, count(), []

    def prepare(self, edits, lines):
        """Gives the prompt."""
        steps, self._edited = [], []
        for ending, source in [*SOURCES.items()] * (edits // len(SOURCES)):
            name = f"src/part{next(self._numbers)}.{ending}"
            self._edited.append(self._world.write(name, "".join(map(source.format, range(1000, 1000 + lines // 3)))))
            change = edit(name, "value + 1100", "value - 1100")
            steps += [("Read", {"path": name, "limit": 50}), change, bash(f"grep 'value -' {name} > {name}.found")]
        self._world.provider.play(*map(call, steps), say("Done."))
        return "Change the sign."

    async def check(self, turn):
        await turn
        assert all("value - 1100" in path.with_name(f"{path.name}.found").read_text() for path in self._edited)
