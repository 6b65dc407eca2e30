"""Recognises a reply that stops before the work is done."""

import re
from collections.abc import Sequence

from acp_adapter.events import PlanEntry

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n")
_INTENT = re.compile(
    r"(?:^|[,;—] ?)\W*(?:(?:ok|okay|now|next|first|then|so|finally),? )*"
    r"(?:let me|let's|I'll|I will|I'm going to|I am going to|I need to)\b(?! not| never)",
    re.IGNORECASE,
)
# These turn a statement of intent into an offer, a refusal or a goodbye.
_NO_ACTION = re.compile(
    r"\b(?:know|(?<!check )(?<!see )if|once|when|unless|until|wait|leave|stop"
    r"|happy|glad|here|your?|remember|keep|from now)\b",
    re.IGNORECASE,
)
_FINISH = "If you are done or blocked, give your whole final answer again, and say so."


def last_sentence(text: str) -> str:
    return _SENTENCE_END.split(text.rstrip()[-400:])[-1].replace("\u2019", "'")


def states_intent(sentence: str) -> bool:
    """Whether this is a sentence such as "Now let me edit the file"."""
    return bool(_INTENT.search(sentence))


def reminder(text: str, todos: Sequence[PlanEntry], *, planning: bool) -> str:
    """What to tell a model whose last reply was `text`; empty if that is an ordinary finish or a question."""
    sentence = last_sentence(text).rstrip("*_ ")
    if sentence.endswith(("?", "\uff1f")):
        return ""
    announces_action = states_intent(sentence) and not _NO_ACTION.search(sentence)
    # In plan mode, an ordinary finish is made of intentions and open tasks.
    if sentence.endswith((":", "\uff1a")) or (announces_action and not planning):
        return f"Your reply announced a next step, but made no tool call. Take that step now. {_FINISH}"
    if not planning and (left := [todo.content for todo in todos if todo.status != "completed"]):
        return f"Your task list is not finished: {'; '.join(left)[:500]}. Go on with it. {_FINISH}"
    return ""
