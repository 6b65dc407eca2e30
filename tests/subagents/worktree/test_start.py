"""What a worktree starts from, in all kinds of repositories."""

import os
import shutil

import anyio
import pytest

from tests.harness.delegation import header
from tests.harness.provider import fail
from tests.harness.repository import before_each_git, commit, files_in, git, git_state, worktrees
from tests.harness.worktrees import (
    delegate,
    running,
)
from tests.harness.world import POOL


async def test_filtered_files_arrive_as_they_are_and_no_program_of_the_repository_runs(world):
    git(world, "init", "-q")
    git(world, "config", "filter.store.clean", "echo pointer")
    commit(world, {".gitattributes": "*.dat filter=store\n", "a.dat": "real\n", "b.dat": "other\n"})
    for name in ("a.dat", "b.dat"):
        os.utime(world.cwd / name, (1, 1))
    git(world, "add", "-A")
    trap = world.root / "trap"
    trap.write_text(f"#!/bin/sh\necho $0 $@ >> {world.root}/ran\ncat\n")
    trap.chmod(0o755)
    for key in ("filter.store.clean", "filter.store.smudge", "core.fsmonitor"):
        git(world, "config", key, str(trap))
    (world.cwd / ".git/hooks").mkdir(exist_ok=True)
    for hook in ("post-checkout", "post-index-change", "reference-transaction"):
        shutil.copy(trap, world.cwd / ".git/hooks" / hook)

    result = await delegate(world, running("cat b.dat >> a.dat"))

    assert header(result)["files_changed"] == "a.dat"
    assert (world.cwd / "a.dat").read_text() == "real\nother\n"
    assert not (world.root / "ran").exists()


async def test_an_edit_that_keeps_size_and_time_is_seen(world):
    """Git reads such a file again only if it is no older than the index."""
    commit(world, {"a.txt": "old\n"})
    git(world, "config", "core.trustctime", "false")  # a test cannot set that time
    path = world.cwd / "a.txt"
    os.utime(path, (1000, 1000))
    git(world, "add", "a.txt")
    path.write_text("new\n")
    for same_second in (path, world.cwd / ".git/index"):
        os.utime(same_second, (1000, 1000))
    assert (await delegate(world, running("cat a.txt"))).endswith("new")


@pytest.mark.parametrize(("deaths", "words"), [(2, "\n\nours"), (9, "exit code -9). If a program keeps rewriting")])
async def test_git_dying_of_a_file_that_is_being_saved_gets_more_tries(world, deaths, words):
    commit(world, {"a.txt": "old\n"})
    world.write("a.txt", "ours\n")
    die = f'echo >> "$0.count"; [ $(wc -l < "$0.count") -le {deaths} ] && kill -9 $$'
    before_each_git(world, f'case "$*" in *update-index*) {die};; esac')
    assert words in await delegate(world, running("cat a.txt"))
    assert worktrees(world) == []


async def test_what_the_setup_makes_is_there_but_does_not_land(world):
    commit(world, {"a.txt": "old\n"})
    world.configure(POOL + 'worktree_setup = "echo supplied > tools"\n')
    await delegate(world, running("cat tools > a.txt"))
    assert files_in(world.cwd) == {"a.txt": (b"supplied\n", False)}


@pytest.mark.parametrize("setup", ["touch half; echo no network; exit 3", "true"])
async def test_a_failure_before_any_change_leaves_no_worktree(world, setup):
    commit(world, {"a.txt": "old\n"})
    world.configure(POOL + f'worktree_setup = "{setup}"\n')
    result = await delegate(world, lambda _: fail(401, "no network"))
    assert "no network" in result
    assert ("worktree" not in header(result), worktrees(world)) == (True, [])


async def test_a_session_in_a_subfolder_works_in_the_same_one(world):
    commit(world, {"top.txt": "top\n", "app/a.txt": "old\n"})
    await delegate(world, running("cat ../top.txt > a.txt"), cwd=str(world.cwd / "app"))
    assert (world.cwd / "app/a.txt").read_text() == "top\n"


@pytest.mark.parametrize(
    "arrange",
    [
        "git sparse-checkout set --sparse-index app",
        "git config core.splitIndex true && git update-index --split-index",
        "git config core.fileMode false && chmod +x app/a.txt",
        "git update-index --skip-worktree app/a.txt",
        "git switch -qc b && echo b > c && git add c && git commit -qm b && git switch -q main"
        " && echo m > c && git add c && git commit -qm m && ! git merge -q b",
        "mv docs elsewhere && ln -s elsewhere docs",
        "cd .. && mv project first && git -C first worktree add -q ../project",
    ],
    ids=["sparse", "split index", "no file modes", "skipped", "mid-merge", "folder to link", "itself a worktree"],
)
async def test_an_unusual_repository_is_copied_as_it_is(world, arrange):
    commit(world, {"app/a.txt": "old\n", "docs/b.txt": "b\n"})
    identity = {f"GIT_{who}_{what}": "a" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
    await anyio.run_process(arrange, cwd=world.cwd, env=world.env | identity)
    world.write("app/a.txt", "ours\n")
    files, state = files_in(world.cwd), git_state(world)
    await delegate(world, running(f"diff -r -x .git . {world.cwd} && echo theirs >> app/a.txt"))
    assert files_in(world.cwd) == files | {"app/a.txt": (b"ours\ntheirs\n", files["app/a.txt"][1])}
    assert git_state(world) == state


async def test_a_repository_with_no_commit_works_and_still_has_none(world):
    git(world, "init", "-q")
    world.write("a.txt", "old\n")
    state = git_state(world)
    await delegate(world, running("echo new >> a.txt"))
    assert ((world.cwd / "a.txt").read_text(), git_state(world)) == ("old\nnew\n", state)


async def test_our_home_stays_out_of_a_repository_that_holds_it(world):
    git(world, "init", "-q", cwd=world.root)
    world.write("a.txt", "old\n")
    result = await delegate(world, running("find .. -name .git -prune -o -type f -print | grep -v '[.]git/'"))
    assert "project/a.txt" in result
    assert "../home" not in result


@pytest.mark.parametrize("ignored", [False, True])
async def test_a_folder_that_no_repository_holds_is_refused_before_any_request(world, ignored):
    if ignored:
        git(world, "init", "-q", cwd=world.root)
        (world.root / ".gitignore").write_text("*\n")
    result = await delegate(world, running("touch made"))
    assert "Call again without isolation" in result
    assert {request.model for request in world.provider.requests} == {"main-model"}
