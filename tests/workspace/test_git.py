"""Our git calls run nothing that a repository names, and search works with a git that lacks PCRE."""

import re
import subprocess

import pytest

from acp_adapter.errors import Failure
from acp_adapter.workspace.git.command import Git, GitFailed
from acp_adapter.workspace.posix_regex import posix_options

AUTHOR = {f"GIT_{role}_{field}": "t@example.com" for role in ("AUTHOR", "COMMITTER") for field in ("NAME", "EMAIL")}


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)


def git(folder, *arguments):
    return subprocess.run(["git", *arguments], cwd=folder, capture_output=True, text=True, check=False).stdout


async def test_no_program_of_the_repository_runs(tmp_path):
    repository, ran = tmp_path / "repository", tmp_path / "ran"
    git(tmp_path, "init", repository)
    for hook in ("post-checkout", "post-index-change", "reference-transaction", "pre-commit"):
        program = repository / ".git/hooks" / hook
        program.write_text(f"#!/bin/sh\necho $0 >> {ran}\n")
        program.chmod(0o755)
    for key in (
        "core.fsmonitor",
        "core.pager",
        "filter.a=b.c.clean",
        "filter.a=b.c.smudge",
        "filter.p.process",
        "diff.d.textconv",
    ):
        git(repository, "config", key, program)
    git(repository, "config", "filter.p.required", "true")
    (repository / ".gitattributes").write_text("one filter=a=b.c diff=d\ntwo filter=p\n")
    (repository / "one").write_text("1\n")
    (repository / "two").write_text("2\n")

    safe = (await Git.open(repository)).with_env(**AUTHOR)
    await safe.run("add", "-A")
    await safe.run("commit", "-m", "first")
    await safe.run("worktree", "add", "--detach", str(tmp_path / "copy"))
    assert b"+1" in (await safe.run("show")).stdout
    assert (tmp_path / "copy/one").read_text() == "1\n"
    assert not ran.exists()

    git(repository, "status")
    assert ran.exists(), "plain git should have run them"


async def test_stdin_errors_and_an_inherited_git_directory(tmp_path, monkeypatch):
    git(tmp_path, "init")
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "elsewhere"))
    safe, data = await Git.open(tmp_path), b"\xff\n" * 1_000_000
    name = (await safe.run("hash-object", "-w", "--stdin", stdin=data)).stdout.decode().strip()
    assert (await safe.run("cat-file", "blob", name)).stdout == data
    with pytest.raises(GitFailed, match=r"cat-file failed.*nothing"):
        await safe.run("cat-file", "blob", "nothing", stdin=data)


LINES = ["def foo(x):", "food = 12", "a-b ] ^", "FOO\tbar", "x[0] < y", "back\\slash", "a.b"]


@pytest.mark.parametrize(
    "regex",
    [
        r"\bfoo\b",
        r"\d+$",
        r"(?i)^foo\s",
        r"(?:def|food)\s+\S",
        r"f.*?\(",
        r"^[\w-]+ \]",
        r"[\]\[]0",
        r"^[^\d\s]+$",
        r"\W\w\W",
        r"[\\^]",
        r"\] \<",
        r"^[a-z.]{3}$",
    ],
)
def test_posix_regexes_find_the_same_lines(tmp_path, regex):
    (tmp_path / "lines").write_text("\n".join(LINES) + "\n")
    expected = [line for line in LINES if re.search(regex, line)]
    assert expected
    assert git(tmp_path, "grep", "--no-index", "-h", *posix_options(regex)).splitlines() == expected


@pytest.mark.parametrize("regex", ["a(?=b)", r"\x41", r"[\D]", "a(?i)b"])
def test_what_posix_cannot_say_is_refused(regex):
    with pytest.raises(Failure, match="no Perl regexes"):
        posix_options(regex)
