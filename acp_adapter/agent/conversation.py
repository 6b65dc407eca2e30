"""Reads and appends to one agent's stored log, and gives its messages their ids."""

from collections.abc import Callable, Set
from functools import cache
from typing import TypeVar, cast

import msgspec

from acp_adapter.agent.history import History
from acp_adapter.agent.records import (
    AssistantRecord,
    CompactionRecord,
    PrefixRecord,
    Record,
    SlashCommandRecord,
    UserRecord,
)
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


class MessageIds:
    """Gives each message in an agent's log an id.

    Ids are counted from the log and never stored, so they are the same live, on replay and in a fork.
    """

    def __init__(self) -> None:
        self._prompts = 0
        self._replies = 0
        self.latest = ""  # of the last message that was counted

    def next_prompt(self) -> str:
        return f"user-{self._prompts + 1}"

    def next_reply(self, answered: int) -> str:
        """The id of the reply that is about to answer this many waiting messages.

        A reply that fails is never stored. With `answered` in it, the reply to the next prompt still gets a new id.
        """
        return f"agent-{self._replies + 1}-{answered}"

    def count(self, record: Record) -> str:
        """Take the log's next record into account. Returns its id, or "" if it is not a message."""
        match record:
            case UserRecord() | SlashCommandRecord():
                self.latest = self.next_prompt()
                self._prompts += 1
                return self.latest
            case AssistantRecord(_, answered):
                self.latest = self.next_reply(answered)
                self._replies += 1
                return self.latest
            case CompactionRecord():  # it merges the waiting messages, so `answered` could repeat
                self._replies += 1
        return ""


def command_answer_id(prompt_id: str) -> str:
    """The id of a slash command's answer, which is stored in one record with the command."""
    return f"{prompt_id}-answer"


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
