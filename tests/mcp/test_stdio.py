"""Our own MCP client on stdio: each version of the protocol, and commands as people write them."""

import json
import sys
from pathlib import Path

import pytest

from tests.harness.editor_workspace import eventually
from tests.harness.provider import call
from tests.harness.tool_session import tool_session
from tests.harness.world import POOL
from tests.mcp.test_servers import SERVER, listing, notice, program

STRICT = str(Path(__file__).parents[1] / "harness" / "strict_mcp_server.py")
VERSIONS = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"]


def strict(name, *args):
    return program(name, "-I", "-S", STRICT, *args)


async def test_every_version_is_spoken(world):
    names = {f"v{number}": version for number, version in enumerate(VERSIONS)}
    servers = [strict(name, version) for name, version in {**names, "future": "2099-01-01"}.items()]
    async with tool_session(world, "yolo", mcpServers=servers) as session:
        for name in names:
            request = await listing(session, f"mcp__{name}__seen")
            assert f"mcp__{name}__hang" in request.tools  # It is on the second page.
            assert {f"mcp__{name}__broken", f"mcp__{name}__task"}.isdisjoint(request.tools)
        await notice(session, "not known here: 2099-01-01")
        for name, version in names.items():
            world.provider.play(call((f"mcp__{name}__hang", {})))
            turn = await session.editor.begin_prompt(session.session, "Wait.")
            await eventually((world.cwd / f"{version}.hangs").exists)
            await session.editor.cancel(session.session)
            await session.editor.result(turn)
            seen = json.loads(await session.do((f"mcp__{name}__seen", {})))
            answers = {} if version == VERSIONS[-1] else {"ping": {}, "roots/list": -32601}
            assert seen == {"cancelled": ["hang"], "answers": answers, "faults": []}, version
            await session.do((f"mcp__{name}__grow", {}))
            await listing(session, f"mcp__{name}__grown")
        assert await session.do(("mcp__v4__rounds", {})) == "state 2"
        assert "Invalid arguments for odd" in await session.do(("mcp__v3__odd", {"how": "error"}))
        assert "is not MCP" in await session.do(("mcp__v3__odd", {"how": "null"}))
        assert (await session.do(("mcp__v3__odd", {"how": "parts"}))).endswith("WebP.]\nkept")


async def test_a_stdio_server_does_not_cost_the_official_clients_import(world):
    world.env["PYTHONPROFILEIMPORTTIME"] = "1"
    world.configure(f"{POOL}[mcp_servers.s]\ncommand = ['{sys.executable}', '-I', '{STRICT}', '{VERSIONS[0]}']\n")
    loaded = {line.rpartition("|")[2].strip() for line in (await world.run("run", "Go")).stderr.splitlines()}
    assert "mcp__s__seen" in world.provider.requests[-1].tools
    assert not loaded & {"mcp", "mcp_types", "httpx2"}


async def test_the_official_server_accepts_our_stateless_requests(world):
    """The filter refuses the handshake, as a server of only the newest version would."""
    refuse = """read l; echo '{"jsonrpc":"2.0","id":1,"error":{"code":-32022,"message":"no"}}'"""
    script = f"if [ -e probed ]; then exec {sys.executable} {SERVER} stdio; fi; touch probed; {refuse}; cat >/dev/null"
    server = {"name": "sample", "command": "/bin/sh", "args": ["-c", script], "env": []}
    async with tool_session(world, "yolo", mcpServers=[server]) as session:
        assert "Add before you subtract." in (await listing(session)).system
        assert await session.do(("mcp__sample__add", {"a": 1, "b": 2})) == "3"
        await session.do(("mcp__sample__learn", {"names": ["later"]}))
        await listing(session, "mcp__sample__later")


async def test_commands_are_read_as_people_write_them(world):
    home = Path(world.env["HOME"])
    (folder := home / "my tools").mkdir()
    (folder / "beside").write_text(f'#!/bin/sh\nshift; exec {sys.executable} -I -S {STRICT} {VERSIONS[0]} "$@"\n')
    (folder / "server").write_text("#!/usr/bin/env beside\n")
    (home / "bare").write_text(f'#!/bin/sh\nexec "{folder}/beside" - "$@"\n')
    for path in (folder / "beside", folder / "server", home / "bare"):
        path.chmod(0o755)
    world.env |= {"MY_TOKEN": "tok-0123456789", "WORD": "a b"}
    forms = {
        "tilde": (
            'command = "~/my tools/server"\nargs = ["~/x", "--in=~/y", 80]',
            [f"{home}/x", f"--in={home}/y", "80"],
        ),
        "variable": ('command = "$HOME/my tools/server"\nargs = ["${WORD}", "${NO:-z}"]', ["a b", "z"]),
        "line": ("""command = "X=1 ~/bare 'a b' \\"$WORD\\""\nargs = ["$5 pa$s"]""", ["a b", "a b", "$5 pa$s"]),
        "words": ('type = "stdio"\ncommand = ["${env:HOME}/bare", "a"]\nargs = ["b"]', ["a", "b"]),
        "script": ("""command = "sh"\nargs = ["-c", 'WORD=own; ~/bare $WORD']""", ["own"]),
        "own": ('command = "~/bare"\nargs = ["Key:${WORD}"]\nenv.WORD = "own"', ["Key:${WORD}"]),
        "placed": ('command = "./server"\ncwd = "~/my tools"\nenv.PATH = "$HOME/my tools:/bin"', []),
    }
    entries = {name: entry for name, (entry, _) in forms.items()} | {
        "off": 'command = "no-such-program"\nenabled = false',
        "short": 'command = "no-such-program"',
        "inner": 'command = "no-such-npx -y server"',
        "keyed": 'command = "~/bare"\nenv = { API_TOKEN = "${MY_TOKEN}", OTHER = "${NOT_SET}", DEBUG = true }',
    }
    world.configure(POOL + "".join(f"[mcp_servers.{name}]\n{entry}\n" for name, entry in entries.items()))
    async with tool_session(world, "yolo") as session:
        for name, (_, arguments) in forms.items():
            await listing(session, f"mcp__{name}__launch")
            assert json.loads(await session.do((f"mcp__{name}__launch", {})))["arguments"] == arguments
        env = json.loads(await session.do(("mcp__keyed__launch", {})))["env"]
        assert [env[name] for name in ("API_TOKEN", "OTHER", "DEBUG")] == ["[key withheld]", "${NOT_SET}", "true"]
        await notice(session, "variables that are not set: NOT_SET")
        for name in ("short", "inner"):
            [text] = await notice(session, f'"{name}" is skipped')
            assert "shorter PATH" in text
            assert "Errno" not in text
        assert len(session.editor.notices()) == 3


@pytest.mark.parametrize("home", ["$HOME", "${HOME}"])
def test_other_paths_in_the_config_take_variables(home, monkeypatch):
    from acp_adapter.config.parsed import ParsedConfig

    monkeypatch.setenv("HOME", "/home/u")
    monkeypatch.setenv("T", "token")
    parsed = ParsedConfig(
        {
            "sandbox": {"writable": [f"{home}/.cache"]},
            "permission": {"deny": [{"pattern": f"Read({home}/.ssh/**)"}, {"pattern": f"Bash(rm {home}/*)"}]},
            "agents": {"a": {"command": f"{home}/agent", "args": ["acp"]}},
            "mcp_servers": {"s": {"url": "${NO:-https://s.example}/mcp", "bearer_token_env_var": "T", "type": "http"}},
        }
    )
    file = parsed.file
    assert (parsed.problems, parsed.ignored) == ([], [])
    assert file.sandbox.writable == ["/home/u/.cache"]
    assert [rule.pattern for rule in file.permission.rules] == ["Read(~/.ssh/**)", f"Bash(rm {home}/*)"]
    assert file.agents["a"].command == ["/home/u/agent", "acp"]
    server = file.mcp_servers["s"]
    assert (server.url, server.headers) == ("https://s.example/mcp", {"Authorization": "Bearer token"})


async def test_a_servers_output_is_filtered_like_a_commands(world):
    world.write(".env", "DB_PASSWORD=hunter2-hunter2\n")
    server = strict("s", VERSIONS[0], "hunter2-hunter2") | {"env": [{"name": "X_TOKEN", "value": "editor-0123456789"}]}
    async with tool_session(world, mcpServers=[server]) as session:
        await listing(session, "mcp__s__launch")
        shown = await session.do(("mcp__s__launch", {}), answer="allow_once")
        assert "[key withheld]" in shown
        for secret in ("hunter2", "editor-0123"):
            assert secret not in shown + str(session.editor.cards())
