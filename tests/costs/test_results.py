"""The saving and the scores, and the three places that show them."""

import json
import time
from contextlib import closing

import pytest

from acp_adapter.costs.report import saving_note
from acp_adapter.costs.results import read_results
from acp_adapter.messages import Spend, Usage
from acp_adapter.store.attempts import add_attempt, find_attempts
from acp_adapter.store.database import Database
from acp_adapter.store.sessions import find
from tests.harness.attempts import attempt
from tests.harness.delegation import delegating, spawn
from tests.harness.editor_workspace import eventually
from tests.harness.provider import call, events, say
from tests.harness.repository import commit

MAIN = {"model": "fake:main-model"}
UNCHECKED = {"verdict": "unchecked"}
DIME = Usage(input=50_000, output=10_000)  # on `cheap`; it is a dollar on `main`


def results_of(home, *attempts):
    """Each attempt is given by how it differs from a pass for $0.10, whose tokens would cost $1 on the main model."""
    with closing(Database(home)) as database:
        for fields in attempts:
            add_attempt(database, attempt(**{"session": "s"} | fields))
        return read_results(database)


@pytest.mark.parametrize(
    ("attempts", "saved", "words"),
    [
        ([{}], 0.9, "a saving of $0.9000. That is based on the same tokens at its prices (1 task)."),
        ([{"verdict": "unfinished"}], -0.1, "$0.1000 went on work that failed or was cut short. That is a loss of"),
        ([{"verdict": "inconclusive"}], -0.1, "a loss of $0.1000"),
        ([{"cost": 3.0}], -2, "a loss of $2.00"),
        ([{"verdict": "failed"}, MAIN | {"escalated": True, "cost": 1.0}], -0.1, "a loss of $0.1000"),
        ([{}, {}, MAIN | {"cost": 0.3}, MAIN | {"cost": 0.5}], 0.6, "based on its measured cost per task (2 tasks)."),
        ([{}, MAIN | {"cost": 0.3, "session": ""}], 0.2, "measured"),  # by a trial
        ([{}, MAIN | {"cost": 50.0, "verdict": "failed"}], 0.9, "the same tokens"),
        ([{}, MAIN | {"cost": 50.0, "verdict": "failed"}, MAIN | {"cost": 0.3}], 0.2, "measured"),
        ([{}, MAIN | {"cost": 0.3, "project": "/other"}], 0.9, "the same tokens"),
        ([{}, MAIN | {"cost": 50.0}], 49.9, "measured cost per task (1 task). If these tasks were smaller"),
        ([{}, MAIN | {"cost": 50.0}], 49.9, "go by their tokens at its prices: $1.00."),
        ([UNCHECKED, MAIN | UNCHECKED | {"cost": 50.0}], 0.9, "based on the same tokens at its prices (1 task)."),
        ([UNCHECKED, MAIN | UNCHECKED | {"cost": 0.3}], 0.2, "based on its measured cost per task (1 task)."),
        ([{}, {"cost": None}, {"cost_on_main": None}], 0.9, "This leaves out 2 attempts with no known price."),
        ([{}, {"verdict": "failed", "cost_on_main": None}], 0.9, "leaves out 1 attempt with"),
        ([{}, {"session": ""}], 0.9, "(1 task)"),  # A trial spares the user nothing.
    ],
)
def test_only_finished_work_saves_anything(tmp_path, attempts, saved, words):
    saving = results_of(tmp_path, *attempts).saving
    assert saving.saved == pytest.approx(saved)
    assert words in saving_note(saving)


@pytest.mark.parametrize(("main_cost", "loses"), [(0.19, True), (0.21, False)])
def test_a_model_loses_money_when_its_passes_do_not_pay_for_its_failures(tmp_path, main_cost, loses):
    cheap, main = results_of(tmp_path, {}, {"verdict": "failed"}, MAIN | {"cost": main_cost}).scores
    assert (cheap.loses_money, main.loses_money) == (loses, False)


@pytest.mark.anyio
async def test_a_subagent_that_loops_is_a_loss(world):
    world.write("a.txt", "a")
    delegating(world, spawn("Look"), lambda request: call(("Read", {"path": "a.txt"}), usage=DIME))
    for printed in ((await world.run("run", "Go")).stderr, (await world.run("usage")).stdout):
        assert "That is a loss of $" in printed
        assert "saving" not in printed


@pytest.mark.anyio
async def test_one_answer_with_no_token_counts_does_not_hide_a_loss(world):
    world.write("a.txt", "a")
    uncounted = events({"choices": [{"delta": {"content": "No."}, "finish_reason": "content_filter"}]}, "[DONE]")
    steps = [call(("Read", {"path": "a.txt"}), usage=DIME), uncounted]
    delegating(world, spawn("Look"), lambda request: steps.pop(0))
    await world.run("run", "Go")
    saving = json.loads((await world.run("usage", "--json")).stdout)["saving"]
    assert -0.2 < saving["saved"] < -0.1, "the counted answer, and a guess at the other"
    assert saving["left_out"] == 0


@pytest.mark.anyio
async def test_a_subagent_that_only_says_done_is_not_credited_with_a_whole_task(world):
    results_of(world.home, MAIN | UNCHECKED | {"project": str(world.cwd), "cost": 5.0})
    delegating(world, spawn("Rewrite the parser"), lambda request: say("Done.", usage=Usage(input=500, output=100)))
    await world.run("run", "Go")
    saving = json.loads((await world.run("usage", "--json")).stdout)["saving"]
    assert (saving["cost"], saving["cost_on_main"]) == pytest.approx((0.001, 0.01))


@pytest.mark.anyio
async def test_a_check_that_passes_after_only_its_tests_were_changed_is_no_pass_for_the_model(world):
    commit(world, {"tests/a.sh": "exit 1", "tests/b.sh": "exit 1"})
    async with world.editor() as editor:
        session = await editor.new_session("yolo")
        for command, name in (("echo > tests/a.sh", "a"), ("echo > tests/b.sh; touch source", "b")):
            steps = [call(("Bash", {"command": command})), say("Done.")]
            delegating(world, spawn("Fix it", verify=f"sh tests/{name}.sh"), lambda _, steps=steps: steps.pop(0))
            await editor.prompt(session, "Go")
    with closing(Database(world.home)) as database:
        assert [each.verdict for each in find_attempts(database)] == ["inconclusive", "passed"]


@pytest.mark.anyio
@pytest.mark.parametrize(("killed", "saved"), [(True, -0.2), (False, 1.8)])
async def test_what_a_subagent_has_spent_is_a_loss_unless_it_finishes(world, killed, saved):
    steps = [
        call(("Bash", {"command": "true"}), usage=DIME),
        call(("Bash", {"command": "touch waiting; until test -e go; do sleep 0.05; done"}), usage=DIME),
        say("Done.", usage=Usage(input=1)),
    ]
    delegating(world, spawn("Work"), lambda request: steps.pop(0))
    async with world.editor() as editor:
        prompt = await editor.begin_prompt(await editor.new_session("yolo"), "Go")
        await eventually((world.cwd / "waiting").exists)
        if killed:
            await editor.kill()
        else:
            world.write("go", "")
            await editor.result(prompt)
    saving = json.loads((await world.run("usage", "--json")).stdout)["saving"]
    assert (saving["cost"], saving["saved"]) == pytest.approx((0.2, saved), abs=0.001)
    if killed:
        assert "That is a loss of $0.2000" in (await world.run("run", "--continue", "/usage")).stdout


@pytest.mark.anyio
async def test_pool_and_usage_show_the_same_scores_and_one_row_for_a_model_with_two_names(world):
    here = {"project": str(world.cwd)}
    long_ago = {"time": time.time() - 100 * 86_400, "model": "fake:retired"}
    results_of(world.home, *[here] * 3, here | {"verdict": "failed", "cost": 3.7}, here | long_ago)
    with closing(Database(world.home)) as database:
        database.run("INSERT INTO sessions VALUES (1, 's', '/', NULL, 0, '')")
        for name in ("cheap", "fake:cheap-model"):
            find(database, "s").add_spend(Spend(name, True, 1, DIME, 0.1))
    row = ["cheap", "4", "75%", "30% to 95%", "$1.00", "$1.33", "loses money"]
    async with world.editor() as editor:
        await editor.prompt(await editor.new_session(), "/pool")
    assert f"| {' | '.join(row)} |" in editor.said()
    printed = " ".join((await world.run("usage")).stdout.split())
    assert " ".join(row) in printed
    assert "cheap subagents 2 100,000 0 20,000 $0.2000" in printed
    assert "retired" not in printed + editor.said()

    world.config.write_text("not TOML")
    year = json.loads((await world.run("usage", "--days", "365", "--json")).stdout)
    assert [(each["name"], each["tries"]) for each in year["scores"]] == [("fake:cheap-model", 4), ("fake:retired", 1)]
    assert "must be above 0" in (await world.run("usage", "--days", "0")).stderr


@pytest.mark.anyio
async def test_the_estimate_for_a_cut_stream_is_shown_and_outlasts_a_restart(world):
    world.configure("[budget]\nsession_usd = 0.05\n[loop_control]\nmax_attempts_per_step = 1\n")
    world.provider.script = lambda request: say("A long answer. " * 2000).cut()
    first = await world.run("run", "Go")
    assert "$0.00 + ~$0." in first.stderr
    assert "A cost with ~ is an estimate" in first.stderr
    sent = len(world.provider.requests)
    assert "that providers did not report" in (await world.run("run", "--continue", "Go on")).stderr
    assert len(world.provider.requests) == sent
