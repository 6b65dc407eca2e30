"""What is known of one subagent during one call, for its card and its result."""

from itertools import groupby
from pathlib import Path

import anyio
from msgspec import Struct, field

from acp_adapter.costs.account import Account
from acp_adapter.events import SubagentEnded
from acp_adapter.subagents.attempt import Attempt
from acp_adapter.subagents.authorship import Changes
from acp_adapter.subagents.monitor import SubagentMonitor
from acp_adapter.subagents.specs import SubagentSpec


class WorktreeOutcome(Struct, frozen=True):
    """What a subagent's result says about its worktree. It is all empty for one that had none."""

    kept: Path | None = None  # where the work is, if it was not applied
    left_out: str = ""  # says what part of the work was not applied with the rest
    lacks: str = ""  # what the user's tree has and the worktree did not
    not_put_back: list[str] = []  # files that somebody changed while the work was being tried in them
    rewritten: dict[Path, Path] = {}  # the user's files that a check rewrote, and where that text is saved


class Member(Struct):
    """One subagent's progress and result. It outlives the run, and so does not hold the conversation."""

    spec: SubagentSpec
    account: Account
    monitor: SubagentMonitor
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    attempts: list[Attempt] = []
    ended: SubagentEnded | None = None
    answer: str = ""
    changes: Changes = field(default_factory=Changes)
    changed_tests: list[str] = []  # the files of its check that it changed, which may be why that passed
    worktree: WorktreeOutcome = field(default_factory=WorktreeOutcome)

    @property
    def status(self) -> str:
        return self.ended.status if self.ended else "running" if self.attempts else "queued"

    @property
    def passed_check(self) -> bool:
        return bool(self.spec.verify) and self.status == "completed"

    @property
    def changed_nothing(self) -> bool:
        """Whether it could have changed files, and completed without doing so."""
        untouched = self.changes.complete and not (self.changes.paths or self.changes.unsure)
        return untouched and self.status == "completed" and not self.spec.profile.read_only

    @property
    def model(self) -> str:
        """The model that did the latest work, which after a fail-over is not the one that was asked for."""
        return self.monitor.subagent.model

    @property
    def models(self) -> list[str]:
        """Those that had the task in turn, ending with `model`."""
        earlier = [(each.account.models or [each.selection.target.name])[-1] for each in self.attempts[:-1]]
        return [name for name, _ in groupby([*earlier, self.model])]

    @property
    def effort(self) -> str:
        return self.monitor.subagent.effort or "off"
