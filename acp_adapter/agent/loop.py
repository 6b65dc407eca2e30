"""The agent loop: ask the model, run its calls, and go on until nothing is left to answer."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import count
from pathlib import Path
from typing import Literal

import anyio
from msgspec import Struct
from msgspec.structs import replace

from acp_adapter.agent import compaction, environment, records
from acp_adapter.agent.calls import CallLog
from acp_adapter.agent.content_filter import omitting_rejected
from acp_adapter.agent.conversation import Conversation
from acp_adapter.agent.history import History
from acp_adapter.agent.prompt import paragraphs
from acp_adapter.agent.supervisor import Supervisor
from acp_adapter.agent.text_calls import with_text_calls
from acp_adapter.events import CompactionChanged, Event, Notice, TextDelta, ThoughtDelta, UsageChanged
from acp_adapter.gateway.gateway import Caller, Completion, Gateway, ModelFailed
from acp_adapter.host import Host, HostWrapper
from acp_adapter.messages import AssistantMessage, Prompt, Stop, Text, ToolCall
from acp_adapter.permissions.rules import turns_off
from acp_adapter.providers.binding import Binding
from acp_adapter.settings.settings import Settings
from acp_adapter.tools.base import Tool, ToolContext
from acp_adapter.tools.on_demand import offer
from acp_adapter.tools.runner import run_calls

Ending = Stop | Literal["max_steps", "looping"]
_CurrentModel = Callable[[], Binding]  # It is called at each step, since the user may switch models during a turn.
_Cost = Callable[[], float | None]  # what the user is shown as this agent's cost so far
_MAX_OUTPUT_LIMIT = 50_000
_SMALL_WINDOW = 8000
_SMALLEST_REAL_WINDOW = 1000


class AgentFactory(Struct, frozen=True, kw_only=True):
    """Builds the main agent and the subagents of one session, and holds what they have in common."""

    gateway: Gateway
    settings: Callable[[], Settings]  # the last ones that were valid
    project: str  # the project's instructions and skills, for the system prompt
    folder_instructions: Callable[[Path], Iterable[str]]  # what else applies to work on this file
    place: str  # the working directory, for the system prompt

    def build(
        self, conversation: Conversation, context: ToolContext, caller: Caller, binding: _CurrentModel, cost: _Cost
    ) -> Agent:
        return Agent(self, conversation, context, caller, binding, cost)

    def system_prompt(self, *role: str, isolated: bool = False) -> str:
        """An isolated subagent learns its directory from a message, so that a swarm shares one cached prompt."""
        return paragraphs(*role, self.project, "" if isolated else self.place)


class Agent:
    """Runs the loop for one turn of the main agent, or for one run of a subagent."""

    def __init__(
        self,
        factory: AgentFactory,
        conversation: Conversation,
        context: ToolContext,
        caller: Caller,
        binding: _CurrentModel,
        cost: _Cost,
    ) -> None:
        self.conversation = conversation
        self.context = context
        self.binding = binding
        self.gateway = factory.gateway
        self.caller = caller
        self.calls = CallLog(conversation, context.host)
        self._woken = anyio.Event()
        self._history = conversation.history
        self._attempts = factory.settings().file.loop_control.max_attempts_per_step
        self._cost = cost
        self._folder_instructions = factory.folder_instructions
        self._usage: UsageChanged | None = None
        self._warned_of_truncation = False
        self._continuations = 0  # how often a Stop hook has sent this agent back to work

    async def run(self, system: str, tools: Sequence[Tool], max_steps: int | None) -> Ending:
        history = self._history
        self.calls.close_interrupted(self.context)
        offered = offer([tool for tool in tools if not turns_off(self.context.permissions.rules, tool.spec.name)])
        by_name = {tool.spec.name: tool for tool in (*tools, *offered.tools)}
        system = environment.with_date(paragraphs(system, *offered.instructions), history)
        self.conversation.use_prefix(records.PrefixRecord(system, tuple(tool.spec for tool in offered.tools)))
        await self.describe_environment()
        supervisor = Supervisor(self.conversation)
        for _ in range(max_steps) if max_steps else count():
            reply = await self._next_reply()
            if calls := reply.calls:
                self._set_output_limit(calls)
                await run_calls(calls, by_name, self.context, self.calls.finish)
                self._give_folder_instructions()
            if supervisor.is_stuck(reply):
                return "looping"
            if not calls:
                if not (await self._more_to_answer() or supervisor.reminds(reply) or await self._hook_objects(reply)):
                    if reply.stop == "refusal":
                        self.conversation.append(records.WithdrawalRecord())
                    return reply.stop
                if reply.text and history.answer:  # No card or prompt will separate this reply from the next.
                    self.context.host.emit(TextDelta("\n\n"))
        return "max_steps"

    async def compact(
        self, binding: Binding, window: int, *, keep_images: bool = True, overflowed: bool = False
    ) -> None:
        """Replace the history with a summary that leaves most of `window` free."""
        host, scratch = self.context.host, self.context.scratch

        async def ask(prompt: Prompt, tokens: int) -> Completion:
            return await self.gateway.complete(
                binding, prompt, self.caller, host, self._attempts, quiet=True, tokens=tokens
            )

        async def summarise(history: History) -> records.CompactionRecord:
            fits = not overflowed and compaction.fits_as_it_stands(history, self.gateway.model_in_use(binding))
            return await compaction.compact(history, window, scratch, ask, as_it_stands=fits)

        host.emit(state := CompactionChanged(f"compaction-{os.urandom(6).hex()}", "in_progress"))
        try:
            record = await omitting_rejected(self.conversation, host, summarise)
            content = record.content if keep_images else record.content[:1]
            stored = self.conversation.append(replace(record, content=content, compaction_id=state.compaction_id))
        except BaseException as error:
            host.emit(replace(state, status="failed" if isinstance(error, Exception) else "cancelled"))
            raise
        host.emit(replace(state, status="completed", summary=stored.summary))

    def wake(self) -> None:
        """Tell a loop that waits for background work that a message has arrived."""
        self._woken.set()

    def show_usage(self) -> None:
        usage = UsageChanged(self._history.tokens, self._history.window, self._cost())
        if usage.window and usage != self._usage:
            self._usage = usage
            self.context.host.emit(usage)

    async def _next_reply(self) -> AssistantMessage:
        binding = self.binding()
        if compaction.is_full(self._history, in_use := self.gateway.model_in_use(binding)):
            self.context.host.emit(Notice(f"Summarising the conversation to fit {in_use.name}'s window.", "info"))
            await self.compact(binding, compaction.free_window(self._history, in_use))
            await self.describe_environment()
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
            window = min(failure.binding.window, max(self._history.tokens, _SMALL_WINDOW))
            await self.compact(binding, window, overflowed=True)
            await self.describe_environment()
        elif failure.kind == "stale_thinking":
            self.conversation.append(self._history.prefix)  # A new prefix drops the thinking signed under the old one.
        else:
            raise failure

    async def _request(self, binding: Binding) -> AssistantMessage:
        if (planning := self.context.permissions.mode == "plan") != self._history.planning:
            self.conversation.append(records.PlanModeRecord(planning))
        complete = partial(self._complete, binding)
        record = await omitting_rejected(self.conversation, self.context.host, complete)
        stored = self.conversation.append(record).message
        self.show_usage()
        # The stored copy has keys redacted, but tools must get the arguments as the model wrote them.
        return record.message if stored.calls else stored

    async def _complete(self, binding: Binding, history: History) -> records.AssistantRecord:
        prompt, consumed, sent = history.prompt(), len(history.waiting), history.estimate
        host = _ReplyHost(self.context.host, self.conversation.ids.next_reply(consumed))
        try:
            done = await self.gateway.complete(
                binding,
                prompt,
                self.caller,
                host,
                self._attempts,
                tokens=history.tokens,
                conversation=self.conversation,
            )
        except anyio.get_cancelled_exc_class():
            if (shown := "".join(host.shown)).strip():
                cut_short = AssistantMessage((Text(shown),), self.gateway.model_in_use(binding).author)
                self.conversation.append(records.AssistantRecord(cut_short, consumed, binding.window))
                self.conversation.append(records.NoteRecord("Your last answer was interrupted."))
            raise
        self._check_for_truncation(done.binding, sent, done.message.usage.sent)
        return records.AssistantRecord(with_text_calls(done.message, prompt), consumed, done.binding.window)

    async def describe_environment(self) -> None:
        cwd = self.context.workspace.cwd if self.conversation.is_main else None  # A swarm would run git many times.
        if note := await environment.environment_note(self._history, cwd):
            self.conversation.append(records.NoteRecord(note))

    def _give_folder_instructions(self) -> None:
        """They come as notes, which keeps the prefix stable. After a compaction they are given again when needed."""
        workspace = self.context.workspace
        while self.calls.touched:
            path = Path(os.path.realpath(self.calls.touched.pop(0)))
            # In a worktree an agent edits any file unasked, so only the user's own copy may instruct it.
            if workspace.original and path.is_relative_to(workspace.roots[0]):
                path = workspace.original / path.relative_to(workspace.roots[0])
            for text in self._folder_instructions(path):
                heading = text.partition("\n")[0]  # The rest may be stored with keys redacted.
                if not any(note.startswith(heading) for note in self._history.notes):
                    self.conversation.append(records.NoteRecord(text))

    async def _more_to_answer(self) -> bool:
        while self.calls.in_background and not self._history.waiting:
            self._woken = anyio.Event()
            await self._woken.wait()
        return bool(self._history.waiting)

    async def _hook_objects(self, reply: AssistantMessage) -> bool:
        """Run the Stop hooks. Returns whether there is more to do, as there is if a prompt arrived meanwhile."""
        conversation, hooks = self.conversation, self.context.hooks
        if not hooks or reply.stop != "end_turn":
            return False
        if note := await hooks.before_stop(self._continuations, self.context, is_main=conversation.is_main):
            self._continuations += 1
            conversation.append(records.NoteRecord(note))
        return bool(note or self._history.waiting)

    def _set_output_limit(self, calls: Sequence[ToolCall]) -> None:
        """One result takes about a quarter of the window at most, and a response's results about half."""
        model = self.gateway.model_in_use(self.binding())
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
        if isinstance(event, ThoughtDelta) and event.retracts:
            self.emit(Notice("The text so far was the model's thinking. Its answer follows.", "info", retracts=True))
            return
        if isinstance(event, TextDelta):
            self.shown.append(event.text)
        elif isinstance(event, Notice) and event.retracts:
            self.shown.clear()
        if isinstance(event, TextDelta | ThoughtDelta):
            event = replace(event, message_id=self._message_id)
        self.inner.emit(event)
