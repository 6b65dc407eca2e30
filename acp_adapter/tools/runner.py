"""See a response's tool calls through: announce, authorize, run, and report each one exactly once."""

import logging
from collections.abc import Callable, Mapping, Sequence

import anyio
from anyio.lowlevel import checkpoint_if_cancelled
from msgspec.structs import replace

from acp_adapter.errors import Failure, did_you_mean
from acp_adapter.events import Card, ToolStarted, ToolUpdated, Verbatim
from acp_adapter.messages import ToolCall
from acp_adapter.permissions.access import AccessRequest
from acp_adapter.tools.base import Action, Outcome, Tool, ToolContext, ToolError

Finished = Callable[[ToolCall, Outcome, bool], None]  # the last tells whether the user was asked

_log = logging.getLogger(__name__)


async def run_calls(
    calls: Sequence[ToolCall], tools: Mapping[str, Tool], context: ToolContext, finished: Finished
) -> None:
    """Calls run in parallel, but each waits for the edits before it, so that it sees their result."""
    runs = [_Run(call, tools, context, finished) for call in calls]
    if len(runs) == 1:
        await runs[0].see_through()
        return
    try:
        async with anyio.create_task_group() as tasks:
            last_edit = None
            for run in runs:
                done = anyio.Event()
                tasks.start_soon(run.see_through, last_edit, done)
                if (tool := tools.get(run.call.name)) and tool.effect == "edits":
                    last_edit = done
    except ExceptionGroup as group:  # only `finished` can fail, and its caller knows that error
        raise group.exceptions[0] from None


class _Run:
    def __init__(self, call: ToolCall, tools: Mapping[str, Tool], context: ToolContext, finished: Finished) -> None:
        self.call = call
        self._tools = tools
        self._context = context
        self._finished = finished
        self._card: Card | None = None  # set once the call is announced
        self._asked = False
        self._began = False

    async def see_through(self, after: anyio.Event | None = None, done: anyio.Event | None = None) -> None:
        try:
            outcome = await self._attempt(after)
        except anyio.get_cancelled_exc_class():
            progress = "while it ran; it may have had some effect" if self._began else "before it ran"
            self._finished(self.call, self._failure(f"This call was cancelled {progress}."), self._asked)
            raise
        except (Failure, OSError) as error:
            outcome = self._failure(str(error))
        except Exception as error:
            _log.exception("The tool %s failed", self.call.name)
            outcome = self._failure(f"The tool failed unexpectedly ({type(error).__name__}). Try another way.")
        self._finished(self.call, outcome, self._asked)
        if done:
            done.set()

    async def _attempt(self, after: anyio.Event | None) -> Outcome:
        await (after.wait() if after else checkpoint_if_cancelled())
        call, context = self.call, self._context
        action = await self._prepare()
        self._announce(action.card)
        access_requests = (AccessRequest(call.name, "use", ""), *action.access_requests)
        await context.permissions.authorize(access_requests, call.id, action.card, context, self._note_question)
        await checkpoint_if_cancelled()
        self._began = True
        context.host.emit(ToolUpdated(call.id, "in_progress"))
        outcome = await action.run()
        return outcome if outcome.card else replace(outcome, card=action.card)

    async def _prepare(self) -> Action:
        call = self.call
        if call.fault:
            raise ToolError(call.fault)
        if call.name not in self._tools:
            hint = did_you_mean(call.name, self._tools) or "."
            raise ToolError(f'You have no tool named "{call.name[:100]}"{hint} Use one of the tools you were given.')
        return await self._tools[call.name].prepare(call.id, call.arguments, self._context)

    def _announce(self, card: Card) -> Card:
        self._card = card
        self._context.host.emit(ToolStarted(self.call.id, self.call.name, card, self.call.arguments))
        return card

    def _note_question(self) -> None:
        self._asked = True

    def _failure(self, message: str) -> Outcome:
        """The message takes the place of the card's content, so that no diff is shown that was not made."""
        card = self._card or self._announce(Card(self.call.name[:100] or "Unnamed tool"))
        return Outcome(content=message, card=replace(card, content=(Verbatim(message),)), failed=True)
