"""A session's access to the record of attempts, together with what its running subagents have shown so far."""

import time
from collections import Counter, defaultdict

from acp_adapter.pool.ladder import TrackRecord
from acp_adapter.store.attempts import StoredAttempt, add_attempt
from acp_adapter.store.database import Database
from acp_adapter.store.evidence import EVERYWHERE, Evidence, Scope, Subject, read_evidence, read_spreads


class AttemptRecorder:
    """Stores attempts, and gives the track record that the learned route reads.

    A swarm's passes are confirmed only at its end, which is too late to guide its own members. So a pass that awaits
    confirmation counts as evidence here, in memory, until its final verdict is stored.
    """

    def __init__(self, database: Database, session: str, project: str) -> None:
        self.session, self.project = session, project
        self.running: Counter[tuple[str, str]] = Counter()  # the checked tries under way, by model and effort
        self.unconfirmed: defaultdict[Subject, Evidence] = defaultdict(Evidence)
        self._database = database

    def add(self, attempt: StoredAttempt, *, replacing: int | None = None) -> int:
        return add_attempt(self._database, attempt, replacing=replacing)

    def track_record(self, profile: str) -> TrackRecord:
        here = Scope(self.project, profile)
        spreads = read_spreads(self._database, here)
        return TrackRecord(self._evidence(here), self._evidence(EVERYWHERE), self.running, spreads)

    def _evidence(self, scope: Scope) -> dict[Subject, Evidence]:
        evidence = read_evidence(self._database, scope, time.time())
        for subject, more in self.unconfirmed.items():
            evidence[subject] = evidence.get(subject, Evidence()) + more
        return evidence
