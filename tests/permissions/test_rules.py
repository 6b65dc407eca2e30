"""The user's permission rules, through the real process."""

from tests.harness.editor import text_of
from tests.harness.editor_workspace import bash
from tests.harness.sandbox import without_sandbox
from tests.harness.tool_session import expect, rules, tool_session
from tests.harness.world import POOL


async def test_deny_finds_its_command_anywhere_even_in_yolo(world):
    world.configure(POOL + rules(deny=["Bash(touch *)"], allow=["Bash"]))
    lines = ["touch a", "true && touch a", "true | touch a", "echo $(touch a)", "echo `touch a`", "(touch a)"]
    lines += ["X='1 2' touch a", "env touch a", "/usr/bin/touch a", "t'ou'ch a", "\\touch a", "tou\\\nch a", "touch"]
    lines += ["sh -c 'true; touch a'", "echo 'touch a' | sh", "echo a | xargs touch", "find . -exec touch a \\;"]
    lines += ["for x in a; do touch $x; done", "cat <<E\n`touch a`\nE", ">b touch a", "eval touch a", "touch a &"]
    async with tool_session(world, "yolo") as session:
        await expect(session, "Bash", refused=lines, free=["echo touch a", "echo 'a; touch b'", "touchy a"])
        assert "Bash(touch *)" in await session.do(bash("touch a"), profile="coder")
    assert list(world.cwd.iterdir()) == []


async def test_allow_rules_cover_only_what_they_name(world):
    without_sandbox(world)
    allow = ["Bash(echo *)", "Bash(printf:*)", "Bash(true)", "Edit(src/**)", "Read", "Read(.env.test)", "Edit(.zed/*)"]
    world.configure(POOL + rules(allow=allow))
    (world.cwd / "src").mkdir()
    (world.cwd / "src/up").symlink_to("..")
    async with tool_session(world) as session:
        sneaky = ["echo a; touch b", "echo a > b", "echo $(touch b)", "printf -v 'a[$(touch b)]' x", "true x", "echoes"]
        await expect(session, "Bash", free=["echo", "echo a && true", "printf a | echo"], asks=sneaky)
        unnamed = ["a", "lib/src/a", "src/../a", "src/up/a", "src/AGENTS.md", "src/.env", "../src/a"]
        await expect(session, "Write", free=["src/deep/a", ".zed/a.json"], asks=unnamed)
        await expect(session, "Read", free=["../a", ".env.test"], asks=[".env", world.config])
        await session.set_mode("plan")
        await expect(session, "Bash", refused=["echo"])


async def test_a_command_that_names_a_secret_is_covered_only_by_a_rule_that_names_it(world):
    world.configure(POOL + rules(allow=["Bash(cat *)", "Bash(cd *)", "Bash(echo *)", "Bash(head .env *)"]))
    world.write(".env", "hush")
    world.write("my keys/a.pem", "hush")
    world.write("a.txt", "a")
    (world.cwd / "notes").symlink_to(".env")
    named = ["cat .env", "cat .e*", "cat notes", "cat {.env,a}", "cat 'my keys/a.pem'", "cd 'my keys' && cat *"]
    named += ["cat ~/.acp-adapter/config.toml", "cd; cat .acp-adapter/*", "echo --file=.env", "head .env; cat .env"]
    async with tool_session(world) as session:
        await expect(session, "Bash", asks=named, free=["cat *.txt", "echo 'ignore .env'", "head .env"])
        await session.do(bash("git diff"), answer="allow_always")
        shown = [f"git diff /dev/null {name}" for name in (".e*", "notes", world.config)]
        await expect(session, "Bash", asks=["git diff HEAD:api/.env", *shown], free=["git diff -- a.txt"])
        assert "belongs to acp-adapter" in text_of(session.editor.questions[-1]["toolCall"])


async def test_a_rule_for_grep_holds_when_a_folder_above_is_searched(world):
    world.configure(POOL + rules(deny=["Grep(vault/**)"]))
    world.write("vault/a", "needle")
    world.write("b", "needle")
    async with tool_session(world, "yolo") as session:
        assert await session.do(("Grep", {"pattern": "needle"})) == "b:1:needle"


async def test_deny_and_ask_rules_on_files_and_tools(world):
    deny = [
        "Read(vault/)",
        "Read(*.sql)",
        "Write(./Makefile)",
        f"Edit({world.root}/other/**)",
        "Read(~/diary)",
        "TodoList",
    ]
    world.configure(POOL + rules(deny=deny, ask=["Edit(migrations/**)", "Glob"]))
    world.write("vault/a.txt", "hush")
    (world.cwd / "link").symlink_to("vault/a.txt")
    async with tool_session(world, "yolo") as session:
        await expect(session, "Read", refused=["vault/a.txt", "VAULT/a.txt", "link", "../a.sql", "~/diary"])
        await expect(session, "Write", refused=["Makefile", "vault/b", "../other/a"], free=["lib/Makefile"])
        assert "hush" not in await session.do(("Grep", {"pattern": "hus"}))
        assert await session.decision("Glob", pattern="*") == "asks"
        assert await session.decision("TodoList", todos=[]) == "refused"
        assert await session.decision("Write", path="migrations/1", content="") == "asks"
        assert session.always is None


async def test_braces_in_a_rule_stand_for_each_alternative(world):
    denied = ["Read(**/*.{sql, csv})", "Bash(git {push,reset} *)", "{Glob,Grep}"]
    world.configure(POOL + rules(deny=denied, allow=["Bash({echo,true} *)", "Bash(printf {a,b})"]))
    async with tool_session(world) as session:
        await session.do(*(("Read", {"path": name}) for name in ("a.sql", "b/c.csv", "d.txt")), bash("git reset"))
        assert [result.startswith("Refused.") for result in session.results] == [True, True, False, True]
        assert await session.decision("Grep", pattern="a") == "refused"
        fates = [await session.decision("Bash", command=line) for line in ("echo a && true", "printf {a,b}", "false")]
        assert fates == ["free", "free", "asks"]
        assert session.editor.notices() == []


async def test_braces_do_not_widen_an_allow_rule_by_accident(world):
    allowed = ["Bash({ls,cat,}*)", "Bash(git {log, ,diff}*)", "Edit({,src}/**)", 'Bash(echo "{1,2}")']
    world.configure(POOL + rules(allow=allowed))
    async with tool_session(world) as session:
        lines = ("touch a", "git reset", 'echo "1"', 'echo "{1,2}"')
        assert [await session.decision("Bash", command=line) for line in lines] == ["asks"] * 3 + ["free"]
        assert await session.decision("Write", path="../outside", content="") == "asks"


async def test_a_rule_that_can_never_match_is_pointed_out(world):
    world.configure(POOL + rules(deny=["bash(touch *)", "Agent(explore)", "Read(vault\\)", "mcp__docs", "AgentSwarm"]))
    async with tool_session(world) as session:
        assert "in permission.rules is not valid" in await session.do(("Read", {"path": "a"}))
    misspelt, globbed = session.editor.notices()
    assert 'did you mean "Bash"?' in misspelt
    assert "Agent takes no glob" in globbed
