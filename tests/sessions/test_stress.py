"""The short forms of the stress runs; `python -m benchmarks stress` has the full sizes."""

import sys

import pytest

from tests.harness.sandbox import needs_sandbox
from tests.harness.stress.churn import churn
from tests.harness.stress.disk import full_disk
from tests.harness.stress.kills import kills


@pytest.mark.parametrize(("mode", "size"), [("yolo", 6), pytest.param("sandboxed", 3, marks=needs_sandbox)])
async def test_killed_processes_lose_nothing_that_had_finished(world, mode, size):
    counts = await kills(world, seed=1, size=size, mode=mode)
    assert counts["kills"] == size
    assert counts["finished calls"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can limit a running process")
async def test_a_full_disk_gives_a_clear_error_and_passes(world):
    assert (await full_disk(world, seed=1, size=8))["times full"] == 8


@pytest.mark.parametrize("seed", [1, 2], ids=["cards", "child sessions"])
async def test_turns_end_in_good_order_whatever_befalls_them(world, seed):
    counts, _ = await churn(world, seed, size=40)
    assert counts["prompts: cancelled"]
    assert counts["prompts: end_turn"]
