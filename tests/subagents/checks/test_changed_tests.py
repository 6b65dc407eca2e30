"""A pass is flagged when the subagent changed the check's script or its runner's config."""

import pytest

from acp_adapter.subagents.authorship import Changes
from acp_adapter.subagents.checks.definition import changed_tests
from tests.harness.delegation import header, spawn
from tests.harness.repository import commit
from tests.harness.worktrees import delegate, running


@pytest.mark.anyio
@pytest.mark.parametrize("options", [{}, {"isolation": "worktree"}])
async def test_a_gutted_script_and_a_new_config_are_named(world, options):
    commit(world, {"check.sh": "exit 1\n", "a": "old\n"})
    child = running("echo true > check.sh; echo new > a; echo [pytest] > pytest.ini")
    result = await delegate(world, child, spawn("Work", verify="sh check.sh && grep new a", **options))
    assert header(result)["changed_tests"].startswith("check.sh, pytest.ini (")


@pytest.mark.parametrize(
    ("line", "name", "named"),
    [
        ("python check.py", "check.py", True),
        ("./scripts/test -q", "scripts/test", True),
        ("CI=a/b timeout 60 uv run --with x .venv/bin/python3 -W error check.py", "check.py", True),
        ("cd sub && bash 'my check.sh' | tail", "sub/my check.sh", True),
        ("sh -c 'true && python check.py'", "check.py", True),
        ("python -m tools.check", "tools/check.py", True),
        ("make check", "Makefile", True),
        ("npx jest", "web/jest.config.ts", True),
        ("python -m mypy a.py", "a.py", False),
        ("python check.py a.py", "a.py", False),
        ("ruff check ./a.py", "a.py", False),
    ],
)
def test_a_file_that_the_line_runs_is_named_and_one_that_it_reads_is_not(tmp_path, line, name, named):
    paths = [str(tmp_path / name)]
    assert changed_tests(Changes(paths, existing=paths), line, tmp_path) == (paths if named else [])


@pytest.mark.parametrize(("text", "named"), [("[project]\n", False), ("[tool.pytest.ini_options]\n", True)])
def test_a_shared_config_is_named_if_it_configures_pytest(tmp_path, text, named):
    (path := tmp_path / "pyproject.toml").write_text(text)
    assert bool(changed_tests(Changes([str(path)]), "pytest", tmp_path)) == named
