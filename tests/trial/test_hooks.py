"""The user's guards bind the subagents of a trial."""

import pytest

from tests.harness.world import POOL
from tests.trial.test_trial import SOLVE, TRIAL, history, models_run  # noqa: F401 - `history` is a fixture

pytestmark = pytest.mark.anyio


async def test_a_hook_refuses_a_command_in_a_trial(world):
    world.configure(f"{POOL}[[hooks]]\nevent = 'PreToolUse'\ncommand = '! grep -q lambda || exit 2'\n")
    models_run(world, cheap=SOLVE, main=SOLVE)
    await world.run(*TRIAL, "--yes")
    results = {result for request in world.provider.requests for result in request.results}
    assert results == {"Refused. A hook of the user's did not allow this: It gave no reason."}
