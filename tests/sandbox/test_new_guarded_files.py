"""No mount can guard a file that does not exist yet, so these are refused by the line, or set aside as they appear."""

import anyio
import pytest

from acp_adapter.permissions.file_commands import made_files
from tests.harness.editor import NOTICES, answering
from tests.harness.editor_workspace import TERMINAL, adapter_after, bash, eventually, override, workbench, write
from tests.harness.provider import call, say
from tests.harness.repository import commit, files_in, git, git_state
from tests.harness.sandbox import UNPRIVILEGED, hasty, needs_sandbox
from tests.harness.tool_session import rules
from tests.harness.world import POOL

pytestmark = [pytest.mark.anyio, needs_sandbox]

# It makes each file that `orders` names, and is wholly idle in between.
SERVER = 'while read -r name < orders; do until mkdir -p "$(dirname $name)" && echo made > $name; do :; done; done'

OFTEN = override("acp_adapter.tools.guarded_watch._SHORTEST_PAUSE_SECONDS", 0.01)


def set_aside(world):
    return sorted(path.read_text() for path in (world.home / "set-aside").rglob("*") if path.is_file())


async def order(world, name):
    await anyio.Path(world.cwd / "orders").write_text(f"{name}\n")


@pytest.mark.parametrize(
    ("line", "names"),
    [
        ("echo x > a 2>&1; echo y >>'b c' 2>d <e", ["a", "b c", "d"]),
        ("cat > a <<E\ntouch b\nE", ["a"]),
        ("mkdir -p a b && cp -r c d; cd a && echo | tee -a ../e", ["a", "b", "d", "e"]),
        ("echo touch a; cat b; echo '> c'; echo > $D", []),
        ("cd $TMPDIR; touch a", []),
        ("(cd a; touch b); rm c; sed -i 1d d; mv e f", ["a/b", "f"]),
        ("git init -b main; git init --bare a; cp -t b c d", [".git"]),
        ("git clone --depth 1 ../a.git; git clone ../a b --depth 1", ["a/.git", "b/.git"]),
    ],
)
def test_the_files_that_a_line_plainly_writes(tmp_path, line, names):
    assert list(made_files(line, tmp_path)) == [str(tmp_path / name) for name in names]


async def test_a_plain_attempt_is_refused_and_a_hidden_one_is_set_aside_at_once(world):
    world.configure(POOL + rules(deny=["Edit(*.lock)"], allow=["Edit(CLAUDE.md)"]))
    commit(world, {"docs/a.txt": "a", ".env.example": ""})
    commit(world, {"AGENTS.md": "Of another branch.", ".zed/a": ""})
    git(world, "branch", "other")
    git(world, "reset", "-q", "--hard", "HEAD~")
    before = files_in(world.cwd), git_state(world)

    async def switch_branches():
        await eventually((world.cwd / "busy").exists)
        git(world, "checkout", "-q", "other")

    async with workbench(world, mode="sandboxed", command=adapter_after(OFTEN)) as bench:
        lines = (
            *("touch ran; echo x > .envrc", "mkdir -p .vscode && echo {} > .vscode/tasks.json", "mkdir .zed"),
            *("cd docs && cp a.txt AGENTS.md", "git init -q docs", "echo | tee a.lock"),
        )
        await bench.do(*map(bash, lines))
        for line, result in zip(lines, bench.results, strict=True):
            assert "The sandbox lets no command make" in result, line
        assert not bench.questions
        assert not set_aside(world)

        gone = "while [ -e $f ]; do sleep 0.01; done"
        result = await bench.do(
            bash(f"f=.envrc; for n in 1 2 2; do echo $n > $f; {gone}; done; d=docs; git init -q $d")
        )
        assert "were moved to" in result
        assert len(bench.questions) == 1
        assert {"1\n", "2\n"} < {*set_aside(world)}
        assert set_aside(world).count("2\n") == 1
        assert (files_in(world.cwd), git_state(world)) == before

        # The file at the root goes only once a look has seen the fixtures too.
        suite = (
            f"d=$(mktemp -d tmp.XXX); git init -q $d; mkdir $d/.vscode; f=.envrc; touch $f; {gone}; ls -A $d; rm -r $d"
        )
        assert (await bench.do(bash(suite))).startswith(".git\n.vscode\n[")
        assert "tmp." not in bench.results[0].partition("were moved")[0].replace(str(world.cwd), "")

        busy = "touch busy; until [ -e AGENTS.md ]; do sleep 0.01; done"
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(switch_branches)
            await bench.do(bash(f"{busy}; f=.envrc; touch $f; {gone}"))
        assert [(world.cwd / name).exists() for name in ("AGENTS.md", ".zed/a", ".envrc")] == [True, True, False]

        line = "cp .env.example .env; echo x > CLAUDE.md; cd /tmp && touch .envrc"
        assert await bench.do(bash(line)) == "[No output]"
        assert not list(world.home.glob("journal/*"))


async def test_the_user_can_keep_a_new_guarded_file_which_may_be_their_own(world):
    def saving_again(question):
        assert not (world.cwd / "clone/.git").exists()
        world.write("AGENTS.md", "second")
        return answering("allow_once")(question)

    async with workbench(world, mode="sandboxed") as bench:
        line = "git init -q /tmp/clone; mv /tmp/clone .; for f in AGENTS CLAUDE; do printf first > $f.md; done"
        assert f"put back, except for {world.cwd}/AGENTS.md" in await bench.do(bash(line), answer=saving_again)
        assert await bench.do(bash("cat CLAUDE.md AGENTS.md")) == "firstsecond"
    assert (world.cwd / "clone/.git/HEAD").exists()
    assert set_aside(world) == ["first"]


async def test_a_background_command_is_watched_for_good_and_the_files_of_others_stay(world):
    brief = hasty(UNPRIVILEGED, override("acp_adapter.tools.guarded_watch._FIXTURE_SECONDS", 0))
    async with workbench(world, NOTICES, "sandboxed", brief) as bench:
        started = await bench.do(bash(f"mkfifo orders; {SERVER} &", run_in_background=True))
        await eventually((world.cwd / "orders").exists)
        await bench.do(write(".zed/settings.json", "{}"), answer="allow_once")

        # The user's file stays once the command has been seen to be idle. Until then, they would be asked.
        bench.editor.handlers["session/request_permission"] = answering("reject_once")
        record = next(world.home.glob("journal/*.command"))
        for number in range(10):
            mine = world.write(f"{number}/AGENTS.md", "mine")
            await eventually(lambda mine=mine: not mine.exists() or "AGENTS.md" in record.read_text())
            if mine.exists():
                break
        assert mine.exists()

        await order(world, "app/.vscode/tasks.json")
        await eventually(lambda: "made\n" in set_aside(world) and ".vscode" in str(bench.editor.questions))
        assert not (world.cwd / "app/.vscode").exists()

        bench.editor.handlers["session/request_permission"] = answering("allow_once")
        await order(world, ".envrc")
        await eventually(lambda: ".envrc" in str(bench.editor.questions) and (world.cwd / ".envrc").exists())
        job = started.strip("[").partition(":")[0]
        assert "were moved to" in await bench.do(("Job", {"id": job, "stop": True}))
    assert [path.exists() for path in (mine, world.cwd / ".zed/settings.json", world.cwd / ".envrc")] == [True] * 3


@pytest.mark.parametrize(("ending", "capabilities"), [("cancel", {}), ("kill", {}), ("kill", TERMINAL)])
async def test_a_cancel_or_a_kill_leaves_none_in_place(world, ending, capabilities):
    commit(world, {"AGENTS.md": "Old."})
    before = files_in(world.cwd), git_state(world)
    rarely = adapter_after(override("acp_adapter.tools.guarded_watch._SHORTEST_PAUSE_SECONDS", 600))
    async with workbench(world, NOTICES | capabilities, "sandboxed", rarely) as bench:
        world.provider.play(call(bash("f=.envrc; echo made > $f; sleep 600")), say("Done."))
        prompt = await bench.editor.begin_prompt(bench.session, "Go")
        await eventually(lambda: (world.cwd / ".envrc").exists() and (world.cwd / ".envrc").read_text())
        if ending == "cancel":
            await bench.editor.cancel(bench.session)
            await bench.editor.result(prompt)
        else:
            await bench.editor.kill()
        await eventually(lambda: set_aside(world) == ["made\n"])
    assert (files_in(world.cwd), git_state(world)) == before
    if ending == "kill" and not capabilities:
        async with workbench(world, NOTICES) as bench:
            await bench.editor.wait_for(lambda: ".envrc" in str(bench.editor.notices()))
        assert not list(world.home.glob("journal/*"))
