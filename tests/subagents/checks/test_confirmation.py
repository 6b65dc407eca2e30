"""`passed` means that the check passed on the files that the user ends up with."""

import subprocess
import sys
from pathlib import Path

import anyio

from tests.harness.delegation import all_gone, delegating, header, members, spawn, swarm, working_in
from tests.harness.editor_workspace import FILES, Buffers, eventually
from tests.harness.provider import call, say
from tests.harness.repository import commit, files_in, worktrees
from tests.harness.sandbox import without_sandbox
from tests.harness.worktrees import delegate
from tests.harness.world import POOL

ISOLATED = {"isolation": "worktree"}


def obeying(retry="true"):
    """Subagents whose task is a command. After a failed check they run `retry`."""

    def child(request):
        if request.turns[-1][0] == "result":
            return say("Done.")
        command = retry if request.results else request.user_texts[0].partition("<system>")[0]
        return call(("Bash", {"command": command}))

    return child


def counting(world, check):
    """The check, and a function that tells how often it ran among the user's files."""
    log = world.root / "runs"
    log.touch()
    return f"pwd >> {log}; {check}", lambda: log.read_text().splitlines().count(str(world.cwd))


def statuses(results):
    return [header(result)["status"] for result in results]


async def turn(world, editor, calls, child=None, mode="yolo"):
    main = delegating(world, calls, child or obeying())
    await editor.prompt(await editor.new_session(mode), "Go")
    return main.results


async def test_an_editable_install_is_checked_in_the_copy_and_in_the_users_tree(world):
    without_sandbox(world)
    commit(world, {"src/calc.py": "ANSWER = 1\n", ".gitignore": ".venv\n"})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", world.cwd / ".venv"], check=True)  # noqa: ASYNC221
    [site] = (world.cwd / ".venv").glob("lib/python*/site-packages")
    (site / "calc.pth").write_text(f"{world.cwd}/src\n")
    world.env["PATH"] = f"{world.cwd}/.venv/bin:{world.env['PATH']}"
    async with world.editor() as editor:
        check, runs = counting(world, "python -c 'import calc; assert calc.ANSWER == 1'")
        [broken] = await turn(world, editor, spawn("echo ANSWER = 0 > src/calc.py", verify=check, **ISOLATED))
        assert (header(broken)["status"], runs()) == ("failed", 0)
        assert (world.cwd / "src/calc.py").read_text() == "ANSWER = 1\n"
        fix = spawn("echo ANSWER = 2 > src/calc.py", verify=check.replace("== 1", "== 2"), **ISOLATED)
        [fixed] = await turn(world, editor, fix)
    assert (header(fixed)["status"], header(fixed)["attempts"].count("check"), runs()) == ("completed", 1, 1)
    assert not (world.cwd / "src/__pycache__").exists()


async def test_a_check_that_reads_the_users_tree_neither_passes_nor_fails_falsely(world):
    without_sandbox(world)
    (world.home.parent / "project").symlink_to(world.cwd)
    world.env["PROJECT"] = str(world.cwd)
    commit(world, {"answer": "0\n", "check.sh": f"cd {world.cwd} && grep -x $1 answer\n"})
    ways = ["cd ~/project && grep -x {} answer", "grep -x {} $PROJECT/answer", "sh check.sh {}"]
    async with world.editor() as editor:
        for old, way in enumerate(ways):
            [broken] = await turn(world, editor, spawn("echo wrong > answer", verify=way.format(old), **ISOLATED))
            assert (header(broken)["status"], (world.cwd / "answer").read_text()) == ("failed", f"{old}\n"), way
            [fixed] = await turn(
                world, editor, spawn(f"echo {old + 1} > answer", verify=way.format(old + 1), **ISOLATED)
            )
            assert header(fixed)["status"] == "completed", way
            commit(world, {})


async def test_a_way_into_the_users_tree_that_nothing_shows_still_cannot_pass_bad_work(world):
    without_sandbox(world)
    commit(world, {"answer": "right\n"})
    check = "cd $(dirname ~)/project && grep -q right answer"
    result = await delegate(world, obeying(), spawn("echo wrong > answer", verify=check, **ISOLATED))
    assert (header(result)["status"], header(result)["files_changed"]) == ("failed", "none")
    assert "passed" not in header(result)["attempts"]
    assert (world.cwd / "answer").read_text() == "right\n"


async def test_a_pipe_hides_no_failure(world):
    async with world.editor() as editor:
        results = await turn(world, editor, spawn("true", verify="(echo 1 failed; exit 1) | tail -5"))
        results += await turn(world, editor, spawn("true", verify="seq 100000 | head"))
    assert statuses(results) == ["failed", "completed"]


async def test_a_swarm_is_confirmed_once_and_what_the_check_makes_is_not_applied(world):
    without_sandbox(world)
    world.configure(POOL + "max_parallel = 2\n")
    commit(world, {"stamp": "old\n"})
    check, runs = counting(world, "pwd > .coverage; mkdir -p out; pwd > out/report; echo new > stamp")
    result = await delegate(world, obeying(), swarm(list("abcd"), "touch {{item}}", verify=check, **ISOLATED))
    assert statuses(members(result)) == ["completed"] * 4
    assert sorted(path.name for path in world.cwd.iterdir()) == [".git", *"abcd", "stamp"]
    assert (runs(), (world.cwd / "stamp").read_text(), worktrees(world)) == (1, "old\n", [])


async def test_work_that_the_check_reformats_is_still_taken_back_whole(world):
    without_sandbox(world)
    commit(world, {"a": "old\n", "b": "old\n", "data": b"\0"})
    check = "perl -pi -e 's/new/NEW/' a b; printf '\\0%s' $$ > data; test $(cat a b | grep -c NEW) -lt 2"
    result = await delegate(world, obeying(), swarm(["a", "b"], "echo new > {{item}}", verify=check, **ISOLATED))
    assert statuses(members(result)) == ["completed", "failed"]
    assert (world.cwd / "b").read_text() == "old\n"
    assert (world.cwd / "data").read_bytes() == b"\0"


async def test_only_the_member_that_breaks_the_merged_result_fails_and_it_is_asked_about_once(world):
    without_sandbox(world)
    commit(world, {"README": ""})
    check, runs = counting(world, "! (test -f a && test -f d)")
    world.configure(POOL + '[permission]\nrules = [{ decision = "allow", pattern = "Bash" }]\n')
    calls = swarm(list("abcd"), "touch {{item}}", verify=check, **ISOLATED)
    result = await delegate(world, obeying(), calls, "default")
    assert statuses(members(result)) == ["completed", "completed", "completed", "failed"]
    assert sorted(files_in(world.cwd)) == ["README", *"abc"]
    assert runs() == 6  # abcd, ab, cd, c, d, and d again after its retry
    assert sum("Apply" in question["toolCall"]["title"] for question in world.last_editor.questions) == 4


async def test_parallel_calls_keep_each_others_checks_true_and_the_culprit_can_mend_its_work(world):
    commit(world, {"README": ""})
    calls = [spawn("touch a", verify="test ! -f b", **ISOLATED), spawn("touch b", verify="true", **ISOLATED)]
    async with world.editor() as editor:
        results = await turn(world, editor, calls, obeying(retry="mv b c"))
    assert statuses(results) == ["completed"] * 2
    assert [attempt.rpartition(" ")[2] for attempt in header(results[1])["attempts"].split("; ")] == [
        "failed",
        "passed",
    ]
    assert sorted(files_in(world.cwd)) == ["README", "a", "c"]


async def test_later_work_cannot_break_the_check_of_a_background_subagent(world):
    commit(world, {"README": ""})
    reported = anyio.Event()

    def child(request):
        return say(reported, "Done.") if request.asked("touch b") and request.results else obeying()(request)

    first = spawn("touch a", verify="test ! -f b", run_in_background=True, **ISOLATED)
    main = delegating(world, [first, spawn("touch b", **ISOLATED)], child)
    async with world.editor() as editor:
        prompt = await editor.begin_prompt(await editor.new_session("yolo"), "Go")
        await editor.wait_for(lambda: editor.cards() and editor.cards()[0]["status"] == "completed")
        reported.set()
        await editor.result(prompt)
    assert header(main.results[1])["status"] == "failed"
    assert sorted(files_in(world.cwd)) == ["README", "a"]


async def test_without_isolation_a_pass_is_withdrawn_if_another_member_breaks_it(world):
    checked = "until test -f checked; do sleep 0.02; done; touch broken"
    calls = swarm(["touch a", checked], "{{item}}", verify="test ! -f broken && test -f a && touch checked")
    result = await delegate(world, obeying(), calls)
    assert statuses(members(result)) == ["failed", "failed"]
    assert "check passed" not in result


async def test_a_check_sees_text_that_the_editor_has_not_saved(world):
    commit(world, {"answer": "right\r\n"})
    path, edit = world.cwd / "answer", ("Edit", {"path": "answer", "old_string": "right", "new_string": "wrong"})
    async with world.editor(FILES) as editor:
        buffers = Buffers(editor)
        editor.handlers["fs/write_text_file"] = lambda p: buffers.texts.update({Path(p["path"]): p["content"]}) or {}
        buffers.texts[path] = "right\n\n\ntyped\n"
        check = "grep -q right answer || ! grep -q typed answer"  # which the copy, made from the disk, passes
        [isolated] = await turn(world, editor, spawn("echo wrong > answer; true", verify=check, **ISOLATED))
        assert header(isolated)["status"] == "failed"
        assert buffers.texts[path] == "right\n\n\ntyped\n"
        steps = [call(("Read", {"path": "answer"})), call(edit)]
        calls = spawn("Edit", verify="grep -q right answer")
        [in_place] = await turn(world, editor, calls, lambda _: steps.pop(0) if steps else say("Done."))
    assert (header(in_place)["status"], header(in_place)["files_changed"]) == ("failed", "answer")
    assert path.read_bytes() == b"wrong\r\n\r\n\r\ntyped\r\n"


async def test_a_cancel_during_the_confirmation_takes_the_changes_back(world):
    without_sandbox(world)
    commit(world, {".gitignore": "mine\n", "mine": ""})
    check = f"test ! -f mine || {{ touch {world.root}/confirming; sleep 600; }}"
    delegating(world, swarm(["a", "b"], "touch {{item}}", verify=check, **ISOLATED), obeying())
    async with world.editor() as editor:
        prompt = await editor.begin_prompt(session := await editor.new_session("yolo"), "Go")
        await eventually((world.root / "confirming").exists)
        assert sorted(files_in(world.cwd)) == [".gitignore", "a", "b", "mine"]
        await editor.cancel(session)
        assert await editor.result(prompt) == {"stopReason": "cancelled"}
    assert (sorted(files_in(world.cwd)), len(worktrees(world))) == ([".gitignore", "mine"], 2)


async def test_a_check_that_cannot_start_fails_once_before_any_member_is_paid_for(world):
    without_sandbox(world)
    commit(world, {".gitignore": ".venv\n", ".venv/activate": "", "run-tests": "no-such-program\n"})
    checks = ["no-such-program -q | tail -5", "source .venv/activate && true", "sh run-tests"]
    async with world.editor() as editor:
        for check in checks:
            [result] = await turn(world, editor, swarm(list("abc"), verify=check, **ISOLATED))
            assert statuses(members(result)) == ["failed"] * 3
            assert (result.count("No model was called"), result.count("worktree_setup")) == (1, 3), result
        [in_place] = await turn(world, editor, swarm(list("abc"), verify=checks[2]))
        [alone] = await turn(world, editor, spawn("Solve", verify=checks[0]))
    assert "No model was called" in in_place
    assert "no-such-program: not found" in alone
    assert {request.model for request in world.provider.requests} == {"main-model"}
    assert worktrees(world) == []


async def test_a_check_may_be_a_script_that_the_task_is_to_write(world):
    commit(world, {"README": ""})
    result = await delegate(world, obeying(), spawn("echo true > new.sh", verify="bash new.sh", **ISOLATED))
    assert (header(result)["status"], header(result)["files_changed"]) == ("completed", "new.sh")


async def test_a_check_that_needs_the_setup_is_confirmed_in_a_new_copy_of_the_merged_files(world):
    world.configure(POOL + "worktree_setup = \"echo '! (test -f a && test -f b)' > tool.sh\"\n")
    commit(world, {".gitignore": "tool.sh\n"})
    result = await delegate(world, obeying(), swarm(["a", "b"], "touch {{item}}", verify="bash tool.sh", **ISOLATED))
    assert statuses(members(result)) == ["completed", "failed"]
    assert (sorted(files_in(world.cwd)), len(worktrees(world))) == ([".gitignore", "a"], 1)


async def test_a_background_command_ends_with_its_subagent(world):
    commit(world, {"README": ""})
    server = ("Bash", {"command": "sleep 600", "run_in_background": True})

    def servers():
        return [process for process in working_in(world.root) if process.cmdline() == ["sleep", "600"]]

    async with world.editor() as editor:
        calls = [spawn("Serve"), spawn("Serve", **ISOLATED)]
        results = await turn(world, editor, calls, lambda r: say(r.results[0]) if r.results else call(server))
        assert all("running]" in result for result in results)
        await all_gone(servers)


async def test_work_that_was_being_confirmed_at_a_kill_is_gone_after_the_next_start(world):
    without_sandbox(world)
    commit(world, {".gitignore": "mine\n", "mine": ""})
    check = f"test ! -f mine || {{ touch {world.root}/confirming; sleep 2; }}"
    delegating(world, spawn("touch a", verify=check, **ISOLATED), obeying())
    async with world.editor() as editor:
        await editor.begin_prompt(await editor.new_session("yolo"), "Go")
        await eventually((world.root / "confirming").exists)
        editor.process.kill()
    assert (world.cwd / "a").exists()
    async with world.editor() as editor:
        await editor.new_session()
        await eventually(lambda: not (world.cwd / "a").exists())
    assert [(worktree / "a").exists() for worktree in worktrees(world)] == [True]
