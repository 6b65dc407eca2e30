import pytest

from acp_adapter.workspace.sandbox import seatbelt
from acp_adapter.workspace.sandbox.policy import Place, SandboxPolicy
from tests.harness.editor_workspace import adapter_after, bash, override
from tests.harness.repository import commit
from tests.harness.sandbox import needs_sandbox, without_sandbox
from tests.harness.tool_session import expect, tool_session

pytestmark = pytest.mark.anyio


async def modes(editor):
    opened = await editor.request("session/new", cwd=str(editor.cwd), mcpServers=[])
    return [mode["id"] for mode in opened["modes"]["availableModes"]], opened["modes"]["currentModeId"]


@pytest.mark.parametrize("lack", ["broken", "missing"])
async def test_without_a_sandbox_nothing_pretends(world, lack):
    if lack == "broken":
        without_sandbox(world)
    else:
        world.env["PATH"] = str(world.root)
    world.configure(top='default_permission_mode = "sandboxed"')
    advice = "user namespaces" if lack == "broken" else "apt install bubblewrap"
    assert advice in (await world.run("check")).stdout
    async with tool_session(world) as session:
        assert await modes(session.editor) == (["default", "accept-edits", "plan", "yolo"], "accept-edits")
        await expect(session, "Bash", asks=["ls", "touch a"])
        assert advice in str(session.editor.notices())
        await session.do(bash("ls"), profile="explore")
        assert "Bash" not in session.request.tools
        await session.set_mode("plan")
        await expect(session, "Bash", refused=["ls"])


async def test_a_bubblewrap_that_hangs_counts_as_none(world):
    without_sandbox(world)
    (world.root / "no-sandbox/bwrap").write_text("#!/bin/sh\nexec /bin/sleep 600\n")
    hasty = adapter_after(override("acp_adapter.workspace.sandbox.engine._PROBE_SECONDS", 0.05))
    async with world.editor(command=hasty) as editor:
        assert "sandboxed" not in (await modes(editor))[0]


@needs_sandbox
async def test_a_repository_cannot_supply_the_programs_that_run_outside_the_sandbox(world):
    commit(world, {"a.txt": "a"})
    for name in ("bwrap", "git"):
        world.write(f"bin/{name}", f"#!/bin/sh\n: > {world.root}/ran\n").chmod(0o755)
    world.env["PATH"] = f"bin:{world.cwd}/bin:{world.env['PATH']}"
    async with tool_session(world, "sandboxed") as session:
        await expect(session, "Bash", free=["touch b.txt"])
    assert not (world.root / "ran").exists()


def test_the_macos_profile_gives_deeper_places_the_last_word_and_holds_no_path():
    project = '/p") (allow default'
    policy = SandboxPolicy(project, [Place(project, "write")], confined=True, network=False, env={"TMPDIR": "/t"})
    policy.hide(f"{project}/a/.env")
    policy.protect(f"{project}/.git")
    *parameters, _, profile, _, variable = seatbelt.arguments(policy)
    assert parameters[1::2] == [f"P0={project}", f"P1={project}/.git", f"P2={project}/a/.env"]
    assert profile.splitlines()[-3:] == [
        '(allow file-read-data file-write* (subpath (param "P0")))',
        '(allow file-read-data (subpath (param "P1"))) (deny file-write* (subpath (param "P1")))',
        '(deny file-read-data file-write* (subpath (param "P2")))',
    ]
    assert profile.count("(") == profile.count(")")
    assert "(remote ip)" not in profile
    assert variable == "TMPDIR=/t"
