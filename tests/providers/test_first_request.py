"""What the installed command sends first, and what it makes of the answer."""

import pytest

from tests.harness.delegation import header
from tests.harness.provider import call, events, say
from tests.harness.repository import commit
from tests.harness.tool_session import rules, tool_session
from tests.harness.wires.chat import chunk
from tests.harness.worktrees import delegate
from tests.harness.world import POOL


async def test_work_that_ends_in_a_cut_stream_is_not_applied(world):
    world.configure(POOL + "[loop_control]\nmax_attempts_per_step = 2\n")
    commit(world, {"a.txt": "a\n"})
    cut = events(chunk(content="That is the first half, and now I"), "[DONE]")
    write = call(("Write", {"path": "half.txt", "content": "half"}))
    result = await delegate(world, lambda request: cut if request.results else write)
    assert (header(result)["status"], (world.cwd / "half.txt").exists()) == ("failed", False)


async def test_recent_gpt_models_work_on_a_chat_provider(world):
    world.configure()
    for model, wire in (("gpt-5.6-luna", "chat"), ("gpt-6.2-sol", "responses")):
        world.provider.play(call(("Glob", {"pattern": "*"})), say("Done."))
        assert (await world.run("run", "--model", f"fake:{model}", "Go")).stdout == "Done.\n"
        assert world.provider.requests[-1].wire == wire


async def test_a_tool_that_a_deny_rule_turns_off_is_not_sent(world):
    world.configure(POOL + rules(deny=["Bash", "{Agent,Fetch*}", "Edit(*.lock)", "Read(.env)"]))
    async with tool_session(world) as session:
        assert await session.decision("Bash", command="true") == "refused"
    assert not {"Bash", "Agent", "AgentSwarm", "FetchURL"} & set(session.request.tools)
    assert {"Read", "Grep", "Edit", "Write"} <= set(session.request.tools)


async def test_check_sends_a_sessions_tools_and_wants_a_call_back(world):
    world.configure()
    world.provider.script = lambda request: say("OK") if request.model == "cheap-model" else call(("Read", {}))
    done = await world.run("check", "--live")
    assert [line.split()[:2] for line in done.stdout.splitlines()[-2:]] == [["ok", "main"], ["FAILED", "cheap:"]]
    assert (done.returncode, "called no tool" in done.stdout) == (1, True)
    assert {"Read", "Edit", "Bash"} <= set(world.provider.requests[0].tools)


@pytest.mark.parametrize(
    ("billing", "cost"),
    [
        ({"cost": 0.25, "cost_details": {"upstream_inference_cost": 0.25}}, 0.25),
        ({"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}}, 2.25),
    ],
)
async def test_the_billed_figure_wins_over_the_price(world, billing, cost):
    world.configure()
    usage = {"prompt_tokens": 1000, "completion_tokens": 10, **billing}
    world.provider.play(events(chunk("stop", content="Hello."), {"usage": usage}, "[DONE]"))
    async with world.editor() as editor:
        await editor.prompt(await editor.new_session(), "Hello.")
    assert editor.updates("usage_update")[-1]["cost"]["amount"] == cost
