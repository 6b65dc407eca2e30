import json
import shlex
import shutil
import socket
import sys
from contextlib import ExitStack
from pathlib import Path

import anyio
import psutil
import pytest

from tests.harness.delegation import all_gone, working_in
from tests.harness.editor import text_of
from tests.harness.editor_workspace import (
    TERMINAL,
    adapter_after,
    bash,
    eventually,
    override,
    workbench,
)
from tests.harness.repository import commit, files_in, git, git_state
from tests.harness.sandbox import HAS_OVERLAYS, REQUIRED, UNPRIVILEGED, hasty, needs_sandbox
from tests.harness.tool_session import expect, rules
from tests.harness.world import ADAPTER, KEY, POOL

pytestmark = [pytest.mark.anyio, needs_sandbox]

HINT = "This ran in a sandbox"
BOTH_WAYS = pytest.mark.parametrize("capabilities", [None, TERMINAL], ids=["locally", "in the editor"])
BOTH_USERS = pytest.mark.parametrize("command", list({(ADAPTER,): None, UNPRIVILEGED: None}))


def python(code):
    return f"{Path(sys.executable).resolve()} -S -c {shlex.quote(code)}"


def connecting(family, address):
    return python(f"import socket; socket.socket(socket.{family}).connect({address!r}); print('connected')")


def in_home(world, name, content=""):
    path = world.home.parent / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)
    return path


async def unasked(bench, line, **more):
    result = await bench.do(bash(line, **more))
    assert not bench.questions, line
    return result


@BOTH_USERS
@BOTH_WAYS
async def test_a_command_writes_only_the_workspace_and_its_temporary_folder(world, capabilities, command):
    notes, extra = in_home(world, "notes.txt", "mine"), world.root / "extra"
    extra.mkdir()
    (world.cwd / "link").symlink_to(notes)
    async with workbench(world, capabilities, "sandboxed", command, additionalDirectories=[str(extra)]) as bench:
        assert await bench.decision("Write", path="edited.txt", content="new") == "free"
        assert await unasked(bench, f"echo a > made && echo b > {extra}/made && cat ~/notes.txt") == "mine"
        for line in ("echo x > ~/notes.txt", "echo x > link", "touch ~/new"):
            assert "Read-only file system" in (result := await unasked(bench, line))
            assert "sandbox=false" in result
        assert HINT in await unasked(bench, "touch ~/new 2>&1 | tail -1")
        for line in ("echo 1 failed; exit 1", "echo test_permission denied passed | cat"):
            assert HINT not in await unasked(bench, line)
        await unasked(bench, f'echo kept > "$TMPDIR/{world.root.name}.txt"')
        assert await unasked(bench, f"cat /tmp/{world.root.name}.txt") == "kept"
        assert await unasked(bench, "echo out > >(sleep 0.1; cat)") == "out"
    assert [(world.cwd / "made").read_text(), (extra / "made").read_text(), notes.read_text()] == ["a\n", "b\n", "mine"]
    assert not Path(f"/tmp/{world.root.name}.txt").exists()


async def test_guarded_files_cannot_be_changed_and_nothing_stands_in_for_them(world):
    world.configure(POOL + rules(deny=["Edit(migrations/**)"]))
    commit(world, {"AGENTS.md": "Be kind.", "docs/CLAUDE.md": "Hello.", ".vscode/a.json": "{}", "migrations/1.sql": ""})
    world.write("node_modules/old/AGENTS.md", "It lies where the search does not look.")
    before = files_in(world.cwd), git_state(world)
    exact = adapter_after(override("acp_adapter.permissions.set_aside.FILE_TIME_STEP_SECONDS", 0.1))
    async with workbench(world, mode="sandboxed", command=exact) as bench:
        for line in (
            *("echo x > .git/hooks/pre-commit", "git config core.fsmonitor x", "mv .git old", "echo x >> AGENTS.md"),
            *("rm docs/CLAUDE.md", "echo x > .vscode/tasks.json", "touch migrations/2.sql"),
            "echo x > scratch; git stash -u; code=$?; rm scratch; exit $code",
        ):
            assert HINT in await unasked(bench, line), line
        assert (await unasked(bench, "ls -A")).split() == [
            ".git",
            ".vscode",
            "AGENTS.md",
            "docs",
            "migrations",
            "node_modules",
        ]
        assert await unasked(bench, "mv docs moved") == await unasked(bench, "mv moved docs") == "[No output]"
        assert (files_in(world.cwd), git_state(world)) == before
        assert await unasked(bench, "mv node_modules/old vendored") == "[No output]"


@BOTH_USERS
async def test_secrets_and_our_home_cannot_be_read(world, command):
    world.configure(POOL + rules(deny=["Read(vault/**)", "Read(config/live/**)"], allow=["Read(fixture.pem)"]))
    commit(world, {"a.txt": "a\n", ".npmrc": "hush", ".gitignore": ".env\n", "old.env": "GONE=hush\n"})
    git(world, "rm", "-q", "old.env")
    commit(world, {"vault/a": "hush", "fixture.pem": "public", ".env.example": "public"})
    secrets = [world.write(name, "hush") for name in (".env", "deep/er/server.key")]
    secrets += [in_home(world, name, "hush") for name in (".ssh/id_rsa", ".config/gh/hosts.yml", "code/other/.env")]
    for number in range(300):  # So the deeper folders are watched, and not polled.
        (world.cwd / str(number)).mkdir()
    secrets += [world.cwd / ".npmrc", world.cwd / "vault/a", world.config]
    async with workbench(world, mode="sandboxed", command=command) as bench:
        secrets.append(world.write("deep/late.env", "hush"))
        # The names are in a variable and the output is encoded, so only the sandbox stands in the way.
        result = await unasked(bench, f"for f in {shlex.join(map(str, secrets))}; do rev < $f; done")
        assert "hsuh" not in result
        assert KEY[::-1] not in result
        assert result.count("bash: ") == len(secrets)
        world.write("deep/er/later.key", "hush")
        assert (await unasked(bench, "for f in deep/er/*; do rev < $f; done")).count("Permission denied") == 2
        assert HINT in await unasked(bench, "cat ~/.ssh/id_rsa")
        assert await unasked(bench, "cat fixture.pem .env.example") == "publicpublic"
        assert await unasked(bench, "echo b >> a.txt; git diff --name-only; git diff >/dev/null") == "a.txt"
        assert "hush" not in await unasked(bench, "git log -p; git log -p --no-prefix")
        await expect(bench, "Bash", asks=["git show HEAD~:old.env"], refused=["git show HEAD:vault/a"])
        world.write("config/live/a", "hush")
        assert HINT in await unasked(bench, "mv config loose")
        assert "hsuh" not in await unasked(bench, "rev */live/a")
        saved = await unasked(bench, "seq 100000")
        path = next(word for word in saved.split() if word.startswith(str(world.home))).rstrip(".,;]")
        assert await unasked(bench, f"head -1 {path}") == "1"


async def test_the_users_servers_and_sockets_are_out_of_reach_until_the_config_widens_it(world):
    with ExitStack() as stack:
        server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        paths = [world.cwd / "s", in_home(world, "a/node_modules/x").with_name("s"), world.root / "s"]
        for path in paths:
            stack.enter_context(socket.create_server(str(path), family=socket.AF_UNIX))
        tcp, cache = connecting("AF_INET", server.getsockname()), in_home(world, "store/old").parent
        async with workbench(world, mode="sandboxed") as bench:
            assert HINT in await unasked(bench, tcp)
            for family, address in (("AF_INET", ("127.0.0.1", 8123)), ("AF_UNIX", "/tmp/own")):
                listen = f"import socket; s = socket.create_server({address!r}, family=socket.{family})"
                assert (
                    await unasked(bench, python(f"{listen}; socket.socket(s.family).connect({address!r})"))
                    == "[No output]"
                )
            world.configure(POOL + '[sandbox]\nnetwork = true\nwritable = ["~/store"]\n')
            assert await unasked(bench, f"{tcp} && touch ~/store/new") == "connected"
            assert (cache / "new").exists()
            for path in paths:
                assert "Error" in await unasked(bench, connecting("AF_UNIX", str(path)))
            await bench.set_mode("plan")
            assert "Connection refused" in await unasked(bench, tcp)
            assert "Read-only file system" in await unasked(bench, "touch ~/store/newer")


@pytest.mark.skipif(not HAS_OVERLAYS, reason="overlays need bubblewrap 0.11")
@BOTH_USERS
async def test_a_running_command_sees_the_users_edits_but_not_their_new_sockets(world, command):
    path = in_home(world, ".local/state/old").with_name("s")
    linked = in_home(world, "library/index.js", "old ")

    async def as_the_user():
        await eventually((world.cwd / "started").exists)
        stack.enter_context(socket.create_server(str(path), family=socket.AF_UNIX))
        world.write("listening", "")

    connect = connecting("AF_UNIX", str(path))
    line = f"touch started; until [ -e listening ]; do sleep 0.01; done; {connect}"
    with ExitStack() as stack:
        async with (
            workbench(world, mode="sandboxed", command=hasty(command)) as bench,
            anyio.create_task_group() as tasks,
        ):
            tasks.start_soon(as_the_user)
            result = await unasked(bench, line)
            assert "ConnectionRefusedError" in result
            assert HINT in result

            # A dev server must see the user's edits of a linked package, and still none of their sockets.
            server = f"cat {linked} > seen; until [ -e saved ]; do sleep 0.01; done; cat {linked} >> seen"
            path.unlink()
            await unasked(bench, f"{server}; {connect} 2>> seen", run_in_background=True)
            seen = world.cwd / "seen"
            await eventually(lambda: seen.exists() and seen.read_text())
            in_home(world, "library/draft", "new ").replace(linked)
            stack.enter_context(socket.create_server(str(path), family=socket.AF_UNIX))
            world.write("saved", "")
            await eventually(lambda: "Error" in seen.read_text())
    assert seen.read_text().startswith("old new ")


async def test_leaving_the_sandbox_asks_and_rules_still_hold(world):
    world.configure(POOL + rules(deny=["Bash(git push *)"], ask=["Bash(touch *)"], allow=["Bash(mkdir *)"]))
    async with workbench(world, mode="sandboxed") as bench:
        await expect(bench, "Bash", refused=["git push"], asks=["touch a"], free=["mkdir a"])
        assert HINT in await bench.do(bash("touch ~/a"), answer="allow_once")
        assert await bench.decision("Bash", command="mkdir ~/b", sandbox=False) == "asks"
        assert "outside the sandbox" in text_of(bench.questions[0]["toolCall"])
        await bench.do(bash("mkdir ~/b", sandbox=False), answer="allow_always")
        assert (world.home.parent / "b").is_dir()
        assert await bench.decision("Bash", command="mkdir ~/b", sandbox=False) == "free"
        await expect(bench, "Write", asks=["AGENTS.md", world.root / "elsewhere"])
        await bench.set_mode("default")
        assert await bench.decision("Bash", command="mkdir ~/c", sandbox=False) == "free"


@BOTH_WAYS
async def test_a_daemon_ends_with_its_sandbox(world, capabilities):
    async with workbench(world, capabilities, "sandboxed") as bench:

        def daemons():
            return [each for each in working_in(world.cwd) if each.pid != bench.editor.process.pid]

        world.write("daemon", "setsid env -i sh -c 'touch started; exec sleep 600' >/dev/null 2>&1 &")
        await unasked(bench, "sh daemon; until [ -e started ]; do sleep 0.01; done")
        await all_gone(daemons)
        assert "running" in await unasked(bench, "sleep 600 &", run_in_background=True)
        await eventually(
            lambda: "sleep" in [each.info["name"] for each in psutil.process_iter(["name"]) if each in daemons()]
        )
        if not capabilities:
            await bench.editor.kill()
    await all_gone(daemons)


@pytest.mark.skipif(not (REQUIRED or shutil.which("npm")), reason="npm is not installed")
async def test_real_toolchains_run_unasked_and_leave_the_caches_alone(world):
    cached = in_home(world, ".cache/tool/old", "warm")
    test = "def test_it(tmp_path):\n    (tmp_path / 'a').write_text('a')\n"
    package = json.dumps({"scripts": {"test": "node -p 6*7"}})
    commit(world, {"test_it.py": test, "package.json": package, "a.txt": "old\n", ".npmrc": "fund=false\n"})
    world.env["PATH"] = f"{Path(sys.executable).parent}:{world.env['PATH']}"
    world.env["npm_config_update_notifier"] = "false"  # It would ask the registry.
    async with workbench(world, mode="sandboxed") as bench:
        assert "1 passed" in await unasked(bench, "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest -q")
        assert (await unasked(bench, "npm test")).endswith("42")
        assert "-old\n+new" in await unasked(bench, "echo new > a.txt; git diff")
        line = 'cache="${XDG_CACHE_HOME:-$HOME/.cache}/tool"; mkdir -p $cache && echo cold > $cache/old'
        assert await unasked(bench, line) == "[No output]"
    assert cached.read_text() == "warm"
    assert not (world.home.parent / ".npm").exists()
