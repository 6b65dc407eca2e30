"""The official ACP SDK as the client."""

import sys
from pathlib import Path

import acp
import anyio

from examples.tour import BUGGY, CONFIG, TASK, Viewer, scripted_main, scripted_subagent
from tests.harness.provider import FakeProvider
from tests.harness.world import ADAPTER


async def test_a_subagent_on_another_provider_edits_a_file_once_it_is_allowed(world):
    path, when_asked = world.write("stats.py", BUGGY), []

    class Client(Viewer):
        async def request_permission(self, **params):
            when_asked.append(path.read_text())
            return await super().request_permission(**params)

    world.provider.script = scripted_main
    async with FakeProvider(scripted_subagent) as other:
        world.config.write_text(CONFIG.format(one=world.provider.url, two=other.url))
        async with acp.spawn_agent_process(Client(world.cwd), ADAPTER, env=world.env) as (agent, _):
            await agent.initialize(protocol_version=acp.PROTOCOL_VERSION)
            session = await agent.new_session(cwd=str(world.cwd), mcp_servers=[])
            response = await agent.prompt(
                session_id=session.session_id, prompt=[acp.schema.TextContentBlock(type="text", text=TASK)]
            )

    assert response.stop_reason == "end_turn"
    assert when_asked == [BUGGY]
    assert path.read_text().endswith("sum(numbers) / len(numbers)\n")
    assert [request.model for request in other.requests] == ["scripted-small"] * 3
    assert other.violations == []
    assert "status: completed" in world.provider.requests[-1].results[0]


async def test_the_tour_uses_the_users_own_model_or_says_that_it_is_scripted(world):
    async def tour():
        done = await anyio.run_process(
            [sys.executable, "-m", "examples.tour"], env=world.env, cwd=Path(__file__).parents[2]
        )
        return done.stdout.decode()

    assert (await tour()).startswith("Using your own models.")
    assert world.provider.requests[0].asked(TASK)
    world.config.unlink()
    shown = await tour()
    assert shown.startswith("SCRIPTED PROVIDERS")
    assert "sum(numbers) / len(numbers)" in shown
