"""Decides what each model's work on a task says about that model, and adds it to the record of attempts."""

import logging
import time

from acp_adapter.costs.ledger import cost_of_work, sum_costs
from acp_adapter.costs.recorder import AttemptRecorder
from acp_adapter.errors import Failure
from acp_adapter.pool.choose import ExternalAgent, ModelSelection, identity_of
from acp_adapter.store.attempts import StoredAttempt, Verdict
from acp_adapter.store.evidence import Evidence, Subject
from acp_adapter.subagents.attempt import Attempt
from acp_adapter.subagents.specs import SubagentSpec

_MOST_OF_THE_TIME = 0.8
_log = logging.getLogger(__name__)


class Recording:
    """Follows one model's work on one task, which is its first attempt and any retry."""

    def __init__(
        self, recorder: AttemptRecorder, spec: SubagentSpec, selection: ModelSelection, *, escalated: bool
    ) -> None:
        self.selection = selection
        self.escalated = escalated
        self.attempts: list[Attempt] = []
        self._recorder, self._spec = recorder, spec
        self._subject = Subject(*selection.identity, escalated)
        self._started = time.monotonic()
        self._unconfirmed: Evidence | None = None
        self._row: int | None = None
        recorder.running[selection.identity] += bool(spec.verify)

    def charged(self) -> None:
        """Store the cost so far with no result, so that it counts as a loss if the process is killed."""
        if self._recorder.session:  # A trial is not in the saving.
            self._store("inconclusive")

    def passed_alone(self) -> None:
        """Its work passed the check by itself, and has yet to be checked with that of others."""
        if self._unconfirmed is None:
            self._unconfirmed = Evidence.of_one(
                passed=True, cost=cost_of_work([each.account for each in self.attempts])
            )
            self._recorder.unconfirmed[self._subject] += self._unconfirmed
            self._recorder.running[self.selection.identity] -= 1

    def finish(self, *, timed_out: bool = False) -> Verdict:
        if self._unconfirmed:
            self._recorder.unconfirmed[self._subject] += self._unconfirmed * -1
        else:
            self._recorder.running[self.selection.identity] -= bool(self._spec.verify)
        if not self.attempts:
            return "inconclusive"
        verdict = self._verdict(timed_out)
        self._store(verdict)
        return verdict

    def _store(self, verdict: Verdict) -> None:
        try:
            self._row = self._recorder.add(self._stored(verdict), replacing=self._row)
        except Failure as failure:  # A full disk is no reason to lose the subagent's work.
            _log.warning("An attempt was not recorded: %s", failure)

    def _verdict(self, timed_out: bool) -> Verdict:
        spec, last = self._spec, self.attempts[-1]
        gave_up = last.gave_up or (timed_out and self._used_up_the_time())
        if not spec.verify:
            return "unfinished" if gave_up else "unchecked" if last.verdict == "passed" else "inconclusive"
        failed_over_midway = len({name for each in self.attempts for name in each.account.models}) > 1
        if spec.resumed or spec.profile.read_only or failed_over_midway:
            done = last.verdict == "passed" and (last.did_work or spec.profile.read_only)
            return "unchecked" if done else "inconclusive"
        if last.verdict == "passed":
            return "passed" if last.did_work else "inconclusive"
        if self._unconfirmed or last.lacked_check:  # The work of others, or the check, may be to blame.
            return "inconclusive"
        return "failed" if gave_up or (last.verdict == "failed" and len(self.attempts) > 1) else "inconclusive"

    def _used_up_the_time(self) -> bool:
        """The limit also covers a setup, earlier models and outages. Another agent's outages cannot be seen."""
        got_going = sum(each.account.requests for each in self.attempts) > 1
        if not got_going or isinstance(self.selection.target, ExternalAgent):
            return False
        limit = self._spec.settings.file.subagent.timeout_ms / 1000
        return sum(each.seconds for each in self.attempts) >= _MOST_OF_THE_TIME * limit

    def _stored(self, verdict: Verdict) -> StoredAttempt:
        spec, accounts = self._spec, [each.account for each in self.attempts]
        # After a fail-over, the work is that of the model that answered.
        model, effort = identity_of(accounts[-1].binding or accounts[0].binding or self.selection.target)
        return StoredAttempt(
            time=time.time(),
            project=self._recorder.project,
            session=self._recorder.session,
            task=spec.agent_id,
            profile=spec.profile.name,
            model=model,
            effort=effort,
            main_model=identity_of(spec.caller)[0],
            escalated=self.escalated,
            verdict=verdict,
            cost=cost_of_work(accounts),
            cost_on_main=sum_costs(account.cost_on_main for account in accounts),
            steps=sum(account.requests for account in accounts),
            seconds=time.monotonic() - self._started,
        )
