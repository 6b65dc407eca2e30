"""Finds the values that are withheld like keys: secret variables and headers, and the tokens of MCP servers."""

import os
import re
import sqlite3
import time
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path

from acp_adapter.config.home import home
from acp_adapter.system import FILE_TIME_STEP_SECONDS

_SECRET_NAME = re.compile("(key|token|secret|auth|authorization|password|cookie)$", re.IGNORECASE)
_SHORTEST_SECRET = 8  # anything shorter is a placeholder, such as "ollama"
_TOKEN = re.compile(r'"(?:access_token|refresh_token|client_secret)": ?"([^"\\]+)"')


def secrets_in(table: Mapping[str, str]) -> frozenset[str]:
    """The values of those variables or headers whose names say that they are secret."""
    return bare_secrets(value for name, value in table.items() if _SECRET_NAME.search(name))


def bare_secrets(values: Iterable[str]) -> frozenset[str]:
    bare = (value.strip().removeprefix("Bearer ") for value in values)
    return frozenset(value for value in bare if len(value) >= _SHORTEST_SECRET)


class McpTokens:
    """The tokens that an editor supplied, and every OAuth token that has been saved since the start."""

    def __init__(self) -> None:
        self._known = frozenset[str]()
        self._read_at = 0.0

    def add(self, token: str) -> None:
        self._known |= {token}

    def current(self) -> frozenset[str]:
        """Another process may sign in or refresh at any time, so each call looks at the store's time."""
        with suppress(OSError, sqlite3.Error):
            if os.stat(self._store).st_ctime > self._read_at - FILE_TIME_STEP_SECONDS:
                now = time.time()
                # The official client writes this file. Its own reader takes half a second to import.
                with closing(sqlite3.connect(f"{self._store.as_uri()}?mode=ro", timeout=1, uri=True)) as database:
                    rows = database.execute("SELECT CAST(value AS TEXT) FROM entries").fetchall()
                self._known, self._read_at = self._known.union(*(_TOKEN.findall(value) for (value,) in rows)), now
        return self._known

    @cached_property
    def _store(self) -> Path:
        return home() / "oauth.sqlite3"
