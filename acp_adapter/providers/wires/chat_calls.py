"""Putting the tool calls of a chat stream together. Neither a piece's index nor its id can be trusted alone."""

from acp_adapter.jsontext import Json
from acp_adapter.messages import ToolCall
from acp_adapter.providers.reply import PartBuilder, Reply, parse_arguments


class Calls:
    def __init__(self, reply: Reply) -> None:
        self._reply = reply
        self._by_index: dict[int | None, PartBuilder] = {}  # the latest at each index; under None, the latest of all
        self._by_id: dict[str, PartBuilder] = {}

    def add(self, piece: Json) -> None:
        function = piece.get("function") or {}
        name, wire_id, arguments = function.get("name") or "", str(piece.get("id") or ""), function.get("arguments")
        if not (name or wire_id or arguments):
            return
        call = self._owner(piece.get("index"), wire_id, name) or self._reply.open(ToolCall)
        call.wire_id = call.wire_id or wire_id
        call.name = name if name.startswith(call.name) else call.name + name
        call.add_arguments(arguments)
        if piece.get("extra_content"):  # Gemini's thought signature
            call.native = {"extra_content": piece["extra_content"]}
        self._by_index[piece.get("index")] = self._by_index[None] = self._by_id[call.wire_id] = call

    def _owner(self, index: int | None, wire_id: str, name: str) -> PartBuilder | None:
        """The call that a piece continues, or None if it starts one."""
        call = self._by_index.get(index)
        if call is None or (wire_id and call.wire_id not in ("", wire_id)):
            known = self._by_id.get(wire_id) if wire_id else None
            if not name:
                return known or call or (None if wire_id else self._by_index.get(None))
            call = known if known and known.name == name else None
        return None if call and name and call.name and _is_over(call, name) else call

    def drop_repeats(self) -> None:
        """Servers send a call's name, its arguments or the whole of it a second time. It must run only once."""
        kept: list[PartBuilder] = []
        seen: dict[tuple[str, str], set[str]] = {}
        for draft in self._reply.drafts:
            if draft.kind is ToolCall:
                draft.set_arguments(_arguments(draft))
                earlier = seen.setdefault((draft.wire_id, draft.name), set())
                if earlier and (not draft.pieces or (draft.wire_id and draft.text in earlier)):
                    continue
                earlier.add(draft.text)
            kept.append(draft)
        self._reply.drafts = kept


def _is_over(call: PartBuilder, next_name: str) -> bool:
    if call.pieces == ["{}"]:  # may be a stand-in for arguments to come
        return next_name != call.name
    return bool(call.pieces) and call.pieces[-1].rstrip().endswith("}") and parse_arguments(call.text) is not None


def _arguments(call: PartBuilder) -> str:
    text, pieces = call.text, call.pieces
    if len(pieces) < 2 or parse_arguments(text) is not None:
        return text
    start, last = "".join(pieces[:-1]), pieces[-1]
    if last == start or (pieces[0].startswith("{") and last.startswith(pieces[-2]) and last.startswith(pieces[0])):
        return last  # all of them again, or in each piece all of them so far
    if pieces[0] == "{}":
        return text.removeprefix("{}")
    return start if last == "{}" and parse_arguments(start) is not None else text
