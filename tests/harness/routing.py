"""Made-up models that work on made-up tasks, routed by the real policy from the real store."""

from random import Random
from typing import NamedTuple

from acp_adapter.costs.recorder import AttemptRecorder
from acp_adapter.pool.ladder import Candidate, choose_ladder
from tests.harness.attempts import attempt


class Model(NamedTuple):
    skill: float  # the share of tasks that it can pass
    cost: float  # of an average try
    price: float = 1


MAIN = Model(skill=0.8, cost=1)


def simulate(database, pool, tasks, seed, project="/project"):
    """Gives the bill as a share of the main model's alone, and the models that tried each task."""
    chance, recorder, models = Random(seed), AttemptRecorder(database, "", project), pool | {"main": MAIN}
    *candidates, main = (Candidate(name, "", model.price) for name, model in models.items())
    bill, alone, routes = 0, 0, []
    for task in range(tasks):
        difficulty, route = chance.random(), []
        size = 0.5 + difficulty
        alone += size * MAIN.cost
        ladder = choose_ladder(recorder.track_record("coder"), candidates, main, f"{seed} {task}")
        for name in [*(rung.candidate.model for rung in ladder), "main"]:
            # Mostly a task is as hard for one model as for another.
            passed = (difficulty if chance.random() < 0.8 else chance.random()) < models[name].skill
            cost = models[name].cost * size * chance.uniform(0.4, 1.6)
            verdict = "passed" if passed else "failed"
            recorder.add(attempt(project=project, model=name, escalated=bool(route), verdict=verdict, cost=cost))
            bill += cost
            route.append(name)
            if passed:
                break
        routes.append(route)
    return bill / alone, routes
