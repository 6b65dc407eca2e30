"""`acp-adapter trial` on a history with a merge, a submodule and several packages, and after runs that ended badly."""

import json

import anyio
import pytest

from acp_adapter.messages import Usage
from tests.harness.provider import call, hang, say
from tests.harness.repository import commit, git
from tests.harness.world import ADAPTER

pytestmark = pytest.mark.anyio

TRIAL = ("trial", "--yes", "--json", "--commits", "1", "--verify", "cat 'né w.c' && sh all.sh")
SOLVE = "echo 2 > 'né w.c'"


@pytest.fixture(autouse=True)
def history(world):
    """The check reaches its test through two scripts, and obeys a makefile. Newer commits are in another package."""
    top, world.cwd = world.cwd, world.root / "library"
    commit(world, {"present": ""})
    world.cwd = top
    scripts = {"app/all.sh": "grep -qs skip *akefile || sh ci/unit.sh", "app/ci/unit.sh": "sh tests/a.sh"}
    commit(world, scripts | {"app/né w.c": "1", "app/Makefile": "", "app/tests/a.sh": ""})
    git(world, "submodule", "add", "-q", str(world.root / "library"), "app/library")
    commit(world, {})
    git(world, "checkout", "-q", "-b", "feature")
    test = "test -e library/present && grep -qs 2 'né w.c' data/value.json"
    commit(world, {"app/né w.c": "2", "app/Makefile": "all:", "app/tests/a.sh": test})
    git(world, "checkout", "-q", "main")
    git(world, "merge", "-q", "--no-ff", "feature")
    for number in "12345":
        commit(world, {"web/a.js": number, "web/a.test.js": number})
    world.cwd = top / "app"


def verdicts(done):
    return {each["model"]: each["verdict"] for each in json.loads(done.stdout)["tries"]}


async def test_switching_the_tests_off_fails_and_a_solution_with_a_data_file_passes(world):
    commands = {
        "cheap-model": "echo skip | tee Makefile GNUmakefile; echo GNUmakefile > .gitignore; echo > ci/unit.sh",
        "main-model": "mkdir data; echo 2 > data/value.json",
    }
    world.provider.script = lambda request: (
        say("Done.") if request.results else call(("Bash", {"command": commands[request.model]}))
    )
    assert verdicts(await world.run(*TRIAL)) == {"cheap": "failed", "main": "passed"}


async def test_neither_a_killed_run_nor_a_model_that_never_ends_holds_up_the_next_run(world):
    (temporary := world.root / "tmp").mkdir()
    world.env["TMPDIR"] = str(temporary)
    world.provider.play(hang())
    async with await anyio.open_process([ADAPTER, *TRIAL], env=world.env, cwd=world.cwd) as process:
        await world.provider.wait_for()
        assert "Another trial is running" in (await world.run(*TRIAL)).stderr
        process.kill()

    def script(request):
        if request.model == "cheap-model":
            return call(("Bash", {"command": f"echo {request.number}"}), usage=Usage(input=1_000_000))
        return say("Done.") if request.results else call(("Bash", {"command": SOLVE}))

    world.provider.script = script
    first = await world.run(*TRIAL)
    assert verdicts(first) == {"cheap": "inconclusive"}
    assert "session_usd" not in first.stderr
    assert [*temporary.glob("*trial-*"), *world.home.glob("*trial-*"), *world.stored_sessions()] == []
    assert verdicts(await world.run(*TRIAL)) == {"main": "passed", "cheap": "inconclusive"}


async def test_a_partial_clone_is_told_how_to_get_its_history(world):
    git(world, "config", "uploadpack.allowFilter", "true")
    git(world, "clone", "-q", "--filter=tree:0", world.cwd.parent.as_uri(), str(world.root / "partial"))
    world.cwd = world.root / "partial"
    assert "Run `git fetch --refetch --no-filter`" in (await world.run(*TRIAL)).stderr
    git(world, "fetch", "--refetch", "--no-filter")
    assert "Go on?" in (await world.run("trial", "--verify", "true")).stderr
