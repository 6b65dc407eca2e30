"""Shows the output of commands in terminals that only display it, which is an extension of Zed's.

Zed titles a real terminal with our launcher and forgets it at a reload, and it hides the text of a command's card.
"""

from acp_adapter.events import ToolStarted, ToolUpdated, Verbatim
from acp_adapter.jsontext import Json
from acp_adapter.text import escape_controls
from protocol_schemas import updates as acp

_GAP = "\n[…]\n"
_LEAST_OVERLAP = 40  # Fewer characters could match by chance.


class DisplayTerminals:
    """Gives the fields that show a call's output in a display terminal. Each terminal has the id of its call."""

    def __init__(self) -> None:
        self._shown: dict[str, str] = {}  # the latest text of each unfinished command's card

    def open(self, event: ToolStarted) -> acp.ToolCall:
        """The terminal joins the card only once the command runs, so that a question about it keeps its text."""
        self._shown.pop(event.call_id, None)
        if event.card.kind != "execute" or event.delegates:
            return {}
        self._shown[event.call_id] = ""
        return {"_meta": {"terminal_info": {"terminal_id": event.call_id}}}

    def update(self, event: ToolUpdated) -> acp.ToolCall:
        call_id, parts = event.call_id, event.card.content if event.card else ()
        if call_id not in self._shown or event.status == "pending":
            return {}
        texts = [part.text for part in parts if isinstance(part, Verbatim)]
        if len(texts) < len(parts):  # Another agent's card may hold more than output.
            del self._shown[call_id]
            return {}
        meta: Json = {}
        if event.card and (data := self._unwritten(call_id, escape_controls("\n".join(texts), keep="\n\r\t"))):
            meta["terminal_output"] = {"terminal_id": call_id, "data": data}
        if event.status != "in_progress":
            del self._shown[call_id]
            meta["terminal_exit"] = {"terminal_id": call_id} | ({"exit_code": 0} if event.status == "completed" else {})
        return {"content": [{"type": "terminal", "terminalId": call_id}], "_meta": meta}

    def _unwritten(self, call_id: str, text: str) -> str:
        """A card holds the end of the output, and this is its new part. Clearing would leave Zed a tall, blank box."""
        before, self._shown[call_id] = self._shown[call_id], text
        if text.startswith(before):
            return text.removeprefix(before)
        for overlap in range(min(len(before), len(text)), _LEAST_OVERLAP, -1):
            if before.endswith(text[:overlap]):
                return text[overlap:]
        return text and _GAP + text
