"""Which of a commit's files a trial takes for tests, and which for source."""

from acp_adapter.trial.commits import Roles


def test_files_are_told_apart_in_the_usual_layouts():
    roles = Roles({"scripts/ci.sh"})
    tests = "tests/a/data.json pkg/a_test.go src/a.test.tsx test_a.py conftest.py src/test/java/A.java A.Tests/B.cs"
    assert all(map(roles.is_test, [*tests.split(), "spec/a_spec.rb", "ATest.kt", "scripts/ci.sh"]))
    assert all(map(roles.is_source, ["src/latest.py", "contest/a.rs", "a/attest.go", "lib/a.mjs"]))
    assert not any(map(roles.is_source, ["README.md", "pyproject.toml", "jest.config.js", "Makefile", "a_test.go"]))
