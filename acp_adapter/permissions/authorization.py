"""Asks the user for permission, and remembers what they allowed for the rest of the session."""

from __future__ import annotations

import os
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
from msgspec.structs import replace

from acp_adapter.config.schema import SandboxSection
from acp_adapter.errors import Failure
from acp_adapter.events import Card, PermissionOption, PermissionRequest, Verbatim
from acp_adapter.host import Host
from acp_adapter.permissions.access import AccessRequest, Confinement, Requester
from acp_adapter.permissions.guarded_files import is_secret, with_targets
from acp_adapter.permissions.guarded_index import GuardedIndex
from acp_adapter.permissions.policy import Grant, PermissionDecision, evaluate
from acp_adapter.permissions.rules import restricted_files
from acp_adapter.permissions.secret_output import redact_files
from acp_adapter.permissions.shell_line import plain_commands, with_named_files
from acp_adapter.system import file_key

if TYPE_CHECKING:
    from acp_adapter.config.schema import Mode, PermissionRule

_Decisions = dict[AccessRequest, PermissionDecision]

_MAX_GRANTS = 4  # More would not fit on a button.
_DECLINED = (
    "The user did not allow this, and nothing was done. Do not retry it or reach the same end another way: "
    "go on with what does not depend on it, or stop and say what you need."
)


class Refused(Failure):
    """The mode, a rule or the user did not allow a call."""


class Declined(Refused):
    """The user said no and gave no reason, so the text is only advice for the model."""


class Permissions:
    """One session's permissions, which its subagents share."""

    def __init__(
        self,
        mode: Callable[[], Mode],
        rules: Callable[[], Sequence[PermissionRule]],
        questions: anyio.Lock,
        private: tuple[Path, ...],
        sandbox_settings: Callable[[], SandboxSection] = SandboxSection.model_construct,
        find_instruction_files: Callable[[], Mapping[str, str]] = dict,
    ) -> None:
        self._mode, self._rules = mode, rules  # The user can change both during a turn.
        self.private = with_targets(private)
        self._find_instruction_files = find_instruction_files
        self.grants: set[Grant] = set()
        self._questions = questions
        self.sandbox_settings = sandbox_settings
        self.guarded_files = GuardedIndex()
        self.edited: dict[str, float] = {}  # when the editing of each real path was last allowed
        self._allowed_inside: dict[AccessRequest, Confinement] = {}  # commands that were allowed only in a sandbox

    @cached_property
    def instruction_files(self) -> Mapping[str, str]:
        """They are looked for on first use, since that walks the project's folders."""
        return self._find_instruction_files()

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
        """Returns once every request is allowed, asking the user if it must. Otherwise it raises `Refused`."""
        if not _questions(decisions := self._decide(access_requests, context)):
            self._remember(decisions)
            return
        async with self._questions:
            allowed: set[PermissionDecision] = set()
            # A grant, the mode, the rules or a link may change during a wait, so each wait is followed by a check.
            while asking := _questions(decisions := self._decide(access_requests, context), allowed):
                on_ask()
                await self._ask(asking, call_id, card, context)
                allowed.update(asking)
            self._remember(decisions)

    def confinement(self, request: AccessRequest, context: Requester) -> Confinement | None:
        """The sandbox for a command that was authorized. A later change of mode never lets it out unasked."""
        decision = evaluate(request, self, context)
        return decision.confinement or (None if decision.kind == "free" else self._allowed_inside.get(request))

    async def choose(self, question: PermissionRequest, host: Host, *, in_yolo: bool) -> PermissionOption | None:
        """Asks once no other question is open. Without `in_yolo`, that mode gets none, as nobody may be there."""
        if self.mode == "yolo" and not in_yolo:
            return None
        async with self._questions:
            return await host.ask(question)

    def raise_if_denied(self, access_requests: Sequence[AccessRequest], context: Requester) -> None:
        """Raise `Refused` for what no answer could allow."""
        self._decide(access_requests, context)

    def close(self) -> None:
        """Give the index's watches back to the system, as soon as no thread is searching with them."""
        self.guarded_files = GuardedIndex()

    def would_ask(self, request: AccessRequest, context: Requester) -> bool:
        return evaluate(request, self, context).kind != "free"

    def hides(self, path: str | Path, context: Requester) -> bool:
        """Whether this file's content must not be shown unless the user is asked about it."""
        return evaluate(AccessRequest("Grep", "read", str(path)), self, context).is_guarded_or_refused

    async def redact_output(self, output: str, line: str, context: Requester, *, confined: bool) -> str:
        """Withholds from a command's output what it shows of files that the user has not let this agent read.

        Nobody was asked about a `confined` command, and the secret files were looked for when its sandbox was made.
        """
        if not output or (self.mode == "yolo" and all(rule.decision == "allow" for rule in self.rules)):
            return output
        workspace = context.workspace

        @cache
        def named_files() -> set[str]:
            # Whoever allows a glob does not see which files it stands for.
            commands = with_named_files(plain_commands(line) or (), workspace.cwd, globs=False)
            return {os.path.realpath(path) for _, paths in commands for path in paths}

        def is_hidden(path: str) -> bool:
            decision, real = evaluate(AccessRequest("Grep", "read", path), self, context), os.path.realpath(path)
            if not decision.guarded:
                return decision.kind == "refuse"
            # The user was asked about a file that the agent has read, and about a secret that the command names.
            asked_with_command = self.mode != "yolo" and not confined and is_secret(path) and real in named_files()
            return not (asked_with_command or file_key(Path(real)) in context.seen)

        roots = (*workspace.roots, *filter(None, [workspace.original]))
        globs = restricted_files(self.rules)
        if confined:
            found = self.guarded_files.last_found(roots, globs)
        else:
            found = await anyio.to_thread.run_sync(self.guarded_files.find, roots, globs, abandon_on_cancel=True)
        secret_files = {each.path for each in found if not each.is_folder and is_secret(each.path)}
        return redact_files(output, workspace.cwd, secret_files, is_hidden)

    def _decide(self, access_requests: Sequence[AccessRequest], context: Requester) -> _Decisions:
        decisions = {request: evaluate(request, self, context) for request in access_requests}
        for decision in decisions.values():
            if decision.kind == "refuse":
                raise Refused(f"Refused. {decision.reason}")
        return decisions

    def _remember(self, allowed: _Decisions) -> None:
        for request, decision in allowed.items():
            if request.access == "edit":
                self.edited[os.path.realpath(request.target)] = time.time()
            elif decision.confinement:
                self._allowed_inside[request] = decision.confinement
            else:
                self._allowed_inside.pop(request, None)

    async def _ask(self, decisions: list[PermissionDecision], call_id: str, card: Card, context: Requester) -> None:
        grants = _grants_to_offer(decisions)
        if reasons := "\n".join(dict.fromkeys(decision.reason for decision in decisions if decision.reason)):
            card = replace(card, content=(*card.content, Verbatim(reasons)))
        answer = await context.host.ask(PermissionRequest(call_id, card, _options(grants)))
        if answer and answer.feedback:
            raise Refused(f"The user did not allow this, and nothing was done. They said: {answer.feedback}")
        if answer is None or answer.kind not in ("allow_once", "allow_always"):
            raise Declined(_DECLINED)
        if answer.kind == "allow_always":
            self.grants.update(grants)


def _questions(decisions: _Decisions, answered: Collection[PermissionDecision] = ()) -> list[PermissionDecision]:
    return [decision for decision in decisions.values() if decision.kind == "ask" and decision not in answered]


def _grants_to_offer(decisions: list[PermissionDecision]) -> list[Grant]:
    grants = list(dict.fromkeys(grant for decision in decisions for grant in decision.grants))
    return grants if len(grants) <= _MAX_GRANTS else []


def _options(grants: list[Grant]) -> tuple[PermissionOption, ...]:
    labels = Counter(grant.label for grant in grants)  # Only command lines share a label.
    covered = " and ".join(label if count == 1 else f"these {count} exact commands" for label, count in labels.items())
    always = (
        [PermissionOption("allow_always", f"Always allow {covered} (this session)", "allow_always")] if grants else []
    )
    return (
        PermissionOption("allow_once", "Allow", "allow_once"),
        *always,
        PermissionOption("reject_once", "Reject", "reject_once"),
    )
