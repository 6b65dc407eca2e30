"""The command's policy for the garbage collector."""

import subprocess
import sys

CYCLES = """
import gc
from acp_adapter.cli.garbage import start_collecting

gc.disable()
start_collecting()
at_start = gc.get_freeze_count()
imported = [[] for _ in range(25_000)]
assert (frozen := gc.get_freeze_count()) - at_start > 19_000
for _ in range(100_000):
    cycle = []
    cycle.append(cycle)
assert gc.get_freeze_count() <= frozen and len(gc.get_objects()) < 20_000
"""


def test_the_first_objects_are_never_searched_and_later_garbage_is_collected():
    subprocess.run([sys.executable, "-c", CYCLES], env={}, check=True)
