"""Made-up entries for the record of attempts."""

import time

from acp_adapter.store.attempts import StoredAttempt


def attempt(**fields):
    """A first try of `cheap` that passed just now, but for `fields`."""
    where = {"time": time.time(), "project": "/project", "session": "", "task": "task", "profile": "coder"}
    who = {"model": "fake:cheap-model", "effort": "", "main_model": "fake:main-model", "escalated": False}
    result = {"verdict": "passed", "cost": 0.1, "cost_on_main": 1.0, "steps": 2, "seconds": 1.0}
    return StoredAttempt(**where | who | result | fields)
