"""Keeps a model on track during one run of the loop, with notes that only the model sees."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from msgspec import json

from acp_adapter.agent import records, text_calls, unfinished
from acp_adapter.agent.conversation import Conversation
from acp_adapter.messages import AssistantMessage, Text, ToolCall, ToolResult, text_of
from acp_adapter.patterns import lazy_pattern

LoopAction = Literal["go_on", "correct", "stop"]

_CORRECTION = (
    "You are repeating the same calls and getting the same results. Do something different, or stop and say what "
    "blocks you. To wait for something, use one command that waits until it is done. If you go on repeating, you will "
    "be stopped."
)
_REPEATS = 3  # A step that occurs this often brings the correction, and twice as often the stop.
_REPEATS_WHILE_WAITING = 15  # A quiet build or server gives the same result for a long time.
_SLEEP = lazy_pattern(r"\bsleep +[1-9]")
# We make these up anew for each result: the name of a file of saved output, and the id of a job or a subagent.
_RANDOM_NAMES = lazy_pattern(r"output-[0-9a-f]{8}\.txt|job-[0-9a-f]{6}|agent_id: \w+")
_DURATION = lazy_pattern(r"\b\d+\.\d+ ?(?:m?s|seconds)\b")


class Supervisor:
    """Corrects a model that repeats itself, writes a call as text, or stops early."""

    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._history = history = conversation.history
        self._detector = LoopDetector()
        self._earlier_plan = history.plan
        self._reminded = False

    def is_stuck(self, reply: AssistantMessage) -> bool:
        """Judge a step once its calls have run. A loop gets one correction before this returns True."""
        history = self._history
        if history.waiting:  # A new prompt or report may be a good reason to try the same thing again.
            self._detector = LoopDetector()
        if calls := reply.calls:
            results = [message for message in history.messages[-len(calls) :] if isinstance(message, ToolResult)]
            if (action := self._detector.observe(calls, results)) == "correct":
                self._note(_CORRECTION)
            return action == "stop"
        tools = [tool.name for tool in history.prefix.tools]
        if reply.stop == "end_turn" and text_calls.find_text_calls(reply.text, tools):
            if self._detector.observe((), ()) == "stop":  # Every such reply counts as the same empty step.
                return True
            self._note(text_calls.ASK_AGAIN)
        return False

    def reminds(self, reply: AssistantMessage) -> bool:
        """Ask the model to go on if this last reply stops early, once in a run. Return whether it was asked."""
        history = self._history
        if self._reminded or reply.stop != "end_turn":
            return False
        todos = () if history.plan is self._earlier_plan else history.plan  # An old list may have been abandoned.
        if text := unfinished.reminder(reply.text, todos, planning=bool(history.planning)):
            self._reminded = True
            self._note(text)
        return self._reminded

    def _note(self, text: str) -> None:
        self._conversation.append(records.NoteRecord(text))


class LoopDetector:
    """Detects a model that makes the same calls and gets the same results, over and over.

    A step is one reply's calls with their results. A step that has not been seen before is progress, and it resets the
    count. Between two such steps every repeat is counted, so a cycle of any length or order is found in the same way.
    """

    def __init__(self) -> None:
        self._seen: set[int] = set()
        self._counts: Counter[int] = Counter()
        self._corrected = False
        self._waiting = False

    def observe(self, calls: Sequence[ToolCall], results: Sequence[ToolResult]) -> LoopAction:
        """Take the next step into account. `results` are in the order of `calls`."""
        step = hash(frozenset(map(_fingerprint, calls, results)))
        if step not in self._seen:
            self._seen.add(step)
            self._counts.clear()
            self._corrected = self._waiting = False
        self._counts[step] += 1
        self._waiting |= any(map(_waits, calls, results))
        limit = _REPEATS_WHILE_WAITING if self._waiting else _REPEATS
        if self._counts[step] >= 2 * limit:
            return "stop"
        if self._counts[step] >= limit and not self._corrected:
            self._corrected = True
            return "correct"
        return "go_on"


def _waits(call: ToolCall, result: ToolResult) -> bool:
    """Whether the call sleeps, or waits for a background command."""
    return bool(_SLEEP.search(str(call.arguments.get("command")))) or text_of(result.content).endswith(": running]")


def _fingerprint(call: ToolCall, result: ToolResult) -> int:
    # Models reword the description of a call that is otherwise the same.
    arguments = {name: value for name, value in call.arguments.items() if name != "description"}
    text = _RANDOM_NAMES.sub("", text_of(result.content))
    if result.failed:  # Tests that fail again in the same way only take another time.
        text = _DURATION.sub("", text)
    images = (part for part in result.content if not isinstance(part, Text))
    return hash((call.name, json.encode(arguments, order="sorted"), text, *images))
