"""An edit of a file whose buffer and disk differ, when they were never compared before."""

from tests.harness.delegation import delegating, header
from tests.harness.editor import answering
from tests.harness.editor_workspace import FILES, bash, edit, read, workbench
from tests.harness.repository import commit
from tests.harness.worktrees import ASK, ISOLATED, LINES, replacing, running


async def test_text_typed_over_a_committed_file_is_edited_without_a_question(world):
    commit(world, {"replaced": "one\ntwo\n", "deleted": "one\ntwo\nthree\n"})
    typed = {"replaced": "one\n2\n", "deleted": "one\nthree\n"}
    async with workbench(world, FILES) as bench:
        bench.buffers.texts |= {world.cwd / name: text for name, text in typed.items()}
        await bench.do(*(edit(name, "one", "1") for name in typed))
        assert not bench.questions
    assert [(world.cwd / name).read_text() for name in typed] == [text.replace("one", "1") for text in typed.values()]


async def test_a_buffer_that_went_stale_before_the_editor_connected_does_not_win_unasked(world):
    commit(world, {"a.txt": "one\ncommitted\n"})
    path = world.write("a.txt", "one\nnewer\n")
    async with workbench(world, FILES) as bench:
        bench.buffers.texts[path] = "one\nstale\n"
        await bench.do(edit("a.txt", "one", "1"), answer="disk")
        assert len(bench.questions) == 1
    assert path.read_text() == "1\nnewer\n"


async def test_the_user_is_asked_once_where_either_could_be_the_newer(world):
    async with workbench(world, FILES) as bench:
        answers = {"disk": "saved", "editor": "typed", "always": "typed", "unasked": "typed"}
        for answer, kept in answers.items():
            path = world.write(answer, "one\nsaved\n")
            bench.buffers.texts[path] = "one\ntyped\n"
            await bench.do(read(answer), edit(answer, "one", "1"), edit(answer, "1", "uno"), answer=answer)
            assert path.read_text() == f"uno\n{kept}\n"
            assert len(bench.questions) == (answer != "unasked")
        [diff] = [part for part in bench.editor.questions[0]["toolCall"]["content"] if part["type"] == "diff"]
        assert (diff["oldText"], diff["newText"]) == ("one\nsaved\n", "one\ntyped\n")

        bench.buffers.texts[world.cwd / "made"] = "one\nstale\n"
        await bench.do(bash("echo one > made"), edit("made", "one", "1"), answer="disk")
        assert len(bench.questions) == 1, "trust in the editor does not cover what a command changed"
        assert (world.cwd / "made").read_text() == "1\n"


async def test_a_worktree_s_change_is_merged_with_the_text_that_the_user_chose(world):
    commit(world, {"shared.txt": LINES})
    async with workbench(world, FILES) as bench:
        path = world.write("shared.txt", LINES + "saved\n")
        bench.buffers.texts[path] = LINES + "typed\n"
        bench.editor.handlers[ASK] = answering("editor")
        main = delegating(world, ISOLATED, running(replacing("line 33", "theirs")))
        await bench.editor.prompt(bench.session, "Go")
    assert header(main.results[0])["status"] == "completed"
    assert path.read_text() == LINES.replace("line 33", "theirs") + "typed\n"
