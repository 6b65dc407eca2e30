"""Scripting a main agent that delegates once."""

import re
from types import SimpleNamespace

import anyio
import psutil

from tests.harness.editor_workspace import adapter_after
from tests.harness.provider import call, say


def spawn(prompt, **options):
    return "Agent", {"description": "Task", "prompt": prompt, **options}


def swarm(items, template="Do {{item}}", **options):
    return "AgentSwarm", {"description": "Swarm", "prompt_template": template, "items": items, **options}


def delegating(world, calls, child=lambda request: say("Done.")):
    """The main agent makes these calls, then ends its turn; `child` answers subagents.

    The `results` of what this returns are those that the main agent got for the calls.
    """
    calls = calls if isinstance(calls, list) else [calls]
    main = SimpleNamespace(results=[], called=False)

    def script(request):
        if "Agent" not in request.tools:
            return child(request)
        if not main.called:
            main.called = True
            return call(*calls)
        main.results = request.results[-len(calls) :]
        return say("All done.")

    world.provider.script = script
    return main


def leaping(world):
    """An adapter whose clock leaps 200 s once the project holds the file `later`, so that no limit need be short."""
    later = str(world.cwd / "later")
    return adapter_after(
        f"import time; time.monotonic = lambda t=time.monotonic: t() + 200 * os.path.exists({later!r})"
    )


async def leap(world, editor):
    world.write("later", "")
    await editor.request("session/list")  # wakes it


async def all_gone(find):
    """Until `find` gives no process. One that was killed, or has lost its parent, still takes a moment to end."""
    with anyio.move_on_after(20):
        while find():  # noqa: ASYNC110 - they are not our children
            await anyio.sleep(0.02)
    assert find() == []


def working_in(folder):
    return [each for each in psutil.process_iter(["cwd"]) if f"{each.info['cwd']}/".startswith(f"{folder}/")]


def header(result):
    """The `key: value` lines that a result opens with."""
    return dict(line.split(": ", 1) for line in result.partition("\n\n")[0].splitlines())


def members(result):
    """Each member's own result, out of a swarm's."""
    return re.split(r"\n\n## \d+\. .*\n", result)[1:]
