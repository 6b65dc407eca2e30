"""Checked swarms that edit a repository, with worktrees and without, at one size and at ten times that.

Each member edits a file of its own and runs a command. CPU time includes git, bubblewrap and the commands.
"""

import re

from benchmarks._gauges import command_cpu_milliseconds
from benchmarks._repository import large_repository
from tests.harness.delegation import delegating, header, swarm
from tests.harness.editor_workspace import bash, edit
from tests.harness.provider import call, say
from tests.harness.world import POOL, open_world

# Isolation, files, and the numbers of members.
CASES = (("worktree", 500, (6, 64)), (None, 500, (6, 64)), (None, 20_000, (6, 64)))


async def measure():
    figures = {}
    for isolation, files, sizes in CASES:
        name = f"{'worktrees' if isolation else 'no isolation'}, {files:,} files"
        async with open_world(strict=False) as world:
            world.configure(f"{POOL}[budget]\nturn_usd = 1e6\n", top='default_permission_mode = "yolo"')
            await large_repository(world, files)
            files_left = iter(sorted(str(path.relative_to(world.cwd)) for path in world.cwd.glob("*/*/file??*.py")))
            for front_end, size in ((in_editor, sizes[0]), (in_editor, sizes[1]), (in_terminal, sizes[0])):
                cost = await run(world, front_end, isolation, [next(files_left) for _ in range(size)])
                figures[f"{name}: {size} members {front_end.__doc__}, CPU ms a member"] = cost / size
    return figures


async def run(world, front_end, isolation, items):
    main = delegating(world, swarm(items, "Mark {{item}}", isolation=isolation, verify="test -d package0"), member)
    cost = await command_cpu_milliseconds(front_end(world))
    assert header(main.results[0])["completed"] == str(len(items)), main.results[0]
    assert all((world.cwd / item).read_text().startswith("# marked ") for item in items)
    return cost


def member(request):
    name, number = re.search(r"Mark (\S+?(\d+)\.py)", " ".join(request.user_texts)).groups()
    steps = (call(edit(name, f"# {number}\n", f"# marked {number}\n")), call(bash(f"echo '# done' >> {name}")))
    return (*steps, say("Marked."))[len(request.results)]


async def in_editor(world):
    """over ACP"""
    async with world.editor() as editor:
        await editor.prompt(await editor.new_session(), "Go")


async def in_terminal(world):
    """in `run`"""
    await world.run("run", "Go")
