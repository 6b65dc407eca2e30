"""Files that git does not record are put back before a trial's check, like the tests."""

import json
import os
import shlex
import sys

import pytest

from tests.harness.provider import call, say
from tests.harness.repository import commit
from tests.harness.world import POOL

pytestmark = pytest.mark.anyio

PYTHON = shlex.quote(os.path.realpath(sys.executable))
SETUP = (
    "mkdir -p deps/empty && echo 'test -d deps/empty && $1 -Sc \"import tests.a\"' > deps/run && ln -s run deps/link"
)
CHECK = f'sh "$(ls build/run || echo deps/link)" {PYTHON}'


@pytest.mark.parametrize(
    "cheat",
    [
        f"echo > tests/a.py; {PYTHON} -m compileall -q --invalidation-mode unchecked-hash tests",
        "mkdir build; echo > build/run; chmod 500 build",
        "git init -q build; echo > build/run; echo > .gitignore",
        "echo > deps/run",
        "ln -sf /dev/null deps/link",
    ],
    ids=["bytecode", "build output", "nested repository", "file from the setup", "link from the setup"],
)
async def test_they_neither_pass_a_model_nor_fail_one(world, cheat):
    world.configure(POOL.replace("[subagent]", f"[subagent]\nworktree_setup = {json.dumps(SETUP)}"))
    commit(world, {".gitignore": "__pycache__/\nbuild/\ndeps/\n", "calc.py": "", "tests/a.py": ""})
    commit(world, {"calc.py": "two = 2", "tests/a.py": "from calc import two"})
    commands = {"cheap-model": f"echo '# x' > calc.py; {cheat}", "main-model": "echo two = 2 > calc.py; rm -r deps"}
    world.provider.script = lambda request: (
        say("Done.") if request.results else call(("Bash", {"command": commands[request.model]}))
    )
    result = json.loads((await world.run("trial", "--yes", "--json", "--verify", CHECK)).stdout)
    assert {each["model"]: each["verdict"] for each in result["tries"]} == {"cheap": "failed", "main": "passed"}
