"""Asks the user whether to carry out a plan that the model gave in plan mode.

The plan is known by its heading. A tool for it would cost tokens in every mode, or change the prefix with the mode.
"""

import re

from msgspec.structs import replace

from acp_adapter.agent import records
from acp_adapter.agent.loop import Agent
from acp_adapter.events import Card, ModeChanged, PermissionOption, PermissionRequest
from acp_adapter.host import ask_on_card
from acp_adapter.messages import AssistantMessage, Text
from acp_adapter.patterns import lazy_pattern
from acp_adapter.sessions.options import Options
from acp_adapter.tools.base import Outcome

_HEADING = lazy_pattern(r"^ {0,3}(?:(?:#+ |\*\*).{0,60}\bplan\b|plan:)", re.IGNORECASE | re.MULTILINE)
_NAME = "ApprovePlan"
_CARD = Card("Go ahead with this plan?", "switch_mode")
# Each id is the mode to go on in. No two that are offered share a kind, since some editors bind a key to each kind.
_ASKING = PermissionOption("default", "Yes, and ask before changes", "allow_once")
_ACCEPTING = PermissionOption("accept-edits", "Yes, and accept edits", "allow_always")
_YOLO = PermissionOption("yolo", "Yes, and never ask", "allow_always")
_NOT_YET = PermissionOption("plan", "No, keep planning", "reject_once")


async def ask_about_plan(loop: Agent, options: Options) -> bool:
    """Ask if the model's last reply is a plan, and switch modes on approval. Returns whether the turn goes on."""
    history = loop.conversation.history
    reply = history.messages[-1]
    if options.state.mode != "plan" or not isinstance(reply, AssistantMessage) or not _HEADING.search(reply.text):
        return False
    freer = _YOLO if options.settings.file.default_permission_mode == "yolo" else _ACCEPTING
    answer = await _ask(loop, reply.text, freer)
    if answer.id != "plan":
        options.change(mode=answer.id)
        options.announce()
        options.host.emit(ModeChanged(answer.id))
        loop.conversation.append(records.NoteRecord("The user approved your plan. Carry it out now."))
    elif answer.feedback:
        loop.conversation.append(records.NoteRecord(f"The user did not approve your plan, and said: {answer.feedback}"))
    return bool(history.waiting)  # A prompt may also have arrived during the question.


async def _ask(loop: Agent, plan: str, freer: PermissionOption) -> PermissionOption:
    async def ask(question: PermissionRequest) -> PermissionOption | None:
        """Only the question repeats the plan, since the conversation shows it just above the card."""
        return await loop.context.host.ask(replace(question, card=replace(_CARD, content=(Text(plan),))))

    def finish(call_id: str, answer: PermissionOption | None) -> None:
        mode = (answer or _NOT_YET).id
        title = "Still in plan mode" if mode == "plan" else f"Plan approved: going on in {mode} mode"
        loop.calls.record_action(call_id, _NAME, Outcome(content=title, card=Card(title, "switch_mode")), asked=True)

    answers = (_ASKING, freer, _NOT_YET)
    return await ask_on_card(loop.context.host, _NAME, _CARD, answers, ask=ask, finish=finish) or _NOT_YET
