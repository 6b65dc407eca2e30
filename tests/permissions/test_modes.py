"""Modes, guarded files and grants, through the real process."""

import anyio
import pytest

from acp_adapter.permissions.access import AccessRequest
from acp_adapter.permissions.authorization import Permissions, Refused
from acp_adapter.tools.base import ToolContext
from acp_adapter.workspace.local import local_workspace
from acp_adapter.workspace.machine import Machine
from tests.harness.editor import RpcFailure, answering, never, text_of
from tests.harness.editor_workspace import bash
from tests.harness.provider import call, say
from tests.harness.sandbox import without_sandbox
from tests.harness.tool_session import expect, rules, tool_session
from tests.harness.world import KEY, POOL


def write(path, content="new"):
    return "Write", {"path": str(path), "content": content}


async def test_the_four_modes(world):
    without_sandbox(world)
    world.write("a.txt", "a")
    (outside := world.root / "outside.txt").write_text("outside")
    table = {}
    async with tool_session(world) as session:
        for mode in ("default", "accept-edits", "plan", "yolo"):
            await session.set_mode(mode)
            table[mode] = [
                await session.decision("Read", path="a.txt"),
                await session.decision("Write", path=f"{mode}.txt", content=""),
                await session.decision("Read", path=str(outside)),
                await session.decision("FetchURL", url=world.provider.url),
                await session.decision("Write", path=f"../{mode}.txt", content=""),
                await session.decision("Bash", command=f"touch {mode}.ran"),
            ]
    assert table == {
        "default": ["free", "asks", "asks", "asks", "asks", "asks"],
        "accept-edits": ["free", "free", "asks", "asks", "asks", "asks"],
        "plan": ["free", "refused", "asks", "asks", "refused", "refused"],
        "yolo": ["free"] * 6,
    }
    assert {path.name for path in world.cwd.iterdir()} == {"a.txt", "accept-edits.txt", "yolo.txt", "yolo.ran"}


async def test_secrets_ask_and_search_does_not_print_them(world):
    secrets = [".env", "api/.env.local", ".ENV", "prod.env", "id_ed25519", "tls/server.KEY", ".ssh/config", ".npmrc"]
    secrets += [".env~", "terraform.tfstate.backup"]
    ordinary = [".env.example", "id_ed25519.pub", "env.py", "keys.py", "env/lib/site.py", "environment.md"]
    for name in secrets:
        world.write(name, "TOKEN=hush")
    for name in ordinary:
        world.write(name, "TOKEN=public")
    async with tool_session(world, "accept-edits") as session:
        await expect(session, "Read", asks=[*secrets, world.config], free=ordinary)
        await expect(session, "Write", asks=[".env", world.config], free=[".env.example"])
        found = await session.do(("Grep", {"pattern": "TOKEN"}))
        assert "TOKEN=public" in found
        await session.do(("Grep", {"pattern": "TOKEN|api_key", "path": str(world.root)}), answer="allow_once")
        assert not any(b"hush" in request.raw or KEY.encode() in request.raw for request in world.provider.requests)
        await session.set_mode("yolo")
        assert "hush" in await session.do(("Read", {"path": ".env"}))


async def test_files_that_act_by_themselves_ask(world):
    guarded = [".git/hooks/pre-commit", ".GIT/config", "lib/.git", ".zed/tasks.json", ".VSCode/tasks.json", ".envrc"]
    guarded += [
        "AGENTS.md",
        "docs/claude.md",
        ".agents/skills/a/SKILL.md",
        ".claude/agents/a.md",
        ".v\u017fcode/a.json",
    ]
    async with tool_session(world, "accept-edits") as session:
        await expect(session, "Write", asks=[*guarded, world.home / "skills/a/SKILL.md"])
        await expect(session, "Write", free=[".gitignore", ".github/a.md", "agents.py", "my.git/a"])


async def test_paths_are_judged_where_they_lead(world):
    (outside := world.root / "project-other").mkdir()
    (outside / "a.txt").write_text("outside")
    world.write(".env", "hush")
    world.write(".git/config", "")
    world.write("src/a.txt", "a")
    links = {"out": outside, "notes": ".env", ".env.local": "src/a.txt", "meta": ".git", "lib": "src", "new": "../gone"}
    for name, target in links.items():
        (world.cwd / name).symlink_to(target)
    (world.root / "way-in").symlink_to(world.cwd)
    async with tool_session(world, "accept-edits", cwd=str(world.root / "way-in")) as session:
        leaving = ["out/a.txt", outside / "a.txt", "out/../project-other/a.txt"]
        await expect(
            session, "Read", asks=[*leaving, "notes", ".env.local"], free=["lib/a.txt", world.cwd / "src/a.txt"]
        )
        await expect(session, "Write", asks=["out/b.txt", "meta/config", "new"], free=["lib/b.txt"])


async def test_a_workspace_that_holds_our_home_does_not_open_it(world):
    async with tool_session(world, "accept-edits", cwd=str(world.root)) as session:
        await expect(session, "Read", asks=[world.config, "home/.ACP-adapter/config.toml"])
        await expect(session, "Write", asks=[world.home / "agents/a.md"], free=["home/a.md"])


async def test_always_on_an_edit_settles_the_queue_but_not_guarded_files(world):
    async with tool_session(world) as session:
        await session.do(*(write(f"{number}.txt") for number in range(5)), answer="allow_always")
        assert len(session.questions) == 1
        assert session.always == "Always allow ordinary edits in the workspace (this session)"
        await expect(session, "Write", free=["deep/a.txt"], asks=["AGENTS.md", ".env", "../a.txt"])
        await session.do(write("AGENTS.md"), answer="allow_always")
        await expect(session, "Write", free=["AGENTS.md"], asks=["CLAUDE.md"])
        await session.set_mode("plan")
        await expect(session, "Write", refused=["0.txt"])
        session.session = await session.editor.new_session()
        await expect(session, "Write", asks=["b.txt"])


async def test_a_swarm_that_edits_sixty_files_costs_one_answer(world):
    def script(request):
        if request.results:
            return say("Done.")
        if request.model == "cheap-model":
            return call(write(request.user_texts[-1].split()[-1]))
        items = [f"{number}.txt" for number in range(60)]
        return call(("AgentSwarm", {"description": "all", "prompt_template": "Write {{item}}", "items": items}))

    world.provider.script = script
    async with world.editor() as editor:
        editor.handlers["session/request_permission"] = answering("allow_always")
        await editor.prompt(await editor.new_session(), "Go.")
    assert (len(editor.questions), len(list(world.cwd.glob("*.txt")))) == (1, 60)


async def test_always_on_a_command_covers_what_its_label_says(world):
    without_sandbox(world)
    async with tool_session(world) as session:
        await session.do(bash("touch a"), answer="allow_always")
        assert session.always == "Always allow this exact command (this session)"
        await expect(session, "Bash", free=["touch a"], asks=["touch b", "touch a b", "touch a; touch a"])
        await session.do(bash("ls -l | tail -3"), answer="allow_always")
        assert session.always == "Always allow `ls` with any arguments and `tail -3` (this session)"
        joined = [f"ls {joint} touch b" for joint in (";", "&&", "||", "|", "&", "\n", "\r\n", "#\n")]
        hidden = ["ls $(touch b)", "ls `touch b`", 'ls "$(touch b)"', "ls <(touch b)", "ls > b", "ls\n\\touch b"]
        others = ["PATH=. ls", "./ls", "lsof", "ls\\\nof", "ls $HOME", "ls '", "ls .env", "tail -3 a", "ls 2>&1 >b"]
        covered = ["ls", "ls -a 'x; y' 2>&1", "ls a && ls b >/dev/null"]
        await expect(session, "Bash", asks=[*joined, *hidden, *others], free=covered)
        await session.do(bash("git log"), answer="allow_always")
        await expect(
            session, "Bash", free=["git log -1"], asks=["git log --output=b", "git log --out{put,}=b", "git gc"]
        )
    assert not (world.cwd / "b").exists()


async def test_always_on_an_outside_read_covers_its_folder(world):
    (folder := world.root / "library").mkdir()
    async with tool_session(world) as session:
        await session.do(("Read", {"path": str(folder / "a")}), answer="allow_always")
        assert session.always == f"Always allow reading under {folder} (this session)"
        await expect(session, "Read", free=[folder / "deep/b"], asks=[folder / ".env", world.root / "library2/a"])
        await expect(session, "Write", asks=[folder / "a"])
        await session.do(("Read", {"path": "~/a"}), answer="allow_always")
        await expect(session, "Read", free=["~/a"], asks=["~/b"])


def failing(_):
    raise RpcFailure.of(-32603, "broken")


async def test_any_answer_but_an_allow_is_a_refusal(world):
    odd = [{"outcome": {"outcome": "cancelled"}}, {"outcome": {"outcome": "selected", "optionId": "yes"}}, {}, None]
    async with tool_session(world) as session:
        for answer in ["reject_once", failing, *(lambda _, reply=reply: reply for reply in odd)]:
            assert "Do not retry" in await session.do(bash("touch a"), answer=answer)
            assert session.editor.cards()[-1]["status"] == "failed"
    assert not (world.cwd / "a").exists()


async def test_questions_come_one_at_a_time_and_calls_start_only_after_yes(world):
    async with tool_session(world) as session:
        await session.do(bash("touch a"), bash("touch b"), answer="allow_once")
    steps = {}
    for message in session.editor.wire:
        params = message.get("params", {})
        about = params.get("toolCall") or params.get("update", {})
        if "toolCallId" in about:
            steps.setdefault(about["toolCallId"], {})["asked" if "id" in message else about["status"]] = None
    assert [list(each) for each in steps.values()] == [["pending", "asked", "in_progress", "completed"]] * 2


@pytest.mark.parametrize(("mode", "made"), [("plan", set()), ("yolo", {"a", "b"})])
async def test_a_mode_change_reaches_calls_that_are_waiting(world, mode, made):
    async with tool_session(world) as session:

        async def switch_then_allow(params):
            await session.set_mode(mode)
            return answering("allow_once")(params)

        await session.do(bash("touch a"), bash("touch b"), answer=switch_then_allow)
    assert (len(session.questions), {path.name for path in world.cwd.iterdir()}) == (1, made)


async def test_a_link_that_changes_during_the_question_is_not_followed(world):
    (world.cwd / "link").symlink_to("a.txt")

    def swap_then_allow(params):
        (world.cwd / "link").unlink()
        (world.cwd / "link").symlink_to("../outside.txt")
        return answering("reject_once" if "outside" in text_of(params["toolCall"]) else "allow_once")(params)

    async with tool_session(world) as session:
        await session.do(write("link"), answer=swap_then_allow)
    assert len(session.questions) == 2
    assert not (world.root / "outside.txt").exists()


async def test_the_mode_and_grants_bind_subagents_and_read_only_is_enforced(world):
    without_sandbox(world)
    async with tool_session(world, "plan") as session:
        assert "Plan mode" in await session.do(write("a"), profile="coder")
        await session.set_mode("yolo")
        for profile in ("explore", "plan"):
            await session.do(write("a"), bash("touch a"), profile=profile)
            assert not {"Write", "Edit", "Bash"} & set(session.request.tools)
        assert not (world.cwd / "a").exists()
        await session.set_mode("default")
        await session.do(write("a"), profile="coder", answer="allow_always")
        await expect(session, "Write", free=["b"])


async def test_the_repository_s_skills_are_free_to_read_from_a_subfolder(world):
    world.write(".git/HEAD", "")
    skill = world.write(".agents/skills/a/SKILL.md", "---\ndescription: Helps\n---\nDo it.").parent
    (skill / "out").symlink_to(world.root)
    others = [skill / "out/a", skill / ".env", skill / "../../../a", world.cwd / "lib/.agents/skills/b/SKILL.md"]
    async with tool_session(world, cwd=str(world.write("app/a", "").parent)) as session:
        await expect(session, "Read", free=[skill / "SKILL.md", skill / "more.md"], asks=others)
        assert str(skill / "SKILL.md") in session.request.system


async def test_calls_see_the_edits_before_them_and_each_gets_one_result(world):
    edits = [("Edit", {"path": "a", "old_string": old, "new_string": new}) for old, new in ("12", "xy", "23")]
    async with tool_session(world, "yolo") as session:
        await session.do(write("a", "1"), *edits, bash("cat a"), ("Raed", {}), ("Read", '{"path": "'), ("Read", {}))
    statuses = sorted(card["status"] for card in session.editor.cards())
    assert statuses == ["completed"] * 4 + ["failed"] * 4
    assert session.results[4].strip() == "3"
    assert 'did you mean "Read"' in session.results[5]


async def test_cancelling_at_a_question_ends_every_call_and_runs_none(world):
    world.provider.play(call(write("a"), bash("touch b"), write("c")), say("Done."))
    async with world.editor() as editor:
        editor.handlers["session/request_permission"] = never
        session = await editor.new_session()
        turn = await editor.begin_prompt(session, "Go.")
        await editor.wait_for(lambda: editor.questions)
        await editor.cancel(session)
        assert (await editor.result(turn))["stopReason"] == "cancelled"
        assert [card["status"] for card in editor.cards()] == ["failed"] * 3
        with anyio.fail_after(30):
            await editor.prompt(session, "Again.")
    assert world.provider.requests[-1].results == ["This call was cancelled before it ran."] * 3
    assert list(world.cwd.iterdir()) == []


@pytest.mark.parametrize("mode", ["default", "accept-edits", "plan", "yolo"])
@pytest.mark.parametrize("access", ["edit", "command", "mcp"])
async def test_a_read_only_agent_is_refused_whatever_tool_it_holds(tmp_path, request, mode, access):
    request.addfinalizer((machine := Machine(tmp_path)).close)
    permissions = Permissions(lambda: mode, list, anyio.Lock(), ())
    parts = {
        "workspace": local_workspace(tmp_path, (), set, machine),
        "host": None,
        "jobs": None,
        "scratch": tmp_path,
    }
    context = ToolContext(**parts, permissions=permissions, seen={}, read_only=True)
    with pytest.raises(Refused, match="read-only"):
        permissions.raise_if_denied([AccessRequest("Any", access, str(tmp_path / "a"))], context)


async def test_a_copy_in_a_worktree_is_guarded_like_its_original(world):
    world.configure(POOL + rules(deny=[f"Read({world.cwd}/vault/**)"]))
    config = world.write("settings.toml", world.config.read_text())
    world.write("vault/a", "hush")
    await anyio.run_process(
        "git init -q && git add . && git -c user.name=a -c user.email=a@b commit -qm a", cwd=world.cwd, env=world.env
    )
    spawn = ("Agent", {"description": "errand", "prompt": "Do it.", "isolation": "worktree"})
    calls = [
        ("Read", {"path": "vault/a"}),
        ("Read", {"path": "settings.toml"}),
        write(".git/hooks/pre-commit"),
        write("AGENTS.md"),
    ]
    world.provider.play(call(spawn), call(*calls), say("Done."))
    async with world.editor(args=["--config", str(config)]) as editor:
        editor.handlers["session/request_permission"] = answering("reject_once")
        await editor.prompt(await editor.new_session("accept-edits"), "Go.")
    vault, settings, hook, instructions = world.provider.requests[2].results
    assert "forbids this" in vault
    assert all("did not allow" in result for result in (settings, hook))
    assert instructions == "Created AGENTS.md."
    assert "instruct an agent" in text_of(editor.questions[-1]["toolCall"])
    assert not (world.cwd / "AGENTS.md").exists()


async def test_the_file_tools_never_open_the_live_database(world):
    world.provider.play(call(("Read", {"path": str(world.home / "sessions.turn.lock")})), say("Done."))
    async with world.editor() as editor:
        await editor.prompt(await editor.new_session("yolo"), "Go")
    assert "live database" in world.provider.requests[-1].results[0]
