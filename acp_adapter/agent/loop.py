"""The agent loop: ask the model, run its calls, and go on until nothing is left to answer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import count
from typing import Literal

import anyio
from msgspec.structs import replace

from acp_adapter.agent import compaction, records
from acp_adapter.agent.calls import CallLog
from acp_adapter.agent.conversation import Conversation
from acp_adapter.errors import Failure
from acp_adapter.events import Event, Notice, TextDelta, ThoughtDelta, UsageChanged
from acp_adapter.gateway.caller import Caller
from acp_adapter.gateway.gateway import Gateway, ModelFailed
from acp_adapter.host import Host, HostWrapper
from acp_adapter.messages import AssistantMessage, Prompt, Stop, Text, ToolCall
from acp_adapter.providers.binding import Binding
from acp_adapter.tools.base import Tool, ToolContext
from acp_adapter.tools.runner import run_calls

Ending = Stop | Literal["max_steps"]
_MAX_OUTPUT_LIMIT = 50_000
_SMALL_WINDOW = 8000
_SMALLEST_REAL_WINDOW = 1000


class Agent:
    """Runs the loop for one turn of the main agent, or for one run of a subagent."""

    def __init__(
        self,
        conversation: Conversation,
        context: ToolContext,
        *,
        binding: Callable[[], Binding],
        gateway: Gateway,
        caller: Caller,
        attempts: int,
        cost: Callable[[], float | None],
    ) -> None:
        self.conversation = conversation
        self.context = context
        self.binding = binding  # It is called at each step, since the user may switch models during a turn.
        self.gateway = gateway
        self.caller = caller
        self.calls = CallLog(conversation, context.host)
        self.news = anyio.Event()
        self._history = conversation.history
        self._attempts = attempts
        self._cost = cost
        self._usage: UsageChanged | None = None
        self._warned_of_truncation = False

    async def run(self, system: str, tools: Sequence[Tool], max_steps: int | None) -> Ending:
        self.calls.close_interrupted(self.context)
        self.conversation.use_prefix(records.PrefixRecord(system, tuple(tool.spec for tool in tools)))
        by_name = {tool.spec.name: tool for tool in tools}
        for _ in range(max_steps) if max_steps else count():
            reply = await self._next_reply()
            if calls := reply.calls:
                self._set_output_limit(calls)
                await run_calls(calls, by_name, self.context, self.calls.finish)
            elif not await self._more_to_answer():
                return reply.stop
            elif reply.text and self._history.answer:  # No card or prompt will separate this reply from the next.
                self.context.host.emit(TextDelta("\n\n"))
        return "max_steps"

    async def compact(self, binding: Binding, window: int, *, keep_images: bool = True) -> None:
        async def summarise(prompt: Prompt) -> str:
            host, tokens = self.context.host, min(self._history.tokens, window)
            done = await self.gateway.complete(
                binding, prompt, self.caller, host, self._attempts, quiet=True, tokens=tokens
            )
            if not done.message.text.strip() or done.message.stop == "refusal":
                raise Failure(f"{done.binding.name} gave no summary, so nothing was compacted; try again")
            return done.message.text

        try:
            record = await compaction.compact(self._history, window, self.context.scratch, summarise)
        except ModelFailed as failure:
            if failure.kind != "overflow" or window // 2 < _SMALLEST_REAL_WINDOW:
                raise
            # The text is denser, or the window smaller, than we thought. Giving up would strand the session.
            await self.compact(binding, window // 2, keep_images=keep_images)
        else:
            self.conversation.append(record if keep_images else replace(record, content=record.content[:1]))

    def wake(self) -> None:
        """Tell a loop that waits for background work that a message has arrived."""
        self.news.set()

    def show_usage(self) -> None:
        usage = UsageChanged(self._history.tokens, self._history.window, self._cost())
        if usage.window and usage != self._usage:
            self._usage = usage
            self.context.host.emit(usage)

    async def _next_reply(self) -> AssistantMessage:
        binding = self.binding()
        if compaction.is_full(self._history, in_use := self.gateway.route(binding)):
            self.context.host.emit(Notice(f"Summarising the conversation to fit {in_use.name}'s window.", "info"))
            await self.compact(binding, compaction.free_window(self._history, in_use))
        try:
            return await self._request(binding)
        except ModelFailed as failure:
            await self._recover(binding, failure)
        return await self._request(binding)

    async def _recover(self, binding: Binding, failure: ModelFailed) -> None:
        """Change the history so that the request can succeed, or raise the failure."""
        if failure.kind == "overflow":
            self.context.host.emit(Notice(f"The conversation overflowed {failure.binding.name}; summarising.", "info"))
            # The window is smaller than we thought, so go by what just failed to fit.
            await self.compact(binding, min(failure.binding.window, max(self._history.tokens, _SMALL_WINDOW)))
        elif failure.kind == "stale_thinking":
            self.conversation.append(self._history.prefix)  # A new prefix drops the thinking signed under the old one.
        else:
            raise failure

    async def _request(self, binding: Binding) -> AssistantMessage:
        history = self._history
        if (planning := self.context.permissions.mode == "plan") != history.planning:
            self.conversation.append(records.PlanModeRecord(planning))
        consumed, sent = len(history.waiting), history.estimate
        host = _ReplyHost(self.context.host, self.conversation.ids.next_reply(consumed))
        try:
            done = await self.gateway.complete(
                binding, history.prompt(), self.caller, host, self._attempts, tokens=history.tokens
            )
        except anyio.get_cancelled_exc_class():
            if (shown := "".join(host.shown)).strip():
                cut_short = AssistantMessage((Text(shown),), self.gateway.route(binding).author)
                self.conversation.append(records.AssistantRecord(cut_short, consumed, binding.window))
                self.conversation.append(records.NoteRecord("Your last answer was interrupted."))
            raise
        reply = self.conversation.append(records.AssistantRecord(done.message, consumed, done.binding.window)).message
        self._check_for_truncation(done.binding, sent, reply.usage.sent)
        self.show_usage()
        return reply

    async def _more_to_answer(self) -> bool:
        while self.calls.in_background and not self._history.waiting:
            self.news = anyio.Event()
            await self.news.wait()
        return bool(self._history.waiting)

    def _set_output_limit(self, calls: Sequence[ToolCall]) -> None:
        """One result takes about a quarter of the window at most, and a response's results about half."""
        model = self.gateway.route(self.binding())
        self.context.output_limit = max(500, min(_MAX_OUTPUT_LIMIT, model.window * 3 // 2 // max(2, len(calls))))
        self.context.sees_images = model.sees_images

    def _check_for_truncation(self, binding: Binding, sent: int, counted: int) -> None:
        if _SMALLEST_REAL_WINDOW <= counted < sent // 2 and not self._warned_of_truncation:
            self._warned_of_truncation = True
            cause = f"{binding.name} counted {counted:,} tokens of about {sent:,} sent, so its server may be dropping"
            advice = "Raise the server's window (Ollama: OLLAMA_CONTEXT_LENGTH), or lower max_context_size to match."
            self.context.host.emit(Notice(f"{cause} context. {advice}"))


class _ReplyHost(HostWrapper):
    """Marks a reply's deltas with its id, and keeps the text that was shown in case the reply is cancelled."""

    def __init__(self, inner: Host, message_id: str) -> None:
        super().__init__(inner)
        self._message_id = message_id
        self.shown: list[str] = []

    def emit(self, event: Event) -> None:
        if isinstance(event, TextDelta):
            self.shown.append(event.text)
        elif isinstance(event, Notice) and event.retracts:
            self.shown.clear()
        if isinstance(event, TextDelta | ThoughtDelta):
            event = replace(event, message_id=self._message_id)
        self.inner.emit(event)
