"""The stress runs at full size. They take some minutes, and stop at the first thing that is wrong."""

import sys

from tests.harness import first_release
from tests.harness.sandbox import HAS_SANDBOX
from tests.harness.stress.churn import churn
from tests.harness.stress.disk import full_disk
from tests.harness.stress.kills import kills
from tests.harness.stress.upgrade import upgrade
from tests.harness.world import open_world


async def measure():
    async with open_world() as world:
        figures = labelled("kill -9", await kills(world, seed=1, size=200))
    if HAS_SANDBOX:
        async with open_world() as world:
            figures |= labelled("kill -9 in the sandbox", await kills(world, seed=2, size=60, mode="sandboxed"))
    if first_release.is_in_history():
        async with open_world() as world:
            figures |= labelled("upgrade", await upgrade(world, seed=1, size=80))
    if sys.platform == "linux":
        async with open_world() as world:
            figures |= labelled("full disk", await full_disk(world, seed=1, size=100))
    async with open_world() as world:
        counts, (first, *_, last) = await churn(world, seed=2, size=1000)
    return figures | labelled("1,000 turns", counts) | labelled("after 200", first) | labelled("after 1,000", last)


def labelled(run, figures):
    return {f"{run}: {label}": figure for label, figure in sorted(figures.items())}
