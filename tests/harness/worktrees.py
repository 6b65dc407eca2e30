"""Scripting a subagent that works in a worktree."""

from pathlib import Path

from tests.harness.delegation import delegating, header, spawn
from tests.harness.editor import answering
from tests.harness.provider import call, say

LINES = "".join(f"line {n}\n" for n in range(80))
ISOLATED = spawn("Work", isolation="worktree")
ASK = "session/request_permission"


def running(command, then=None):
    """A subagent that runs one command, and reports its output."""
    return lambda r: (then or say(r.results[-1])) if r.results else call(("Bash", {"command": command}))


def then_running(command):
    """As `running`, for a subagent that is resumed."""
    return lambda r: say(r.results[-1]) if r.turns[-1][0] == "result" else call(("Bash", {"command": command}))


def replacing(old, new, name="shared.txt"):
    return f"sed -i.old 's/^{old}/{new}/' {name} && rm {name}.old"


def kept(result):
    return Path(header(result)["worktree"].partition(" (")[0])


async def delegate(world, child, calls=ISOLATED, mode="yolo", on_apply=None, **session):
    """The result of one turn. `on_apply` answers the question about applying the change."""
    main = delegating(world, calls, child)
    async with world.editor() as editor:
        if on_apply:
            allow = editor.handlers[ASK]
            editor.handlers[ASK] = lambda p: (on_apply if "Apply" in p["toolCall"]["title"] else allow)(p)
        await editor.prompt(await editor.new_session(mode, **session), "Go")
    world.last_editor = editor
    return main.results[0]


async def resume(world, editor, session, result, child):
    """The result of another turn, for the subagent that gave `result`."""
    main = delegating(world, spawn("Go on", resume=header(result)["agent_id"]), child)
    await editor.prompt(session, "Again")
    return main.results[0]


def after(action):
    """Allow, once the user has done something else first."""

    def answer(params):
        action()
        return answering("allow_once")(params)

    return answer
