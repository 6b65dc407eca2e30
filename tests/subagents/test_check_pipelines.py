"""A pipe in a check hides no failure, and breaks no pass."""

import subprocess

import pytest

from acp_adapter.subagents.checks.pipelines import strict_pipelines

# Like pytest, it writes more than a pipe holds, and a broken pipe changes its exit code.
TESTS = "tests() { seq 100000 || return 120; return $1; }\n"


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("tests 1 | tail -5", 1),
        ("tests 0 | tail -5", 0),
        ("no-such-program | tail -5", 127),
        ("tests 0 | head", 0),
        ("tests 1 | head", 1),
        ("true && tests 0 2>&1 | head -1 | cat > /dev/null && true", 0),
        ("true && tests 3 2>&1 | head -1 | cat > /dev/null && true", 3),
        ("(cd / && tests 1 |& tee /dev/null)", 1),
        ("tests 0 | grep -q 5", 0),
        ("tests 1 | grep -q 5", 1),
        ("out=$(tests 1 | tail -1) && echo $out", 1),
        ("tests 1 | tail -1; exit ${PIPESTATUS[0]}", 1),
        ("tests 1 | tail -1 || true", 0),
        ("yes | head -1", 0),
        ("! tests 1 | grep -q 5", 1),
        ("true && ! tests 1 2>&1 | cat | grep -q 5", 1),
        ("! tests 0 | grep -q ERROR", 0),
        ("if tests 1 | grep -q 5; then exit 4; fi", 4),
        ("if tests 1 | tail -1; then true; else exit 4; fi", 4),
        ("grep old /dev/null | wc -l | grep -qw 0", 0),
        ("test 'é|b' = \"é|b\" && [[ a =~ a|b ]] && case b in a|b) tests 0 | head;; esac", 0),
        ("cat <<END | grep -qx 'a | b'\na | b\nEND", 0),
        ("tests 0 |\n head # a | b", 0),
        ("tests 0 | # why\n head", 0),
        ("seq 3 | while read n; do echo $n | grep -qv 3 || exit 5; done", 5),
    ],
)
def test_the_exit_code_is_that_of_the_commands_that_matter(line, code):
    done = subprocess.run(["bash", "-c", TESTS + strict_pipelines(line)], capture_output=True, text=True)
    assert done.returncode == code, done.stderr
