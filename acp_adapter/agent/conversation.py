"""Reads and appends to one agent's stored log."""

from collections.abc import Callable, Set
from functools import cache
from typing import TypeVar, cast

import msgspec

from acp_adapter.agent.history import History
from acp_adapter.agent.message_ids import MessageIds
from acp_adapter.agent.records import PrefixRecord, Record
from acp_adapter.errors import Failure
from acp_adapter.jsontext import dumps
from acp_adapter.keys import redact_json
from acp_adapter.store.sessions import StoredSession

MAIN = ""
R = TypeVar("R", bound=Record)


class Conversation:
    """One agent's log in the store, and the `History` that is kept up to date with it."""

    def __init__(self, stored: StoredSession, agent_id: str, secrets: Callable[[], Set[str]]) -> None:
        self._stored = stored
        self._agent_id = agent_id
        self._secrets = secrets
        self._last = 0
        self.is_main = agent_id == MAIN
        self.history = History()
        self.ids = MessageIds()

    def catch_up(self) -> bool:
        """Read the records that another process has stored since the last read. Return whether there were any."""
        return bool(self.read(after=self._last))

    def read(self, *, after: int = 0) -> list[Record]:
        """The stored records. Those that are new to the history are applied to it."""
        records = []
        for number, body in self._stored.records(self._agent_id, after):
            records.append(_decode(body))
            if number > self._last:
                self._apply(records[-1])
                self._last = number
        return records

    def append(self, record: R) -> R:
        """Store the record and return it as stored: without keys, so neither the database nor a model gets one."""
        body = dumps(record)
        if (clean := redact_json(body, self._secrets())) != body:
            record = cast(R, _decode(clean))
        self._last = self._stored.append(self._agent_id, clean)
        self._apply(record)
        return record

    def use_prefix(self, prefix: PrefixRecord) -> None:
        if redact_json(dumps(prefix), self._secrets()) != dumps(self.history.prefix):
            self.append(prefix)

    def of(self, agent_id: str) -> "Conversation":
        """A subagent's conversation in the same session."""
        conversation = Conversation(self._stored, agent_id, self._secrets)
        conversation.catch_up()
        return conversation

    def _apply(self, record: Record) -> None:
        self.history.apply(record)
        self.ids.count(record)


def read_log(stored: StoredSession, agent_id: str) -> list[Record]:
    return [_decode(body) for _, body in stored.records(agent_id)]


def _decode(body: bytes) -> Record:
    try:
        return _decoder().decode(body)
    except msgspec.DecodeError as error:
        advice = "If a newer acp-adapter has worked in it, restart or upgrade this one; otherwise start a new session."
        raise Failure(f"This session holds a record that cannot be read ({error}). {advice}") from None


@cache
def _decoder() -> msgspec.json.Decoder[Record]:
    return msgspec.json.Decoder(Record)
