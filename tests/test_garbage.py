"""The command's policy for the garbage collector."""

import subprocess
import sys

CYCLES = """
import gc, weakref
from acp_adapter.cli.commands import start_collecting

class Session:
    def __init__(self):
        self.cycle = self

gc.disable()
start_collecting()
collections = gc.get_stats()
alive = weakref.ref(session := Session())
imported = [[] for _ in range(25_000)]
assert gc.get_stats() == collections
del session
for _ in range(200_000):
    Session()
assert alive() is None and len(gc.get_objects()) < 45_000
"""


def test_the_first_imports_start_no_collection_and_an_early_session_is_still_freed():
    subprocess.run([sys.executable, "-c", CYCLES], env={}, check=True)
