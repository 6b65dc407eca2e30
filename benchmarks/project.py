"""Launch to first answer in a project with 200 profiles, 200 skills and 50 commands, against an empty project."""

from statistics import median

from benchmarks._gauges import cpu_seconds, milliseconds
from tests.harness.world import open_world

RUNS = 9
DESCRIPTION = "Use this when the task needs a specialist. Examples: a review, a migration or a failing build. " * 3
BODY = "Read the code, make the change that was asked for, and check it with the project's tests.\n" * 60


async def measure():
    async with open_world(strict=False) as bare, open_world(strict=False) as full:
        fill(full)
        # The two take turns, so that a change in the machine's load affects both.
        runs = [(await launch(bare), await launch(full)) for _ in range(RUNS)]
        request = full.provider.requests[-1]
        assert "skill-199" in request.system
        assert "expert-199" in request.tools["Agent"]["description"]
    bare_ms, full_ms = (median(run[side][0] for run in runs) for side in (0, 1))
    bare_cpu, full_cpu = (median(run[side][1] for run in runs) for side in (0, 1))
    return {
        "Empty project, ms": bare_ms,
        "Full project, ms": full_ms,
        "Ratio (target: 2 at most)": full_ms / bare_ms,
        "Ratio of CPU time": full_cpu / bare_cpu,
        "System prompt and tools, kB": len(request.system + str(request.tools)) / 1000,
    }


def fill(world):
    world.write("CLAUDE.md", "@AGENTS.md")
    world.write("AGENTS.md", BODY)
    for number in range(200):
        header = f"description: {DESCRIPTION}\ntools: Read, Edit, Bash, WebSearch\nmodel: sonnet"
        world.write(f".claude/agents/group-{number % 10}/expert-{number}.md", f"---\n{header}\n---\n{BODY}")
        world.write(f".claude/skills/skill-{number}/SKILL.md", f"---\ndescription: {DESCRIPTION}\n---\n{BODY}")
    for number in range(50):
        world.write(f".claude/commands/do-{number}.md", f"---\nargument-hint: [file]\n---\n{BODY}$ARGUMENTS")


async def launch(world):
    """The milliseconds to the first answer, and the CPU seconds that it took."""
    async with world.editor(initialize=False) as editor:
        return await milliseconds(first_answer(editor)), cpu_seconds(editor)


async def first_answer(editor):
    await editor.request("initialize", protocolVersion=1, clientCapabilities={})
    await editor.prompt(await editor.new_session(), "Hello")
