"""The parts of an editor that hold files and run commands."""

import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from subprocess import PIPE, STDOUT

import anyio
import psutil

from tests.harness.editor import RpcFailure
from tests.harness.tool_session import ToolSession
from tests.harness.world import ADAPTER

FILES = {"fs": {"readTextFile": True, "writeTextFile": True}}
TERMINAL = {"terminal": True}
BOM = "\ufeff"
TIMEOUTS = (0.5, 2, 8, 32)  # The next is tried if a busy machine did not get the command going in time.


class Buffers:
    """Like Zed: a buffer has no BOM or CR, and saving puts them back. It reloads only if a test says so."""

    def __init__(self, editor):
        self.texts = {}
        editor.handlers |= {"fs/read_text_file": self.read, "fs/write_text_file": self.write}

    def read(self, params):
        path = Path(params["path"])
        if path not in self.texts:
            if not path.exists():
                raise RpcFailure.of(-32002, "Resource not found")
            self.texts[path] = path.read_text("utf-8-sig")
        return {"content": self.texts[path]}

    def write(self, params):
        path, text = Path(params["path"]), params["content"]
        assert "\r" not in text
        old = path.read_bytes().decode() if path.exists() else ""
        self.texts[path] = text
        path.write_text(BOM * old.startswith(BOM) + text, "utf-8", newline="\r\n" if "\r\n" in old else "\n")
        return {}


class Terminals:
    """The least that an editor may do: no shell of its own, a stdin that stays open, a kill of only one process."""

    def __init__(self, editor, env):
        self.processes, self.outputs = {}, {}
        self._editor, self._env = editor, env
        verbs = ("create", "output", "wait_for_exit", "kill", "release")
        editor.handlers |= {f"terminal/{verb}": getattr(self, verb) for verb in verbs}

    async def create(self, params):
        env = self._env | {variable["name"]: variable["value"] for variable in params["env"]}
        command = [params["command"], *params["args"]]
        process = await anyio.open_process(command, cwd=params["cwd"], env=env, stdin=PIPE, stderr=STDOUT)
        name = f"terminal-{process.pid}"
        self.processes[name], self.outputs[name] = (process, anyio.Event()), bytearray()
        self._editor.tasks.start_soon(self._gather, name)
        return {"terminalId": name}

    def output(self, params):
        return {"output": self.outputs[params["terminalId"]].decode().replace("\n", "\r\n"), "truncated": False}

    async def wait_for_exit(self, params):
        process, ended = self.processes[params["terminalId"]]
        await ended.wait()
        return {"exitCode": process.returncode} if process.returncode >= 0 else {"signal": "SIGKILL"}

    def kill(self, params):
        with suppress(ProcessLookupError):
            self.processes[params["terminalId"]][0].kill()
        return {}

    release = kill

    @property
    def all_released(self):
        released = [params["terminalId"] for params in self._editor.received("terminal/release")]
        return released and sorted(released) == sorted(self.processes)

    async def _gather(self, name):
        process, ended = self.processes[name]
        async with process:
            async for chunk in process.stdout:
                self.outputs[name] += chunk
        ended.set()


def adapter_after(*code):
    """The adapter's command, with these pieces of code run first."""
    return sys.executable, "-c", "\n".join(["import os, sys", *code, "from acp_adapter.cli import main", "main()"])


def override(name, value):
    """Code that sets a constant, given by its dotted name. It fails if there is none, as after a renaming."""
    return f"import {name.rpartition('.')[0]}; {name}; {name} = {value!r}"


# For what must happen on the way out, which a busy machine could otherwise cut short.
UNHURRIED_EXIT = override("acp_adapter.acp.server._EXIT_SECONDS", 600)


@asynccontextmanager
async def workbench(world, capabilities=None, mode="yolo", command=(ADAPTER,), **params):
    async with world.editor(capabilities, command=command) as editor:
        bench = ToolSession(world, editor, await editor.new_session(mode, **params))
        bench.buffers, bench.terminals = Buffers(editor), Terminals(editor, world.env)
        yield bench


def edit(path, old, new, **more):
    return "Edit", {"path": str(path), "old_string": old, "new_string": new, **more}


def write(path, content):
    return "Write", {"path": str(path), "content": content}


def read(path, **more):
    return "Read", {"path": str(path), **more}


def bash(command, **more):
    return "Bash", {"command": command, **more}


async def eventually(condition):
    """For what sends no event, such as another process's death."""
    with anyio.fail_after(20):
        while not (value := condition()):  # noqa: ASYNC110
            await anyio.sleep(0.01)
    return value


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def odd_names(folder):
    """Makes files whose names need care, each holding "needle"."""
    names = [
        "with space.txt",
        "-dash.txt",
        "naïve 日本.txt",
        "[id].txt",
        ":colon.txt",
        "line\nbreak.txt",
        "$(x)'\".txt",
    ]
    for name in names:
        Path(folder, name).write_text("needle\n")
    return names
