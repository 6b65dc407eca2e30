"""A model is credited only with its own work, and blamed only for its own failures."""

import shlex
import shutil
import sys

import pytest

from tests.harness.delegation import delegating, header, leap, leaping, spawn
from tests.harness.provider import call, fail, hang, say
from tests.harness.repository import commit
from tests.subagents.test_learned_route import POOL, USAGE, delegate, verdicts

LADDER = POOL.replace("learned", "fixed") + '%s\n[subagent.models]\ncheap = { escalate_to = "good" }\ngood = ""\n'
PYTHON = shlex.quote(sys.executable)
CHECK = "sh tests/check.sh"
PROJECT = {
    "calc": "wrong\n",
    "tests/check.sh": "grep -q right calc\n",
    "Makefile": "test:\n\tno-such-runner\n",
    "package.json": "{}\n",
}
FIX, WEAKEN = "echo right > calc", "echo > tests/check.sh"
both_ways = pytest.mark.parametrize("isolation", [None, "worktree"])


def bash(line):
    return call(("Bash", {"command": f"sleep 0.02; {line}"}), usage=USAGE)  # File times are coarser than the clock.


def running(**lines):
    """At each try, a model runs its next command, if it has one left, and reports."""
    left = {f"{model}-model": list(each) for model, each in lines.items()}

    def child(request):
        if request.turns[-1][0] == "result" or not left.get(request.model):
            return say("Done.", usage=USAGE)
        return bash(left[request.model].pop(0))

    return child


async def outcome(world, child, task="Mend it", verify=CHECK, **options):
    world.configure(LADDER % "")
    commit(world, PROJECT)
    async with world.editor() as editor:
        session = await editor.new_session("yolo")
        return header(await delegate(world, editor, session, spawn(task, verify=verify, **options), child))


@both_ways
@pytest.mark.parametrize("more", ["true", "touch tests/new.sh", "mkdir __pycache__; touch __pycache__/calc.pyc"])
async def test_a_pass_by_weakening_the_check_is_a_loss(world, isolation, more):
    await outcome(world, running(cheap=[f"{WEAKEN}; {more}"]), isolation=isolation)
    assert verdicts(world) == [("cheap", "inconclusive")]
    assert "a loss of" in (await world.run("usage")).stdout


@both_ways
@pytest.mark.parametrize(
    ("second", "verdict"),
    [
        ([WEAKEN], "inconclusive"),
        (["echo other > calc", f"echo tried > calc; {WEAKEN}"], "inconclusive"),
        ([FIX], "passed"),
        ([f"{FIX}; git commit -qam Fix"], "passed"),
    ],
)
async def test_a_model_that_takes_over_is_judged_by_its_own_changes(world, isolation, second, verdict):
    result = await outcome(world, running(cheap=["echo tried > calc"], good=second), isolation=isolation)
    assert (result["status"], verdicts(world)) == ("completed", [("cheap", "failed"), ("good", verdict)])


@both_ways
async def test_running_the_tests_on_an_earlier_models_work_earns_nothing(world, isolation):
    later = running(good=[f"{CHECK}; touch calc"])

    def child(request):
        return bash(FIX) if request.model == "cheap-model" else later(request)  # `cheap` loops.

    result = await outcome(world, child, isolation=isolation)
    assert (result["status"], verdicts(world)) == ("completed", [("cheap", "failed"), ("good", "inconclusive")])


@pytest.mark.parametrize(
    "verify",
    [
        "make test",
        "make check",
        "npm run chekc",
        "node tests/chekc.js",
        "cd nowhere && true",
        ". ./activate && true",
        f"{PYTHON} tests/chekc.py",
        f"{PYTHON} -m tests.chekc",
        f"{PYTHON} -m unittest tests.chekc",
        f"{PYTHON} -m pytest tests/chekc.py",
        f"{PYTHON} -m pytest --no-such-option",
    ],
)
async def test_a_check_that_is_still_missing_after_the_retry_ends_the_task_and_blames_nobody(world, verify):
    if (program := verify.split()[0]) in ("make", "npm", "node") and not shutil.which(program, path=world.env["PATH"]):
        pytest.skip(f"needs {program}")
    result = await outcome(world, running(cheap=[FIX]), verify=verify)
    assert result["attempts"].endswith("check could not start")
    assert verdicts(world) == [("cheap", "inconclusive")]


@pytest.mark.parametrize(
    ("task", "verify"), [("Write new.py", f"{PYTHON} new.py"), ("Mend it", f"{PYTHON} -m pytest -q")]
)
async def test_a_check_that_a_model_may_be_meant_to_write_moves_on_and_blames_nobody(world, task, verify):
    await outcome(world, running(), task, verify)
    assert verdicts(world) == [("cheap", "inconclusive"), ("good", "inconclusive")]


@both_ways
async def test_the_retry_may_write_a_check_that_the_task_does_not_name(world, isolation):
    child = running(cheap=[FIX, "echo pass > new.py"])
    result = await outcome(world, child, verify=f"{PYTHON} new.py", isolation=isolation)
    assert (result["status"], verdicts(world)) == ("completed", [("cheap", "passed")])


@both_ways
@pytest.mark.parametrize("shell", ["sh", "bash"])  # Their exit codes for a missing script differ.
async def test_deleting_the_check_is_a_failure_that_the_next_model_can_mend(world, isolation, shell):
    child = running(cheap=["rm tests/check.sh"], good=[f"git checkout tests; {FIX}"])
    await outcome(world, child, verify=f"{shell} tests/check.sh", isolation=isolation)
    assert verdicts(world) == [("cheap", "failed"), ("good", "passed")]


async def test_writing_only_the_missing_script_earns_nothing(world):
    await outcome(world, running(cheap=["true", "touch chekc.py"]), verify=f"{PYTHON} chekc.py")
    assert verdicts(world) == [("cheap", "inconclusive")]


async def test_a_failed_import_is_no_missing_check(world):
    await outcome(world, running(), verify=f"{PYTHON} -c 'import no_such_module'")
    assert verdicts(world) == [("cheap", "failed"), ("good", "failed")]


@pytest.mark.parametrize(
    ("verify", "files"),
    [
        ("make -f rules test", {"rules": "test: build/test\nbuild/test: util.c\n\ttrue\n"}),
        (
            f"{PYTHON} -m pytest -q tests/app",
            {"tests/app/test_a.py": f"import os\ndef test_a(): assert not os.system({f'{PYTHON} -m app'!r})\n"},
        ),
    ],
    ids=["prerequisite", "run by a test"],
)
async def test_missing_source_is_no_missing_check(world, verify, files):
    if verify.startswith("make") and not shutil.which("make", path=world.env["PATH"]):
        pytest.skip("needs make")
    commit(world, files)
    await outcome(world, running(), verify=verify)
    assert verdicts(world) == [("cheap", "failed"), ("good", "failed")]


@pytest.mark.parametrize("trouble", [hang(), fail(503, headers={"retry-after": "90"})], ids=["stall", "retries"])
async def test_an_outage_that_runs_into_the_time_limit_is_no_failure(world, trouble):
    world.configure(LADDER % "timeout_ms = 100_000")
    steps = [bash("echo 1"), bash("echo 2")]
    main = delegating(world, spawn("Mend it", verify="false"), lambda _: steps.pop(0) if steps else trouble)
    async with world.editor(command=leaping(world)) as editor:
        turn = await editor.begin_prompt(await editor.new_session("yolo"), "Go")
        await world.provider.wait_for(lambda request: len(request.results) == 2)
        await leap(world, editor)
        await editor.result(turn)
    assert (header(main.results[0])["status"], verdicts(world)) == ("timed_out", [("cheap", "inconclusive")])


async def test_a_model_that_uses_up_the_time_limit_itself_has_failed(world):
    world.configure(LADDER % "timeout_ms = 100_000")
    steps = [bash("echo 1"), call(("Bash", {"command": "touch later; echo awake; sleep 60", "timeout": 600}))]
    main = delegating(world, spawn("Mend it", verify="false"), lambda _: steps.pop(0) if steps else hang())
    async with world.editor(command=leaping(world)) as editor:
        await editor.prompt(await editor.new_session("yolo"), "Go")
    assert (header(main.results[0])["status"], verdicts(world)) == ("timed_out", [("cheap", "failed")])
