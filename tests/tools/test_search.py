"""Glob and Grep."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.harness.editor_workspace import odd_names, workbench


@pytest.fixture
async def bench(world):
    async with workbench(world, mode="default") as bench:
        yield bench


def git(world, *arguments):
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.com", "-c", "protocol.file.allow=always"]
    subprocess.run(["git", *identity, *arguments], cwd=world.cwd, env=world.env, check=True, capture_output=True)


def plant(world, *names):
    for name in names:
        world.write(name, "needle\n")


async def found(bench, glob="*.py", **arguments):
    """The files that Glob lists, which must be those in which Grep finds the needle."""
    await bench.do(("Glob", {"pattern": glob, **arguments}), ("Grep", {"pattern": "needle", "glob": glob, **arguments}))
    listed, matched = bench.results
    assert sorted(matched.replace(":1:needle", "").split("\n")) == sorted(listed.split("\n"))
    return [] if listed.startswith("No matches") else listed.split("\n")


@pytest.mark.parametrize("repository", [True, False])
async def test_ignore_files_are_honoured_unless_the_path_is_asked_for(world, bench, repository):
    plant(world, "a.py", ".hidden/b.py", "src/c.py", "src/c.gen.py", "src/skip.py", "build/d.py", ".venv/lib/e.py")
    world.write(".gitignore", "build/\n*.gen.py\n.venv\n")
    world.write("src/.gitignore", "skip.py\n")
    world.write(".venv/.gitignore", "*\n")
    if repository:
        git(world, "init")
        plant(world, "deleted.py", "excluded.py")
        git(world, "add", "a.py", "deleted.py")
        (world.cwd / "deleted.py").unlink()
        world.write(".git/info/exclude", "excluded.py\n")
    assert await found(bench) == [".hidden/b.py", "a.py", "src/c.py"]
    assert await found(bench, path="src") == ["src/c.py"]
    assert await found(bench, path="build") == await found(bench, "build/*.py") == ["build/d.py"]
    assert await found(bench, path=".venv") == [".venv/lib/e.py"]
    assert await bench.do(("Grep", {"pattern": "needle", "path": "src/skip.py"})) == "src/skip.py:1:needle"


async def test_nested_repositories_and_submodules(world, bench):
    plant(world, "top.py", "libs/nested/src/a.py", "libs/nested/skip.py", "libs/nested/inner/b.py", "../origin/c.py")
    world.write("libs/nested/.gitignore", "skip.py\n")
    for folder in (".", "libs/nested", "libs/nested/inner", "../origin"):
        git(world, "init", folder)
    git(world, "-C", "../origin", "add", ".")
    git(world, "-C", "../origin", "commit", "-m", "first")
    git(world, "submodule", "add", str(world.root / "origin"), "module")
    assert await found(bench) == ["libs/nested/inner/b.py", "libs/nested/src/a.py", "module/c.py", "top.py"]
    assert await found(bench, "*/*.py") == await found(bench, path="module") == ["module/c.py"]
    assert await found(bench, "**/nested/src/*") == await found(bench, "l*/*/src/*") == ["libs/nested/src/a.py"]
    assert await found(bench, "{module,libs/nested/src}/*.py") == ["libs/nested/src/a.py", "module/c.py"]


async def test_globs(world, bench):
    plant(world, "a.ts", "src/b.tsx", "src/deep/c.ts", "src/d.js", "app/[id]/page.ts")
    assert await found(bench, "src/**/*.{ts,tsx}") == ["src/b.tsx", "src/deep/c.ts"]
    assert await found(bench, "./*.ts") == ["a.ts"]
    assert await found(bench, "app/[id]/*") == await found(bench, "app/") == ["app/[id]/page.ts"]
    assert await found(bench, f"{world.cwd}/src/?.js") == ["src/d.js"]
    assert await found(bench, "*.rs") == []
    assert await found(bench, "*.tsx, *.js") == ["src/b.tsx", "src/d.js"]
    assert await found(bench, "~/../project/src/*.js") == [f"{world.root}/home/../project/src/d.js"]
    assert "cannot exclude" in await bench.do(("Glob", {"pattern": "!*.ts"}))
    assert "alternatives" in await bench.do(("Glob", {"pattern": "{a,b}" * 30}))
    assert "no folder" in await bench.do(("Glob", {"pattern": "*", "path": "missing"}))


@pytest.mark.parametrize("pcre", [True, False])
async def test_regexes_as_models_write_them(world, pcre):
    if not pcre:
        refusal = "echo 'fatal: cannot use Perl-compatible regexes when not compiled with USE_LIBPCRE' >&2; exit 128"
        script = f'#!/bin/sh\ncase " $* " in *" -P "*) {refusal};; esac\nexec {shutil.which("git")} "$@"\n'
        world.write("../bin/git", script).chmod(0o755)
        world.env["PATH"] = f"{world.root}/bin:{world.env['PATH']}"
    world.write("a", "\ufeffdef foo(x):\r\nfood = 12\n--flag École\n")
    expected = {r"\bfoo\b": 1, r"^def.*[$:]$": 1, r"=\s\d+$": 2, r"nothing|(?:food)": 2, "--flag": 3, "(?i)école": 3}
    async with workbench(world) as bench:
        await bench.do(*(("Grep", {"pattern": pattern}) for pattern in [*expected, "foo("]))
    lines = ["def foo(x):", "food = 12", "--flag École"]
    assert bench.results[:-1] == [f"a:{number}:{lines[number - 1]}" for number in expected.values()]
    assert "The search failed" in bench.results[-1]


async def test_odd_names_and_contents(world, bench):
    names = odd_names(world.cwd)
    assert await bench.do(("Glob", {"pattern": "*.txt"})) == "\n".join(sorted(names))
    assert await bench.do(("Grep", {"pattern": "needle"})) == "\n".join(f"{name}:1:needle" for name in sorted(names))
    await bench.do(*(("Grep", {"pattern": "needle", "path": name}) for name in names))
    assert bench.results == [f"{name}:1:needle" for name in names]

    world.write("odd/binary", b"\0needle")
    world.write("odd/latin", b"\xe9 needle\n")
    world.write("odd/minified", b"needle" + b"x" * 5_000_000 + b"\nneedle\n")
    os.mkfifo(world.cwd / "odd/pipe")
    assert (await bench.do(("Grep", {"pattern": "needle", "path": "odd"}))).split("\n") == [
        "odd/latin:1:\ufffd needle",
        f"odd/minified:1:needle{'x' * 294}…",
        "odd/minified:2:needle",
    ]


@pytest.mark.skipif(sys.platform == "darwin", reason="its file systems take only UTF-8 names")
async def test_a_name_that_is_not_utf8(world, bench):
    plant(world, os.fsdecode(b"caf\xe9.py"))
    assert await found(bench) == ["caf\ufffd.py"]


async def test_many_results_are_cut(world, bench):
    plant(world, *(f"{number}.py" for number in range(600)))
    await bench.do(("Glob", {"pattern": "*"}), ("Grep", {"pattern": "."}))
    for result in bench.results:
        assert result.count("\n") == 500
        assert "There are more" in result


async def test_no_secret_is_printed_and_no_link_is_followed(world, bench):
    plant(world, "a", ".env", "keys/id_rsa", "../outside/b")
    (world.cwd / "folder").symlink_to(world.root / "outside")
    (world.cwd / "file").symlink_to(world.root / "outside/b")
    assert await bench.do(("Grep", {"pattern": "needle"})) == "a:1:needle"
    for arguments in ({"path": ".env"}, {"path": "folder"}, {"glob": "folder/*"}, {"glob": "../outside/*"}):
        assert await bench.decision("Grep", pattern="needle", **arguments) == "asks"
    assert "No matches" in await bench.do(("Grep", {"pattern": "needle", "glob": "{folder,x}/b"}))
    assert "No matches" in await bench.do(("Glob", {"pattern": "{folder,folder}/*"}))
    assert "cannot leave" in await bench.do(("Glob", {"pattern": "{..,x}/outside/*"}))
    assert await bench.do(("Grep", {"pattern": "needle", "path": ".env"}), answer="allow_once") == ".env:1:needle"


async def test_the_repository_s_configuration_is_not_read(world, bench):
    plant(world, "a.py")
    git(world, "init")
    git(world, "config", "core.fsmonitor", f"touch {world.root}/ran")
    git(world, "config", "core.worktree", str(world.root / "home"))
    assert await found(bench) == ["a.py"]
    assert not (world.root / "ran").exists()


async def test_text_is_searched_whatever_its_git_attributes(world, bench):
    plant(world, "yarn.lock", "app.pbxproj")
    world.write(".gitattributes", "*.lock -diff\n*.pbxproj binary\n")
    assert await found(bench, "*.{lock,pbxproj}") == ["app.pbxproj", "yarn.lock"]


async def test_a_search_that_could_never_match_says_why(world, bench):
    world.write("wide", "needle".encode("utf-16"))
    world.write("binary", b"\0needle")
    world.write("text", "one\ntwo\n")
    assert "is UTF-16" in await bench.do(("Grep", {"pattern": "needle", "path": "wide"}))
    assert "is a binary file" in await bench.do(("Grep", {"pattern": "needle", "path": "binary"}))
    assert "within one line" in await bench.do(("Grep", {"pattern": r"one\ntwo"}))
    assert await bench.do(("Grep", {"pattern": r"o[^\n]e"})) == "text:1:one"


@pytest.mark.parametrize("place", ["../.gitignore", "../.git/info/exclude"])
async def test_a_workspace_that_an_outer_repository_ignores_keeps_its_own_ignore_files(world, bench, place):
    git(world, "init", "..")
    world.write(place, "*\n")
    world.write(".gitignore", "build\n")
    plant(world, "a.py", "build/b.py")
    assert await found(bench) == ["a.py"]
