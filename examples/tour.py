"""Watch acp-adapter delegate a bug fix, driven by the official ACP client in a throwaway project.

With a config or a provider's key it uses your own models, and costs a few cents. Otherwise, or with --scripted,
two scripted servers on loopback stand in for the providers. The client and the adapter are real either way.
"""

import os
import sys
from contextlib import AsyncExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import acp
import anyio
from acp import schema

from acp_adapter.config.problems import AuthRequired, ConfigInvalid
from acp_adapter.settings.source import ConfigSource
from acp_adapter.text import escape_controls, terminal_text
from tests.harness.provider import FakeProvider, call, say

ADAPTER = str(Path(sys.executable).with_name("acp-adapter"))
BUGGY = "def mean(numbers):\n    return sum(numbers) / (len(numbers) + 1)\n"
TASK = "mean() in stats.py gives wrong answers. Have a subagent fix it, without running commands."
CONFIG = """\
default_model = "frontier"

[providers]
one = {{ type = "anthropic", base_url = "{one}" }}
two = {{ type = "openai", base_url = "{two}" }}

[models]
frontier = {{ provider = "one", model = "scripted-large", price = {{ input = 5.0, output = 25.0 }} }}
budget = {{ provider = "two", model = "scripted-small", price = {{ input = 0.15, output = 0.6 }} }}

[subagent]
default_model = "budget"
models = {{ budget = "searches and small edits" }}
"""


class Viewer:
    """Prints what an editor would show. It allows edits inside the throwaway project, and nothing else."""

    def __init__(self, project):
        self.project = project
        self.titles = {}

    async def session_update(self, session_id, update, **_):
        if isinstance(update, schema.AgentMessageChunk):
            print(terminal_text(update.content.text), end="", flush=True)
        elif isinstance(update, schema.ToolCallStart | schema.ToolCallProgress):
            title = self.titles[update.tool_call_id] = update.title or self.titles[update.tool_call_id]
            if isinstance(update, schema.ToolCallStart) or update.status in ("completed", "failed"):
                print(f"  [{update.status}] {escape_controls(title)}")

    async def request_permission(self, session_id, tool_call, options, **_):
        places = [Path(location.path).resolve() for location in tool_call.locations or []]
        allowed = tool_call.kind == "edit" and places and all(self.project in place.parents for place in places)
        option = next(option for option in options if option.kind == ("allow_once" if allowed else "reject_once"))
        print(f"  [asked] {escape_controls(tool_call.title)} -> {option.name}")
        outcome = schema.AllowedOutcome(outcome="selected", option_id=option.option_id)
        return schema.RequestPermissionResponse(outcome=outcome)


def scripted_main(request):
    if request.results:
        return say("Fixed: mean() divided by one too many.")
    brief = "In stats.py, mean() gives wrong answers. Find the cause, fix it, and report what you changed."
    return call(("Agent", {"description": "Fix mean", "prompt": brief}))


def scripted_subagent(request):
    return [
        call(("Read", {"path": "stats.py"})),
        call(("Edit", {"path": "stats.py", "old_string": "(len(numbers) + 1)", "new_string": "len(numbers)"})),
        say("The divisor was off by one. Fixed at stats.py:2."),
    ][len(request.results)]


def has_own_model():
    try:
        ConfigSource(None).current()
    except AuthRequired:
        return False
    except ConfigInvalid as problem:
        sys.exit(f"{problem}\nMend that, or run the tour with --scripted.")
    return True


async def scripted_environment(stack, home):
    one = await stack.enter_async_context(FakeProvider(scripted_main, strict=False))
    two = await stack.enter_async_context(FakeProvider(scripted_subagent, strict=False))
    home.mkdir()
    (home / "config.toml").write_text(CONFIG.format(one=one.url, two=two.url))
    return {"ACP_ADAPTER_HOME": str(home), "PATH": os.environ["PATH"]}


async def tour():
    async with AsyncExitStack() as stack:
        root = Path(stack.enter_context(TemporaryDirectory())).resolve()
        (project := root / "project").mkdir()
        (project / "stats.py").write_text(BUGGY)
        if "--scripted" not in sys.argv and has_own_model():
            print("Using your own models.")
            env = dict(os.environ)
        else:
            print("SCRIPTED PROVIDERS: no real model runs, and prices are made up. `acp-adapter setup` adds yours.")
            env = await scripted_environment(stack, root / "home")
        agent, _ = await stack.enter_async_context(acp.spawn_agent_process(Viewer(project), ADAPTER, env=env))
        await agent.initialize(protocol_version=acp.PROTOCOL_VERSION)
        session = await agent.new_session(cwd=str(project), mcp_servers=[])
        for text in ("/pool", TASK, "/usage"):
            print(f"\n\n> {text}")
            await agent.prompt(session_id=session.session_id, prompt=[schema.TextContentBlock(type="text", text=text)])
        print(f"\n\nstats.py is now:\n{(project / 'stats.py').read_text()}")


if __name__ == "__main__":
    try:
        anyio.run(tour)
    except acp.RequestError as error:
        sys.exit(f"\n{error}")
