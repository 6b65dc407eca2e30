"""What a swarm holds in memory."""

from tests.harness.delegation import delegating, swarm
from tests.harness.editor_workspace import adapter_after
from tests.harness.provider import say

COUNTING_HISTORIES = """
import gc
from acp_adapter.agent.history import History
from acp_adapter.subagents import results
gc.enable = lambda: None  # The collector comes too seldom to rely on.
results.describe_swarm = lambda *_: str(sum(isinstance(each, History) for each in gc.get_objects()))
"""


async def test_a_members_history_is_freed_when_it_ends(world):
    main = delegating(world, swarm(list("abcdefgh")), lambda _: say("Done."))
    async with world.editor(command=adapter_after(COUNTING_HISTORIES)) as editor:
        await editor.prompt(await editor.new_session(), "Go")
    assert main.results[0] == "1"  # the main agent's
