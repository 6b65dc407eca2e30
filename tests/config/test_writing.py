"""Saving changes what was asked, and nothing else that the user wrote."""

import json
import re
import resource
import signal
import stat
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acp_adapter.config.editing import edit
from acp_adapter.config.problems import ConfigInvalid
from acp_adapter.config.tables import merged, same_value
from acp_adapter.errors import Failure
from acp_adapter.settings.source import ConfigSource

KEYS = st.sampled_from(["a", "b", "c", "gpt-4.1", 'x="y"', "é"])
SCALARS = (
    st.integers(0, 2) | st.booleans() | st.sampled_from(["", "] # [x]", "two\nlines", "\x1b\\e"]) | st.text(max_size=3)
)
LEAVES = SCALARS | st.lists(SCALARS, max_size=3) | st.lists(st.dictionaries(KEYS, SCALARS, max_size=2), max_size=2)


def tables(leaves, depth=3):
    return st.dictionaries(KEYS, (tables(leaves, depth - 1) | leaves) if depth else leaves, max_size=3)


def spell(value):
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{spell(key)} = {spell(part)}" for key, part in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(spell, value)) + "]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def dotted(keys):
    return ".".join(key if key in "abc" else spell(key) for key in keys)


def lay_out(data, random):
    """The data as TOML in a random mix of styles, with its sections in any order and a comment above each line."""
    sections = []

    def pairs(table, header, prefix):
        for key, value in table.items():
            keys, style = (*prefix, key), random.choice(["inline", "dotted", "header", "header"])
            if isinstance(value, dict) and value and style == "dotted":
                yield from pairs(value, header, keys)
            elif isinstance(value, dict) and style == "header":
                lines = list(pairs(value, header + keys, ()))
                if lines or not value or random.random() < 0.5:
                    sections.append([f"[{dotted(header + keys)}]", *lines])
            elif isinstance(value, list) and value and isinstance(value[0], dict) and style == "header":
                start = len(sections)  # a row's own tables must follow it
                for row in value:
                    sections.append(lines := [f"[[{dotted(header + keys)}]]"])
                    lines += pairs(row, header + keys, ())
                sections[start:] = [[line for section in sections[start:] for line in section]]
            elif isinstance(value, list) and style == "dotted":
                yield f"{dotted(keys)} = [\n" + "".join(f"  {spell(item)},\n" for item in value) + "]"
            else:
                yield f"{dotted(keys)} = {spell(value)}"

    top = list(pairs(data, (), ()))
    random.shuffle(sections)
    lines = top + [line for section in sections for line in section]
    return "".join("\n" * random.randint(0, 1) + f"# note {number}\n{line}\n" for number, line in enumerate(lines))


@settings(derandomize=True, max_examples=600, deadline=None, database=None)
@given(tables(LEAVES), tables(LEAVES | st.none()), st.randoms(use_true_random=True), st.sampled_from(["\n", "\r\n"]))
def test_any_patch_to_any_layout_reads_back_and_keeps_comments_and_line_ends(data, patch, random, newline):
    text = lay_out(data, random).replace("\n", newline)
    assert same_value(tomllib.loads(text), data)
    wanted = merged(data, patch)
    edited = edit(text, data, wanted)
    assert same_value(tomllib.loads(edited), wanted)
    assert re.findall(r"# note \d+", edited) == re.findall(r"# note \d+", text)
    assert set(re.findall(r"\r?\n", edited)) <= {newline if text else "\n"}
    assert edit(text, data, data) == text


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(tables(LEAVES), st.randoms(use_true_random=True))
def test_adding_never_parts_a_comment_from_its_line(data, random):
    def with_more(table):
        return {key: with_more(part) if isinstance(part, dict) else part for key, part in table.items()} | {"new": {}}

    text = lay_out(data, random)
    edited = edit(text, data, with_more(data) | {"flag": True})
    assert same_value(tomllib.loads(edited), with_more(data) | {"flag": True})
    assert all(start in edited for start in re.findall(r"# note \d+\n[^{\n]*", text))


ROWS = st.lists(st.dictionaries(st.sampled_from("ab"), st.sampled_from([0, {"c": 1}, [{"c": 1}]])), max_size=4)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(ROWS, ROWS, st.sampled_from([{}, {"k": 1}, {"t": {"k": 1}}]), st.randoms(use_true_random=True))
def test_rows_change_into_any_others_beside_other_changes(old, new, more, random):
    data, wanted = {"p": {"r": old}}, {"p": {"r": new} | more} | more
    assert same_value(tomllib.loads(edit(lay_out(data, random), data, wanted)), wanted)


@pytest.mark.parametrize(
    ("text", "patch", "expected"),
    [
        ("[a]\nx  =  1  # why\n", {"a": {"x": 2}}, "[a]\nx  =  2  # why\n"),
        ("[a]\nx = 1\n\n# about b\n[b]\n", {"a": None}, "\n# about b\n[b]\n"),
        ("[a]\nx = 1\n\n# about b\n[b]\n", {"a": {"y": 2}}, "[a]\nx = 1\ny = 2\n\n# about b\n[b]\n"),
        ("# title\n\n# about a\n[a]\n", {"x": 1}, "# title\n\nx = 1\n\n# about a\n[a]\n"),
        ("[a.m]\nx = 1\n", {"a": {"d": 1}}, "[a]\nd = 1\n\n[a.m]\nx = 1\n"),
        ("[m.a]\n\n[z]\n", {"m": {"b": {"x": 1}}}, "[m.a]\n\n[m.b]\nx = 1\n\n[z]\n"),
        ("a.x = 1\nk = 2", {"a": {"m": {"q": 1}}}, "a.x = 1\na.m = { q = 1 }\nk = 2\n"),
        ("a = { x = 1 } # why\n", {"a": {"y": 2}}, "a = { x = 1, y = 2 } # why\n"),
        ("a = [\n  1, # one\n  2,\n]\n", {"a": [1, 3]}, "a = [\n  1, # one\n  3,\n]\n"),
        ("a = { x = 1_000, y = 'é' }\n", {"a": {"z": 2}}, "a = { x = 1_000, y = 'é', z = 2 }\n"),
        ("[[p.r]]\nx=1 # why\n", {"p": {"r": [{"x": 1}, {"x": 2}]}}, "[[p.r]]\nx=1 # why\n\n[[p.r]]\nx = 2\n"),
        ("[[r]]\nx=1 # why\n", {"r": [{"x": 0}, {"x": 1}]}, "[[r]]\nx = 0\n\n[[r]]\nx=1 # why\n"),
        ("[[r]]\nx=1\n[z]\n[[r]]\nx=2\ny=3 # why\n", {"r": [{"y": 3, "x": 2}]}, "[z]\n[[r]]\nx=2\ny=3 # why\n"),
        ("[[r]] # mine\nx=1 # why\ny=1\n", {"r": [{"x": 2, "z": 3}]}, "[[r]] # mine\nx=2 # why\nz = 3\n"),
        ("a = [\n  1, # one\n  2, # two\n]\n", {"a": [3, 2]}, "a = [\n  3, # one\n  2, # two\n]\n"),
        (
            "[[r]]\nx=1\n\n# two\n[[r]]\nx=2 # why\n",
            {"r": [{"x": 2}, {"x": 1}]},
            "# two\n[[r]]\nx=2 # why\n\n[[r]]\nx=1\n",
        ),
        ("a = 1\n", {"a": True}, "a = true\n"),
        ('s = """\n[a]\n# x\n"""\n', {"a": {}}, 's = """\n[a]\n# x\n"""\n\n[a]\n'),
    ],
)
def test_a_change_lands_where_a_person_would_put_it(text, patch, expected):
    data = tomllib.loads(text)
    assert edit(text, data, merged(data, patch)) == expected


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "config.toml"
    path.write_text('default_model = "ollama:a"  # mine\n')
    return path


def test_bom_line_ends_mode_and_link_survive(path):
    path.write_bytes(b'\xef\xbb\xbfdefault_model = "ollama:a"\r\n[unknown]\r\nwhen = 2020-01-01\r\nodd = nan\r\n')
    path.chmod(0o640)
    link = path.with_name("link.toml")
    link.symlink_to(path.name)
    before = path.read_bytes()
    ConfigSource(link).update(lambda _: {"thinking": {"effort": "low"}})
    assert path.read_bytes() == before + b'\r\n[thinking]\r\neffort = "low"\r\n'
    assert link.is_symlink()
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


def test_a_new_file_is_private_and_needs_no_main_model_yet(tmp_path):
    path = tmp_path / "new" / "config.toml"
    ConfigSource(path).update(lambda _: {"providers": {"mine": {"base_url": "http://127.0.0.1:1"}}})
    assert path.read_text() == '[providers.mine]\nbase_url = "http://127.0.0.1:1"\n'
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("patch", "error", "cause"),
    [
        ({"subagent": {"default_model": "nothing"}}, ConfigInvalid, "subagent.default_model"),
        ({"subagent": {"rule": "x" * 2**20}}, ConfigInvalid, "1 MiB"),
        ({"unknown": [None]}, Failure, "null in a list"),
    ],
)
def test_a_refused_patch_leaves_the_file_alone(path, patch, error, cause):
    before = path.read_bytes()
    with pytest.raises(error, match=cause):
        ConfigSource(path).update(lambda _: patch)
    assert path.read_bytes() == before


def test_writers_take_turns(path):
    def add(number):
        ConfigSource(path).update(lambda _: {"models": {f"m{number}": {"provider": "ollama", "model": "a"}}})

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(add, range(24)))
    assert len(ConfigSource(path).current().file.models) == 24


def test_an_edit_by_hand_during_a_save_is_kept(path):
    def meanwhile(_):
        path.write_text('default_model = "ollama:by-hand"\n')
        return {"thinking": {"enabled": False}}

    with pytest.raises(Failure, match="edited during the save"):
        ConfigSource(path).update(meanwhile)
    assert path.read_text() == 'default_model = "ollama:by-hand"\n'


def test_a_write_that_runs_out_of_room_leaves_the_file_whole(path):
    def little_room():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64))

    script = (
        "import pathlib, sys; from acp_adapter.settings.source import ConfigSource;"
        "ConfigSource(pathlib.Path(sys.argv[1])).update(lambda _: {'subagent': {'rule': 'x' * 100}})"
    )
    before = path.read_bytes()
    done = subprocess.run([sys.executable, "-Bc", script, path], preexec_fn=little_room, capture_output=True, text=True)
    assert "The config was not saved, and is as it was" in done.stderr
    assert path.read_bytes() == before
    assert {file.name for file in path.parent.iterdir()} == {"config.toml", ".config.toml.lock"}
