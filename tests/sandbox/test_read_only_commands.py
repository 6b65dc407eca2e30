import pytest

from acp_adapter.permissions.file_commands import only_reads
from acp_adapter.permissions.shell_line import plain_commands
from tests.harness.editor_workspace import bash
from tests.harness.repository import commit, files_in, git
from tests.harness.sandbox import needs_sandbox
from tests.harness.tool_session import expect, rules, tool_session
from tests.harness.world import POOL

pytestmark = pytest.mark.anyio

READING = ["ls -la", "git log -3 | head", "cd src && grep -rn x . ; echo done", "find . -name '*.py'", "git branch -a"]
OTHERS = [
    *("echo hi", "./ls", "git push", "git branch new", "git tag v1", "git -c a=b status", "git diff --output=x"),
    *("find . -delete", "find . -exec rm {} +", "sort -ro a a", "rg --pre sh x", "cd; ls", "cd -; ls", "cat .{.,}/a"),
]


def test_which_lines_plainly_only_read():
    assert [line for line in READING + OTHERS if only_reads(plain_commands(line) or ())] == READING


@needs_sandbox
async def test_plan_mode_and_read_only_profiles_run_commands_that_can_change_nothing(world):
    commit(world, {"a.txt": "a\n"})
    world.write(".env", "hush")
    before = files_in(world.cwd)
    async with tool_session(world) as session:
        for mode, profile in (("plan", None), ("default", "explore"), ("yolo", "plan")):
            await session.set_mode(mode)
            calls = bash("git log --oneline && git blame a.txt"), bash("rm a.txt"), bash("rm a.txt", sandbox=False)
            await session.do(*calls, bash("cat .en? | rev"), profile=profile)
            history, inside, outside, secret = session.results
            assert not session.questions
            assert "Add files" in history
            assert "(Test" in history
            assert "read-only sandbox" in inside
            assert "sandbox=false" not in inside
            assert outside.startswith("Refused.")
            assert mode == "yolo" or "hsuh" not in secret
    assert files_in(world.cwd) == before


@needs_sandbox
async def test_plainly_read_only_lines_need_no_question(world):
    world.configure(POOL + rules(deny=["Read(vault/**)", "Bash(du *)"], ask=["Bash(git blame *)"]))
    commit(world, {"a.txt": "needle", "vault/a": "needle hush", ".gitattributes": "*.txt diff=spy\n"})
    world.write(".env", "needle hush")
    (world.cwd / "out").symlink_to(world.root)
    for setting in ("core.fsmonitor", "diff.spy.textconv"):
        git(world, "config", setting, f"touch {world.cwd}/ran ~/ran; false")
    async with tool_session(world) as session:
        for mode in ("default", "accept-edits"):
            await session.set_mode(mode)
            await expect(
                session,
                "Bash",
                free=["ls", "git status", "git show", "grep -c /api/ a.txt"],
                asks=["cat .env", "cat vault/a", "ls ..", "ls out/", "ls > x", "git show HEAD:.env", "git blame a.txt"],
                refused=["du"],
            )
            assert await session.decision("Bash", command="ls", sandbox=False) == "asks"
            found = await session.do(bash("grep -rh needle ."))
            assert "needle" in found
            assert "hush" not in found
    assert not list(world.root.glob("*/ran"))
