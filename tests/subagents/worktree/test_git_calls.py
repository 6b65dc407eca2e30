"""A worktree does not ask git again for what it already knows."""

from tests.harness.delegation import header, spawn
from tests.harness.provider import call, say
from tests.harness.repository import before_each_git, commit
from tests.harness.worktrees import delegate


async def test_a_checked_change_repeats_no_git_work_needlessly(world):
    commit(world, {"old": "text\n"})
    spy = before_each_git(world, 'echo "$*" >> "$0.log"')

    def child(request):
        return say("Done.") if request.results else call(("Write", {"path": "new", "content": "made\n"}))

    result = await delegate(world, child, spawn("Work", isolation="worktree", verify="test -e new"))
    assert header(result)["files_changed"] == "new"
    log = spy.with_suffix(".log").read_text()
    assert log.count("--force-remove") <= 1  # It is read again only if it was written in the tick of a recording.
    assert log.count("rev-parse") == 2 * log.count("--show-toplevel")
    assert "config core." not in log
