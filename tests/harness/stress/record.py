"""What must hold of the record of attempts after any stress run."""

import json
import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from msgspec.structs import astuple

from acp_adapter.store.attempts import add_attempt, find_attempts
from acp_adapter.store.database import Database
from acp_adapter.store.evidence import EVERYWHERE, read_evidence


async def check_attempts(world):
    """The sums that routing reads are those of the stored attempts, none is stored twice, and `usage` can read them."""
    with closing(Database(world.home)) as database, TemporaryDirectory() as folder:
        attempts = find_attempts(database)
        assert len(set(attempts)) == len(attempts)
        with closing(Database(Path(folder))) as rebuilt:
            for attempt in attempts:
                add_attempt(rebuilt, attempt)
            stored, expected = (read_evidence(each, EVERYWHERE, time.time()) for each in (database, rebuilt))
    assert {key: astuple(sums) for key, sums in stored.items()} == {
        key: pytest.approx(astuple(sums)) for key, sums in expected.items()
    }
    assert json.loads((await world.run("usage", "--json")).stdout)
    return Counter(f"attempts: {attempt.verdict}" for attempt in attempts)
