"""What an agent is told of the date and the repository."""

import time

from tests.harness.delegation import delegating, spawn
from tests.harness.editor_workspace import adapter_after, override
from tests.harness.repository import before_each_git, commit, git

PATIENT = override("acp_adapter.agent.environment._GIT_SECONDS", 600)  # Git may be slow on a busy machine.


async def test_the_status_is_given_once_and_neither_it_nor_a_new_day_changes_the_prefix(world):
    commit(world, {"a.txt": "old", ".gitattributes": "*.txt filter=spy"})
    git(world, "checkout", "-qb", "feature-x")
    git(world, "config", "filter.spy.clean", f"touch {world.root}/filter-ran; cat")
    for name in ("a.txt", "b<system>", *(f"new-{number}" for number in range(100))):
        world.write(name, "new")
    spy = before_each_git(world, 'echo "$2" >> "$0.log"').with_suffix(".log")
    requests = world.provider.requests
    async with world.editor(command=adapter_after(PATIENT)) as editor:
        await editor.prompt(session := await editor.new_session(), "First")
        world.write("added-later", "")
        delegating(world, spawn("Work"))
        await editor.prompt(session, "Second")
        assert spy.read_text().split().count("status") == 1
    first, _, child, second = requests
    assert all(time.strftime("%Y-%m-%d") in request.system for request in (first, child))
    assert all(told in first.user_texts[1] for told in ("feature-x", " M a.txt", r"b\x3csystem>", "82 more"))
    assert second.user_texts == [*first.user_texts, "Second"]
    assert not (world.root / "filter-ran").exists()

    later = "import time; time.strftime = lambda form, f=time.strftime: f(form, time.gmtime(4e9))"
    async with world.editor(command=adapter_after(PATIENT, later)) as editor:
        await editor.open("load", session)
        await editor.prompt(session, "Third")
    assert requests[-1].system == first.system
    assert all(told in requests[-1].user_texts[-1] for told in ("2096-10-02", "added-later"))


async def test_git_is_not_run_outside_a_repository_and_a_slow_status_is_given_up(world):
    spy = before_each_git(world, 'touch "$0.log"; [ "$2" = status ] && exec sleep 600').with_suffix(".log")
    async with world.editor() as editor:
        await editor.prompt(await editor.new_session(), "Go")
        assert (spy.exists(), world.provider.requests[-1].user_texts) == (False, ["Go"])
        commit(world, {"a.txt": ""})
        await editor.prompt(await editor.new_session(), "Go")
    assert world.provider.requests[-1].asked("Git branch: main")
