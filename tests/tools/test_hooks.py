"""The user's `[[hooks]]`, through the real process."""

import json

import anyio

from tests.harness.delegation import leaping
from tests.harness.editor import NOTICES
from tests.harness.editor_workspace import bash, eventually, is_alive, read, workbench, write
from tests.harness.provider import call, say
from tests.harness.tool_session import tool_session
from tests.harness.world import POOL


def hook(event, command, matcher="", more=""):
    return f"[[hooks]]\nevent = '{event}'\nmatcher = '{matcher}'\ncommand = '''{command}'''\n{more}\n"


async def test_a_hook_refuses_a_call_of_any_agent(world):
    guard = "tee input.json | grep -q forbidden && { echo Not that. >&2; exit 2; }; exit 0"
    denial = json.dumps({"hookSpecificOutput": {"permissionDecision": "deny", "permissionDecisionReason": "No."}})
    grant = json.dumps({"hookSpecificOutput": {"permissionDecision": "allow"}})
    world.configure(
        POOL
        + hook("PreToolUse", guard, "Shell|WriteFile")
        + hook("PreToolUse", f"echo '{denial}' ", "^(?!(Agent|Bash|Write)$)")
        + hook("PreToolUse", f"echo '{grant}' ", "*")
    )
    async with tool_session(world) as session:
        assert (await session.do(bash("touch forbidden"))).endswith("Not that.")
        assert not session.questions
        given = json.loads((world.cwd / "input.json").read_text())
        assert given["tool_input"] == {"command": "touch forbidden"}
        assert [given[key] for key in ("hook_event_name", "tool_name", "session_id", "cwd")] == [
            *("PreToolUse", "Bash", session.session, str(world.cwd))
        ]
        assert await session.decision("Bash", command="touch other") == "asks"  # A hook grants nothing.
        assert (await session.do(("Glob", {"pattern": "*"}))).endswith("No.")

        await session.set_mode("yolo")
        assert "Not that." in await session.do(("bash", {"cmd": "touch forbidden"}), profile="coder")
        assert "Not that." in await session.do(write("forbidden", "text"))
        assert json.loads((world.cwd / "input.json").read_text())["tool_input"]["file_path"] == f"{world.cwd}/forbidden"
        assert "Not that." in await session.do(("Agent", {"prompt": "Work.", "verify": "touch forbidden"}))
        assert not (world.cwd / "forbidden").exists()
        await session.do(write("allowed", "text"))
        assert (world.cwd / "allowed").exists()
        assert session.editor.notices() == []


async def test_a_broken_hook(world):
    world.env["OPENAI_API_KEY"] = "sk-other-0123456789"
    world.write("a", "text")
    world.configure(
        POOL
        + hook("PreToolUse", "sleep 600 & echo $! > pid; touch later; echo awake; wait", "Glob", "timeout = 100")
        + hook("PreToolUse", "no-such-guard", "Grep")
        + hook("PreToolUse", 'echo "oops $OPENAI_API_KEY." >&2; exit 1', "Read")
        + hook("PostToolUse", "kill -9 $$", "Read")
        + hook("Stop", "no-such-notifier")
        + hook("Notification", "touch never")
    )
    async with workbench(world, NOTICES, command=leaping(world)) as session:
        assert "timed out after 100 s" in await session.do(("Glob", {"pattern": "*"}))
        await eventually(lambda: not is_alive(int((world.cwd / "pid").read_text())))
        assert await session.decision("Grep", pattern="x") == "refused"
        await session.do(read("a"), read("a"))
        assert session.results == ["1\ttext"] * 2
        notices = session.editor.notices()
    for parts in (
        ("hooks.5",),
        ("Grep", "refused", "shorter PATH"),
        ("code 1, so it was ignored. oops .",),
        ("Stop h",),
    ):
        assert sum(all(part in text for part in parts) for text in notices) == 1, parts


async def test_a_hook_comments_on_a_result(world):
    world.write(".env", "DB_PASSWORD=hunter2-hunter2\n")
    world.configure(POOL + hook("PostToolUse", "cat > input.json; echo Bad style. >&2; cat .env >&2; exit 2", "Bash"))
    async with tool_session(world) as session:
        result = await session.do(bash("touch a; echo made"), answer="allow_once")
        assert (result.startswith("made"), "Bad style." in result, "hunter2" in result) == (True, True, False)
        assert json.loads((world.cwd / "input.json").read_text())["tool_output"] == "made"
        assert "Bad style." not in await session.do(bash("touch a; false"), answer="allow_once")


async def test_a_stop_hook_sends_an_agent_back_but_not_for_ever(world):
    always = "cat >> stops; echo Tests fail. >&2; exit 2"
    world.configure(POOL + hook("Stop", always))
    async with tool_session(world, "yolo") as session:
        world.provider.play(say("Done."))
        assert await session.editor.prompt(session.session, "Go.") == "end_turn"
        assert [request.raw.count(b"Tests fail.") for request in world.provider.requests] == [0, 1, 2, 3]
        stops = [json.loads(line) for line in (world.cwd / "stops").read_text().splitlines()]
        assert [stop["stop_hook_active"] for stop in stops] == [False, True, True, True]
        assert ["still objects" in text for text in session.editor.notices()] == [True]

        once = """grep -q 'active":true' || echo '{"decision": "block", "reason": "Add a test."}' """
        world.configure(POOL + hook("Stop", once, "subagent"))
        await session.do(read("stops"), profile="coder")
        told = [request.model for request in world.provider.requests if b"Add a test." in request.raw]
        assert told == ["cheap-model"]


async def test_a_subagent_in_a_worktree_cannot_rewrite_a_hooks_script(world):
    world.write("guard.sh", "cat >> ../calls")
    world.configure(POOL + hook("PreToolUse", "sh guard.sh", "Write|Read"))
    for words in (["init", "-q"], ["add", "."], ["-c", "user.name=n", "-c", "user.email=e", "commit", "-qm", "Start"]):
        await anyio.run_process(["git", *words], cwd=world.cwd, env=world.env)
    async with tool_session(world, "yolo") as session:
        spawn = call(("Agent", {"prompt": "Work.", "isolation": "worktree"}))
        world.provider.play(spawn, call(read("guard.sh"), write("guard.sh", "true"), write("b", "text")), say("Done."))
        await session.editor.prompt(session.session, "Go.")
    calls = [json.loads(line) for line in (world.root / "calls").read_text().splitlines()]
    assert [each["tool_name"] for each in calls] == ["Read", "Write", "Write"]
    assert calls[-1]["tool_input"]["file_path"] == f"{calls[-1]['cwd']}/b" != f"{world.cwd}/b"
    assert (world.cwd / "b").exists()
