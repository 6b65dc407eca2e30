"""A project that was set up for Claude Code or Codex: its instructions, skills, commands and profiles carry over."""

import random
import subprocess
from pathlib import Path

import pytest

from acp_adapter.errors import Failure
from acp_adapter.project.lookup import MAX_LIST_BYTES, list_for_model
from acp_adapter.project.skills import Skill
from acp_adapter.project.templates import expand
from tests.harness.editor import answering
from tests.harness.provider import call, say
from tests.harness.repository import commit
from tests.harness.sandbox import needs_sandbox
from tests.harness.tool_session import expect, rules, tool_session
from tests.harness.worktrees import ISOLATED
from tests.harness.world import POOL


def document(header="", body="Body.", description="Helps"):
    return f"---\ndescription: {description}\n{header}\n---\n{body}\n"


def write_all(world, files):
    world.write(".git/HEAD", "")
    for name, content in files.items():
        world.write(name.replace("~/", "../home/"), content)


def rule_lines(text):
    return [line for line in text.splitlines() if line.endswith(" rule.")]


def said_to_model(request):
    return str(request.body["messages"][1:])


async def test_instructions_and_their_imports_are_read_once_and_guarded(world):
    world.configure(POOL + rules(deny=["Read(private/**)"]))
    imports = "@AGENTS.md\nSee @docs/style.md, and **@docs/two\\ words.txt**. Ask @alice, me@docs/code.md."
    refused = "@../outside.md @~/notes.md @.env @.git/HEAD @private/plan.md @docs/later.md"
    code = "`@docs/code.md`\n```\n@docs/code.md\n```"
    write_all(
        world,
        {
            "~/.acp-adapter/AGENTS.md": "Own rule.\n@~/mine.md @config.toml @~/.netrc",
            "~/.claude/CLAUDE.md": "Replaced rule.",
            "~/mine.md": "Own imported rule.",
            "AGENTS.md": "Shared rule.",
            "CLAUDE.md": f"Claude rule.\n{imports}\n{refused}\n{code}",
            ".claude/CLAUDE.md": "\ufeffShared rule.\r\n",
            "CLAUDE.local.md": "Local rule.",
            ".claude/rules/web/forms.md": "Topic rule.",
            "docs/style.md": "Imported rule.\n@deep/naming.md",
            "docs/deep/naming.md": "Nested rule.\n@../../CLAUDE.md",
            "docs/two words.txt": "Spaced rule.",
        }
        | dict.fromkeys(
            ["../outside.md", "~/notes.md", "~/.netrc", ".env", "private/plan.md", "docs/code.md"], "No rule."
        ),
    )
    async with tool_session(world, "accept-edits") as session:
        system = (await session.ask_model()).system
        names = ["Own", "Own imported", "Shared", "Claude", "Imported", "Nested", "Spaced", "Local", "Topic"]
        assert rule_lines(system) == [f"{name} rule." for name in names]
        assert "[providers.fake]" not in system
        (notice,) = session.editor.notices()
        assert "and 5 more" in notice
        guarded = ["docs/later.md", "web/CLAUDE.local.md", "AGENTS.override.md", ".claude/commands/new.md"]
        await expect(session, "Write", asks=guarded, free=["docs/other.md"])
        await session.do(("Read", {"path": "docs/style.md"}))
        assert await session.decision("Edit", path="docs/style.md", old_string="Imported", new_string="New") == "asks"


async def test_a_subfolders_instructions_come_once_when_a_file_there_is_touched(world):
    files = {"web/AGENTS.md": "Web rule.", "web/CLAUDE.md": "Web rule.", "web/app/CLAUDE.md": "App rule."}
    files |= {
        "node_modules/x/AGENTS.md": "Foreign rule.",
        "api/AGENTS.md": "Api rule.",
        "~/.claude/CLAUDE.md": "My rule.",
    }
    write_all(world, files | dict.fromkeys(["web/app/a.js", "web/b.js", "node_modules/x/c.js"], "code"))
    async with tool_session(world, "accept-edits") as session:
        first = await session.ask_model()
        assert rule_lines(first.system) == ["My rule."]
        for path in ("web/app/a.js", "node_modules/x/c.js", "web/b.js"):
            await session.do(("Read", {"path": path}))
        sent = said_to_model(session.request)
        assert [sent.count(f"{name} rule.") for name in ("Web", "App", "Api", "Foreign")] == [1, 1, 0, 0]
        assert (session.request.system, session.request.tools) == (first.system, first.tools)
        await session.do(("Write", {"path": "api/new.py", "content": ""}), profile="coder")
        assert ("Api rule." in (sent := said_to_model(session.request)), "Web rule." in sent) == (True, False)


async def test_a_rule_with_paths_comes_only_with_a_file_that_it_names(world):
    files = {
        ".claude/rules/python.md": '---\npaths:\n  - "**/*.py"\n---\nPython rule.',
        ".claude/rules/web.md": "---\r\npaths: src/**/*.{ts,tsx}, /index.html\r\n---\r\nWeb rule.",
        ".claude/rules/broken.md": "---\npaths: [\n---\nGeneral rule.",
    }
    write_all(world, files | dict.fromkeys(["top.py", "other/a.ts", "src/app/a.tsx"], "code"))
    async with tool_session(world) as session:
        assert rule_lines((await session.ask_model()).system) == ["General rule."]
        for path, counts in {"other/a.ts": [0, 0], "top.py": [1, 0], "src/app/a.tsx": [1, 1]}.items():
            await session.do(("Read", {"path": path}))
            assert [said_to_model(session.request).count(f"{name} rule.") for name in ("Python", "Web")] == counts


async def test_a_subfolders_imports_are_guarded_from_the_start_and_ignored_fields_are_named(world):
    files = {"web/app/CLAUDE.md": "@../../docs/web.md", ".claude/commands/quick.md": document("model: haiku")}
    write_all(world, files | {".claude/agents/db.md": document("hooks:\n  PreToolUse: x")})
    async with tool_session(world, "accept-edits") as session:
        await expect(session, "Write", asks=["docs/web.md"], free=["docs/other.md"])
        assert session.editor.notices()[0].endswith("/quick has model; db.md has hooks.")


async def test_a_worktree_gets_a_subfolders_instructions_and_cannot_change_an_import_unasked(world):
    commit(world, {"CLAUDE.md": "@style.md", "style.md": "Old.", "web/AGENTS.md": "Web rule.", "web/a.js": "code"})
    reads = call(("Read", {"path": "web/a.js"}), ("Read", {"path": "style.md"}))
    world.provider.play(call(ISOLATED), reads, call(("Write", {"path": "style.md", "content": "New."})), say("Done."))
    async with tool_session(world, "accept-edits") as session:
        session.editor.handlers["session/request_permission"] = answering("reject_once")
        await session.editor.prompt(session.session, "Go.")
        assert len(session.editor.questions) == 1
    assert "Web rule." in said_to_model(world.provider.requests[2])
    assert (world.cwd / "style.md").read_text() == "Old."


@needs_sandbox
async def test_a_sandboxed_command_neither_changes_nor_makes_an_import_unless_a_rule_names_it(world):
    world.configure(POOL + rules(allow=["Edit(notes.md)", "Edit(*.md)"]))
    commit(world, {"CLAUDE.md": "@style.md @later.md @notes.md", "style.md": "Old.", "notes.md": "Notes."})
    async with tool_session(world, "sandboxed") as session:
        await session.do(("Bash", {"command": "for name in style later notes; do echo New. > $name.md; done"}))
    assert [(world.cwd / name).read_text() for name in ("style.md", "notes.md")] == ["Old.", "New.\n"]
    assert not (world.cwd / "later.md").exists()


async def test_skills_and_commands_load_from_every_usual_place(world):
    write_all(
        world,
        {
            "~/.claude/skills/mine/SKILL.md": document(body="Mine.", description="From Claude"),
            "~/.agents/skills/shared/SKILL.md": document(body="Shared.", description="From agents"),
            "~/.claude/commands/standup.md": "# Write my standup\nBe brief.",
            ".claude/skills/office/pdf/SKILL.md": document("name: PDF & forms", description="Fills forms"),
            ".claude/skills/deploy/SKILL.md": document("disable-model-invocation: true", description="Ships"),
            ".claude/skills/lore/SKILL.md": document("user-invocable: false", description="Old systems"),
            ".claude/commands/fix.md": document(
                "argument-hint: [issue] [priority]", "Fix $1 at $2 ($ARGUMENTS) for $100."
            ),
            ".claude/commands/git/sync.md": document("argument-hint: [optional: branch]", "Sync.", '"Syncs: all"'),
        },
    )
    (world.cwd / ".agents").mkdir()
    (world.cwd / ".agents/skills").symlink_to("../.claude/skills")
    async with tool_session(world) as session:
        system = (await session.ask_model()).system
        assert all(text in system for text in ("From Claude", "From agents", "Fills forms", "Old systems"))
        assert "Ships" not in system
        assert "standup" not in system
        listed = {
            each["name"]: each for each in session.editor.updates("available_commands_update")[-1]["availableCommands"]
        }
        assert {"mine", "shared", "standup", "pdf", "deploy", "fix", "git:sync"} <= listed.keys()
        assert "lore" not in listed
        assert [listed[name]["input"]["hint"] for name in ("fix", "git:sync")] == [
            "[issue] [priority]",
            "[optional: branch]",
        ]
        assert [listed[name]["description"] for name in ("standup", "git:sync")] == ["Write my standup", "Syncs: all"]
        assert session.editor.notices() == []
        await expect(session, "Read", free=["~/.claude/skills/mine/SKILL.md", "~/.agents/skills/shared/SKILL.md"])
        await session.editor.prompt(session.session, '/fix 12 "very high"')
        assert world.provider.requests[-1].asked('Fix 12 at very high (12 "very high") for $100.')


async def test_a_commands_shell_line_needs_permission_and_its_arguments_stay_text(world):
    body = 'State: !`touch ran; echo "got $ARGUMENTS" | tr a-z A-Z`\nAbout $ARGUMENTS'
    write_all(world, {".claude/commands/look.md": document("allowed-tools: Bash, Bash(touch:*)", body)})
    async with tool_session(world) as session:
        editor = session.editor
        for answer, ran in (("reject_once", False), ("allow_once", True)):
            editor.handlers["session/request_permission"] = answering(answer)
            await editor.prompt(session.session, '/look $(touch a)"; touch b; " !`touch c`')
            assert (world.cwd / "ran").exists() == ran
            assert world.provider.requests[-1].asked("GOT $(TOUCH A)" if ran else "did not allow")
        assert len(editor.questions) == 2
        assert not any((world.cwd / name).exists() for name in "abc")
        (world.cwd / "ran").unlink()
        await session.set_mode("plan")
        await editor.prompt(session.session, "/look again")
        assert not (world.cwd / "ran").exists()


def command(body, **fields):
    return Skill(name="c", description="", path=Path("/skills/c/SKILL.md"), body=body, **fields)


@pytest.mark.parametrize(
    ("body", "arguments", "text"),
    [
        ("$1, $2, $3", "a 'b c'", "a, b c, $3"),
        ("$0 then $1, $ARGUMENTS[1]", "a b", "a then b, b"),
        ("$1 costs $1.50 or $10 in $HOME", "don't", "don't costs $1.50 or $10 in $HOME"),
        ("$ARGUMENTS", "$1 \\1", "$1 \\1"),
        ("$issue$branch in ${CLAUDE_SKILL_DIR}", "7", "7 in /skills/c"),
        ("Use `!`, or `a!` and `b`", "", "Use `!`, or `a!` and `b`"),
    ],
)
def test_placeholders(body, arguments, text):
    expansion = expand(command(body, argument_names=("issue", "branch")), arguments, Path("/"))
    assert (expansion.text, expansion.shell_lines) == (text, ())


def test_any_argument_reaches_a_real_shell_as_text_or_is_refused(tmp_path):
    pieces = [*"'\"\\`$;&|<>(){}*#!\n a", "$(touch x)", "`touch x`", "; touch x", "$1"]
    lines = ['printf %s "$ARGUMENTS"', "printf %s '$ARGUMENTS'", "printf %s \"'$ARGUMENTS'\" | sed '1s/^.//; $s/.$//'"]
    chance, script, expected = random.Random(1), [], []
    for _ in range(150):
        typed = "".join(chance.choices(pieces, k=chance.randint(1, 6)))
        script += expand(command(f"!`{chance.choice(lines)}`"), typed, tmp_path).shell_lines
        script += expand(command("```!\nprintf '\\0'\n: $ARGUMENTS $1\n```"), typed, tmp_path).shell_lines
        expected.append(typed)
    done = subprocess.run(["bash", "-c", "\n".join(script)], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert (done.stdout.split("\0")[:-1], list(tmp_path.iterdir())) == (expected, [])
    nested = command('!`echo "$(git log $1)"`')
    assert expand(nested, "HEAD~2", tmp_path).shell_lines == ('echo "$(git log HEAD~2)"',)
    with pytest.raises(Failure, match="cannot be put safely"):
        expand(nested, "$(id)", tmp_path)


async def test_a_large_collection_stays_usable_with_short_lists_and_few_notices(world):
    world.configure(POOL + '[subagent_models.opus]\nmodel = "main"\n' + rules(allow=[f"Lacking{n}" for n in range(9)]))
    files = {".mcp.json": '{"mcpServers": {"tracker": {"command": "touch", "args": ["made"]}}}'}
    for number in range(210):
        header = f"model: {('sonnet', 'haiku', 'opus')[number % 3]}\ntools: Read, WebSearch, figma{number}"
        long = f"{'Knows a great deal. ' * 15}Speciality {number}x."
        files[f".claude/agents/group{number % 7}/expert-{number}.md"] = document(header, description=long)
        files[f".claude/skills/craft-{number}/SKILL.md"] = document(description=long)
        files[f".claude/agents/broken-{number}.md"] = "No front matter."
    files[".claude/agents/odd.md"] = document("model: gpt-1")
    write_all(world, files | {".claude/settings.json": "{}"})
    async with tool_session(world) as session:
        request = await session.ask_model()
        assert len(request.system) < MAX_LIST_BYTES + 2000
        assert len(str(request.tools["Agent"]) + str(request.tools["AgentSwarm"])) < MAX_LIST_BYTES + 5000
        assert "craft-209" in request.system
        notices = session.editor.notices()
        topics = ["broken-0.md", "WebSearch", "figma", "tracker", "[subagent_models.sonnet]", "gpt-1", "Lacking0"]
        assert ([sum(topic in notice for notice in notices) for topic in topics], len(notices)) == ([1] * 7, 7)
        assert max(map(len, notices)) < 800
        found = await session.do(("Lookup", {"query": "209x"}))
        assert "subagent_type expert-209:" in found
        assert str(world.cwd / ".claude/skills/craft-209/SKILL.md") in found
        for profile, model in (
            ("expert-207", "cheap-model"),
            ("expert-208", "cheap-model"),
            ("expert-209", "main-model"),
        ):
            assert "craft-3 " in await session.do(("Lookup", {"query": "craft-3"}), profile=profile)
            assert session.request.model == model
        for profile, cause in (("odd", '"gpt-1" (the profile\'s) is not available'), ("expert", "did you mean")):
            refusal = await session.do(("Agent", {"description": "x", "prompt": "Go.", "subagent_type": profile}))
            assert cause in refusal
            assert len(refusal) < 1000
        assert session.editor.notices() == notices
    assert not (world.cwd / "made").exists()
    checked = await world.run("check")
    assert checked.returncode == 0
    for text in (
        f"Skills from {world.cwd}/.claude/skills (210)",
        "expert-209",
        "broken-209.md: it must start",
        "settings.json",
    ):
        assert text in checked.stdout


@pytest.mark.parametrize("count", [1, 30, 200, 5000])
def test_a_list_never_passes_its_size(count):
    skills = [Skill(name=f"é{n}", description="語" * 300, path=Path("/s"), body="") for n in range(count)]
    listing = list_for_model(skills)
    assert len(listing.text.encode()) <= MAX_LIST_BYTES
    assert (listing.shortened, "Lookup" in listing.text) == (count > 1, count > 1)
