"""The interface that front ends use: turns, their events, and the ids of messages."""

from contextlib import asynccontextmanager

import anyio
import pytest

from acp_adapter import events
from acp_adapter.errors import Failure
from acp_adapter.messages import Text
from acp_adapter.sessions.registry import open_sessions
from acp_adapter.sessions.setup import Setup
from acp_adapter.settings.source import ConfigSource
from tests.harness.delegation import spawn
from tests.harness.provider import call, fail, hang, say


class Recorder:
    """A host that keeps its events, and those of its subagents."""

    def __init__(self):
        self.events, self.children, self.on_text = [], [], anyio.Event()

    def emit(self, event):
        self.events.append(event)
        if isinstance(event, events.TextDelta):
            self.on_text.set()

    async def drain(self):
        pass

    def child(self, child):
        self.children.append(Recorder())
        return self.children[-1]

    def workspace(self, local):
        return local

    def turns(self):
        return [event for event in self.events if isinstance(event, events.TurnStarted | events.TurnEnded)]

    def messages(self):
        """The text of each message by its id. A prompt has none, since it is not shown live."""
        texts = {}
        for event in self.events:
            if message_id := getattr(event, "message_id", ""):
                texts[message_id] = texts.get(message_id, "") + getattr(event, "text", "").strip()
        return texts


@pytest.fixture
def opened(world, monkeypatch):
    monkeypatch.setenv("ACP_ADAPTER_HOME", str(world.home))
    monkeypatch.setenv("HOME", world.env["HOME"])
    monkeypatch.setenv("no_proxy", "*")

    @asynccontextmanager
    async def open_one():
        async with open_sessions(ConfigSource(world.config)) as sessions:
            yield sessions, await sessions.new(Setup(cwd=world.cwd), lambda _: Recorder())

    return open_one


async def finish(session, text):
    return await (await session.submit((Text(text),))).wait()


async def test_every_turn_starts_and_ends_once_however_it_stops(world, opened):
    world.provider.play(say("Hi"), fail(401), hang())
    async with opened() as (_, session):
        first = await session.submit((Text("One"),))
        assert await session.submit((Text("/usage"),)) is first
        assert await first.wait() == "end_turn"
        with pytest.raises(Failure) as failure:
            await finish(session, "Two")
        third = await session.submit((Text("Three"),))
        third.cancel()
        assert await third.wait() == "cancelled"
        assert sum(spend.requests for spend in session.usage()) == 1
    stops = {"user-1": ["end_turn"], "user-3": ["failed", str(failure.value)], "user-4": ["cancelled"]}
    pairs = [(events.TurnStarted(turn), events.TurnEnded(turn, *stop)) for turn, stop in stops.items()]
    assert session.host.turns() == [event for pair in pairs for event in pair]


async def test_message_ids_are_the_same_live_on_replay_and_in_a_fork(world, opened):
    world.provider.play(
        call(spawn("Look"), text="Asking"),
        say("Found", thinking="Hm"),
        say("Done"),
        say("Half").stall(),
        say("Summary"),
        say("After"),
        say("Forked"),
    )
    setup = Setup(cwd=world.cwd)
    async with opened() as (sessions, session):
        live = session.host
        await finish(session, "One")
        live.on_text = anyio.Event()
        turn = await session.submit((Text("Two"),))
        await live.on_text.wait()
        assert await session.submit((Text("This is stored before the reply that it interrupts"),)) is turn
        session.cancel()
        await turn.wait()
        await finish(session, "/compact")
        await finish(session, "Three")
        await sessions.close(session.id)
        assert (len(live.messages()), len(live.children[0].messages())) == (10, 2)

        for reopen in (sessions.reopen, sessions.fork):
            again = await reopen(session.id, setup, lambda _: Recorder())
            await again.replay()
            assert again.host.messages() == live.messages()
            assert again.host.children[0].messages() == live.children[0].messages()
        await finish(again, "Four")
        assert len(again.host.messages()) == 12
