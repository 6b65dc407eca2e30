"""Read, Write and Edit on the disk."""

import base64
import os
import struct
from io import BytesIO
from itertools import product
from random import Random

import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st

from acp_adapter.tools.base import ToolError
from acp_adapter.tools.diffs import show_change
from acp_adapter.tools.read import numbered_lines
from acp_adapter.tools.replacement import replaced
from tests.harness.editor import answering
from tests.harness.editor_workspace import bash, edit, odd_names, read, workbench, write
from tests.harness.provider import call, say
from tests.harness.world import KEY

BOM = b"\xef\xbb\xbf"
PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


@pytest.fixture
async def bench(world):
    async with workbench(world) as bench:
        yield bench


def meanwhile(change):
    """Allows a call, after making a change while the question is open."""

    def answer(params):
        change()
        return answering("allow_once")(params)

    return answer


async def test_reading_pages(world, bench):
    world.write("a", BOM + "one\r\ntwo\u2028too\x0c\r\nthree".encode())
    world.write("empty", "")
    await bench.do(read("a", offset="", limit=None), read("a", offset=2, limit=1), read("a", offset=9), read("empty"))
    assert bench.results == [
        "1\tone\n2\ttwo\u2028too\x0c\n3\tthree",
        "2\ttwo\u2028too\x0c\n[More follows. Continue with offset=3.]",
        "[The file ends before line 9.]",
        "[The file is empty.]",
    ]


async def test_huge_files_and_lines(world, bench):
    world.write("log", b"x" * 9_000_000 + b"\n" + b"filler\n" * 500_000 + b"last\n")
    await bench.do(read("log"), read("log", offset=500_002), edit("log", "last", "end"))
    head, end, edited = bench.results
    assert len(head) < 100_000
    assert "Line 1 is cut" in head
    assert end == "500002\tlast"
    assert "over 8 MiB" in edited


async def test_what_is_not_a_text_file_is_refused_with_its_cause(world, bench):
    os.mkfifo(world.cwd / "pipe")
    (world.cwd / "loop").symlink_to("loop")
    world.write("folder/binary", b"\x7fELF\0\0")
    world.write("wide", "text".encode("utf-16"))
    causes = {
        "pipe": "not a regular file",
        "loop": "symbolic links",
        "folder/binary": "binary",
        "folder/binary/under": "Not a directory",
        "wide": "UTF-16",
        "missing": "does not exist",
        "a\0b": "no NUL",
        "x" * 300: "too long",
        "": "not empty",
    }
    for make in (read, lambda path: edit(path, "t", "u")):
        await bench.do(*map(make, causes))
        for cause, result in zip(causes.values(), bench.results, strict=True):
            assert cause in result
    assert "not a regular file" in await bench.do(write("pipe", "text"))
    await bench.do(edit("folder", "t", "u"), write("folder", "text"))
    assert all("is a directory" in result for result in bench.results)


async def test_reading_a_folder_lists_it(world, bench):
    world.write("src/a.py", "")
    world.write("README", "")
    (world.cwd / "loop").symlink_to("loop")
    await bench.do(read("."), read("src/", limit=1))
    assert bench.results == [
        "1\t[This is a directory. Entries: 3.]\n2\tREADME\n3\tloop\n4\tsrc/",
        "1\t[This is a directory. Entries: 1.]\n[More follows. Continue with offset=2.]",
    ]


async def test_the_uri_of_an_attached_file_is_a_path(world, bench):
    assert await bench.do(read(world.write("naïve #1.txt", "text").as_uri() + "#L1:1")) == "1\ttext"
    path = world.write("C#/what?#1.md", "raw")
    await bench.do(*map(read, (f"file://{path}", f"file:{path}?symbol=main#L1-L2", f"file://localhost{path}")))
    assert bench.results == ["1\traw"] * 3
    await bench.set_mode("default")
    assert await bench.decision("Read", path=f"{world.cwd.as_uri()}/%2Eenv") == "asks"


async def test_bad_arguments_are_named(bench):
    await bench.do(("Read", {"where": "a"}), read("a", limit="many"), bash("true", timeout=3601))
    assert "path: Field required; where: no such argument" in bench.results[0]
    assert "limit:" in bench.results[1]
    assert "3600" in bench.results[2]


async def test_a_list_that_comes_as_json_text_is_taken_as_the_list(world, bench):
    todos = '[{"content": "Plan", "status": "completed"}]'
    await bench.do(("TodoList", {"todos": todos}), ("TodoList", {"todos": "Plan it"}), write("a.json", todos))
    assert bench.results[0] == "Plan updated: 1 of 1 done."
    assert "todos: Input should be a valid list" in bench.results[1]
    assert (world.cwd / "a.json").read_text() == todos


async def test_images(world, bench):
    world.write("shot.jpg", PNG)
    world.write("large.png", PNG + bytes(4_000_000))
    await bench.do(read("shot.jpg"), read("large.png"))
    assert bench.request.images == [base64.b64encode(PNG).decode()]
    assert b"image/png" in bench.request.raw
    assert "damaged" in bench.results[1]
    assert "cannot see" in await bench.do(read("shot.jpg"), profile="coder")


async def test_a_large_image_is_read_as_a_smaller_copy(world, bench):
    PIL.Image.frombytes("RGB", (1500, 1200), Random(1).randbytes(1500 * 1200 * 3)).save(
        photo := world.cwd / "photo.png"
    )
    world.write("huge.png", photo.read_bytes().ljust((20 << 20) + 1))
    PIL.Image.new("RGB", (900, 9000)).save(world.cwd / "page.png")
    await bench.do(read("photo.png"), read("huge.png"), read("page.png"))
    sent = [BytesIO(base64.b64decode(image)) for image in bench.request.images]
    assert len(sent[0].getvalue()) < 3_750_000 < photo.stat().st_size
    assert [PIL.Image.open(image).size for image in sent] == [(1500, 1200), (200, 2000)]
    assert "over 20 MiB" in bench.results[1]


@pytest.mark.parametrize(("mode", "light", "blend"), [("1", 1, 128), ("P", 1, 128), ("I;16", 0xC000, 96)])
async def test_a_smaller_copy_keeps_thin_lines_in_any_kind_of_png(world, bench, mode, light, blend):
    stripes = PIL.Image.new(mode, (4000, 8))
    if mode == "P":
        stripes.putpalette([0, 0, 0, 255, 255, 255])
    for x, y in product(range(0, 4000, 2), range(8)):
        stripes.putpixel((x, y), light)
    stripes.save(world.cwd / "a.png")
    await bench.do(read("a.png"))
    copy = PIL.Image.open(BytesIO(base64.b64decode(*bench.request.images)))
    assert copy.getpixel((1000, 2))[0] == pytest.approx(blend, abs=5)


async def test_a_photo_with_malformed_metadata_is_still_turned_upright(world, bench):
    turned, text_for_a_number = (274, 3, 1, b"\6"), (282, 2, 2, b"a")
    tags = b"".join(struct.pack("<HHI4s", *tag) for tag in (turned, text_for_a_number))
    PIL.Image.new("RGB", (4000, 100)).save(world.cwd / "a.jpg", exif=b"Exif\0\0II*\0\10\0\0\0\2\0" + tags + bytes(4))
    await bench.do(read("a.jpg"))
    assert PIL.Image.open(BytesIO(base64.b64decode(*bench.request.images))).size == (50, 2000)


async def test_an_edit_changes_only_the_matched_bytes(world, bench):
    cases = {
        BOM + b"a\r\nb\r\nc\r\n": BOM + b"a\r\nx\r\ny\r\nc\r\n",
        b"a\r\nb\nc\r\n": b"a\r\nx\ny\nc\r\n",
        b"a\r\nb": b"a\r\nx\r\ny",
        b"\xe9t\xe9\nb\n": b"\xe9t\xe9\nx\ny\n",
    }
    paths = [world.write(str(number), data) for number, data in enumerate(cases)]
    paths[0].chmod(0o751)
    await bench.do(*(edit(path.name, "b", "x\ny") for path in paths))
    assert [path.read_bytes() for path in paths] == list(cases.values())
    assert paths[0].stat().st_mode & 0o777 == 0o751
    assert sorted(world.cwd.iterdir()) == paths
    await bench.do(edit("0", "a\nx\ny\n", ""), edit("3", "x", "é"), write("3", "\ufffdt\ufffd\n"))
    assert paths[0].read_bytes() == BOM + b"c\r\n"
    assert all("not UTF-8" in result for result in bench.results[1:])


async def test_an_edit_must_match_once(world, bench):
    path = world.write("a", "x = 1\n\tx = 1\naaa\n")
    await bench.do(edit("a", "x = 1", "y"), edit("a", "aa", "b"), edit("a", "x  = 1\naaa", "y"), edit("a", "", "y"))
    for cause, result in zip(["lines 1 and 2", "more than once", "whitespace", "empty"], bench.results, strict=True):
        assert cause in result
    await bench.do(edit("a", "x = 1", r"\1", replace_all=True), edit("a", "\t\\1", "then"))
    assert path.read_text() == "\\1\nthen\naaa\n"


async def test_writing(world, bench):
    windows = world.write("windows", BOM + b"old\r\n")
    locked = world.write("locked", "old")
    locked.chmod(0o444)
    (world.cwd / "link").symlink_to("windows")
    await bench.do(read("link"), read("locked"))
    await bench.do(write("new/deep/empty", ""), write("link", "a\nb\n"), write("locked", "new"), write("x" * 255, "y"))
    assert (world.cwd / "new/deep/empty").read_bytes() == b""
    assert (world.cwd / ("x" * 255)).read_text() == "y"
    assert windows.read_bytes() == BOM + b"a\r\nb\r\n"
    assert (world.cwd / "link").is_symlink()
    assert "read-only" in bench.results[2]
    assert locked.read_text() == "old"


async def test_odd_names(world, bench):
    names = odd_names(world.cwd)
    await bench.do(*(edit(name, "needle", "thread") for name in names), *map(read, names))
    assert bench.results[len(names) :] == ["1\tthread"] * len(names)


async def test_a_change_that_the_agent_has_not_seen_is_never_overwritten(world, bench):
    path = world.write("a", "one\ntwo\n")
    await bench.do(read("a"))
    await bench.do(bash("echo three >> a"))
    await bench.do(edit("a", "one", "1"), write("a", "mine"))
    assert "has changed" in bench.results[1]
    assert path.read_text() == "1\ntwo\nthree\n"
    await bench.do(read("a"))
    await bench.do(edit("a", "two", "2"), write("a", "mine"), write("a", "mine again"))
    assert path.read_text() == "mine again"


async def test_a_key_is_not_overwritten_with_its_stand_in(world, bench):
    path = world.write("settings.py", f"key = '{KEY}'\nsize = 1\n")
    assert "[key withheld]" in await bench.do(read("settings.py"))
    await bench.do(write("settings.py", "key = '[key withheld]'\n"), edit("settings.py", "size = 1", "size = 2"))
    assert "would be lost" in bench.results[0]
    assert path.read_text() == f"key = '{KEY}'\nsize = 2\n"
    assert not any(KEY.encode() in stored.read_bytes() for stored in world.home.glob("*.db*"))


async def test_the_stand_in_key_of_a_local_server_is_ordinary_text(world):
    world.config.write_text(world.config.read_text().replace(KEY, "sk-no-key-required"))
    async with workbench(world) as bench:
        await bench.do(write("client.py", code := "key = 'sk-no-key-required'\n"))
    assert (world.cwd / "client.py").read_text() == code


async def test_the_question_shows_a_small_diff(world):
    lines = [f"line {number}\n" for number in range(4000)]
    lines[100] = lines[3000] = "old\n"
    path = world.write("long", "".join(lines))
    async with workbench(world, mode="default") as bench:
        await bench.do(edit("long", "old", "new", replace_all=True))
    card = bench.questions[0]["toolCall"]
    assert [(diff["path"], diff["oldText"], diff["newText"]) for diff in card["content"]] == [
        (str(path), old := "".join(lines[at - 3 : at + 4]), old.replace("old", "new")) for at in (100, 3000)
    ]
    assert card["locations"] == [{"path": str(path), "line": 101}]
    assert "new" not in path.read_text()


async def test_the_file_is_checked_again_after_the_answer(world):
    path, outside = world.write("a", "one two"), world.root / "outside"
    outside.write_text("one")
    async with workbench(world, mode="default") as bench:
        await bench.do(edit("a", "one", "1"), answer=meanwhile(lambda: path.write_text("one 2")))
        assert path.read_text() == "1 2"
        assert "has changed" in await bench.do(write("b", "mine"), answer=meanwhile(lambda: world.write("b", "theirs")))
        assert (world.cwd / "b").read_text() == "theirs"
        (world.cwd / "link").symlink_to(outside)
        swap = meanwhile(lambda: os.path.lexists(world.cwd / "link") and (world.cwd / "link").replace(path))
        assert "somewhere else" in await bench.do(edit("a", "1", "one"), answer=swap)
        assert outside.read_text() == "one"


async def test_an_edit_reveals_nothing_before_permission(world):
    world.write(".env", "TOKEN=abc\n")
    (world.root / "outside").write_text("TOKEN=abc\n")
    async with workbench(world, mode="accept-edits") as bench:
        await bench.do(*(edit(path, guess, "x") for path in (".env", "../outside") for guess in ("=a", "=z")))
    assert len(bench.questions) == 4
    assert len(set(bench.results)) == 1
    assert "TOKEN" not in str(bench.editor.wire)


async def test_edits_of_one_file_by_several_sessions_all_land(world):
    words = [f"word{number}." for number in range(12)]
    path = world.write("a", "\n".join(words))
    world.provider.script = lambda request: (
        say("Done.") if request.results else call(edit("a", word := request.user_texts[0][:7].strip(), word.upper()))
    )
    async with world.editor() as editor:
        sessions = [await editor.new_session("yolo") for _ in words]
        for turn in [
            await editor.begin_prompt(*each) for each in zip(sessions, (f"{w:7}" for w in words), strict=True)
        ]:
            await editor.result(turn)
    assert path.read_text() == "\n".join(words).upper()


async def test_the_plan_reaches_the_editor(bench):
    todos = [{"content": "Look", "status": "completed"}, {"content": "Mend", "status": "in_progress"}]
    assert "1 of 2" in await bench.do(("TodoList", {"todos": todos}))
    await bench.do(("TodoList", {"todos": []}))
    first, second = bench.editor.updates("plan")
    assert [{key: entry[key] for key in todos[0]} for entry in first["entries"]] == todos
    assert second["entries"] == []


texts = st.text("ab\n", max_size=12).map(str.encode)


@given(texts, texts.filter(bool), texts)
def test_a_crlf_file_is_edited_like_its_lf_twin(text, old, new):
    def outcome(data, everywhere):
        try:
            return replaced(data, old, new, everywhere)
        except ToolError as error:
            return repr(error).encode()  # A message has LF, whatever the file has.

    text += b"\n"
    for everywhere in (True, False):
        assert outcome(text.replace(b"\n", b"\r\n"), everywhere) == outcome(text, everywhere).replace(b"\n", b"\r\n")


@given(st.lists(st.text("aé \t", max_size=10), min_size=1), st.integers(1, 5), st.integers(21, 60))
def test_following_the_notes_reads_every_line_once(lines, limit, size):
    seen, encoded = [], [f"{line}\n".encode() for line in lines]
    while len(seen) < len(lines):
        rows = numbered_lines(BytesIO(b"".join(encoded[len(seen) :])), len(seen) + 1, limit, size).split("\n")
        seen += [row for row in rows if not row.startswith("[")]
        assert (f"offset={len(seen) + 1}." in rows[-1]) == (len(seen) < len(lines))
    assert seen == [f"{number}\t{line}" for number, line in enumerate(lines, 1)]


@given(
    st.lists(st.tuples(st.integers(0, 6000), st.integers(0, 9), st.lists(st.sampled_from(["x\n", "\n"]))), max_size=6)
)
def test_the_hunks_of_a_long_file_are_small_and_make_the_whole_change(changes):
    lines = [f"line {number}\n" for number in range(6000)]
    text = "".join(lines)
    for start, removed, added in changes:
        lines[start : start + removed] = added
    hunks = show_change("a", text.encode(), "".join(lines).encode())
    assert len(hunks) <= len(changes)
    assert sum(hunk.old.count("\n") for hunk in hunks) <= 15 * len(changes)
    for hunk in hunks:
        text = text.replace(hunk.old, hunk.new, 1)
    assert text == "".join(lines)
