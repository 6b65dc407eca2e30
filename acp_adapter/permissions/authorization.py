"""A session's permissions, shared by its subagents: the mode, the rules, the questions and what they granted."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
from msgspec.structs import replace

from acp_adapter.errors import Failure
from acp_adapter.events import Card, PermissionOption, PermissionRequest, Verbatim
from acp_adapter.permissions.access import AccessRequest, Requester
from acp_adapter.permissions.guarded_files import with_targets
from acp_adapter.permissions.policy import Grant, PermissionDecision, evaluate

if TYPE_CHECKING:
    from acp_adapter.config.schema import Mode, PermissionRule

_MOST_GRANTS = 4  # more would not fit on a button
_DECLINED = (
    "The user did not allow this, and nothing was done. Do not retry it or reach the same end another way: "
    "go on with what does not depend on it, or stop and say what you need."
)


class Refused(Failure):
    """By the mode, a rule or the user."""


class Permissions:
    def __init__(
        self,
        mode: Callable[[], Mode],
        rules: Callable[[], Sequence[PermissionRule]],
        questions: anyio.Lock,
        private: tuple[Path, ...],
    ) -> None:
        self._mode, self._rules = mode, rules  # asked each time, since the user can change both during a turn
        self.private = with_targets(private)
        self.grants: set[Grant] = set()
        self._questions = questions

    @property
    def mode(self) -> Mode:
        return self._mode()

    @property
    def rules(self) -> Sequence[PermissionRule]:
        return self._rules()

    async def authorize(
        self,
        access_requests: Sequence[AccessRequest],
        call_id: str,
        card: Card,
        context: Requester,
        on_ask: Callable[[], None] = lambda: None,
    ) -> None:
        """Return once every need is allowed, asking if it must; else raise `Refused`."""
        if not self._unsettled(access_requests, context):
            return
        async with self._questions:
            allowed: set[PermissionDecision] = set()
            # Judged again after each wait: a grant, the mode, the rules or a link may have changed meanwhile.
            while asking := [
                verdict for verdict in self._unsettled(access_requests, context) if verdict not in allowed
            ]:
                on_ask()
                await self._ask(asking, call_id, card, context)
                allowed.update(asking)

    def raise_if_denied(self, access_requests: Sequence[AccessRequest], context: Requester) -> None:
        """Raise `Refused` for what no answer could allow."""
        self._unsettled(access_requests, context)

    def would_ask(self, request: AccessRequest, context: Requester) -> bool:
        return evaluate(request, self, context).decision != "free"

    def hides(self, path: str | Path, context: Requester) -> bool:
        """Whether Grep must not print this file's content."""
        verdict = evaluate(AccessRequest("Grep", "read", str(path)), self, context)
        return verdict.guarded or verdict.decision == "refuse"

    def _unsettled(self, access_requests: Sequence[AccessRequest], context: Requester) -> list[PermissionDecision]:
        verdicts = [evaluate(request, self, context) for request in access_requests]
        for verdict in verdicts:
            if verdict.decision == "refuse":
                raise Refused(f"Refused. {verdict.reason}")
        return [verdict for verdict in verdicts if verdict.decision == "ask"]

    async def _ask(self, verdicts: list[PermissionDecision], call_id: str, card: Card, context: Requester) -> None:
        grants = _offer(verdicts)
        if reasons := "\n".join(dict.fromkeys(verdict.reason for verdict in verdicts if verdict.reason)):
            card = replace(card, content=(*card.content, Verbatim(reasons)))
        answer = await context.host.ask(PermissionRequest(call_id, card, _answers(grants)))
        if answer is None or answer.kind not in ("allow_once", "allow_always"):
            raise Refused(_DECLINED)
        if answer.kind == "allow_always":
            self.grants.update(grants)


def _offer(verdicts: list[PermissionDecision]) -> list[Grant]:
    grants = list(dict.fromkeys(grant for verdict in verdicts for grant in verdict.grants))
    return grants if len(grants) <= _MOST_GRANTS else []


def _answers(grants: list[Grant]) -> tuple[PermissionOption, ...]:
    labels = Counter(grant.label for grant in grants)  # only command lines share one
    covered = " and ".join(label if count == 1 else f"these {count} exact commands" for label, count in labels.items())
    always = (
        [PermissionOption("allow_always", f"Always allow {covered} (this session)", "allow_always")] if grants else []
    )
    return (
        PermissionOption("allow_once", "Allow", "allow_once"),
        *always,
        PermissionOption("reject_once", "Reject", "reject_once"),
    )
