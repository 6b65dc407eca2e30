"""The learned route's policy, in seeded simulations."""

import time
from collections import Counter
from contextlib import closing

import pytest

from acp_adapter.costs.recorder import AttemptRecorder
from acp_adapter.pool.ladder import Candidate, TrackRecord, choose_ladder
from acp_adapter.store.attempts import add_attempt
from acp_adapter.store.database import Database
from acp_adapter.store.evidence import Evidence
from tests.harness.attempts import attempt
from tests.harness.routing import Model, simulate

GOOD, WASTEFUL = Model(skill=0.7, cost=0.25), Model(skill=0.4, cost=0.9)
MAIN, CHEAP = Candidate("main", "", 10), Candidate("cheap", "", 1)
seeded = pytest.mark.parametrize("seed", range(2))


@pytest.fixture
def database(tmp_path):
    with closing(Database(tmp_path)) as opened:
        yield opened


def share(routes, name):
    return sum(name in route for route in routes) / len(routes)


def names(record, pool, seed=""):
    return [rung.candidate.model for rung in choose_ladder(record, pool, MAIN, str(seed))]


@seeded
def test_a_good_model_that_turns_bad_is_dropped(database, seed):
    bill, routes = simulate(database, {"a": GOOD, "b": WASTEFUL}, 200, seed)
    assert bill < 0.8
    assert share(routes, "a") > 0.9
    _, routes = simulate(database, {"a": GOOD._replace(skill=0.05), "b": WASTEFUL}, 400, seed + 10)
    assert share(routes[50:150], "a") < 0.25
    assert share(routes[-200:], "a") < 0.15


def test_a_run_of_failures_does_not_condemn_a_good_model(database):
    """As when the check was broken for a while."""
    simulate(database, {"a": GOOD}, 200, 0)
    for _ in range(15):
        add_attempt(database, attempt(model="a", verdict="failed", cost=GOOD.cost))
    _, routes = simulate(database, {"a": GOOD}, 100, 1)
    assert share(routes[-50:], "a") > 0.9


@seeded
def test_a_new_good_model_is_found(database, seed):
    simulate(database, {"a": GOOD, "b": WASTEFUL}, 200, seed)
    _, routes = simulate(database, {"a": GOOD, "b": WASTEFUL, "new": Model(skill=0.7, cost=0.05)}, 100, seed + 10)
    assert share([route[:1] for route in routes[-50:]], "new") > 0.9


@seeded
@pytest.mark.parametrize(
    "pool",
    [
        {"a": WASTEFUL, "b": Model(0, 1), "c": Model(0.1, 0.4), "d": Model(0.7, 1.5)},
        {"a": Model(0, 0.1, price=0.1), "b": Model(0.2, 0.6, price=0.1), "c": Model(0.9, 5, price=5)},
        {"never fails": Model(1, 2, price=0.2)},
    ],
    ids=["equal prices", "misleading prices", "no failure to show the main model's cost"],
)
def test_a_pool_with_nothing_worth_using_costs_little_more_than_the_main_model(database, pool, seed):
    bill, _ = simulate(database, pool, 400, seed)
    assert bill <= 1.1


@seeded
def test_a_project_starts_from_the_others_and_then_follows_its_own_results(database, seed):
    simulate(database, {"a": GOOD, "b": WASTEFUL}, 200, seed)
    _, routes = simulate(database, {"a": Model(0, 0.25), "b": WASTEFUL}, 60, seed, project="/other")
    assert [route[0] for route in routes[:3]] == ["a"] * 3
    assert share(routes[-20:], "a") < 0.15
    _, routes = simulate(database, {"a": GOOD, "b": WASTEFUL}, 10, seed)
    assert share(routes, "a") == 1


def test_a_model_that_failed_long_ago_gets_another_chance(database):
    recorder = AttemptRecorder(database, "", "/project")
    add_attempt(database, attempt(model="main", cost=1))
    for model, when in (("cheap", time.time() - 2 * 365 * 24 * 3600), ("recent", time.time())):
        for _ in range(50):
            add_attempt(database, attempt(model=model, time=when, verdict="failed", cost=0.2))
    assert names(recorder.track_record("coder"), [CHEAP, Candidate("recent", "", 1)]) == ["cheap"]


def test_with_no_evidence_prices_decide_and_a_dearer_model_is_never_explored():
    pool = [Candidate("dear", "", 11), CHEAP]
    assert {tuple(names(TrackRecord({}, {}), pool, seed)) for seed in range(200)} == {("cheap",)}


def test_a_model_that_only_passes_what_another_does_is_not_tried_after_it():
    twin = Candidate("twin", "", 1)
    evidence = {
        MAIN.subject(escalated=True): Evidence(50, 25, 50, 50),
        CHEAP.subject(escalated=False): Evidence(100, 60, 100, 10),
        twin.subject(escalated=False): Evidence(100, 60, 100, 15),
        twin.subject(escalated=True): Evidence(100, 0, 100, 20),
    }
    assert names(TrackRecord(evidence, evidence), [twin, CHEAP]) == ["cheap"]
    assert names(TrackRecord(evidence, evidence), [twin]) == ["twin"]


def test_few_members_of_a_swarm_explore_one_long_shot():
    running, long_shot = Counter(), Candidate("long shot", "", MAIN.price)
    for seed in range(100):
        running.update((name, "") for name in names(TrackRecord({}, {}, running), [long_shot], seed))
    assert 1 <= running.total() <= 3


def first_tries(*results):
    """Each result is a model, and its passes and its cost per try over 100 first tries."""
    return {each.subject(escalated=False): Evidence(100, passes, 100, 100 * cost) for each, passes, cost in results}


def test_the_whole_ladder_counts_and_not_the_cost_per_pass():
    """The weak model's passes are cheaper, but the strong one would pass those tasks too, and many more."""
    weak, strong = Candidate("weak", "", 1), Candidate("strong", "", 1)
    evidence = first_tries((MAIN, 80, 1), (weak, 30, 0.09), (strong, 75, 0.25))
    assert names(TrackRecord(evidence, evidence), [weak, strong]) == ["strong"]


@pytest.mark.parametrize(("main_costs", "ladder"), [((0.9, 1.1), ["cheap"]), ((0.1, 0.1, 0.1, 3.7), [])])
def test_a_model_must_be_cheaper_if_a_few_hard_tasks_make_most_of_the_main_models_bill(database, main_costs, ladder):
    for number in range(100):
        add_attempt(database, attempt(project="/p", model="main", cost=main_costs[number % len(main_costs)]))
        add_attempt(
            database, attempt(project="/p", model="cheap", cost=0.5, verdict=("passed", "failed")[number % 5 < 2])
        )
    assert names(AttemptRecorder(database, "", "/p").track_record("coder"), [CHEAP]) == ladder


def test_a_free_model_that_never_passes_is_dropped_since_it_takes_time():
    free = Candidate("free", "", 0)
    evidence = first_tries((MAIN, 80, 1), (free, 0, 0))
    assert names(TrackRecord(evidence, evidence), [free]) == []
