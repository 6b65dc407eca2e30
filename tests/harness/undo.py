"""A session whose turns are scripted one by one, for tests of /undo, /redo and /diff."""

from contextlib import asynccontextmanager
from inspect import isawaitable

from tests.harness.editor import answering
from tests.harness.provider import call, say


class Scripted:
    def __init__(self, world, editor, session):
        self.world, self.editor, self.session = world, editor, session

    async def begin(self, *steps, prompt="Go"):
        """Each step is a tool call, or a function that stands for what the user does while the model thinks."""
        queue = list(steps)

        async def script(_):
            while queue and callable(queue[0]):
                if isawaitable(result := queue.pop(0)()):
                    await result
            return call(queue.pop(0)) if queue else say("Done.")

        self.world.provider.script = script
        return await self.editor.begin_prompt(self.session, prompt)

    async def turn(self, *steps, prompt="Go"):
        await self.editor.result(await self.begin(*steps, prompt=prompt))

    async def command(self, line, doubtful="reject_once"):
        """Gives the answer. `doubtful` answers the question of /undo about files that may be the user's."""
        before, handlers = len(self.editor.said(self.session)), self.editor.handlers
        usual = handlers["session/request_permission"]
        handlers["session/request_permission"] = answering(doubtful) if line == "/undo" else usual
        await self.editor.prompt(self.session, line)
        handlers["session/request_permission"] = usual
        return self.editor.said(self.session)[before:]


async def new_session(world, editor, **params):
    return Scripted(world, editor, await editor.new_session("yolo", **params))


@asynccontextmanager
async def scripted(world, capabilities=None, **params):
    async with world.editor(capabilities) as editor:
        yield await new_session(world, editor, **params)
