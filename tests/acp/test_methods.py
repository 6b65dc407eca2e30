"""Signing in, managing sessions, options, and using no more of a client than it offered."""

import json
import sys

import pytest

from tests.harness.delegation import delegating, spawn
from tests.harness.editor import CHILD_SESSIONS, NOTICES, RpcFailure
from tests.harness.provider import call, fail, hang, say
from tests.harness.repository import commit
from tests.harness.sandbox import without_sandbox
from tests.harness.world import KEY, POOL

HISTORY = {"user_message_chunk", "agent_message_chunk", "agent_thought_chunk", "tool_call", "tool_call_update"}
UNUSED_SECTION = POOL + "[hooks]\n"
RETRY_NOW = {"retry-after-ms": "1"}

HANDSHAKE_SERVER = """
import json, sys
results = {
    "initialize": {
        "protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "a", "version": "1"}
    },
    "tools/list": {"tools": [{"name": "ping", "inputSchema": {"type": "object"}}]},
}
for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = results.get(request["method"])
        reply = {"result": result} if result else {"error": {"code": -32601, "message": "Method not found"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""


async def code_of(request):
    with pytest.raises(RpcFailure) as caught:
        await request
    return caught.value.code


async def auth_state(editor):
    return (await editor.request("auth/status"))["state"]


async def listed(editor, **params):
    return (await editor.request("session/list", **params))["sessions"]


def kinds(messages):
    return {
        message["params"]["update"]["sessionUpdate"] for message in messages if "update" in message.get("params", ())
    }


async def test_the_terminal_method_is_offered_only_on_request_and_its_arguments_sign_in(world):
    config = world.root / "own.toml"
    async with world.editor({"auth": {"terminal": False}}) as editor:
        assert [(method["id"], method.get("type")) for method in editor.initialized["authMethods"]] == [
            ("config", None)
        ]
    async with world.editor({"auth": {"terminal": True}}, args=("--config", str(config))) as editor:
        terminal, plain = editor.initialized["authMethods"]
        assert (terminal["type"], terminal["id"], plain["id"]) == ("terminal", "setup", "config")
        answers = f"other\nlab\n\n{world.provider.url}\n{KEY}\n1\n" + "\n" * 6
        done = await world.run("--config", str(config), *terminal["args"], input=answers.encode())
        assert done.returncode == 0, done.stderr
        assert await editor.prompt(await editor.new_session(), "Hello") == "end_turn"


async def test_status_and_authenticate_follow_the_config(world):
    keyed = world.config.read_text()
    world.config.unlink()
    async with world.editor() as editor:
        assert await auth_state(editor) == "unauthenticated"
        assert await code_of(editor.request("authenticate", methodId="config")) == -32000
        assert await code_of(editor.new_session()) == -32000
        world.config.write_text("default_model = ")
        assert await auth_state(editor) == "unknown"
        assert await code_of(editor.request("authenticate", methodId="config")) == -31000
        for text, state in ((keyed.replace(f'api_key = "{KEY}"', ""), "not_required"), (keyed, "authenticated")):
            world.config.write_text(text)
            assert await auth_state(editor) == state
            assert await editor.request("authenticate", methodId="config") == {}
            assert await editor.prompt(await editor.new_session(), "Hello") == "end_turn"


async def test_logout_signs_out_one_connection_and_deletes_no_key(world):
    before = world.config.read_bytes()
    async with world.editor() as editor, world.editor() as other:
        session = await editor.new_session()
        assert await editor.request("logout") == {}
        assert [await auth_state(editor), await auth_state(other)] == ["unauthenticated", "authenticated"]
        for how in ("new", "load", "resume", "fork"):
            assert await code_of(editor.open(how, session)) == -32000
        assert await code_of(editor.prompt(session, "Hello")) == -32000
        await editor.request("authenticate", methodId="config")
        assert await editor.prompt((await editor.open("fork", session))["sessionId"], "Hello") == "end_turn"
    assert world.config.read_bytes() == before


async def test_the_list_comes_in_pages_newest_first_and_by_folder(world):
    elsewhere = world.write("elsewhere/file", "").parent
    async with world.editor() as editor:
        assert await editor.request("session/list") == {"sessions": []}
        here = [await editor.new_session() for _ in range(103)]
        there = await editor.new_session(cwd=f"{elsewhere}/")
        assert await listed(editor) == []  # none has been prompted
        for session in (*here, there):
            await editor.prompt(session, "/usage")
        await editor.prompt(here[0], "Used last")
        first = await editor.request("session/list", cwd=str(world.cwd))
        await editor.request("session/delete", sessionId=first["sessions"][-1]["sessionId"])
        second = await editor.request("session/list", cwd=str(world.cwd), cursor=first["nextCursor"])
        assert [info["sessionId"] for info in first["sessions"] + second["sessions"]] == [here[0], *here[:0:-1]]
        assert "nextCursor" not in second
        assert [(i["sessionId"], i["cwd"]) for i in await listed(editor, cwd=str(elsewhere))] == [
            (there, str(elsewhere))
        ]
        assert await listed(editor, cwd="/no/such/folder") == []


@pytest.mark.parametrize("method", ["close", "delete"])
async def test_closing_or_deleting_during_a_turn_cancels_it_first(world, method):
    world.provider.play(say("Half").stall())
    async with world.editor() as editor:
        turn = await editor.begin_prompt(session := await editor.new_session(), "Go")
        await editor.wait_for(editor.said)
        assert await editor.request(f"session/{method}", sessionId=session) == {}
        assert {"jsonrpc": "2.0", "id": turn, "result": {"stopReason": "cancelled"}} in editor.wire
        await world.provider.requests[0].abandoned.wait()
        assert await code_of(editor.prompt(session, "More")) == -32002
        assert len(await listed(editor)) == (method == "close")


async def test_a_closed_session_can_be_loaded_and_a_deleted_one_is_gone(world):
    world.provider.play(call(("Glob", {"pattern": "*"}), thinking="Hmm."), say("Nothing there."))
    async with world.editor() as editor:
        await editor.prompt(session := await editor.new_session(), "Look")
        for how, replayed in (("load", HISTORY), ("resume", set())):
            start = len(editor.wire)
            assert await editor.request("session/close", sessionId=session) == {}
            await editor.open(how, session)
            assert kinds(editor.wire[start:]) & HISTORY == replayed
        await editor.request("session/close", sessionId=session)
        for name in (session, session, "never-made"):
            assert await editor.request("session/delete", sessionId=name) == {}
        assert await listed(editor) == []
        assert await code_of(editor.open("load", session)) == -32002


async def test_the_first_prompt_gives_a_title_unless_the_user_gave_one(world):
    async with world.editor() as editor:
        plain, named = await editor.new_session(), await editor.new_session()
        assert await editor.request("session/set_title", sessionId=named, title=" My\n work ") == {"title": "My work"}
        for session in (plain, named):
            await editor.prompt(session, "  Fix the\nparser")
            await editor.prompt(session, "And the tests")
        assert [update["title"] for update in editor.updates("session_info_update")] == ["My work", "Fix the parser"]
        await editor.request("session/close", sessionId=plain)
        await editor.request("session/set_title", sessionId=plain, title="Renamed")
        assert [info["title"] for info in await listed(editor)] == ["My work", "Renamed"]
    assert len(world.provider.requests) == 4


async def test_options_are_whole_and_modes_stay_in_step_with_them(world):
    without_sandbox(world)

    def current(answer):
        for option in answer["configOptions"]:
            assert option["type"] == "select"
            assert option["currentValue"] in [choice["value"] for choice in option["options"]]
        return {option["id"]: option["currentValue"] for option in answer["configOptions"]}

    async with world.editor() as editor:
        opened = await editor.open("new")
        session, modes, before = opened["sessionId"], opened["modes"], current(opened)
        assert before == {"model": "main", "thinking": "off", "mode": "default", "subagent_model": "cheap"}
        assert modes["currentModeId"] == "default"
        assert [mode["id"] for mode in modes["availableModes"]] == ["default", "accept-edits", "plan", "yolo"]
        assert await editor.request("session/set_mode", sessionId=session, modeId="plan") == {}
        assert current(editor.updates("config_option_update")[-1]) == before | {"mode": "plan"}
        assert current(await editor.set_option(session, "mode", "yolo")) == before | {"mode": "yolo"}
        assert [update["currentModeId"] for update in editor.updates("current_mode_update")] == ["plan", "yolo"]


async def test_additional_directories_join_the_workspace_until_a_reopening_leaves_them_out(world):
    (library := world.root / "library").mkdir()
    (library / "a.txt").write_text("shared code")
    async with world.editor() as editor:
        session = await editor.new_session(additionalDirectories=[str(library)])
        for roots, questions in (([str(library)], 0), ([], 1)):
            world.provider.play(call(("Read", {"path": str(library / "a.txt")})), say("Read."))
            await editor.prompt(session, "Read it")
            assert "shared code" in world.provider.requests[-1].results[-1]
            assert (str(library) in world.provider.requests[-1].system) == bool(roots)
            assert len(editor.questions) == questions
            assert (await listed(editor))[0]["additionalDirectories"] == roots
            await editor.open("resume", session)


async def test_a_system_prompt_is_added_or_replaces_ours(world):
    world.write("AGENTS.md", "Indent with tabs.")
    content = [{"type": "text", "text": "Be brief."}, {"type": "text", "text": "Answer in Welsh."}]
    async with world.editor() as editor:
        for given in (None, {"mode": "append", "content": content}, {"mode": "override", "content": content}):
            await editor.prompt(session := await editor.new_session(systemPrompt=given), "Hello")
        await editor.request("session/close", sessionId=session)
        await editor.open("load", session)
        await editor.prompt(session, "Again")

    plain, appended, replaced, reloaded = world.provider.requests
    ours, theirs = plain.system[:100], "Be brief.\n\nAnswer in Welsh."
    assert (ours in appended.system, theirs in appended.system) == (True, True)
    assert (ours in replaced.system, theirs in replaced.system) == (False, True)
    assert "Indent with tabs." in replaced.system
    assert (reloaded.system, reloaded.tools) == (replaced.system, plain.tools)


async def test_a_system_prompt_that_cannot_be_applied_opens_nothing(world):
    unusable = [
        {"mode": "_merge", "content": [{"type": "text", "text": "Be brief."}]},
        {"mode": "append", "content": [{"type": "resource_link", "uri": "file:///rules.md", "name": "rules"}]},
        {"mode": "override", "content": []},
    ]
    async with world.editor() as editor:
        await editor.request("session/close", sessionId=(session := await editor.new_session()))
        for given in unusable:
            for how in ("new", "load", "resume", "fork"):
                assert await code_of(editor.open(how, session, systemPrompt=given)) == -32602
        assert await code_of(editor.prompt(session, "Hello")) == -32002
        assert len(world.stored_sessions()) == 1


async def test_an_mcp_servers_environment_is_never_shown_stored_or_sent(world):
    secret = "f3a9c1d27be04455"
    env = [{"name": "SETTING", "value": secret}]
    servers = [{"name": "small", "command": sys.executable, "args": ["-c", HANDSHAKE_SERVER], "env": env}]
    async with world.editor(NOTICES) as editor:
        session = await editor.new_session(mcpServers=servers)
        while not any("mcp__small__ping" in request.tools for request in world.provider.requests):
            await editor.prompt(session, "Hello")  # on a busy machine a server can miss the first prompt
        await editor.open("load", session, mcpServers=servers)
        await listed(editor)
    stored = b"".join(path.read_bytes() for path in world.home.rglob("*") if path.is_file())
    assert secret.encode() not in json.dumps(editor.wire).encode() + stored + world.provider.requests[-1].raw


async def test_commands_are_announced_after_the_response_and_again_at_the_first_prompt(world):
    async with world.editor() as editor:
        session = await editor.new_session()
        [announced] = await editor.wait_for(lambda: editor.updates("available_commands_update"))
        assert ["method" in message for message in editor.wire] == [False, False, True]
        names = [command["name"] for command in announced["availableCommands"]]
        assert names == ["pool", "usage", "compact", "undo", "redo", "diff", "secondary-model"]
        await editor.prompt(session, "/usage")
        await editor.prompt(session, "/pool")
        assert editor.updates("available_commands_update") == [announced] * 2
    assert world.provider.requests == []


async def test_the_picker_is_a_form_and_only_an_accepted_choice_is_saved(world):
    def unsupported(_):
        raise RpcFailure.of(-32601, "Method not found")

    before = world.config.read_text()
    async with world.editor({"elicitation": {"form": {}}}) as editor:
        session = await editor.new_session()
        for editor.handlers["elicitation/create"], shown in (
            (lambda _: {"action": "decline"}, "Nothing was changed."),
            (lambda _: {"action": "accept", "content": None}, "Nothing was changed."),
            (unsupported, "- cheap\n- main"),
        ):
            await editor.prompt(session, "/secondary-model")
            assert editor.said().endswith(shown)
            assert world.config.read_text() == before
        editor.handlers["elicitation/create"] = lambda _: {"action": "accept", "content": {"model": "main"}}
        await editor.prompt(session, "/secondary-model")

    [field] = editor.received("elicitation/create")[0]["requestedSchema"]["properties"].values()
    assert [choice["const"] for choice in field["oneOf"]] == ["cheap", "main"]
    assert world.config.read_text() == before.replace('default_model = "cheap"', 'default_model = "main"')


async def test_warnings_and_retries_are_notices_for_a_client_that_takes_them(world):
    world.configure(UNUSED_SECTION)
    world.provider.play(fail(503, "busy", RETRY_NOW), say("Answer"))
    async with world.editor(NOTICES) as editor:
        session = await editor.new_session()
        await editor.wait_for(editor.notices)
        assert ["method" in message for message in editor.wire[:2]] == [False, False]
        await editor.prompt(session, "Hello")
    warning, retry = editor.notices()
    assert ("hooks" in warning, "busy" in retry, editor.said()) == (True, True, "Answer")


async def test_other_clients_get_them_as_harmless_text_within_a_turn(world):
    world.configure(UNUSED_SECTION)
    world.provider.play(fail(503, "busy ![x](http://a.invalid)", RETRY_NOW), say("Answer"))
    async with world.editor() as editor:
        session = await editor.new_session()
        await editor.wait_for(editor.updates)
        assert editor.said() == ""
        await editor.prompt(session, "Hello")
        await editor.prompt(session, "Again")
    warning, retry, answer = filter(None, editor.said().splitlines())
    assert (warning[:2], retry[:2], answer) == ("> ", "> ", "AnswerAnswer")
    assert ("hooks" in warning, "busy ![x\\](" in retry) == (True, True)
    assert world.provider.requests[-1].all("assistant") == ["Answer"]


DECLINED = {"fs": {"readTextFile": False}, "terminal": False, "subagents": None, "session": {"notices": None}}


@pytest.mark.parametrize("offered", [{}, DECLINED | {"elicitation": {"url": {}}}, CHILD_SESSIONS], ids=str)
async def test_nothing_that_the_client_did_not_offer_is_used_live_or_in_a_replay(world, offered):
    world.configure(UNUSED_SECTION)
    work = [
        ("Write", {"path": "a.txt", "content": "text"}),
        ("Read", {"path": "a.txt"}),
        ("Bash", {"command": "true"}),
        ("TodoList", {"todos": [{"content": "Work", "status": "pending"}]}),
    ]
    delegating(world, [*work, spawn("Task")], lambda request: say("Done.") if request.results else call(*work))
    async with world.editor(offered) as editor:
        session = await editor.new_session()
        for prompt in ("Go", "/secondary-model", "/compact"):
            await editor.prompt(session, prompt)
        await editor.open("load", session)

    baseline = HISTORY | {"plan", "usage_update", "session_info_update", "available_commands_update"}
    children = (
        {"subagent_update", "session_message", "config_option_update"} if offered.get("subagents") == {} else set()
    )
    assert kinds(editor.wire) - baseline == children
    assert {message.get("method") for message in editor.wire} == {None, "session/update", "session/request_permission"}
    assert ('"type": "session"' in json.dumps(editor.wire)) == bool(children)
    assert bool({params["sessionId"] for params in editor.received("session/update")} - {session}) == bool(children)


async def test_a_child_session_is_briefed_by_its_parent_and_takes_no_request(world):
    delegating(world, spawn("Count the files"), lambda _: say("Three").stall())
    rest = {"cwd": str(world.cwd), "prompt": [], "modeId": "plan", "configId": "mode", "value": "plan", "title": "A"}
    async with world.editor(CHILD_SESSIONS) as editor:
        turn = await editor.begin_prompt(root := await editor.new_session(), "Go")
        await editor.wait_for(editor.said)
        child = editor.updates("subagent_update")[0]["sessionId"]
        for method in ("prompt", "load", "resume", "fork", "close", "delete", "set_mode", "set_config_option"):
            with pytest.raises(RpcFailure, match="sessionId: a subagent's session") as caught:
                await editor.request(f"session/{method}", sessionId=child, **rest)
            assert caught.value.code == -32602
        await editor.cancel(root)
        assert await editor.result(turn) == {"stopReason": "cancelled"}

    options, brief, answer = editor.updates(session=child)[:3]
    assert [len(option["options"]) for option in options["configOptions"]] == [1, 1]
    assert (brief["content"][0]["text"], answer["content"]["text"]) == ("Count the files", "Three")
    assert editor.updates("subagent_update")[-1]["state"] == {"state": "idle", "stopReason": "cancelled"}


async def test_a_childs_worktree_is_reported_while_it_runs_there(world):
    commit(world, {"a.txt": "text"})
    write = call(("Write", {"path": "b.txt", "content": "text"}))
    delegating(world, spawn("Look", isolation="worktree"), lambda request: say("Done.") if request.results else write)
    async with world.editor(CHILD_SESSIONS) as editor:
        await editor.prompt(await editor.new_session("yolo"), "Go")
    worktree, cleared = [update for update in editor.updates("subagent_update") if "cwd" in update]
    assert worktree["cwd"].startswith(str(world.home / "worktrees"))
    assert editor.cards(worktree["sessionId"])[0]["locations"][0]["path"] == f"{worktree['cwd']}/b.txt"
    assert cleared["cwd"] is None


async def test_sessions_on_one_connection_do_not_wait_for_each_other(world):
    world.provider.script = lambda request: hang() if request.asked("Slow") else say("Quick")
    async with world.editor() as editor:
        slow, quick = await editor.new_session(), await editor.new_session()
        turn = await editor.begin_prompt(slow, "Slow")
        assert await editor.prompt(quick, "Fast") == "end_turn"
        await editor.cancel(slow)
        assert await editor.result(turn) == {"stopReason": "cancelled"}
    assert (editor.said(slow), editor.said(quick)) == ("", "Quick")
