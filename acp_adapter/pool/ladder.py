"""The learned route's policy: which models try a checked task, and in what order, before the main model gets it.

Each model has a pass rate and a cost per try, both for a task that no other has tried. The tasks that climb past a rung
are the harder ones, so from there on models pass less and spend more. That gives the expected cost of any ladder.
Models are added one by one, each where it lowers that cost most, until none does.

To explore, a model is judged by hopeful figures, which lie further from its estimates the less is known. So it is tried
while it might plausibly lower the bill, and is left alone once it plainly does not.
"""

from collections.abc import Collection, Mapping, Sequence
from math import exp, sqrt
from random import Random

from msgspec import Struct
from msgspec.structs import replace

from acp_adapter.store.evidence import Evidence, Spread, Subject

_MOST_RUNGS = 3
_BORROWED_TRIES = 20  # Other projects' results, and then a pass rate of one half, stand in for so many missing tries.
_LEAST_GUESSED_TRIES = 2  # the weight that the pass rate of one half always keeps
_GUESSED_COST_TRIES = 0.1  # the weight of the first guess at a cost, as a price per token says little of it
_USUAL_SPREAD = Spread(tries=5, relative_variance=0.8**2)  # the first guess at how much costs vary between tasks
_HARDER = 1.75  # When a share of the tasks is left, the odds of a pass are multiplied by that share to this power.
_MOST_SKEW = 0.5
_LEAST_COST = 0.03  # Even a free try takes time, so it counts as this share of the main model's cost.
_OPTIMISM = 0.7  # how far the hopeful figures lie from the estimates, in standard errors


class Candidate(Struct, frozen=True):
    """A model at an effort."""

    model: str
    effort: str
    price: float  # of some fixed amount of work, so only the ratios between candidates matter

    @property
    def identity(self) -> tuple[str, str]:
        return self.model, self.effort

    def subject(self, *, escalated: bool) -> Subject:
        return Subject(self.model, self.effort, escalated)


class TrackRecord(Struct, frozen=True):
    """The past results of the models, which is all that the policy knows of them."""

    here: Mapping[Subject, Evidence]  # in this project, with this profile
    everywhere: Mapping[Subject, Evidence]
    running: Mapping[tuple[str, str], int] = {}  # by model and effort, the tries whose verdict is still to come
    spreads: Mapping[tuple[str, str], Spread] = {}  # by model and effort, here


class Estimate(Struct, frozen=True):
    """What a model is expected to do on a task that no other has tried."""

    candidate: Candidate
    pass_rate: float
    cost: float
    evidence: Evidence  # the results that it rests on


class Rung(Struct, frozen=True):
    """One model's place on a ladder, with the figures that put it there."""

    candidate: Candidate
    evidence: Evidence
    cost_share: float  # of a try by the main model
    exploring: bool  # Only hope put it here. By the estimates, the ladder would cost less without it.


class _Tasks(Struct, frozen=True):
    """What the record shows of the tasks, whichever model tries them."""

    size: float  # what a price is multiplied by to give the cost of a typical try
    usually_left: float  # the share of them that the first rung fails
    skew: float  # When a share of them is left, the cost of a try is divided by that share to this power.

    def pass_rate(self, on_any: float, left: float) -> float:
        """A model's pass rate on the share `left` of the tasks, which others have failed."""
        passes: float = on_any * left**_HARDER
        return passes / (passes + 1 - on_any)

    def dearer(self, left: float) -> float:
        """What a try costs on the share `left` of the tasks, as a multiple of its cost on any."""
        return float(left**-self.skew)

    def expected_cost(self, ladder: Sequence[Estimate], main: Estimate) -> float:
        total, left = 0.0, 1.0
        for each in (*ladder, main):
            total += left * max(each.cost, _LEAST_COST * main.cost) * self.dearer(left)
            left *= 1 - self.pass_rate(each.pass_rate, left)
        return total


def choose_ladder(record: TrackRecord, pool: Sequence[Candidate], main: Candidate, seed: str) -> list[Rung]:
    """The models that try before `main`, in order. The seed decides between models that look the same."""
    if main_needs_measuring(record, pool, main):
        return []
    tasks = _describe_tasks(record, pool, main)
    on_main = _estimate(record, tasks, main)
    estimates = {each: _estimate(record, tasks, each) for each in Random(seed).sample(pool, len(pool))}
    hopes = [
        _hopeful(estimate, record) if candidate.price <= main.price else estimate  # too dear to explore
        for candidate, estimate in estimates.items()
    ]
    ladder = [estimates[each.candidate] for each in _cheapest_ladder(tasks, hopes, on_main)]
    cost, rungs = tasks.expected_cost(ladder, on_main), []
    for each in ladder:
        cost_without = tasks.expected_cost([other for other in ladder if other is not each], on_main)
        rungs.append(Rung(each.candidate, each.evidence, each.cost / on_main.cost, exploring=cost_without < cost))
    return rungs


def main_needs_measuring(record: TrackRecord, pool: Collection[Candidate], main: Candidate) -> bool:
    """If the pool never fails, nothing shows whether it is cheaper. So the main model gets one task in a hundred."""
    pool_tries = sum(_total(record.here, each).tries for each in pool)
    return _total(record.here, main).tries + record.running.get(main.identity, 0) < (pool_tries - 10) / 100


def _cheapest_ladder(tasks: _Tasks, pool: Sequence[Estimate], main: Estimate) -> list[Estimate]:
    ladder: list[Estimate] = []
    for _ in range(_MOST_RUNGS):
        unused = (each for each in pool if each not in ladder)
        longer = ([*ladder[:place], each, *ladder[place:]] for each in unused for place in range(len(ladder) + 1))
        ladder = min([ladder, *longer], key=lambda option: tasks.expected_cost(option, main))
    return ladder


def _hopeful(estimate: Estimate, record: TrackRecord) -> Estimate:
    # Running tries narrow the hope as finished ones do, or a whole swarm would explore the same long shot.
    rate, tries = estimate.pass_rate, estimate.evidence.tries + record.running.get(estimate.candidate.identity, 0)
    rate_error = sqrt(rate * (1 - rate) / max(tries, _BORROWED_TRIES))
    cost_error = sqrt(_USUAL_SPREAD.relative_variance / (tries + _GUESSED_COST_TRIES))  # of its logarithm
    return replace(estimate, pass_rate=rate + _OPTIMISM * rate_error, cost=estimate.cost / exp(_OPTIMISM * cost_error))


def _estimate(record: TrackRecord, tasks: _Tasks, candidate: Candidate) -> Estimate:
    """Tries after another model's failure count too, with allowance for their harder tasks."""
    first, later = (_evidence(record, candidate.subject(escalated=each)) for each in (False, True))
    both = first + later
    guessed_tries = max(_LEAST_GUESSED_TRIES, _BORROWED_TRIES - both.tries)
    at_first = _pass_rate(first.passes, first.tries, guessed_tries)
    harder = tasks.pass_rate(at_first, tasks.usually_left) / at_first
    tries = first.tries + max(later.tries * harder, later.passes)  # Failing a hard task is less of a mark against it.
    costed_tries = first.costed_tries + later.costed_tries * tasks.dearer(tasks.usually_left)
    cost = (both.cost + _GUESSED_COST_TRIES * candidate.price * tasks.size) / (costed_tries + _GUESSED_COST_TRIES)
    return Estimate(candidate, _pass_rate(both.passes, tries, guessed_tries), cost, both)


def _describe_tasks(record: TrackRecord, pool: Sequence[Candidate], main: Candidate) -> _Tasks:
    results = [(each.price, _total(record.everywhere, each)) for each in (*pool, main)]
    prices = sum(price * evidence.costed_tries for price, evidence in results)
    costs = sum(evidence.cost for _, evidence in results)
    first = sum((_evidence(record, each.subject(escalated=False)) for each in pool), Evidence())
    # The more the main model's cost varies, the more of its bill is in the hard tasks, which reach it anyway.
    spread = record.spreads.get(main.identity, Spread()) + _USUAL_SPREAD
    return _Tasks(
        size=costs / prices if costs and prices else 1,
        usually_left=1 - _pass_rate(first.passes, first.tries, _LEAST_GUESSED_TRIES),
        skew=min(_MOST_SKEW, sqrt(spread.relative_variance) / 2),
    )


def _pass_rate(passes: float, tries: float, guessed_tries: float) -> float:
    return (passes + guessed_tries / 2) / (tries + guessed_tries)


def _evidence(record: TrackRecord, subject: Subject) -> Evidence:
    """A project starts from what the others have shown, and its own results replace theirs one for one."""
    here, everywhere = record.here.get(subject, Evidence()), record.everywhere.get(subject, Evidence())
    missing = min(_BORROWED_TRIES, everywhere.tries) - here.tries
    return here + everywhere * (missing / everywhere.tries) if missing > 0 else here


def _total(evidence: Mapping[Subject, Evidence], candidate: Candidate) -> Evidence:
    first, later = (evidence.get(candidate.subject(escalated=each), Evidence()) for each in (False, True))
    return first + later
