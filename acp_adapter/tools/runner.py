"""Runs the tool calls of one reply: announces each, gets permission, runs it, and reports it exactly once."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import anyio
from anyio.lowlevel import checkpoint_if_cancelled
from msgspec.structs import replace

from acp_adapter.errors import Failure, did_you_mean
from acp_adapter.events import Card, ToolStarted, ToolUpdated, Verbatim
from acp_adapter.jsontext import dumps
from acp_adapter.keys import WITHHELD
from acp_adapter.messages import ToolCall
from acp_adapter.permissions.access import AccessRequest
from acp_adapter.permissions.authorization import Declined
from acp_adapter.tasks import start_staggered, task_group
from acp_adapter.tools.base import Action, Outcome, Tool, ToolContext, ToolError
from acp_adapter.tools.dialects import repair_arguments
from acp_adapter.tools.names import tools_meant
from acp_adapter.tools.on_demand import CALL, unwrapped

OnFinish = Callable[[ToolCall, Outcome, bool], None]  # The flag tells whether the user was asked.

_log = logging.getLogger(__name__)


async def run_calls(
    calls: Sequence[ToolCall], tools: Mapping[str, Tool], context: ToolContext, finished: OnFinish
) -> None:
    """Calls take effect in the order written. Only neighbours that read or delegate run side by side."""
    runs = [_CallRun(call, tools, context, finished) for call in calls]
    if len(runs) == 1:
        await runs[0].run()
        return
    # Every call gets a task, so that a cancellation reports the ones that still wait, too.
    async with task_group() as tasks:
        previous: list[_CallRun] = []
        batch: list[_CallRun] = []
        for run in runs:
            if batch and not (run.concurrent and batch[-1].concurrent):
                previous, batch = batch, []
            batch.append(run)
            await start_staggered(tasks, partial(run.run, previous))


class _CallRun:
    """One call, from its announcement to its outcome."""

    def __init__(self, call: ToolCall, tools: Mapping[str, Tool], context: ToolContext, finished: OnFinish) -> None:
        if CALL in tools and tools_meant(call.name, tools) == [CALL]:
            call = unwrapped(call)
        self._candidates = tools_meant(call.name, tools)
        # From here on, cards and permissions see the call as it will run. The log keeps what the model wrote.
        self.call = call = replace(call, name=self._candidates[0]) if len(self._candidates) == 1 else call
        self.concurrent = call.name not in tools or tools[call.name].effect in ("reads", "delegates")
        self.done = anyio.Event()
        self._tools = tools
        self._context = context
        self._finished = finished
        self._card: Card | None = None  # It is set once the call is announced.
        self._asked = False
        self._began = False

    async def run(self, after: Sequence[_CallRun] = ()) -> None:
        try:
            outcome = await self._attempt(after)
        except anyio.get_cancelled_exc_class():
            progress = "while it ran; it may have had some effect" if self._began else "before it ran"
            self._finished(self.call, self._failure(f"This call was cancelled {progress}."), self._asked)
            raise
        except Declined as error:
            outcome = replace(self._failure("You did not allow this."), content=str(error))
        except (Failure, OSError) as error:
            outcome = self._failure(str(error))
        except Exception as error:
            _log.exception("The tool %s failed", self.call.name)
            outcome = self._failure(f"The tool failed unexpectedly ({type(error).__name__}). Try another way.")
        self._finished(self.call, outcome, self._asked)
        self.done.set()

    async def _attempt(self, after: Sequence[_CallRun]) -> Outcome:
        for earlier in after:
            await earlier.done.wait()
        await checkpoint_if_cancelled()
        action = await self._prepare()
        call, context = self.call, self._context
        self._announce(action.card)
        if context.hooks:  # They go first, so that the user is not asked about a call that a hook refuses.
            await context.hooks.before_tool(call, action, context)
        access_requests = (AccessRequest(call.name, "use", ""), *action.access_requests)
        await context.permissions.authorize(access_requests, call.id, action.card, context, self._note_question)
        await checkpoint_if_cancelled()
        self._began = True
        context.host.emit(ToolUpdated(call.id, "in_progress"))
        outcome = await action.run()
        if context.hooks:
            outcome = await context.hooks.after_tool(call, action, outcome, context)
        return outcome if outcome.card else replace(outcome, card=action.card)

    async def _prepare(self) -> Action:
        call = self.call
        if call.fault:
            raise ToolError(call.fault)
        if len(self._candidates) > 1:
            raise ToolError(f'"{call.name[:100]}" could be {" or ".join(self._candidates)}. Use the exact name.')
        if call.name not in self._tools:
            hint = did_you_mean(call.name, self._tools) or "."
            raise ToolError(f'You have no tool named "{call.name[:100]}"{hint} Use one of the tools you were given.')
        tool = self._tools[call.name]
        self.call = call = replace(call, arguments=repair_arguments(call.arguments, tool.spec))
        # A command or an MCP tool could write the placeholder over the real key.
        if tool.effect == "runs" and WITHHELD.encode() in dumps(call.arguments):
            raise ToolError(f"{WITHHELD} stands for a secret that you cannot see, so it cannot be used in a call.")
        return await tool.prepare(call.id, call.arguments, self._context)

    def _announce(self, card: Card) -> Card:
        self._card = card
        self._context.host.emit(ToolStarted(self.call.id, self.call.name, card, self.call.arguments))
        return card

    def _note_question(self) -> None:
        self._asked = True

    def _failure(self, message: str) -> Outcome:
        """The message takes the place of the card's content, so that no diff is shown that was not made."""
        card = self._card or self._announce(Card(self.call.name[:100] or "Unnamed tool"))
        shown = "\n".join(filter(None, (self._context.cut_output.pop(self.call.id, ""), message)))
        return Outcome(content=message, card=replace(card, content=(Verbatim(shown),)), failed=True)
