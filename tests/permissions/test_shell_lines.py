"""Our reading of a shell line, held against what bash does with it."""

import random
import re
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acp_adapter.permissions.shell_line import plain_commands, possible_commands

# With nothing else on the PATH, these two only record how they were called.
RECORDER = '#!/bin/sh\nline=${0##*/}\nfor word; do line="$line\x1f$word"; done\nprintf "%s\x1e" "$line" >> "$CALLS"\n'
PIECES = [
    *["ok", "ok ", "ok a", "other", " other", " ", " ", "a"] * 3,
    *[";", "&&", "||", "|", "|&", "&", "\n", "\r", "\t", "\v", "\xa0", "#", " #", "!", "=", "A=1 ", "-", "2", "é"],
    *["'", '"', "\\", "\\\n", " \\\n", "''", '""', "'; other'", '"; other"', "\\;", '"\\""', "`", "$(", "(", ")", "<("],
    *[">", "<", ">f", " 2>&1", ">&2", " >/dev/null ", "<<E\n", "\nE\n", "<<<", "{ ", " }", "time "],
]


@pytest.fixture
def bash(tmp_path):
    programs, folder, calls = tmp_path / "bin", tmp_path / "work", tmp_path / "calls"
    programs.mkdir()
    folder.mkdir()
    for name in ("ok", "other"):
        (programs / name).write_text(RECORDER)
        (programs / name).chmod(0o755)

    def run(line):
        calls.write_text("")
        environment = {"PATH": str(programs), "CALLS": str(calls)}
        command = [shutil.which("bash"), "-c", "--", line]
        subprocess.run(command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=10)
        made = [path.unlink() for path in folder.iterdir()]
        return [tuple(call.split("\x1f")) for call in calls.read_bytes().decode().split("\x1e")[:-1]], len(made)

    return run


def lines(seed, count):
    chance = random.Random(seed)
    made = ("ok" + "".join(chance.choices(PIECES, k=chance.randint(1, 7))) for _ in range(count))
    return [line for line in made if not re.search(r"\(\s*\)", line)]  # a function could call itself for ever


def test_a_plain_line_runs_nothing_but_the_commands_we_saw(bash):
    plain = {line: commands for line in lines(1, 3000) if (commands := plain_commands(line))}
    assert len(plain) > 500
    for line, commands in plain.items():
        ran, files = bash(line)
        assert (set(ran) - set(commands), files) == (set(), 0), repr(line)


def test_every_command_that_runs_is_among_the_possible_ones(bash):
    hits = 0
    for line in [line for line in lines(2, 8000) if "other" in line]:
        if any(call[0] == "other" for call in bash(line)[0]):
            hits += 1
            assert any(text.split(" ")[0] == "other" for text in possible_commands(line)[0]), repr(line)
    assert hits > 50


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.sampled_from([*PIECES, "$", "${", "[[", "((", "\0"]) | st.text(max_size=3)).map("".join))
def test_any_text_gets_an_answer(line):
    assert all(plain_commands(line) or [True])
    assert all(isinstance(text, str) for text in possible_commands(line)[0])


@pytest.mark.parametrize("piece", ["$(", "'", "(", "a | ", "<<E ", "\\", "`", "1", "> ", " "])
def test_a_huge_line_is_not_plain_and_hides_nothing(piece):
    line = piece * 100_000 + "\nother x"
    assert plain_commands(line) is None
    assert "other x" in possible_commands(line)[0]


@pytest.mark.parametrize(
    ("line", "commands"),
    [
        ("git commit -m 'a; b' && git log -1", [("git", "commit", "-m", "a; b"), ("git", "log", "-1")]),
        ('pytest -k "a or b" 2>&1 | tail -20', [("pytest", "-k", "a or b"), ("tail", "-20")]),
        ("cd web\nnpm test >/dev/null # quietly", [("cd", "web"), ("npm", "test")]),
        ("ruff check \\\n  --fix src/*.py", [("ruff", "check", "--fix", "src/*.py")]),
        ('git commit -m "one\n\ntwo"', [("git", "commit", "-m", "one\n\ntwo")]),
    ],
)
def test_everyday_lines_are_plain(line, commands):
    assert plain_commands(line) == commands
