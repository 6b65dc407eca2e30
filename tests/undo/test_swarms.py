"""Checkpoints in a turn with many subagents at work in the user's own files."""

import re

import anyio

from tests.harness.delegation import delegating, header, swarm
from tests.harness.editor_workspace import bash
from tests.harness.provider import call, say
from tests.harness.repository import before_each_git, commit, files_in
from tests.harness.undo import scripted

MEMBERS = 24


async def test_commands_that_run_together_share_their_looks_at_the_tree(world):
    commit(world, {f"{number}.txt": "old\n" for number in range(MEMBERS)})
    spy, before, arrived, all_here = (
        before_each_git(world, 'echo "$@" >> $0.log'),
        files_in(world.cwd),
        [],
        anyio.Event(),
    )

    async def member(request):
        if request.results:
            return say("Done.")
        arrived.append(name := re.search(r"Do (\S+)", request.user_texts[0])[1])
        if len(arrived) == MEMBERS:
            all_here.set()
        await all_here.wait()
        return call(bash(f"echo new >> {name}"))

    async with scripted(world) as user:
        main = delegating(world, swarm(list(before)), member)
        await user.editor.prompt(user.session, "Go")
        assert header(main.results[0])["completed"] == str(MEMBERS)
        assert {data for data, _ in files_in(world.cwd).values()} == {b"old\nnew\n"}
        assert spy.with_suffix(".log").read_text().count("status --porcelain=v2") < MEMBERS
        await user.command("/undo")
    assert files_in(world.cwd) == before
