"""A session in which a test says which tools the model calls, and sees what was asked and what came back."""

from contextlib import asynccontextmanager

from tests.harness.editor import NOTICES, answering
from tests.harness.provider import call, say


class ToolSession:
    def __init__(self, world, editor, session):
        self.world, self.editor, self.session = world, editor, session
        self.results, self.questions = [], []  # of the latest `do`

    async def do(self, *calls, answer="reject_once", profile=None):
        """Make the calls in one response, by the main agent or a subagent of this profile. Gives the first result."""
        provider, editor = self.world.provider, self.editor
        editor.handlers["session/request_permission"] = answering(answer) if isinstance(answer, str) else answer
        before, asked = len(provider.requests), len(editor.questions)
        spawn = call(("Agent", {"description": "errand", "prompt": "Do it.", "subagent_type": profile}))
        provider.play(*([spawn] if profile else []), call(*calls), say("Done."))
        assert await editor.prompt(self.session, "Go.") == "end_turn"
        self.request = provider.requests[before + (2 if profile else 1)]
        self.results, self.questions = self.request.results[-len(calls) :], editor.questions[asked:]
        return self.results[0]

    async def decision(self, name, **arguments):
        """ "asks", "refused" or "free". The question, if any, is answered no."""
        result = await self.do((name, arguments))
        return "asks" if self.questions else "refused" if result.startswith("Refused.") else "free"

    async def ask_model(self):
        """A plain turn; gives its request."""
        self.world.provider.play(say("Hello."))
        await self.editor.prompt(self.session, "Hello.")
        return self.world.provider.requests[-1]

    async def set_mode(self, mode):
        await self.editor.request("session/set_mode", sessionId=self.session, modeId=mode)

    @property
    def always(self):
        """The label of the latest question's "always" option."""
        return next((option["name"] for option in self.questions[-1]["options"] if "always" in option["kind"]), None)


@asynccontextmanager
async def tool_session(world, mode=None, **params):
    async with world.editor(NOTICES) as editor:
        yield ToolSession(world, editor, await editor.new_session(mode, **params))


def rules(**patterns):
    """TOML for lists of patterns by decision."""
    listed = ((decision, pattern) for decision, each in patterns.items() for pattern in each)
    return "".join(
        f"[[permission.rules]]\ndecision = '{decision}'\npattern = '{pattern}'\n" for decision, pattern in listed
    )


async def decisions(session, tool, targets):
    """What becomes of each, by target."""
    key, more = {"Bash": ("command", {}), "Write": ("path", {"content": "new"})}.get(tool, ("path", {}))
    return {target: await session.decision(tool, **{key: str(target)}, **more) for target in targets}


async def expect(session, tool, **targets):
    expected = {target: decision for decision, each in targets.items() for target in each}
    assert await decisions(session, tool, expected) == expected
