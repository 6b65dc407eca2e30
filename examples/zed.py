"""Drive the real Zed through scenes with a scripted model, and save screenshots for a person to look at.

    ZED_PREFIX=... python -m examples.zed FOLDER [SCENE...]

Each scene runs in a network namespace that has only loopback. docs/development.md lists what must be installed.
"""

import os
import shlex
import socket
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import anyio

from acp_adapter.jsontext import dumps
from tests.harness.provider import call, fail, say
from tests.harness.repository import commit
from tests.harness.world import ADAPTER, open_world

# Only root can bring up loopback, and Zed refuses to run as root, so there are two user namespaces.
# The process namespace ends Zed and the display with this script.
ISOLATED = [
    *shlex.split("unshare --map-root-user --net --pid --kill-child --mount-proc sh -c"),
    'ip link set lo up && exec unshare --map-user=1000 --map-group=1000 nice "$@"',
    "sh",
]
KEYS = {
    "f1": ["agent::NewExternalAgentThread", {"agent": {"custom": {"name": "acp-adapter"}}}],
    "f2": "agent::AllowOnce",
    "f3": "agent::AllowAlways",
    "f4": "agent::RejectOnce",
    "f6": "agent::OpenHistory",
}
SETTINGS = {
    "theme": "One Light",
    "auto_update": False,
    "telemetry": {"diagnostics": False, "metrics": False},
    "session": {"trust_all_worktrees": True},
    "enable_language_server": False,
    "cursor_blink": False,
    "project_panel": {"starts_open": False},
    "agent": {"default_width": 700},
    "buffer_font_size": 13,
}
PROJECT = {
    ".gitignore": "__pycache__\n",
    "stats.py": 'def mean(numbers):\n    """The average."""\n    return sum(numbers) / (len(numbers) + 1)\n',
    "test_stats.py": "from stats import mean\n\nassert mean([1, 2, 3]) == 2\n",
}
CONFIG = """\
default_model = "large"
default_permission_mode = "{mode}"
providers.scripted = {{ type = "openai", base_url = "{url}" }}

[models]
large = {{ provider = "scripted", model = "large", price = {{ input = 5.0, output = 25.0 }} }}
small = {{ provider = "scripted", model = "small", price = {{ input = 0.15, output = 0.6 }} }}

[subagent]
route = "learned"
default_model = "small"
models = {{ small = "searches and small edits" }}
"""
# Places on the screen, in Zed 0.226.
BUFFER, MESSAGE_BOX, CARD_TOGGLE_X = (300, 400), (800, 690), 1165
OPENED, QUESTION, TURN_END = "available_commands_update", "session/request_permission", '"stopReason"'


class Zed:
    """Types into Zed's window, and follows its progress in a copy of the ACP traffic."""

    def __init__(self, world, folder):
        self.world, self.folder = world, folder
        self.traffic = folder / "traffic.jsonl"
        self.traffic.write_text("")
        self._seen = 0

    async def run(self, *command):
        await anyio.run_process([str(word) for word in command], env=self.world.env)

    async def press(self, key, until=""):
        await self.run("xdotool", "sleep", 0.7, "key", key)
        await self.wait_for(until)

    async def answer(self, key, until):
        """Press a question's key until it is taken, since Zed may not have drawn the question yet."""
        for _ in range(10):
            with anyio.move_on_after(5):
                await self.press(key, until='"outcome"')
                break
        await self.wait_for(until)

    async def type(self, text):
        await self.run("xdotool", "type", text.replace("\n", "\r"))  # It types Return for a CR.

    async def click(self, x, y):
        await self.run("xdotool", "mousemove", x, y, "sleep", 0.7, "click", 1, "sleep", 0.7)

    async def wait_for(self, text):
        with anyio.fail_after(60):
            while (found := self.traffic.read_text().find(text, self._seen)) < 0:  # noqa: ASYNC110
                await anyio.sleep(0.1)
        self._seen = found + len(text)

    async def new_thread(self, mode="default"):
        self.world.config.write_text(CONFIG.format(mode=mode, url=self.world.provider.url))
        await self.press("F1", until=OPENED)
        await anyio.sleep(1)

    async def prompt(self, text, *replies, until=TURN_END):
        self.world.provider.play(*replies)
        await self.type(text)
        await self.press("Return", until=until)

    async def screenshot(self, name):
        await anyio.sleep(1.5)  # Nothing tells us when Zed has drawn.
        await self.run("import", "-window", "root", self.folder / f"{name}.png")


@asynccontextmanager
async def open_zed(folder):
    async with open_world() as world:
        commit(world, PROJECT)
        zed = Zed(world, folder)
        with_tee = ["-c", 'tee -a "$1" | "$0" | tee -a "$1"', ADAPTER, str(zed.traffic)]
        agent = {"acp-adapter": {"type": "custom", "command": "/bin/sh", "args": with_tee}}
        (config := world.home.parent / ".config" / "zed").mkdir(parents=True)
        (config / "settings.json").write_bytes(dumps(SETTINGS | {"agent_servers": agent}))
        (config / "keymap.json").write_bytes(dumps([{"bindings": KEYS}]))

        prefix = Path(os.environ["ZED_PREFIX"])
        [driver] = prefix.glob("share/vulkan/icd.d/lvp_icd.*.json")
        world.env |= {"ZED_ALLOW_EMULATED_GPU": "1", "VK_ICD_FILENAMES": str(driver), "SHELL": "/bin/sh"}
        screen = await anyio.open_process(shlex.split("Xvfb -displayfd 1 -nolisten unix -screen 0 1200x800x24"))
        world.env["DISPLAY"] = f":{int(await screen.stdout.receive())}"
        with (folder / "zed.log").open("w") as log:
            for command in (["openbox"], [prefix / "lib/zed/zed-editor", world.cwd, world.cwd / "stats.py"]):
                await anyio.open_process(command, env=world.env, stdout=log, stderr=log)
        await zed.run(*shlex.split("xdotool search --sync --onlyvisible --name stats.py"))
        await zed.press("F11")  # full screen
        await anyio.sleep(3)
        yield zed


def edit(old, new):
    return call(("Edit", {"path": "stats.py", "old_string": old, "new_string": new}))


def bash(command, **options):
    return call(("Bash", {"command": command, **options}))


READ = call(("Read", {"path": "stats.py"}))
TASK = {"description": "Fix mean", "prompt": "Fix mean() in stats.py.", "verify": "python3 test_stats.py"}
FIX = edit("(len(numbers) + 1)", "len(numbers)")


async def delegation(zed):
    """A checked task on the learned route, its reports and its undo."""
    await zed.new_thread("sandboxed")
    working = anyio.Event()
    report = "The divisor was **one too many**. `mean` now divides by `len(numbers)`."
    await zed.prompt(
        "mean() gives wrong answers. Fix it.",
        call(("Agent", TASK), text="This is small and has a test, so a cheaper model can try it."),
        READ,
        FIX,
        say(working, report),
        say("Fixed: `mean()` divided by one too many. The test passes."),
        until='"type":"diff"',
    )
    await zed.screenshot("working")
    working.set()
    await zed.wait_for(TURN_END)
    await zed.screenshot("done")
    await zed.click(CARD_TOGGLE_X, 379)
    await zed.screenshot("report")
    await zed.click(*MESSAGE_BOX)
    for command in ("pool", "usage", "diff", "undo"):
        await zed.prompt(f"/{command} ")
        await zed.screenshot(command)


async def escalation(zed):
    """In a worktree, the cheap model fails the check twice, and the main model takes over."""
    await zed.new_thread()
    failing = READ, edit("+ 1", "- 1"), say("Fixed."), say("It looks right to me.")
    passing = READ, edit(" - 1", ""), say("The divisor was off by one."), say("Fixed, by the main model.")
    await zed.prompt(
        "Fix mean().", call(("Agent", TASK | {"isolation": "worktree"})), *failing, *passing, until=QUESTION
    )
    await zed.screenshot("question")
    await zed.answer("F2", until=QUESTION)
    await zed.screenshot("apply-question")
    await zed.answer("F2", until=TURN_END)
    await zed.screenshot("done")


async def commands(zed):
    """Commands that are cancelled, rejected, killed and long, then a failed turn, and all of it after a reload."""
    await zed.new_thread()
    await zed.prompt("Serve.", bash("echo listening; sleep 100"), until=QUESTION)
    await zed.answer("F2", until='"data":"listening')
    await zed.screenshot("running")
    await zed.press("Escape", until=TURN_END)
    await zed.prompt(
        "Try two more.", bash("rm stats.py"), bash("echo started; kill -9 $$"), say("Done."), until=QUESTION
    )
    await zed.answer("F4", until=QUESTION)
    await zed.answer("F2", until=TURN_END)
    await zed.screenshot("ended")
    await zed.prompt("Count.", bash("seq 900; sleep 1; seq 901 1200"), say("Done."), until=QUESTION)
    await zed.answer("F2", until=TURN_END)
    await zed.prompt("Go on.", fail(400, "This model has been retired."), until='"error"')
    await zed.screenshot("long-output-and-failed-turn")
    await zed.new_thread()
    await zed.press("F6")
    await zed.screenshot("history")
    await zed.press("Return", until=OPENED)
    await zed.screenshot("reloaded")
    await zed.click(CARD_TOGGLE_X, 250)
    await zed.screenshot("reloaded-output")


async def plan(zed):
    """A plan is approved. Its edit, and then the undo, meet typing that has not been saved."""
    await zed.click(*BUFFER)
    await zed.press("ctrl+Home")
    await zed.type("TYPED_BEFORE_THE_EDIT = 1\n")
    await zed.new_thread("plan")
    steps = say("## Plan\n\n1. Divide by `len(numbers)`.\n2. Leave the test as it is.")
    await zed.prompt("Plan a fix for mean().", READ, steps, FIX, say("Fixed."), until=QUESTION)
    await zed.screenshot("question")
    await zed.answer("F3", until=TURN_END)
    await zed.screenshot("done")
    await zed.click(*BUFFER)
    await zed.press("ctrl+Home")
    await zed.type("TYPED_BEFORE_THE_UNDO = 2\n")
    await zed.click(*MESSAGE_BOX)
    await zed.prompt("/undo ")
    await zed.screenshot("undone")


async def sandbox(zed):
    """Commands run unasked, and leaving the sandbox takes a question."""
    await zed.new_thread("sandboxed")
    line = "git commit --allow-empty -m Start"
    replies = bash("python3 test_stats.py"), bash(line), bash(line, sandbox=False)
    await zed.prompt("Test, then commit.", *replies, until=QUESTION)
    await zed.screenshot("question")


async def setup(zed):
    """With no config, Zed offers to set one up."""
    zed.world.config.unlink()
    await zed.press("F1", until='"error"')
    await zed.screenshot("offered")
    await zed.click(1130, 741)
    await anyio.sleep(2)
    await zed.screenshot("started")


SCENES = {scene.__name__: scene for scene in (delegation, escalation, commands, plan, sandbox, setup)}


async def play(name, folder):
    folder.mkdir(parents=True, exist_ok=True)
    async with open_zed(folder) as zed:
        try:
            await SCENES[name](zed)
        except TimeoutError:
            await zed.screenshot("stuck")
            raise


if __name__ == "__main__":
    if len(sys.argv) < 2 or "ZED_PREFIX" not in os.environ or not set(sys.argv[2:]) <= set(SCENES):
        sys.exit(f"{__doc__}The scenes are {', '.join(SCENES)}.")
    folder = Path(sys.argv[1]).resolve()
    for name in sys.argv[2:] or SCENES:
        if os.getpid() == 1:  # It is the first process of the namespace below.
            assert [interface for _, interface in socket.if_nameindex()] == ["lo"]
            anyio.run(play, name, folder / name)
        else:
            subprocess.run([*ISOLATED, sys.executable, "-m", "examples.zed", folder, name], check=True)
