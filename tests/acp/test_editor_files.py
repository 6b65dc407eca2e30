"""Read, Write and Edit through the editor's buffers."""

from pathlib import Path

import pytest

from tests.harness.editor import RpcFailure
from tests.harness.editor_workspace import FILES, bash, edit, eventually, read, workbench, write

BOM = b"\xef\xbb\xbf"


@pytest.fixture
async def bench(world):
    async with workbench(world, FILES) as bench:
        yield bench


async def test_unsaved_text_is_seen_and_kept(world, bench):
    path = world.write("a", BOM + b"saved\r\n")
    bench.buffers.texts[path] = "saved\ntyped\n"
    assert await bench.do(read("a")) == "1\tsaved\n2\ttyped"
    bench.buffers.texts[path] += "more\n"
    assert "has changed" in await bench.do(write("a", "mine"))
    await bench.do(edit("a", "saved", "edited"))
    assert bench.buffers.texts[path] == "edited\ntyped\nmore\n"
    assert path.read_bytes() == BOM + b"edited\r\ntyped\r\nmore\r\n"


async def test_a_file_that_the_editor_cannot_find_is_new(world, bench):
    assert await bench.do(write("new/a", "text")) == "Created new/a."
    assert bench.buffers.texts == {world.cwd / "new/a": "text"}
    assert bench.editor.cards()[0]["content"][0].get("oldText") is None
    bench.buffers.texts[world.cwd / "b"] = ""
    assert "does not exist" in await bench.do(read("b"))


async def test_a_buffer_that_lags_behind_a_command_does_not_undo_it(world, bench):
    path = world.write("a", "one\n")
    await bench.do(read("a"))
    await bench.do(bash("echo two >> a"))
    await bench.do(write("a", "mine"), edit("a", "one", "1"), read("a"))
    assert "has changed" in bench.results[0]
    assert bench.results[2] == "1\t1\n2\ttwo"
    assert path.read_text() == "1\ntwo\n"
    await bench.do(bash("rm a"))
    assert "does not exist" in await bench.do(read("a"))


@pytest.mark.parametrize("unsaved", [True, False])
async def test_when_either_side_could_be_newer_neither_is_lost(world, bench, unsaved):
    path = world.write("a", "one\n")
    bench.buffers.texts[path] = "one\ntyped\n" if unsaved else "one\n"
    if unsaved:
        await bench.do(read("a"))
    await bench.do(bash("echo two >> a"))
    await bench.do(edit("a", "one", "1"), write("a", "mine"), read("a"))
    assert all("reload or save" in result for result in bench.results)
    assert path.read_text() == "one\ntwo\n"
    del bench.buffers.texts[path]
    await bench.do(edit("a", "one", "1"))
    assert path.read_text() == "1\ntwo\n"


async def test_a_stale_buffer_does_not_undo_a_background_command(world, bench):
    path = world.write("a", "one\n")
    bench.buffers.texts[path] = "one\n"
    await bench.do(bash("echo two >> a; touch written; sleep 60", run_in_background=True))
    await eventually((world.cwd / "written").exists)
    assert "reload or save" in await bench.do(edit("a", "one", "1"))
    assert path.read_text() == "one\ntwo\n"


@pytest.mark.parametrize("kind", ["restoring", "normalising", "verbatim"])
async def test_a_bom_and_line_endings_survive_any_editor(world, bench, kind):
    def save(params):
        Path(params["path"]).write_bytes(params["content"].encode())

    def load(params):
        path = Path(params["path"])
        return {"content": path.read_bytes().decode() if kind == "verbatim" else path.read_text("utf-8")}

    if kind != "restoring":
        bench.editor.handlers |= {"fs/read_text_file": load, "fs/write_text_file": save}
    for number, data in enumerate([BOM + b"a\r\nb\r\n", b"a\r\nb\nc\r\n"]):
        path = world.write(str(number), data)
        await bench.do(edit(path.name, "b", "x"))
        assert path.read_bytes() == data.replace(b"b", b"x")
    assert len(bench.editor.received("fs/write_text_file")) == 2


async def test_crlf_that_the_model_writes_reaches_the_disk(world, bench):
    paths = [world.cwd / "new.bat", world.write("old.bat", "a\n")]
    await bench.do(read("old.bat"), *(write(path.name, "b\r\n") for path in paths))
    assert [path.read_bytes() for path in paths] == [b"b\r\n"] * 2


async def test_what_an_editor_would_spoil_or_refuse_stays_on_disk(world, bench):
    latin, outside = world.write("latin", b"\xe9 a"), world.write("../outside", "a")
    progress = world.write("progress", b"1%\r2%\na")
    await bench.do(edit("latin", "a", "b"), edit("../outside", "a", "b"), edit("progress", "a", "b"))
    assert (latin.read_bytes(), outside.read_bytes(), progress.read_bytes()) == (b"\xe9 b", b"b", b"1%\r2%\nb")
    assert not bench.editor.received("fs/read_text_file")


async def test_formatting_on_save_is_reported_and_is_no_conflict(world, bench):
    bench.editor.handlers["fs/write_text_file"] = lambda params: bench.buffers.write(
        params | {"content": params["content"].upper()}
    )
    await bench.do(write("a", "one"), write("a", "two"))
    assert "reformatted" in bench.results[0]
    assert (world.cwd / "a").read_text() == "TWO"


async def test_an_editor_s_refusal_is_not_bypassed(world, bench):
    def refuse(_):
        raise RpcFailure.of(-32603, "private file")

    path = world.write("a", "text")
    await bench.do(read("a"))
    bench.editor.handlers["fs/write_text_file"] = refuse
    assert "private file" in await bench.do(write("a", "mine"))
    bench.editor.handlers["fs/read_text_file"] = refuse
    assert "private file" in await bench.do(read("a"))
    assert path.read_text() == "text"


async def test_only_what_was_offered_is_used_under_the_editor_s_own_path(world):
    link = world.root / "link"
    link.symlink_to(world.cwd)
    path = world.write("a", "one")
    async with workbench(world, {"fs": {"readTextFile": True}}, cwd=str(link)) as bench:
        await bench.do(edit("a", "one", "two"))
    assert {params["path"] for params in bench.editor.received("fs/read_text_file")} == {str(link / "a")}
    assert not bench.editor.received("fs/write_text_file")
    assert path.read_text() == "two"
