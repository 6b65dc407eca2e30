"""One agent's log in the store, with its history kept in step."""

from collections.abc import Callable, Set
from functools import cache
from typing import TypeVar, cast

import msgspec

from acp_adapter.agent.history import History
from acp_adapter.agent.records import PrefixRecord, Record
from acp_adapter.errors import Failure
from acp_adapter.jsontext import dumps
from acp_adapter.keys import withhold
from acp_adapter.store.sessions import StoredSession

MAIN = ""
R = TypeVar("R", bound=Record)


class Conversation:
    def __init__(self, stored: StoredSession, agent_id: str, secrets: Callable[[], Set[str]]) -> None:
        self._stored = stored
        self._agent_id = agent_id
        self._secrets = secrets
        self._last = 0
        self.history = History()

    def catch_up(self) -> bool:
        """Read what was stored since we last looked: by an earlier process, or by another one. True if any."""
        news = self._stored.records(self._agent_id, after=self._last)
        for number, body in news:
            self.history.apply(_decode(body))
            self._last = number
        return bool(news)

    def append(self, record: R) -> R:
        """Gives the record as it was stored. Keys are taken out first, so neither the database nor a model gets one."""
        body = dumps(record)
        if (clean := withhold(body, self._secrets())) != body:
            record = cast(R, _decode(clean))
        self._last = self._stored.append(self._agent_id, clean)
        self.history.apply(record)
        return record

    def use_prefix(self, prefix: PrefixRecord) -> None:
        if withhold(dumps(prefix), self._secrets()) != dumps(self.history.prefix):
            self.append(prefix)

    def of(self, agent_id: str) -> "Conversation":
        """A subagent's conversation in the same session."""
        conversation = Conversation(self._stored, agent_id, self._secrets)
        conversation.catch_up()
        return conversation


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
