"""Keeps a subagent's latest tool calls, so that the result of one that failed can say what went wrong."""

from itertools import groupby

from acp_adapter.events import Card, Event, ToolStarted, ToolUpdated, Verbatim
from acp_adapter.text import as_title

CHECKS = ("Verify", "Confirm", "Setup")  # These calls are ours, and not the model's.
_KEPT = 10
_LENGTH = 120


class LastSteps:
    def __init__(self) -> None:
        self._steps: dict[str, str] = {}  # by call id

    def observe(self, event: Event) -> None:
        match event:
            case ToolStarted(call_id, name, card, arguments) if name not in CHECKS:
                # A call that could not be prepared has only the tool's name for a title.
                target = next(filter(None, map(arguments.get, ("path", "file_path", "command", "pattern"))), "")
                self._steps[call_id] = as_title(f"{name} {target}" if card.title == name else card.title, _LENGTH)
                if len(self._steps) > _KEPT:
                    del self._steps[next(iter(self._steps))]
            case ToolUpdated(call_id, "failed", card) if call_id in self._steps:
                self._steps[call_id] += f" (failed{_error(card)})"

    def __str__(self) -> str:
        runs = ((step, len(list(same))) for step, same in groupby(self._steps.values()))
        return "; ".join(step if count == 1 else f"{step} x{count}" for step, count in runs)


def _error(card: Card | None) -> str:
    """A command's output ends with its error, and a tool's message starts with it."""
    texts = [part.text.strip() for part in card.content if isinstance(part, Verbatim)] if card else []
    if not (card and texts and texts[-1]):
        return ""
    lines = texts[-1].splitlines()
    return f": {as_title(' '.join(lines[-2:]) if card.kind == 'execute' else lines[0], _LENGTH)}"
