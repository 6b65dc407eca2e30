"""Recognises a reply that stops before the work is done."""

import re
from collections.abc import Sequence

from acp_adapter.events import PlanEntry
from acp_adapter.patterns import lazy_pattern

_SENTENCE_END = lazy_pattern(r"(?<=[.!?])\s+|\n")
# Only work that takes a tool counts, so "Let me be clear" and "I'll report back" announce nothing.
_ACTIONS = (
    "read|look|(?:take|have) a|check|double-check|see|examine|inspect|review|explore|investigate|analy[sz]e|search|grep"
    "|find|locate|list|open|view|fetch|get the|run|execute|call|test|verify|confirm|try|start|begin|continue|proceed"
    "|edit|fix|patch|update|change|modify|adjust|add|insert|append|remove|delete|replace|rename|move|copy|create|write"
    "|save|implement|apply|make|do|correct|refactor|clean|set|revert|install|build|commit|stop the|delegate|launch"
    r"|use (?:the )?\w+ (?:tool|to)"
)
_OPENINGS = ("let me", "let's", "i'll", "i will", "i'm going to", "i am going to", "i need to")
_INTENT = lazy_pattern(
    r"(?:^|[,;—] ?)\W*(?:(?:ok|okay|now|next|first|then|so|finally),? )*"
    rf"(?:{'|'.join(_OPENINGS)}) "
    rf"(?:(?:now|first|also|just|then|next|\w+ly|go ahead and) )*(?:re-?)?(?:{_ACTIONS})\b",
    re.IGNORECASE,
)
# These make the action an offer, a promise for later, or a manner of speaking.
_NOT_NOW = lazy_pattern(
    r"\b(?:(?<!check )(?<!see )if|once|when|unless|until|after you|from you|from now|going forward|in (?:the )?future"
    r"|next time|later|check back|do my best|make (?:it|this|that) clear)\b",
    re.IGNORECASE,
)
_FINISH = "If you are done or blocked, give your whole final answer again, and say so."


def last_sentence(text: str) -> str:
    return _SENTENCE_END.split(text.rstrip()[-400:])[-1].replace("\u2019", "'")


def states_intent(sentence: str) -> bool:
    """Whether this is a sentence such as "Now let me edit the file"."""
    if not any(opening in sentence.lower() for opening in _OPENINGS):  # Most replies need no pattern compiled.
        return False
    return bool(_INTENT.search(sentence)) and not _NOT_NOW.search(sentence)


def reminder(text: str, todos: Sequence[PlanEntry], *, planning: bool) -> str:
    """What to tell a model whose last reply was `text`; empty if that is an ordinary finish or a question."""
    sentence = last_sentence(text).rstrip("*_ ")
    if sentence.endswith(("?", "\uff1f")):
        return ""
    # In plan mode, an ordinary finish is made of intentions and open tasks.
    if sentence.endswith((":", "\uff1a")) or (states_intent(sentence) and not planning):
        return f"Your reply announced a next step, but made no tool call. Take that step now. {_FINISH}"
    if not planning and (left := [todo.content for todo in todos if todo.status != "completed"]):
        return f"Your task list is not finished: {'; '.join(left)[:500]}. Go on with it. {_FINISH}"
    return ""
