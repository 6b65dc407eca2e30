"""The file tools never destroy what the agent has not seen, and never widen access or spoil an encoding."""

import os
import struct
import sys

import psutil
import pytest

from tests.harness.editor_workspace import FILES, bash, edit, read, workbench, write
from tests.harness.repository import commit


@pytest.fixture
async def bench(world):
    async with workbench(world) as bench:
        yield bench


async def test_write_replaces_only_what_was_read_in_full(world, bench):
    path = world.write("a", "1\n2\n3\n")
    await bench.do(write("a", "mine"), edit("a", "1", "one"), write("a", "mine"))
    assert "not read" in bench.results[0]
    assert "not read" in bench.results[2]
    await bench.do(read("a", offset=3), write("a", "mine"), read("a", limit=1), write("a", "mine"))
    assert "offset=1" in bench.results[1]
    assert "offset=2" in bench.results[3]
    assert path.read_text() == "one\n2\n3\n"
    await bench.do(read("a", offset=2), read("a", limit=1), write("a", "mine"))
    assert path.read_text() == "mine"

    await bench.do(write("NOTES.md", "first"), profile="coder")
    assert "not read" in await bench.do(write("NOTES.md", "second"), profile="coder")

    world.write("wide", "text".encode("utf-16"))
    world.write("binary", b"\0\1")
    world.write("empty", "")
    await bench.do(write("wide", "x"), write("binary", "x"), write("empty", "x"))
    for expected, result in zip(["UTF-16", "a binary file", "Updated"], bench.results, strict=True):
        assert expected in result


async def test_calls_take_effect_in_the_order_written(world, bench):
    world.write("f", "old")
    slow_copy = bash("sleep 0.1; cp f f.bak")
    await bench.do(slow_copy, edit("f", "old", "new"), read("f.bak"), read("f"), bash("rm f"), read("f"))
    assert bench.results[2:4] == ["1\told", "1\tnew"]
    assert "does not exist" in bench.results[5]


async def test_line_endings_and_two_byte_characters(world, bench):
    script, text = world.write("run.sh", b"#!/bin/sh\r\nls\r\n"), world.write("text", b"a\r\n")
    japanese = world.write("sjis", data := "表示 a\\b\n".encode("shift_jis"))
    await bench.do(read("run.sh"), read("text"))
    await bench.do(write("run.sh", "#!/bin/sh\nls\n"), write("text", "a\n"), edit("sjis", "\\", "/", replace_all=True))
    assert (script.read_bytes(), text.read_bytes(), japanese.read_bytes()) == (b"#!/bin/sh\nls\n", b"a\r\n", data)
    assert "line endings" in bench.results[1]
    assert "inside a character" in bench.results[2]
    await bench.do(edit("sjis", "a\\", "a/"))
    assert japanese.read_text("shift_jis") == "表示 a/b\n"


@pytest.mark.skipif(sys.platform != "linux", reason="It sets a POSIX ACL.")
async def test_an_edit_leaves_the_acl_as_it_was(world, bench):
    # The owner and one other user may write, and the group may do nothing.
    entries = [(1, 6, -1), (2, 6, os.getuid()), (4, 0, -1), (16, 6, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    shared, private = world.write("shared", "old"), world.write("folder/private", "old")
    try:
        os.setxattr(shared, "system.posix_acl_access", acl)
    except OSError:
        pytest.skip("This file system has no ACLs.")
    os.setxattr(private.parent, "system.posix_acl_default", acl)
    await bench.do(edit("shared", "old", "new"), edit("folder/private", "old", "new"))
    assert shared.read_text() == private.read_text() == "new"
    assert os.getxattr(shared, "system.posix_acl_access") == acl
    assert "system.posix_acl_access" not in os.listxattr(private)


async def test_replacing_everywhere_in_one_long_line_costs_no_more_than_in_many_short_ones(world, bench):
    adapter = psutil.Process(bench.editor.process.pid)

    async def cost(data):
        path, start = world.write("a", data), adapter.cpu_times().user
        await bench.do(edit("a", "x", "y", replace_all=True))
        assert path.read_bytes() == data.replace(b"x", b"y")
        return adapter.cpu_times().user - start

    word = b"x" + b"." * 61
    many_lines = await cost((word + b"\r\n") * 60_000)
    assert await cost(word * 60_000 + b"\r\n") < 5 * many_lines


async def test_a_wildcard_matches_a_letter_of_any_encoding(world, bench):
    world.write("latin", "café price\n".encode("latin-1"))
    world.write("utf8", "café price\n")
    patterns = ["caf.*price", "^caf. price", r"caf\S+ p", "caf.. price"]
    await bench.do(*(("Grep", {"pattern": pattern}) for pattern in patterns))
    for result in bench.results[:3]:
        assert sorted(result.splitlines()) == ["latin:1:caf\ufffd price", "utf8:1:café price"]
    assert "No matches" in bench.results[3]


async def test_a_search_names_the_files_in_which_their_encoding_may_hide_a_match(world):
    world.write("latin", "plain\ncafé price\r\n".encode("latin-1"))
    world.write(".env", "café price\n".encode("latin-1"))
    world.write("utf8", "café price\ncaf→ price\n")
    missing = ["café", r"caf\w price$", r"^[\w-]+ price", "(?i)CAF[éè]"]
    complete = ["thé", r"pri\w+", r"caf\\w"]
    async with workbench(world, mode="default") as bench:
        await bench.do(*(("Grep", {"pattern": pattern}) for pattern in missing + complete))
        for result in bench.results[:4]:
            assert "[Matches may be missing from files that are not UTF-8: latin. " in result
        assert all(result.startswith("utf8:1:café price\n[") for result in bench.results[:4])
        assert not any("UTF-8" in result for result in bench.results[4:])
        assert "not UTF-8: latin." in await bench.do(("Grep", {"pattern": "é", "path": "latin", "files_only": True}))


async def test_a_stale_buffer_does_not_undo_a_change_made_outside_the_session(world):
    commit(world, {"shortened": "one\ntwo\n"})
    path, shortened = world.write("a", "one\npulled\n"), world.write("shortened", "one\n")
    async with workbench(world, FILES) as bench:
        bench.buffers.texts[shortened] = "one\ntwo\n"
        await bench.do(edit("shortened", "one", "1"))
        assert shortened.read_text() == "1\n"
        for stale in ("one\n", "one\nthe line before the pull\n"):
            bench.buffers.texts[path] = stale
            assert "reload or save" in await bench.do(edit("a", "one", "1"))
        del bench.buffers.texts[path]
        await bench.do(edit("a", "one", "1"))
    assert path.read_text() == "1\npulled\n"
