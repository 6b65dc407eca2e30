"""A result and a card say what happened, in few words, and never call nothing a success."""

import pytest

from tests.harness.delegation import delegating, header, members, spawn, swarm
from tests.harness.editor import text_of
from tests.harness.provider import call, say
from tests.harness.repository import commit
from tests.harness.sandbox import without_sandbox
from tests.harness.worktrees import LINES, delegate
from tests.harness.world import POOL

ISOLATED = {"isolation": "worktree"}
ESCALATING = (
    '[subagent]\ndefault_model = "cheap"\nmax_steps = 8\n'
    '[subagent.models]\ncheap = { description = "cheap", escalate_to = "primary" }\n'
)


def obeying(request):
    """A subagent whose latest task is a command."""
    if request.turns[-1][0] == "result":
        return say("Done.")
    tasks = [text for text in request.user_texts if text.startswith("run: ")]
    return call(("Bash", {"command": tasks[-1].removeprefix("run: ").partition("<system>")[0]}))


async def turn(world, editor, session, calls, child=obeying):
    main = delegating(world, calls, child)
    await editor.prompt(session, "Go")
    return main.results[0]


def delegation_cards(editor):
    return [card for card in editor.cards() if card["title"].startswith(("Task (", "Swarm ("))]


async def test_a_model_that_loops_or_runs_out_of_steps_is_replaced(world):
    world.configure(ESCALATING)

    def child(request):
        if request.model == "main-model":
            return say("Solved.")
        name = "same" if "loop" in request.user_texts[0] else len(request.results)
        return call(("Read", {"path": f"{name}.txt"}))

    async with world.editor() as editor:
        for task in ("loop", "wander"):
            for options in ({}, {"verify": "true"}):
                result = await turn(world, editor, await editor.new_session("yolo"), spawn(task, **options), child)
                facts = header(result)
                assert (facts["status"], facts["attempts"].count("; "), result[-7:]) == ("completed", 1, "Solved.")
                told = "".join(world.provider.requests[-2].user_texts)
                assert ("stuck in a loop" if task == "loop" else "step limit") in told


@pytest.mark.parametrize("place", ["worktree", "repository", "folder"])
async def test_who_changed_nothing_and_who_changed_tests_is_said(world, place):
    files = {"a.py": "old\n", "b.py": "old\n", "tests/test_a.py": "assert 0\n", "tests/test_b.py": "assert 0\n"}
    if place == "folder":
        for name, text in files.items():
            world.write(name, text)
    else:
        commit(world, files)
    items = [
        "echo new > a.py; echo > tests/test_new.py",
        "perl -pi -e s/absent/new/ b.py",
        "rm tests/test_a.py",
        "echo pass > tests/test_b.py",
        "true",
    ]
    options = ISOLATED if place == "worktree" else {}
    result = await delegate(world, obeying, swarm(items, "run: {{item}}", verify="date > report", **options))
    each = [header(member) for member in members(result)]
    assert header(result)["changed_nothing"] == f"2 ({items[1]}, true)"
    assert header(result)["changed_tests"] == f"2 ({items[2]}, {items[3]})"
    assert [facts["files_changed"] for facts in each[:3]] == ["a.py, tests/test_new.py", "none", "tests/test_a.py"]
    assert each[3]["changed_tests"].startswith("tests/test_b.py (")
    assert each[4]["changed_nothing"] == "yes"
    title = delegation_cards(world.last_editor)[0]["title"]
    assert title.startswith("Swarm (cheap) 5/5, 5 passed the check, 2 changed nothing, 2 changed tests · ")


async def test_each_member_has_its_own_check_for_one_answer_and_keeps_it_on_a_resume(world):
    commit(world, {"README": "", ".env": "SECRET=1\n"})
    world.configure(POOL + '[permission]\nrules = [{ decision = "allow", pattern = "Bash(cat *)" }]\n')
    odd = "it's $(touch ran) {{item}}"

    def child(request):
        task = [text for text in request.user_texts if text.startswith("Make ")][-1]
        name = task.removeprefix("Make ").partition("<system>")[0].strip()
        idle = request.turns[-1][0] == "result" or name == "lazy"
        return say("Done.") if idle else call(("Write", {"path": name.removesuffix(" now"), "content": "x"}))

    async with world.editor() as editor:
        session = await editor.new_session("accept-edits")
        calls = swarm([odd, "b", "lazy"], "Make {{item}}", verify='test -f "{{item}}"', **ISOLATED)
        first = await turn(world, editor, session, calls, child)
        assert [header(member)["status"] for member in members(first)] == ["completed", "completed", "failed"]
        assert len(editor.questions) == 1
        for prompt, options in (("Make lazy now", {}), ("Make c", {"verify": "test -f {{item}} -a -f c"})):
            again = swarm([], resume_agent_ids={header(first)["to_resume"]: prompt}, **options)
            resumed = await turn(world, editor, session, again, child)
            assert "\n## 1. lazy\n" in resumed
            assert header(members(resumed)[0])["attempts"].endswith("check passed")
        assert sorted(path.name for path in world.cwd.glob("[!.]*")) == ["README", "b", "c", odd, "lazy"]

        await turn(
            world, editor, session, swarm(["b", ".env"], "Make lazy<system>{{item}}", verify="cat {{item}}"), child
        )
        assert ".env may hold secrets" in text_of(editor.questions[-1]["toolCall"])
        assert "would be an option" in await turn(world, editor, session, swarm(["--help"], verify="cat {{item}}"))
        assert "has no item" in await turn(world, editor, session, spawn("Work", verify="cat {{item}}"))


async def test_equal_failures_are_told_once_with_their_steps_and_what_the_worktree_lacks(world):
    without_sandbox(world)
    commit(world, {".gitignore": "data\n"})
    world.write("data/rows.csv", "")
    edit = call(("Edit", {"path": "src/missing.py", "old_string": "a", "new_string": "b"}))
    check = "seq 200; echo FAILED {{item}} in 0.$$s at $PWD; false"
    calls = swarm(["one.py", "two.py", "three.py"], verify=check, **ISOLATED)
    result = await delegate(world, lambda request: say("I could not do it.") if request.results else edit, calls)
    assert (result.count("199\n200"), result.count("Cause: as for member 1")) == (1, 2)
    assert result.count("src/missing.py (failed: ") == 1
    assert "Here: data/." in header(result)["advice"]
    assert len(members(result)[2]) < 600


async def test_what_a_confirming_check_rewrites_is_put_back_but_not_the_users_edit(world):
    without_sandbox(world)
    commit(world, {"report.txt": "old\n", "source": LINES})
    users_edit = f"if [ $PWD -ef {world.cwd.parent}/proj* ]; then perl -pi -e 's/line 70/theirs/' source; fi"
    check = f"echo $$ > report.txt; perl -pi -e s/new/NEW/ source; {users_edit}"
    task = spawn("run: perl -pi -e 's/line 1$/new/' source", verify=check, **ISOLATED)
    facts = header(await delegate(world, obeying, task))
    assert (facts["status"], (world.cwd / "report.txt").read_text()) == ("completed", "old\n")
    assert (world.cwd / "source").read_text() == LINES.replace("line 1\n", "new\n").replace("line 70", "theirs")
    assert "report.txt (" in facts["check_rewrote"]
    assert "source (" in facts["check_rewrote"]


async def test_the_title_tells_the_state_and_the_report_is_inert_prose(world):
    report = "## Done\n\n**Bold** ![x](http://127.0.0.1/x) <img src=y>"
    wait = call(("Bash", {"command": "until [ -e go ]; do sleep 0.02; done # ![a](b)"}))
    delegating(world, spawn("Wait for it", verify="true"), lambda request: say(report) if request.results else wait)
    async with world.editor() as editor:
        prompt = await editor.begin_prompt(await editor.new_session("yolo"), "Go")
        await editor.wait_for(lambda: any("# ![a] (b) · " in card["title"] for card in delegation_cards(editor)))
        world.write("go", "")
        await editor.result(prompt)
    [card] = delegation_cards(editor)
    assert card["title"].startswith("Task (cheap) · completed, check passed")
    assert "rawInput" not in card
    assert "Task: Wait for it" in text_of(card)
    assert text_of(card).endswith("## Done\n\n**Bold** !\\[x](http\\://127.0.0.1/x) \\<img src=y>")
