"""Edit fits whitespace and shows the nearest text, and a change that breaks or drops code says so."""

import random
from pathlib import Path

import pytest

from acp_adapter.tools.base import ToolError
from acp_adapter.tools.edit import elision_note
from acp_adapter.tools.replacement import replaced
from acp_adapter.tools.syntax import new_syntax_error
from tests.harness.editor_workspace import edit, read, workbench, write

pytestmark = pytest.mark.anyio

SOURCE = "def total(items):\n    result = 0  \n    for item in items:\n        result += item\n    return result\n"


async def test_an_edit_is_fitted_or_explained(world):
    path = world.cwd / "a.py"
    path.write_text(SOURCE)
    async with workbench(world) as bench:
        missed = await bench.do(edit("a.py", "for item in itemz:\n        result += item", "pass"))
        assert "3\t    for item in items:\n4\t        result += item\n" in missed
        for slip in ("5\t    return result", "item\\n    return result"):
            assert "5\t    return result" in await bench.do(edit("a.py", slip, "pass"))
        assert "Nothing in it is similar" in await bench.do(edit("a.py", "zebra quux", "pass"))
        await bench.do(read("a.py"), write("a.py", "def total(items):\n    # ... rest unchanged ...\n"))
        assert bench.results[1].startswith("Nothing was written")
        assert path.read_text() == SOURCE

        old = "result = 0\nfor item in items:\n  result += item"
        new = "result = 0\nfor item in items:\n  if item:\n    result += item"
        assert await bench.do(edit("a.py", old, new)) == "Updated a.py."
        assert path.read_text() == SOURCE.replace("result += item", "if item:\n            result += item")

        assert "It now has a syntax error in line 4: expected ':'" in await bench.do(
            edit("a.py", "if item:", "if item")
        )
        assert await bench.do(edit("a.py", "def total", "\n\ndef add")) == "Updated a.py."


@pytest.mark.parametrize(
    ("data", "old", "new", "after"),
    [
        (b"f {\n\ta\n}\n", b"    a", b"    if {\n        a\n    }", b"f {\n\tif {\n\t\ta\n\t}\n}\n"),
        (b"f\n    a\n    b\n", b"a\n  b", b"c\n  d", b"f\n    c\n    d\n"),
        (b"x = f(\n    a,\n) + 1\n", b"f(\n  a,\n)", b"g(\n  b,\n)", b"x = g(\n    b,\n) + 1\n"),
        (b"a\r\n\tb \r\n\tc\r\n", b"  b\n", b"", b"a\r\n\tc\r\n"),
        (b"a \r\n\tb\r\n", b"\n  b", b"\n  c\n  d", b"a \r\n\tc\r\n\td\r\n"),
        (b"\xef\xbb\xbfa\nb", b"  a \n  b", b"  c\n  b", b"\xef\xbb\xbfc\nb"),
        (b"f\n\t\ta\n", b"\ta", b"\ta\n\tb", b"f\n\t\ta\n\t\tb\n"),
        (b"\ta\n\ta\n", b"  a", b"  b", None),
        (b"max\n  b\n", b"x\nb", b"y\nb", None),
        (b"a\n  b\nc\n", b"a\nb\nc", b"a\nx\nc", None),
        (b"\ta\n", b"  a", b"    a", None),
        (b"a  b\n", b"a b", b"c", None),
    ],
)
def test_only_whitespace_around_lines_is_forgiven(data, old, new, after):
    if after:
        assert replaced(data, old, new, False) == after
    else:
        with pytest.raises(ToolError):
            replaced(data, old, new, False)


def test_a_forgiven_edit_changes_only_the_lines_that_it_matched():
    rng = random.Random(14)
    forgiven = 0
    for _ in range(1500):
        unit, given_unit = rng.sample(["\t", "  ", "    "], 2)
        ending = rng.choice(["\n", "\r\n"])
        depths = [0]
        for _ in range(12):
            depths.append(rng.randint(max(0, depths[-1] - 2), depths[-1] + 1))
        rows = [(depth, f"w{rng.randrange(12)};") for depth in depths]
        lines = [unit * depth + text + rng.choice(["", "", " ", "\t"]) + ending for depth, text in rows]
        start = rng.randrange(len(rows) - 3)
        stop = start + rng.randint(2, 3)
        new_rows = [(rng.choice(rows[start:stop])[0], f"new{n};") for n in range(rng.randrange(4))]
        shift = rng.randint(-min(depths[start:stop]), 1)
        old, new = (
            "".join(f"{given_unit * (depth + shift)}{text}\n" for depth, text in each)
            for each in (rows[start:stop], new_rows)
        )
        data = "".join(lines)
        if old in data.replace("\r", ""):
            continue
        texts = [text for _, text in rows]
        places = sum(texts[at : at + stop - start] == texts[start:stop] for at in range(len(texts)))
        if places > 1:
            with pytest.raises(ToolError, match="unique"):
                replaced(data.encode(), old.encode(), new.encode(), False)
            continue
        fitted = [unit * depth + text + ending for depth, text in new_rows]
        expected = "".join([*lines[:start], *fitted, *lines[stop:]])
        assert replaced(data.encode(), old.encode(), new.encode(), False).decode() == expected
        forgiven += 1
    assert forgiven > 1000


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.py", "def f():\n    g(1)\n"),
        ("a.json", '{\n"a": [1],\n"b": 2}'),
        ("a.toml", "[a]\nb = 1\n"),
        ("a.yaml", "a: !Ref b\nc: [1]\n---\nd: 2\n"),
        ("a.sh", "f() {\n  g 1\n}"),
        ("a.c", "int f() {\n  g(1);\n}\n"),
        ("a.cpp", "auto f() {\n  a::g(1);\n}\n"),
        ("a.cs", "class A { void F() {\n  G(1);\n} }\n"),
        ("a.go", "package a\nvar b = g(1)"),
        ("a.java", "class A { void f() {\n  g(1);\n} }\n"),
        ("a.jsx", "const a = <b/>;\ng(1);\n"),
        ("a.php", "<?php\ng(1);\n"),
        ("a.rb", "def f\n  g(1)\nend\n"),
        ("a.rs", "fn f() {\n  g(1);\n}\n"),
        ("a.ts", "let a: string = <string>b;\ng(1);\n"),
        ("a.tsx", f"const a: B = <b>{'é' * 5000}</b>;\ng(1);\n"),
    ],
    ids=lambda value: value[:6],
)
def test_only_a_new_syntax_error_is_reported(name, text):
    good, broken = text.encode(), text.replace("1", "1 ] )").encode()
    assert new_syntax_error(Path(name), None, good) == ""
    place = "in line 1: the code from there to line 3" if name == "a.sh" else "in line 2:"
    assert place in new_syntax_error(Path(name), good, broken)
    assert new_syntax_error(Path(name), broken, b"\n" + broken) == ""


def test_what_the_parser_cannot_judge_is_not_reported():
    assert new_syntax_error(Path("/p/tsconfig.json"), None, b"{\n// Why.\n}") == ""
    assert new_syntax_error(Path("a.yaml"), None, b"{{- if .On }}\na: b\n{{- end }}") == ""
    assert "not checked" in new_syntax_error(Path("a.json"), None, b"[" * 100_000)
    assert "not checked" in new_syntax_error(Path("a.py"), None, b"x = 1\n" * 100_000 + b")")


def test_a_header_is_checked_as_c_or_cpp_if_it_parsed_before():
    header, plain = Path("a.h"), b"int f(void);\n"
    assert "in line 2" in new_syntax_error(header, plain, plain + b"int g(int a;\n")
    for valid in (b"template <class T> class A {};\n", b"_Noreturn void g(int *restrict new, int class);\n"):
        assert new_syntax_error(header, plain, plain + valid) == ""
    macros = b"BEGIN_DECLS\nint f(void) ATTRIBUTE((1)) 2;\n"
    assert new_syntax_error(header, macros, macros + b"int g(void) ATTRIBUTE((1)) 3;\n") == ""


def test_a_large_file_is_checked_where_the_parser_is_quick():
    assert "line 100001" in new_syntax_error(Path("a.json"), None, b"[" + b"1234,\n" * 100_000 + b"x]")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.py", 'type Pair[T] = tuple[T, T]\ndef f[T](a: T):\n    return f"{a["key"]}"\n'),
        ("a.sh", 'exec 3<>"$1"\n'),
        ("a.c", "static PyMethodDef all[] = {\n  FIRST_METHOD\n  {NULL, NULL}\n};\n"),
        (".devcontainer/web.json", "{\n// Why.\n}"),
    ],
)
def test_valid_code_that_one_parser_trips_over_is_not_called_broken(name, text):
    assert new_syntax_error(Path(name), None, text.encode()) == ""


def test_a_note_that_stands_in_for_code_is_told_from_a_comment():
    before = "".join(f"line {n}\n" for n in range(30)).encode()
    notes = [
        "# rest unchanged",
        "// ... existing code ...",
        "/* The rest of the file remains the same */",
        "<!-- rest of the file -->",
        "{/* other methods stay unchanged */}",
        "[... remaining sections omitted for brevity ...]",
        "... (unchanged)",
        "# Rest of your code here",
        "# Keep existing functions",
        "// ...",
    ]
    for note in notes:
        assert elision_note(before, f"line 0\n{note}\n".encode()) == note
        assert elision_note(before, before + note.encode()) is None
    for line in ("# Existing users keep their plan.", "...rest,", "[...existing]", "...", "// Loading...", "# Other"):
        assert elision_note(before, f"line 0\n{line}\n".encode()) is None
