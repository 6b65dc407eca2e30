"""Isolated subagents in a dirty tree: nothing of the user's or theirs is lost, wherever they are stopped."""

import re

import anyio
import pytest

from tests.harness.delegation import all_gone, delegating, header, spawn, swarm, working_in
from tests.harness.editor import answering, never, text_of
from tests.harness.provider import fail, hang, say
from tests.harness.repository import before_each_git, commit, files_in, git, git_state, worktrees
from tests.harness.worktrees import ASK, ISOLATED, LINES, delegate, replacing, resume, running


def member(request):
    """Member N changes a line of its own in the shared file, and adds a file."""
    n = int(request.user_texts[0].split()[1])
    return running(replacing(f"line {5 * n}$", f"member {n}") + f" && echo {n} > new-{n}.txt")(request)


@pytest.fixture
def dirty(world):
    names = ("staged", "unstaged", "both", "renamed", "deleted", "removed", "stashed", "unwatched", "now-a-folder")
    commit(world, {"shared.txt": LINES, "binary": b"\0\1", ".gitignore": ".venv/\n", **{n: f"{n}\n" for n in names}})
    world.write("stashed", "put aside\n")
    git(world, "stash", "-q")
    git(world, "branch", "other")
    git(world, "update-index", "--assume-unchanged", "unwatched")
    for name in ("staged", "both", "added"):
        world.write(name, "in the index\n")
    git(world, "add", "staged", "both", "added")
    git(world, "mv", "renamed", "new name")
    git(world, "rm", "-q", "removed")
    for name in ("deleted", "now-a-folder"):
        (world.cwd / name).unlink()
    for name in ("unstaged", "both", "unwatched", "deep/untracked", "now-a-folder/file", "intended"):
        world.write(name, "on the disk\n")
    git(world, "add", "-N", "intended")
    world.write("binary", b"\0\2\xff")
    (world.cwd / "link").symlink_to("staged")
    return world


async def test_a_dirty_tree_comes_through_a_swarm_of_sixteen(dirty):
    state, files = git_state(dirty), files_in(dirty.cwd)
    result = await delegate(dirty, member, swarm([str(n) for n in range(16)], isolation="worktree"))

    assert header(result)["completed"] == "16"
    merged = "".join(f"line {n}\n" if n % 5 else f"member {n // 5}\n" for n in range(80))
    added = {f"new-{n}.txt": (f"{n}\n".encode(), False) for n in range(16)}
    assert files_in(dirty.cwd) == files | added | {"shared.txt": (merged.encode(), False)}
    assert git_state(dirty) == state
    assert worktrees(dirty) == []
    assert "worktree:" not in result


async def test_a_worktree_starts_as_the_workspace_is(dirty):
    files = files_in(dirty.cwd)
    dirty.write(".venv/lib/module.py", "")
    spy = before_each_git(dirty, '[ -e "$0.slow" ] && sleep 5')
    delegating(dirty, swarm(list("abcd"), isolation="worktree"), lambda _: hang())
    async with dirty.editor() as editor:
        turn = await editor.begin_prompt(session := await editor.new_session(), "Go")
        await dirty.provider.wait_for(lambda _: len(dirty.provider.requests) == 5)
        places = worktrees(dirty)
        assert [files_in(place) for place in places] == [files] * 4
        spy.with_suffix(".slow").touch()  # as in a large repository, or on a busy machine
        await editor.cancel(session)
        await editor.result(turn)
        spy.with_suffix(".slow").unlink()

    note = "".join(dirty.provider.requests[-1].user_texts)
    assert re.search(rf"working directory is {dirty.home}.* under {dirty.cwd},.* without: .venv/", note)
    assert worktrees(dirty) == [], "none held any work"


@pytest.mark.parametrize("how", ["cancel", "kill"])
@pytest.mark.parametrize("moment", ["Starting", "Writing", "Apply changes"])
async def test_a_swarm_stopped_at_any_point_loses_nothing(dirty, how, moment):
    def reached():
        passed = moment == "Starting" and editor.questions  # on a fast machine, between two updates of the card
        return passed or any(moment in card["title"] + text_of(card) for card in editor.cards())

    state, files = git_state(dirty), files_in(dirty.cwd)
    slow = lambda r: say("Nearly", anyio.Event()) if r.results and moment == "Writing" else member(r)  # noqa: E731
    delegating(dirty, swarm([str(n) for n in range(16)], isolation="worktree"), slow)
    async with dirty.editor() as editor:
        editor.handlers[ASK] = lambda p: (never if "Apply" in p["toolCall"]["title"] else answering("allow_once"))(p)
        turn = await editor.begin_prompt(session := await editor.new_session(), "Go")
        await editor.wait_for(reached)
        if how == "kill":
            await editor.kill()
        else:
            await editor.cancel(session)
            assert (await editor.result(turn))["stopReason"] == "cancelled"

    await all_gone(lambda: working_in(dirty.root))  # a kill leaves git to finish what it had begun
    assert (git_state(dirty), files_in(dirty.cwd)) == (state, files)
    worked = {r.user_texts[0].split()[1] for r in dirty.provider.requests if r.results and "Agent" not in r.tools}
    found = {path.read_text().strip() for place in worktrees(dirty) for path in place.glob("new-*.txt")}
    assert worked <= found
    assert worked or moment == "Starting"


async def test_kept_work_survives_a_kill_and_gc_and_lands_on_a_resume(dirty):
    rewrite_history = "git -c user.name=a -c user.email=a@b commit -q --amend -am mine"
    delegating(dirty, ISOLATED, running(f"{replacing('line 3$', 'mine')} && {rewrite_history}", then=hang()))
    async with dirty.editor() as editor:
        await editor.begin_prompt(session := await editor.new_session("yolo"), "Go")
        await dirty.provider.wait_for(lambda r: r.results)
        await editor.kill()
    [place] = worktrees(dirty)
    git(dirty, "reflog", "expire", "--expire=2090-01-01", "--all")
    git(dirty, "gc", "-q", "--prune=now")
    assert git(dirty, f"--git-dir={place}.git", "diff", "--name-only", "refs/base", cwd=place) == "shared.txt\n"

    main = delegating(dirty, spawn("Finish", resume=place.name))
    async with dirty.editor() as editor:
        await editor.open("resume", session)
        await editor.prompt(session, "Go on")
    assert header(main.results[0])["files_changed"] == "shared.txt"
    assert (dirty.cwd / "shared.txt").read_text() == LINES.replace("line 3\n", "mine\n")
    assert worktrees(dirty) == []


async def test_a_subagent_that_is_resumed_without_its_kept_work_is_told_so(world):
    commit(world, {"a.txt": "old\n"})
    first = delegating(world, ISOLATED, running("echo new > a.txt", then=fail(401, "no key")))
    async with world.editor() as editor:
        await editor.prompt(session := await editor.new_session("yolo"), "Go")
        fork = (await editor.open("fork", session))["sessionId"]
        for where, told in ((fork, True), (session, False)):
            await resume(world, editor, where, first.results[0], lambda _: say("Done."))
            assert world.provider.requests[-2].asked("This worktree is new") == told
