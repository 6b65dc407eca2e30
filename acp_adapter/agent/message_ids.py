"""Gives each message in an agent's log an id.

Ids are counted from the log and never stored, so they are the same live, on replay and in a fork.
"""

from acp_adapter.agent import records


class MessageIds:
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

    def count(self, record: records.Record) -> str:
        """Take the log's next record into account. Returns its id, or "" if it is not a message."""
        match record:
            case records.UserRecord() | records.SlashCommandRecord():
                self.latest = self.next_prompt()
                self._prompts += 1
                return self.latest
            case records.AssistantRecord(_, answered):
                self.latest = self.next_reply(answered)
                self._replies += 1
                return self.latest
            case records.CompactionRecord():  # it merges the waiting messages, so `answered` could repeat
                self._replies += 1
        return ""


def command_answer_id(prompt_id: str) -> str:
    """The id of a slash command's answer, which is stored in one record with the command."""
    return f"{prompt_id}-answer"
