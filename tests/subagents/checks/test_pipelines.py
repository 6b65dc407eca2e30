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
        ("set -e; tests 0 | head", 0),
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
        ("sh -c 'false | cat'", 1),
        ("sh <<'END'\nfalse | cat\nEND", 1),
        ("A=7; true && bash -e <<END\n  seq 100000 | head -1\n(exit $A) | cat\nEND", 7),
        ("bash <<-END\n\tseq 100000 | head -1\n\tEND", 0),
        ("bash -c 'false | cat'", 1),
        ("sh -c 'seq 100000 | head -1'", 0),
        ("sh -c '! seq 100000 | grep -q 5'", 1),
        ("A=1 timeout 60 env B=2 /bin/sh -eu -c 'false | cat; true'", 1),
        ("bash --norc -o errexit -c -- 'false | cat; true' | tail -1", 1),
        ("echo 3 | xargs sh -c '(exit $1) | cat' name", 123),
        (r"""N=4; sh -c "M=1; (exit \$((M + $N))) | cat; exit \"\$?\"" """, 5),
        (r"""A="it's"; sh -c "echo \"$A $(echo b | cat)\" | grep -qx \"it's b\"" """, 0),
        (r"""sh -c 'bash -c '"'"'(exit 6) | cat'\'""", 6),
        ("""line='false | cat'; sh -c "$line" """, 1),
        (r"bash -c $'true\nfalse | cat'", 1),
        ("""test "$(echo sh -c 'a | b')" = 'sh -c a | b'""", 0),
    ],
)
def test_the_exit_code_is_that_of_the_commands_that_matter(line, code):
    done = subprocess.run(["bash", "-c", TESTS + strict_pipelines(line)], capture_output=True, text=True)
    assert done.returncode == code, done.stderr


def test_a_script_in_a_file_keeps_its_own_semantics(tmp_path):
    (tmp_path / "check").write_text("false | cat\n")
    line = strict_pipelines("bash check | cat && sh -c 'bash check | cat' && sh check -c 'a | b'")
    assert subprocess.run(["bash", "-c", line], cwd=tmp_path).returncode == 0
