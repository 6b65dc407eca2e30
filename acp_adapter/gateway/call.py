"""Runs one model call: waits until it may be sent, sends it, charges for it, and repeats as `Retries` decides."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING

import anyio
from msgspec import Struct

from acp_adapter.gateway.notices import CallNotices
from acp_adapter.gateway.retries import ModelFailed, Retries, Upstream
from acp_adapter.messages import BYTES_PER_TOKEN, AssistantMessage, Prompt, Usage
from acp_adapter.providers.binding import Binding
from acp_adapter.providers.errors import ProviderError

if TYPE_CHECKING:
    from acp_adapter.costs.account import Account
    from acp_adapter.events import TextDelta, ThoughtDelta
    from acp_adapter.host import Host
    from acp_adapter.providers.transport import Transport

log = logging.getLogger(__name__)


class Caller:
    """One agent, for one turn or one attempt at a task."""

    def __init__(self, account: Account, permit: Callable[[Binding], None] | None = None) -> None:
        """`permit` raises if the agent may not use a model. It is asked before each request, after every wait."""
        self.account = account
        self.is_main = not account.delegated  # The user waits for the main agent, so its requests go first.
        self.notices_given: set[str] = set()  # so that each is given once
        self._permit = permit

    def may_send(self, binding: Binding) -> bool:
        """False if it must first wait for the budget. Raises if it may not send at all."""
        if self._permit:
            self._permit(binding)
        return self.account.may_spend(binding)


class Completion(Struct, frozen=True):
    """A model's answer."""

    message: AssistantMessage
    binding: Binding  # the model that answered


class AttemptListener:
    """Passes one attempt's text on to the user, and keeps what is needed to charge for it."""

    def __init__(self, host: Host | None, warn: Callable[[str], None]) -> None:
        self._host = host
        self.warn = warn
        self.began = False  # The provider has started work, so it will bill for the prompt.
        self.received = 0  # bytes of the answer
        self.shown = False
        self.usage: Usage | None = None
        self.billed: float | None = None

    async def relay(self, deltas: list[TextDelta | ThoughtDelta]) -> None:
        if self._host and deltas:
            self.shown = True
            for delta in deltas:
                self._host.emit(delta)
            await self._host.drain()

    def used(self, usage: Usage, billed: float | None = None) -> None:
        self.usage, self.billed = usage, billed

    def generated(self, size: int) -> None:
        self.began, self.received = True, size


class ModelCall:
    """One prompt's way to an answer, through as many requests as that takes."""

    def __init__(
        self,
        chain: list[Upstream],
        caller: Caller,
        host: Host,
        attempts: int,
        *,
        quiet: bool,
        tokens: int,
        conversation: object,
    ) -> None:
        self._caller = caller
        self._tokens = tokens
        self._conversation = conversation
        self._audience = None if quiet else host
        self._notices = CallNotices(host, caller.notices_given, is_main=caller.is_main)
        self._retries = Retries(chain, self._notices, attempts=attempts, tokens=tokens, is_main=caller.is_main)
        self._shown = False  # The last attempt's text reached the user.

    async def run(self, transport: Transport, prompt: Prompt) -> Completion:
        try:
            return await self._run_attempts(transport, prompt)
        except ModelFailed as failure:
            if self._shown and failure.kind == "overflow":  # The agent makes room and asks again.
                self._notices.restarting()
            raise

    async def _run_attempts(self, transport: Transport, prompt: Prompt) -> Completion:
        while True:
            upstream = await self._admit()
            binding = self._caller.account.budget.fit(upstream.binding, prompt)
            if self._shown:
                self._notices.restarting()
            probing = self._retries.priority != "eager" and upstream.limiter.throttle.is_full
            try:
                with upstream.running() as start:
                    return Completion(await self._attempt(binding, transport, prompt), upstream.binding)
            except ProviderError as error:
                log.warning("%s: %s: %s", upstream.binding.name, error.kind, error)
                delay = self._retries.after_failure(error, start, probing=probing)
            if delay:  # Otherwise it rejoins the queue with no checkpoint, so that the next rejection sees a crowd.
                await anyio.sleep(delay)

    async def _admit(self) -> Upstream:
        """Wait until a request may start. Anything can change during a wait, so the checks are repeated after each."""
        retries = self._retries
        while True:
            retries.leave_failing_models()
            upstream = retries.current
            if not self._caller.may_send(upstream.binding):
                await self._caller.account.budget.wait()
            elif (held := upstream.health.held_until - anyio.current_time()) > 0:
                self._notices.queueing(upstream.binding)
                await anyio.sleep(held)
            elif await self._wait_in_queue(upstream) and self._caller.may_send(upstream.binding):
                return upstream

    async def _wait_in_queue(self, upstream: Upstream) -> bool:
        retries, ceiling = self._retries, upstream.binding.endpoint.max_concurrency
        return await upstream.limiter.wait(retries.priority, ceiling, retries.not_before, retries.should_stay_queued)

    async def _attempt(self, binding: Binding, transport: Transport, prompt: Prompt) -> AssistantMessage:
        listener, message = AttemptListener(self._audience, self._notices.once), None
        budget = self._caller.account.budget
        outcome: Usage | ProviderError | None = None
        with budget.reserve(budget.estimate_request(binding, self._tokens)):
            try:
                message = await transport.attempt(binding, prompt, listener, self._conversation)
                outcome = listener.usage
            except ProviderError as error:
                outcome = None if listener.began or listener.usage else error
                raise
            except anyio.get_cancelled_exc_class():
                listener.began = True  # A model may think for a long time before it sends anything.
                raise
            finally:
                self._shown = listener.shown
                self._charge(binding, listener, finished=message is not None)
                budget.settle(binding, prompt, outcome)
        if message.stop == "max_tokens":
            budget.answer_was_cut()
        return message

    def _charge(self, binding: Binding, listener: AttemptListener, *, finished: bool) -> None:
        account, reported = self._caller.account, listener.usage or Usage()
        # Most formats report usage last, so a stream that breaks off is billed for more than it has reported.
        under_reported = listener.usage is None if finished else listener.began
        if under_reported:
            output = max(0, listener.received // BYTES_PER_TOKEN - reported.output)
            account.charge_unreported(binding, Usage(input=0 if reported.sent else self._tokens, output=output))
        if finished or listener.usage:
            account.charge_request(binding, listener.usage, listener.billed)
