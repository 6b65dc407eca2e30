"""The real gateway on a virtual clock, so that minutes of waiting take no time. Only the transport is replaced."""

import asyncio
import functools
import random
import selectors

import anyio

from acp_adapter.config.schema import BudgetSection
from acp_adapter.costs.account import Account
from acp_adapter.costs.budget import TurnBudget
from acp_adapter.costs.ledger import Ledger
from acp_adapter.errors import Failure
from acp_adapter.events import Notice
from acp_adapter.gateway.gateway import Caller, Gateway
from acp_adapter.messages import AssistantMessage, Prompt, Text, Usage
from acp_adapter.providers.binding import Binding, Endpoint, Price, Quirks
from acp_adapter.providers.errors import ProviderError
from tests.harness.limits import latencies

USAGE = Usage(input=1000, output=100)
PRICE = Price(50, 500, 5, 50)  # so USAGE costs ten cents


class _VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        loop = self

        class Selector(selectors.DefaultSelector):
            def select(self, timeout=None):
                assert timeout is not None, "every task is waiting, and none for the clock"
                loop.now += timeout
                return []

        self.now = 0.0
        super().__init__(Selector())

    def time(self):
        return self.now


def simulated(test):
    """Make a coroutine function into a plain one that runs on the virtual clock."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        random.seed(0)  # the jitter of back-offs
        loop = _VirtualLoop()
        try:
            return loop.run_until_complete(test(*args, **kwargs))
        finally:
            loop.close()

    return run


def model(name, *fallback, provider=None, price=PRICE, **endpoint):
    where = Endpoint(provider or name, "chat", "http://127.0.0.1", **endpoint)
    return Binding(
        id=name, name=name, endpoint=where, model=name, effort=None, window=10**5, price=price, quirks=Quirks(),
        fallback=fallback,
    )  # fmt: skip


class Server:
    """One model's behaviour: it admits what `limit` allows, and `fault` may give an error to fail with."""

    def __init__(self, limit=None, *, latency=0.25, hints=False, fault=None, jitter=0.0):
        self.limit, self.latency, self.hints, self.fault = limit, latency, hints, fault
        self._latencies = latencies(latency, jitter)
        self.arrivals = []
        self.active = self.peak = self.rejected = 0

    async def answer(self, binding, prompt, listener):
        self.arrivals.append(anyio.current_time())
        await anyio.sleep(self.latency / 100)
        if self.fault and (error := self.fault(prompt)):
            raise error
        if self.limit and (wait := self.limit(anyio.current_time(), self.active)) is not None:
            self.rejected += 1
            await anyio.sleep(self.latency / 100)
            raise ProviderError("rate_limit", "slow down", retry_after=wait if self.hints else None)
        self.active += 1
        self.peak = max(self.peak, self.active)
        try:
            await anyio.sleep(next(self._latencies))
        finally:
            self.active -= 1
        listener.used(USAGE)
        return AssistantMessage((Text("done"),), binding.author, USAGE)


class World:
    """A gateway and one session. It stands in for the gateway's transport, the session's store and the host."""

    def __init__(self, **servers):
        self.servers = servers
        self.gateway = Gateway(self)
        self.budget = BudgetSection(turn_usd=10**6)
        self.events, self.questions, self.spent = [], [], []
        self.ledger = Ledger(self)
        self.next_turn()

    def next_turn(self):
        self.main = Account(TurnBudget(self.ledger, lambda: self.budget, self, anyio.Lock()), lambda: model("main"))

    async def call(self, binding, account=None, *, attempts=5, label="", tokens=0):
        """The name of the model that answered, or the failure. With no account, a new subagent calls."""
        try:
            done = await self.gateway.complete(
                binding, Prompt(label, (), ()), Caller(account or self.main.subagent()), self, attempts, tokens=tokens
            )
        except Failure as failure:
            return failure
        return done.binding.name

    async def swarm(self, binding, size, *, parallel=32, attempts=5):
        results, slots = [None] * size, anyio.Semaphore(parallel)

        async def member(index):
            async with slots:
                results[index] = await self.call(binding, attempts=attempts, label=str(index))

        async with anyio.create_task_group() as tasks:
            for index in range(size):
                tasks.start_soon(member, index)
        return results

    @property
    def notices(self):
        """Without repeats, as the user sees them."""
        return list(dict.fromkeys(event.text for event in self.events if isinstance(event, Notice)))

    async def attempt(self, binding, prompt, listener, asker):
        return await self.servers[binding.name].answer(binding, prompt, listener)

    def spending(self):
        return self.spent

    def add_spend(self, spend):
        self.spent.append(spend)

    def emit(self, event):
        self.events.append(event)

    async def drain(self):
        pass

    async def ask(self, question):
        self.questions.append(question)
        return await self.answer(question)

    async def answer(self, question):
        return None
