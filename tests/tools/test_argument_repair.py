"""A slip with one possible meaning runs, and one with two is refused."""

import json
import random

import pytest

from acp_adapter.jsontext import loads_lenient
from acp_adapter.messages import ToolSpec
from acp_adapter.tools.base import ToolError
from acp_adapter.tools.dialects import repair_arguments
from acp_adapter.tools.names import tools_meant
from acp_adapter.tools.search import GREP
from tests.harness.editor_workspace import bash, edit, read, workbench
from tests.harness.provider import call, say
from tests.harness.tool_session import rules, tool_session
from tests.mcp.test_servers import SERVER, listing, program

pytestmark = pytest.mark.anyio

TEXT = "one\nTwo\nthree\nfour\n"
PLAN = "Plan updated: 1 of 1 done."


async def results(bench, rows):
    await bench.do(*((name, arguments) for name, arguments, _ in rows))
    return [(name, arguments, result) for (name, arguments, _), result in zip(rows, bench.results, strict=True)]


async def test_a_slip_with_one_meaning_runs(world):
    (world.cwd / "a.txt").write_text(TEXT)
    (world.cwd / "sub").mkdir()
    (world.cwd / "sub/b.py").write_text("two\ntwo\n")
    whole = "1\tone\n2\tTwo\n3\tthree\n4\tfour"
    last = "3\tthree\n4\tfour"
    names = ("read", "functions.Read", "functions.Read:0", "Read<|channel|>commentary", "read_file", "<tool_call>Read")
    rows = [
        *((name, {"path": "a.txt"}, whole) for name in names),
        ("Read", {"file_path": "a.txt", "offset": "3", "limit": None}, last),
        ("Read", {"filePath": ["a.txt"], "offset": 3.0, "limit": "None"}, last),
        ("Read", {"path": "a.txt", "file_path": "a.txt", "line_start": 3, "line_end": "4"}, last),
        ("view", {"path": "a.txt", "view_range": [3, -1]}, last),
        ("Read", {"name": "Read", "arguments": '{"path": "a.txt"}'}, whole),
        ("Read", '{"path": "a.txt",}', whole),
        ("Read", '```json\n{path: "a.txt", "offset": \\n3}\n```', last),
        ("Grep", "{'pattern': 'Two', 'files_only': True}", "a.txt"),
        ("Grep", r'{"pattern": "T\w+"}<|call|>', "a.txt:2:Two"),
        (
            "Grep",
            {"pattern": "two", "-i": "true", "-n": True, "-A": 1, "include": "*.txt"},
            "a.txt:2:Two\na.txt-3-three",
        ),
        ("Grep", {"pattern": "ONE", "caseSensitive": False}, "a.txt:1:one"),
        ("Grep", {"pattern": "Two", "context": 1}, "a.txt-1-one\na.txt:2:Two\na.txt-3-three"),
        ("Grep", {"pattern": "one|four", "-B": 1}, "a.txt:1:one\na.txt-3-three\na.txt:4:four"),
        ("Grep", {"pattern": "wo", "output_mode": "files_with_matches"}, "a.txt\nsub/b.py"),
        ("Grep", {"pattern": "wo", "output_mode": "count", "type": "py", "multiline": False}, "sub/b.py:2"),
        (" bash", {"command": "echo hi", "description": "Greet", "timeout": 120000}, "hi"),
        ("shell", {"cmd": ["bash", "-lc", "ls"], "workdir": "sub", "timeout_ms": 60000}, "b.py"),
        ("TodoWrite", {"todos": [{"content": "a", "status": "completed", "activeForm": "b", "id": 1}]}, PLAN),
        ("TodoList", {"items": '{"title": "a", "status": "Done"}'}, PLAN),
        ("Write", '{"path": "raw.txt", "content": "a\n\tb"}', "Created raw.txt."),
        ("Write", {"file_path": "p.json", "content": {"é": [1]}}, "Created p.json."),
        ("edit", {"filePath": "a.txt", "old-string": "one", "newString": 1, "replaceAll": "False"}, "Updated a.txt."),
        ("MultiEdit", {"path": "a.txt", "edits": [{"oldText": "four", "newText": ""}]}, "Updated a.txt."),
    ]
    async with workbench(world) as bench:
        assert await results(bench, rows) == rows
        assert len(world.provider.requests[0].raw) < 9300
        advertised = json.dumps(bench.request.body["tools"])
    assert not any(word in advertised for word in ("file_path", "output_mode", "ignore_case", "activeForm", "workdir"))
    assert (world.cwd / "a.txt").read_text() == "1\nTwo\nthree\n\n"
    assert (world.cwd / "raw.txt").read_text() == "a\n\tb"
    assert (world.cwd / "p.json").read_text() == '{\n  "é": [\n    1\n  ]\n}\n'


async def test_a_slip_with_two_meanings_is_refused(world):
    (world.cwd / "a.txt").write_text(TEXT)
    rows = [
        ("Read", {"path": "a.txt", "file_path": "b"}, "twice, under two names. The valid arguments are: path, offset,"),
        ("Write", {"path": "a", "content": "x", "append": True}, "The valid arguments are: path, content."),
        (*edit("a.txt", "one", "1", replace_al=True), 'replace_al: no such argument; did you mean "replace_all"'),
        ("Write", {"path": "a.py", "content": {"type": "text", "text": "x"}}, "as one string"),
        ("Write", {"path": {"a": 1}, "content": "x"}, "path: Input should be a valid string"),
        ("Write", '{"path": "a", "content": "cut o', "cut short"),
        ("Write", '{"path": "a", "content": "x",', "cut short"),
        ("Grep", r'{"pattern": "\bone\s"}', "not a JSON object"),
        ("Grep", {"pattern": "o", "multiline": True}, "multiline: no such argument"),
        ("Bash", {"command": ["touch", "a"]}, "command: Input should be a valid string"),
        (*bash("touch a", timeout=7200), "timeout"),
        (*bash("true; touch a", cwd="absent"), "Exit code 1"),
        ("Red", {"path": "a.txt"}, 'no tool named "Red"; did you mean "Read"?'),
        ("ReadWrite", {"path": "a.txt"}, "no tool named"),
    ]
    async with workbench(world) as bench:
        for (_, _, expected), (_, _, result) in zip(rows, await results(bench, rows), strict=True):
            assert expected in result
    assert [path.read_text() for path in world.cwd.iterdir() if path.is_file()] == [TEXT]


async def test_rules_and_profiles_judge_the_call_as_it_will_run(world):
    world.configure(rules(deny=["Read(secret.txt)", "Bash(touch *)", "FetchURL"]))
    (world.cwd / "secret.txt").write_text("hidden words\n")
    async with tool_session(world, "yolo") as session:
        await session.do(
            ("functions.read", {"arguments": {"filePath": "secret.txt"}}),
            ("shell", {"cmd": ["sh", "-c", "touch a"], "workdir": str(world.cwd)}),
            ("WebFetch", {"url": world.provider.url, "prompt": "Sum it up."}),
            edit("secret.txt", "hidden word z", "x"),
        )
        assert [result[:8] for result in session.results] == ["Refused."] * 4
        assert await session.do(("Grep", {"pattern": "hidden", "-l": True})) != "secret.txt"
        assert "secret.txt" not in await session.do(read("secrett.txt"))
        assert "no tool named" in await session.do(("write_file", {"path": "a", "text": "x"}), profile="Explore")
    assert not (world.cwd / "a").exists()


async def test_other_agents_ways_to_delegate_run(world):
    async with workbench(world) as bench:
        for spawn in (
            ("Task", {"prompt": "Do it.", "subagent_type": "general-purpose"}),
            ("agent_swarm", {"description": "d", "promptTemplate": "Do {{item}}.", "items": "[{'n': 1},]"}),
        ):
            world.provider.play(call(spawn), say("The report."), say("Done."))
            await bench.editor.prompt(bench.session, "Go.")
            assert "The report." in world.provider.requests[-1].results[-1]


async def test_a_path_that_nearly_exists_is_offered_and_never_used(world):
    (world.cwd / "src/app").mkdir(parents=True)
    (world.cwd / "src/app/helpers.ts").write_text("x\n")
    slips = (
        "helpers.ts",
        "src/helpers.ts",
        "src/app/helper.ts",
        "src/App/Helpers.js",
        f"{world.cwd.name}/src/app/helpers.ts",
    )
    async with workbench(world) as bench:
        await bench.do(*map(read, slips), edit("app/helpers.ts", "x", "y"))
        assert all(result.endswith("does not exist. Did you mean src/app/helpers.ts?") for result in bench.results)
        assert (await bench.do(("Grep", {"pattern": "x", "path": "src/apps"}))).endswith("Did you mean src/app?")
        assert (await bench.do(read("zebra.md"))).endswith("Find the file with Glob.")
    assert (world.cwd / "src/app/helpers.ts").read_text() == "x\n"


async def test_an_mcp_call_is_forgiven_and_still_judged(world):
    world.configure(rules(deny=["mcp__sample__complain"]))
    async with tool_session(world, "yolo", mcpServers=[program("sample", SERVER, "stdio")]) as session:
        await listing(session)
        await session.do(("sample.repeat", {"Text": {"a": 1}, "times": "2"}), ("complain", {}))
        assert session.results[0] == '{"a":1}{"a":1}'
        assert session.results[1].startswith("Refused.")


def test_an_mcp_tool_is_found_by_a_short_name_that_only_it_has():
    tools = ["Read", "mcp__a__add", "mcp__a__find", "mcp__b__find", "mcp__a__write", "mcp__a__read_file"]
    for name in ("add", "a.add", "mcp_a_add", "functions.mcp__a__add"):
        assert tools_meant(name, tools) == ["mcp__a__add"]
    assert tools_meant("find", tools) == ["mcp__a__find", "mcp__b__find"]
    assert tools_meant("read_file", tools) == ["Read", "mcp__a__read_file"]
    for name in ("Write", "mcp__c__add", "mcp__a__ad", "", "Read add"):
        assert tools_meant(name, tools) == []


def test_an_mcp_tools_arguments_are_fitted_to_its_schema():
    properties = {
        "dry_run": {"type": "boolean"},
        "body": {"type": "string"},
        "note": {"type": ["string", "null"]},
        "either": {"anyOf": [{"type": "string"}, {"type": "integer"}]},
        "tags": {"type": "array", "items": {"type": "string"}},
        "env": {"type": "object", "additionalProperties": {"type": "string"}},
        "page": {"anyOf": [{"$ref": "#/$defs/Page"}, {"type": "null"}]},
        "kind": {"type": "string", "enum": ["file", "coder"]},
        "loop": {"$ref": "#/properties/loop"},
    }
    page = {"type": "object", "properties": {"pageSize": {"type": "integer"}}}
    spec = ToolSpec("mcp__a__b", "", {"type": "object", "properties": properties, "$defs": {"Page": page}})
    given = {"dryRun": "true", "body": {"a": 1}, "tags": "x", "page": '{"page_size": "3"}'}
    assert repair_arguments(given, spec) == {"dry_run": True, "body": '{"a":1}', "tags": ["x"], "page": {"pageSize": 3}}
    assert repair_arguments({"dry_run": None, "tags": ""}, spec) == {}
    valid = {"note": None, "body": "", "either": "3", "env": {"File": "1"}, "loop": "2", "description": "kept"}
    assert repair_arguments(valid, spec) == valid
    for unclear in ({"tags": "a, b"}, {"kind": "path"}, {"kind": "general"}):
        assert repair_arguments(unclear, spec) == unclear
    free_form = {"name": "a", "args": {"b": None}}
    assert repair_arguments(free_form, ToolSpec("mcp__a__c", "", {"type": "object", "properties": {}})) == free_form
    with pytest.raises(ToolError, match=r'did you mean "dry_run".*valid arguments are: dry_run, body'):
        repair_arguments({"dry_rn": True}, spec)


def test_near_json_keeps_its_meaning_and_is_never_completed():
    rng = random.Random(1)

    def text():
        return "".join(
            rng.choices(["a", "'", '"', "\\", "\n", ",}", ", ]", "True", "é", "b:", "\\n"], k=rng.randrange(6))
        )

    for _ in range(200):
        value = {text(): [text(), None, 1e-9, {"k": True}], "last": text()}
        for written in (repr(value), json.dumps(value)[:-1] + ",}"):
            assert loads_lenient(written) == value
            with pytest.raises(ValueError):  # noqa: PT011
                loads_lenient(written[: rng.randrange(len(written))])


@pytest.mark.parametrize("flag", ["-c", "-L", "-I", "-a"])
def test_a_flag_is_not_taken_for_its_other_case(flag):
    assert repair_arguments({"pattern": "a", flag: True}, GREP.spec) == {"pattern": "a", flag: True}
