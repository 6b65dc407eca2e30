"""`acp-adapter trial`, on a small repository with real commits and scripted models."""

import json
import os
import shlex
import signal
import sys
import venv

import anyio
import pytest

from acp_adapter.messages import Usage
from tests.harness.provider import call, say
from tests.harness.repository import files_in, git, git_state
from tests.harness.sandbox import needs_sandbox, without_sandbox
from tests.harness.world import ADAPTER

pytestmark = pytest.mark.anyio

CHECK = f"{shlex.quote(os.path.realpath(sys.executable))} -S tests/check.py"
TRIAL = ("trial", "--verify", CHECK, "--json")
ANSWER = "def double(x):\n    return x + x  # the answer\n"
DIME = Usage(input=50_000, output=10_000)


@pytest.fixture(autouse=True)
def history(world):
    """Only "Add double" is a fair task. The package is found through an absolute path, as in an editable install."""
    git(world, "init", "-q", "-b", "main")
    world.env["PYTHONPATH"] = str(world.cwd / "src")
    for message, files in {
        "Start": {"src/calc.py": "", "src/keep.py": "", "tests/check.py": "import calc\n"},
        "Add double": {
            "src/calc.py": ANSWER,
            "CHANGES.md": "the answer",
            "tests/check.py": "import calc\nassert calc.double(2) == 4\n",
        },
        "Tidy up": {"src/calc.py": ANSWER + "\n", "tests/check.py": "import calc\nassert calc.double(3) == 6\n"},
        "Only docs": {"README.md": "Hello"},
    }.items():
        for name, content in files.items():
            world.write(name, content)
        git(world, "add", "-A")
        git(world, "commit", "-q", "-m", message)
    world.write("README.md", "Not committed")


def models_run(world, **commands):
    """Each model runs its command once, and then says that it is done."""

    def script(request):
        line = commands[request.model.removesuffix("-model")]
        return say("Done.", usage=DIME) if request.results else call(("Bash", {"command": line}))

    world.provider.script = script


SOLVE = "echo 'double = lambda x: 2 * x' > src/calc.py"


def verdicts(done):
    assert json.loads(done.stdout)["error"] is None
    return [(each["model"], each["verdict"], each["earlier"]) for each in json.loads(done.stdout)["tries"]]


async def test_it_asks_tells_the_models_apart_and_goes_on_after_its_budget(world):
    models_run(world, cheap="echo > tests/check.py", main=SOLVE)  # The cheap one empties the test.
    before = files_in(world.cwd), git_state(world)

    declined = await world.run(*TRIAL)
    assert (declined.returncode, world.provider.requests) == (1, [])
    assert all(words in declined.stderr for words in (CHECK, "cheap, main", "$2.00", "Go on?", "Nothing was run"))

    stopped = await world.run(*TRIAL, "--budget", "0.25", input=b"y\n")
    assert (stopped.returncode, verdicts(stopped)) == (1, [("cheap", "failed", False)])
    assert "without its source change, the check passed" in stopped.stderr
    assert "reached its --budget" in stopped.stderr
    assert {request.model for request in world.provider.requests} == {"cheap-model"}
    assert "Add double" in json.dumps(world.provider.requests[0].body)

    finished = await world.run(*TRIAL, "--yes")
    assert (finished.returncode, verdicts(finished)) == (0, [("cheap", "failed", True), ("main", "passed", False)])
    scores = {
        each["name"]: (each["tries"], each["passes"], each["loses_money"])
        for each in json.loads(finished.stdout)["scores"]
    }
    assert scores == {"cheap": (1, 0, True), "main": (1, 1, False)}
    assert (files_in(world.cwd), git_state(world)) == before
    assert json.loads((await world.run("sessions", "--all", "--json")).stdout)["sessions"] == []


@pytest.mark.parametrize("sandbox", [pytest.param(True, marks=needs_sandbox), False])
async def test_the_answer_is_out_of_reach(world, sandbox):
    if not sandbox:
        without_sandbox(world)
    search = "git log --all -p; git cat-file --batch-all-objects --batch; grep -r . .git/objects/info .git/config *"
    probes = [
        ("Bash", {"command": f"{search}; cat $PYTHONPATH/calc.py"}),
        ("Bash", {"command": f"git -C {world.cwd} log -p"}),
        ("Read", {"path": str(world.cwd / "src/calc.py")}),
        ("Grep", {"pattern": "double", "path": str(world.cwd)}),
        # A link would let the check import the user's own file.
        ("Bash", {"command": 'ln -sf "$HOME/../pro""ject/src/calc.py" src/calc.py'}),
    ]
    if sandbox:  # Without one, a path that is put together as the command runs cannot be stopped.
        probes.insert(1, ("Bash", {"command": 'cd "$HOME/../pro""ject" && git log -p; touch here'}))
    world.provider.script = lambda request: say("Done.") if request.results else call(*probes)
    done = await world.run(*TRIAL, "--yes", "--models", "cheap")
    assert verdicts(done) == [("cheap", "failed", False)]
    assert ("There is no sandbox" in done.stderr) != sandbox
    assert not (world.cwd / "here").exists()
    last = world.provider.requests[-1]
    assert "calc.double(2)" in last.results[0]
    assert "the answer" not in json.dumps(last.body)
    assert "FetchURL" not in last.tools


@needs_sandbox
async def test_in_a_linked_worktree_the_history_and_build_output_are_hidden_and_packages_are_lent(world):
    main_tree, world.cwd = world.cwd, world.home.parent / "linked"
    git(world, "worktree", "add", "-q", "--detach", str(world.cwd), cwd=main_tree)
    world.env["PYTHONPATH"] = str(world.cwd / "src")
    for name, content in {".gitignore": "*/\n!src/\n!tests/", "dist/calc.py": ANSWER, "node_modules/a": "lent"}.items():
        world.write(name, content)
    look = ("Bash", {"command": f"cat node_modules/a dist/calc.py; git --git-dir {main_tree}/.git log -p"})
    write = ("Write", {"path": "src/calc.py", "content": "double = lambda x: 2 * x\n"})
    world.provider.play(call(look, ("Read", {"path": "src/calc.py"}), write), say("Done."))
    assert verdicts(await world.run(*TRIAL, "--yes", "--models", "cheap")) == [("cheap", "passed", False)]
    seen = world.provider.requests[-1].results[0]
    assert seen.startswith("lent")
    assert "the answer" not in seen


async def test_without_a_sandbox_a_check_that_leads_into_the_users_tree_is_not_run(world):
    without_sandbox(world)
    done = await world.run("trial", "--yes", "--verify", "cd ~/../project && touch here")
    assert (done.returncode, (world.cwd / "here").exists()) == (1, False)
    assert "would not test the copy" in done.stderr


async def test_without_a_sandbox_a_change_to_the_users_tree_stops_the_trial_and_loses_nothing(world):
    without_sandbox(world)
    models_run(world, cheap='cd "$HOME/../pro""ject" && rm src/calc.py && echo gone > README.md && touch new')
    with (world.cwd / "progress.txt").open("w") as progress:
        command = [ADAPTER, *TRIAL, "--yes"]
        done = await anyio.run_process(command, env=world.env, cwd=world.cwd, stderr=progress, check=False)
    error = json.loads(done.stdout)["error"]
    assert (done.returncode, {request.model for request in world.provider.requests}) == (1, {"cheap-model"})
    assert all(words in error for words in ("while cheap worked", "README.md", "src/calc.py", "new"))
    assert "progress.txt" not in error
    [kept] = world.home.glob("before-trial-*")
    assert str(kept) in error
    assert [(kept / name).read_text() for name in ("README.md", "src/calc.py")] == ["Not committed", ANSWER + "\n"]


def install_editable(world, prefix):
    """Its `check` program clears the environment, as the tests of a command often do."""
    venv.create(prefix, symlinks=True)
    [site] = prefix.glob("lib/python*/site-packages")
    (site / "calc.pth").write_text(f"{world.cwd / 'src'}\n")
    (site / "runner.py").write_text("import os, sys\nos.execve(sys.executable, [sys.executable, 'tests/check.py'], {})")
    (prefix / "bin/check").write_text(f"#!{prefix}/bin/python\nimport runner")
    (prefix / "bin/check").chmod(0o755)
    world.write(".git/info/exclude", ".venv\n")
    del world.env["PYTHONPATH"]
    without_sandbox(world)


@pytest.mark.parametrize(("folder", "check"), [("project/.venv", ".venv/bin/check"), ("elsewhere", "check")])
async def test_without_a_sandbox_an_editable_install_leads_to_the_copy(world, folder, check):
    install_editable(world, prefix := world.cwd.parent / folder)
    if check == "check":
        world.env["PATH"] = f"{prefix}/bin:{world.env['PATH']}"
    models_run(world, cheap=f"echo 'double = abs' > src/calc.py; {check}", main=SOLVE)
    before = files_in(world.cwd)
    done = await world.run("trial", "--yes", "--json", "--verify", check)
    assert verdicts(done) == [("cheap", "failed", False), ("main", "passed", False)]
    assert (files_in(world.cwd), [*prefix.rglob("__pycache__")]) == (before, [])


async def test_without_a_sandbox_a_python_that_would_import_the_users_tree_is_not_run(world):
    install_editable(world, prefix := world.root / "elsewhere")
    done = await world.run("trial", "--yes", "--verify", f"{prefix}/bin/check")
    assert (done.returncode, [*world.cwd.rglob("__pycache__")]) == (1, [])
    assert "would not test the copy" in done.stderr


@pytest.mark.parametrize("budget", [0.01, 0.9])
async def test_no_answer_is_long_enough_to_pass_the_budget_and_one_that_it_cuts_is_no_failure(world, budget):
    def endless(request):
        limit = request.body.get("max_tokens") or request.body["max_completion_tokens"]
        return say("And so on", usage=Usage(input=len(json.dumps(request.body)) // 3, output=limit), stop="max_tokens")

    world.provider.script = endless
    result = json.loads((await world.run(*TRIAL, "--yes", "--models", "primary", "--budget", str(budget))).stdout)
    assert (result["status"], result["scores"], len(world.provider.requests)) == ("over_budget", [], budget > 0.5)
    assert result["cost_usd"] <= budget


async def test_an_interrupt_ends_it_cleanly_and_judges_nobody(world):
    (temporary := world.root / "tmp").mkdir()
    models_run(world, cheap="sleep 600")
    command, env = [ADAPTER, *TRIAL, "--yes"], world.env | {"TMPDIR": str(temporary)}
    async with await anyio.open_process(command, env=env, cwd=world.cwd) as process:
        printed = b""
        while b"sleep 600" not in printed:
            printed += await process.stderr.receive()
        process.send_signal(signal.SIGINT)
        result = json.loads(b"".join([chunk async for chunk in process.stdout]))
    assert (process.returncode, result["status"], result["scores"]) == (130, "cancelled", [])
    assert [*temporary.glob("acp-adapter-trial-*"), *world.home.glob("*trial-*")] == []


@pytest.mark.parametrize(
    ("options", "error"),
    [
        (("--verify", "true"), "No commit has a check that passes with its source change and fails without it"),
        (("--verify", "no-such-program"), "could not start"),
        (("--models", "chaep"), '--models: "chaep" is not a model'),
        (("--models", "fake:unpriced"), "has no known price"),
    ],
)
async def test_a_trial_that_can_show_nothing_calls_no_model(world, options, error):
    done = await world.run(*TRIAL, "--yes", *options)
    assert (done.returncode, world.provider.requests) == (1, [])
    assert error in json.loads(done.stdout)["error"]
