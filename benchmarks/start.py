"""Launch to first answer as users start it, against a bare start. The bound is twice the bare one.

The real start has a preset model, a repository of 20,000 files, 200 profiles, 200 skills, 50 commands, two MCP servers
and hooks. The servers start about as fast as Python can, so that their own time does not hide ours.
"""

import json
import sys
from pathlib import Path
from statistics import median

from benchmarks._gauges import command_cpu_milliseconds, milliseconds
from benchmarks._repository import large_repository
from tests import harness
from tests.harness.world import KEY, open_world

RUNS = 7
DESCRIPTION = "Use this when the task needs a specialist. Examples: a review, a migration or a failing build. " * 3
# Collections write a description as free text, in quotes, folded or as a block, and tools with commas or as a list.
DESCRIPTIONS = (
    DESCRIPTION,
    DESCRIPTION.replace(":", ","),
    json.dumps(f'{DESCRIPTION}\n<example>\nuser: "Fix it"\n</example>\n{DESCRIPTION}'),
    f">\n  {DESCRIPTION}\n  {DESCRIPTION}",
    f"|\n  {DESCRIPTION}\n  user: Fix it\nmetadata:\n  version: 1.0.0",
)
TOOLS = ("Read, Edit, Bash, WebSearch", "[Read, MultiEdit, TodoWrite, docker]", "\n  - Read\n  - Grep\n  - WebFetch")
BODY = "Read the code, make the change that was asked for, and check it with the project's tests.\n" * 60
SERVER = json.dumps(["-S", str(Path(harness.__file__).with_name("strict_mcp_server.py")), "2025-11-25"])
CONFIG = """\
default_model = "anthropic:claude-opus-4-8"
subagent.default_model = "anthropic:claude-haiku-4-5"
providers.anthropic = {{ base_url = "{url}", api_key = "{key}" }}
mcp_servers.issues = {{ command = {python}, args = {server}, env.COUNT = "20" }}
mcp_servers.browser = {{ command = {python}, args = {server}, env.COUNT = "20" }}
hooks = [
    {{ event = "PreToolUse", matcher = "Bash", command = "true" }},
    {{ event = "PostToolUse", matcher = "Edit|Write", command = "true" }},
    {{ event = "Stop", command = "true" }},
]
"""


async def measure():
    figures = {}
    async with open_world(strict=False) as bare, open_world(strict=False) as real:
        await fill(real)
        figures["The first real start in a home, ms"] = await in_editor(real)
        for name, launch in {"ACP": in_editor, "run": in_terminal}.items():
            # The two take turns, so that a change in the machine's load affects both.
            runs = [(*await timed(launch, bare), *await timed(launch, real)) for _ in range(RUNS)]
            bare_ms, bare_cpu, real_ms, real_cpu = map(median, zip(*runs, strict=True))
            figures |= {
                f"{name}: bare, ms": bare_ms,
                f"{name}: real, ms": real_ms,
                f"{name}: real / bare": real_ms / bare_ms,
                f"{name}: real / bare, in CPU time with children": real_cpu / bare_cpu,
            }
            request = real.provider.requests[-1]
            assert "skill-199" in request.system
            assert "expert-199" in request.tools["Agent"]["description"]
            assert {"mcp__issues__tool19", "mcp__browser__tool19"} <= request.tools.keys()
    return figures | {"The real first request, kB": len(request.raw) / 1000}


async def fill(world):
    python = json.dumps(sys.executable)
    world.config.write_text(CONFIG.format(url=world.provider.url, key=KEY, python=python, server=SERVER))
    world.write("CLAUDE.md", "@AGENTS.md")
    world.write("AGENTS.md", BODY)
    for number in range(200):
        described = f"description: {DESCRIPTIONS[number % len(DESCRIPTIONS)]}"
        header = f"name: expert-{number}\n{described}\ntools: {TOOLS[number % len(TOOLS)]}\nmodel: sonnet"
        world.write(f".claude/agents/group-{number % 10}/expert-{number}.md", f"---\n{header}\n---\n{BODY}")
        world.write(f".claude/skills/skill-{number}/SKILL.md", f"---\nname: skill-{number}\n{described}\n---\n{BODY}")
    for number in range(50):
        world.write(f".claude/commands/do-{number}.md", f"---\nargument-hint: [file]\n---\n{BODY}$ARGUMENTS")
    await large_repository(world)


async def timed(launch, world):
    """The milliseconds to the first answer, and the CPU time of the whole process."""
    took = []

    async def work():
        took.append(await launch(world))

    cpu = await command_cpu_milliseconds(work())
    return took[0], cpu


async def in_editor(world):
    async with world.editor(initialize=False) as editor:
        return await milliseconds(first_answer(editor))


async def first_answer(editor):
    await editor.request("initialize", protocolVersion=1, clientCapabilities={})
    assert await editor.prompt(await editor.new_session(), "Hello") == "end_turn"


async def in_terminal(world):
    return await milliseconds(world.run("run", "Hello"))
