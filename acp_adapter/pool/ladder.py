"""The learned route's policy: which models try a checked task, and in what order, before the main model gets it.

A model's cost per pass is what a try costs it, divided by its chance of passing. Each rung of the ladder goes to the
model for which that is lowest, as long as it is below what the main model would spend on the same task.

Both figures are estimates. To explore, each is drawn at random on its hopeful side, and further out the less is known.
So a model is tried while it might plausibly pay, and is left alone once it plainly does not.
"""

from collections.abc import Mapping, Sequence
from math import exp, sqrt
from random import Random

from msgspec import Struct

from acp_adapter.store.evidence import Evidence, Subject

_MOST_RUNGS = 3
_BORROWED_TRIES = 20  # the most that evidence from other projects, or from another rung, counts for
_GUESSED_PASS_TRIES = 4  # the weight of the first guess at a pass rate, which is one half
_GUESSED_COST_TRIES = 0.1  # the weight of the first guess at a cost, as a price per token says little of it
HARDER, DEARER = 0.5, 1.3  # what one model's failure at a task does to the next one's chance and cost
_EASIER = 0.75  # A task that a cheap model can pass would have cost the main model less than its average.
_LEAST_COST = 0.05  # Even a free try takes time, so it counts as this share of the main model's cost.
_COST_SPREAD = 0.8  # the standard deviation of the logarithm of one try's cost
_BOLDNESS = 0.5  # how far the draws stray, in standard errors


class Candidate(Struct, frozen=True):
    """A model at an effort."""

    model: str
    effort: str
    price: float  # of some fixed amount of work, so only the ratios between candidates matter

    def subject(self, *, escalated: bool) -> Subject:
        return Subject(self.model, self.effort, escalated)


class TrackRecord(Struct, frozen=True):
    """The past results of the models, which is all that the policy knows of them."""

    here: Mapping[Subject, Evidence]  # in this project, with this profile
    everywhere: Mapping[Subject, Evidence]
    running: Mapping[tuple[str, str], int] = {}  # by model and effort, the tries whose verdict is still to come


class Estimate(Struct, frozen=True):
    """What a try by one model is expected to bring."""

    pass_rate: float
    cost: float
    tries: float  # how many results it rests on
    running: int


class Rung(Struct, frozen=True):
    """One model's place on a ladder, with the figures that put it there."""

    candidate: Candidate
    estimate: Estimate
    main_cost: float  # what the main model is expected to spend on a task that gets this far
    exploring: bool  # Only the hopeful draw put it here, and the estimate alone would not have.


def choose_ladder(record: TrackRecord, pool: Sequence[Candidate], main: Candidate, seed: str) -> list[Rung]:
    """The models that try before `main`, in order."""
    if main_needs_measuring(record, pool, main):
        return []
    chance, task_size = Random(seed), _task_size(record, [*pool, main])
    luck = {candidate: (max(0, chance.gauss()), max(0, chance.gauss())) for candidate in pool}
    luck |= {candidate: (0, 0) for candidate in pool if candidate.price > main.price}  # They are too dear to explore.
    ladder: list[Rung] = []
    while luck and len(ladder) < _MOST_RUNGS:
        main_cost = _estimate(record, main, len(ladder), task_size).cost
        estimates = {each: _estimate(record, each, len(ladder), task_size) for each in luck}
        hopes = {each: _cost_per_pass(estimates[each], main_cost, *luck[each]) for each in luck}
        best = min(hopes, key=hopes.__getitem__)
        if hopes[best] >= _EASIER * main_cost:
            break
        exploring = _cost_per_pass(estimates[best], main_cost) >= _EASIER * main_cost
        ladder.append(Rung(best, estimates[best], main_cost, exploring))
        del luck[best]
    return ladder


def main_needs_measuring(record: TrackRecord, pool: Sequence[Candidate], main: Candidate) -> bool:
    """If the pool never fails, nothing shows whether it is cheaper. So the main model gets one task in a hundred."""
    pool_tries = sum(_total(record.here, each).tries for each in pool)
    return _total(record.here, main).tries + _running(record, main) < (pool_tries - 10) / 100


def _cost_per_pass(estimate: Estimate, main_cost: float, pass_luck: float = 0, cost_luck: float = 0) -> float:
    # Running tries narrow the draws as finished ones do, or a whole swarm would explore the same long shot.
    rate, tries = estimate.pass_rate, estimate.tries + estimate.running
    rate += _BOLDNESS * pass_luck * sqrt(rate * (1 - rate) / (tries + _GUESSED_PASS_TRIES))
    cost = estimate.cost / exp(_BOLDNESS * cost_luck * _COST_SPREAD / sqrt(tries + _GUESSED_COST_TRIES))
    return max(cost, _LEAST_COST * main_cost) / min(rate, 1)


def _estimate(record: TrackRecord, candidate: Candidate, failures: int, task_size: float) -> Estimate:
    """For a task that so many models have failed. First tries and later ones are counted apart, as they differ."""
    escalated = failures > 0
    harder, dearer = (HARDER, DEARER) if escalated else (1, 1)
    first, later = (_evidence(record, candidate.subject(escalated=each)) for each in (False, True))
    if escalated:
        known = later + _borrow(Evidence(first.tries, first.passes * harder, first.costed_tries, first.cost * dearer))
    else:
        tries = max(later.tries * HARDER, later.passes)  # Failing a hard task is less of a mark against a model.
        known = first + _borrow(Evidence(tries, later.passes, later.costed_tries, later.cost / DEARER))
    pass_rate = (known.passes + _GUESSED_PASS_TRIES * harder / 2) / (known.tries + _GUESSED_PASS_TRIES)
    guessed_cost = candidate.price * task_size * dearer
    cost = (known.cost + _GUESSED_COST_TRIES * guessed_cost) / (known.costed_tries + _GUESSED_COST_TRIES)
    pass_rate *= HARDER ** max(0, failures - 1)
    return Estimate(pass_rate, cost, known.tries, _running(record, candidate))


def _evidence(record: TrackRecord, subject: Subject) -> Evidence:
    """A project starts from what the others have shown, and its own results replace theirs one for one."""
    here, everywhere = record.here.get(subject, Evidence()), record.everywhere.get(subject, Evidence())
    return here + _borrow(everywhere, min(_BORROWED_TRIES, everywhere.tries) - here.tries)


def _borrow(evidence: Evidence, most_tries: float = _BORROWED_TRIES) -> Evidence:
    return evidence * min(1, max(0, most_tries) / evidence.tries) if evidence.tries else evidence


def _task_size(record: TrackRecord, candidates: Sequence[Candidate]) -> float:
    """What a price is multiplied by to give the cost of a typical try."""
    results = [(each.price, _total(record.everywhere, each)) for each in candidates]
    prices = sum(price * evidence.costed_tries for price, evidence in results)
    costs = sum(evidence.cost for _, evidence in results)
    return costs / prices if costs and prices else 1


def _total(evidence: Mapping[Subject, Evidence], candidate: Candidate) -> Evidence:
    first, later = (evidence.get(candidate.subject(escalated=each), Evidence()) for each in (False, True))
    return first + later


def _running(record: TrackRecord, candidate: Candidate) -> int:
    return record.running.get((candidate.model, candidate.effort), 0)
