"""Keeps a model on track during one run of the loop, with notes that only the model sees."""

from acp_adapter.agent import records, repetition, text_calls, unfinished
from acp_adapter.agent.conversation import Conversation
from acp_adapter.messages import AssistantMessage, ToolResult


class Supervisor:
    """Corrects a model that repeats itself, writes a call as text, or stops early."""

    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._history = history = conversation.history
        self._detector = repetition.LoopDetector()
        self._earlier_plan = history.plan
        self._reminded = False

    def is_stuck(self, reply: AssistantMessage) -> bool:
        """Judge a step once its calls have run. A loop gets one correction before this returns True."""
        history = self._history
        if history.waiting:  # A new prompt or report may be a good reason to try the same thing again.
            self._detector = repetition.LoopDetector()
        if calls := reply.calls:
            results = [message for message in history.messages[-len(calls) :] if isinstance(message, ToolResult)]
            if (action := self._detector.observe(calls, results)) == "correct":
                self._note(repetition.CORRECTION)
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
