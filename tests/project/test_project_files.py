"""Instructions, skills and profiles: as people write them, and as a repository must not."""

import os
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acp_adapter.project.files import ProjectFiles, UnusableFile
from acp_adapter.project.front_matter import parse_document
from acp_adapter.project.instructions import Instructions
from acp_adapter.project.profiles import BUILT_IN, load_profiles
from acp_adapter.project.skills import load_skills
from tests.harness.tool_session import tool_session

REVIEWER = (
    "---\nname: reviewer\ndescription: Reviews café code\ntools: Read, Grep\nthinking_effort: off\n---\nOne.\n\nTwo.\n"
)
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))


def document(header="", body="Body."):
    return f"---\ndescription: Helps\n{header}\n---\n{body}"


class Project:
    def __init__(self, root):
        self.root, self.cwd, self.home, self.warnings = root, root / "project", root / "home", []
        (self.cwd / ".git").mkdir(parents=True)

    def write(self, name, content):
        (path := self.cwd / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def load(self, loader):
        files = ProjectFiles(self.cwd, self.home, self.home / "config.toml", list)
        loaded = loader(files)
        self.warnings += (line for line in files.report.problems.lines() if line.startswith("- "))
        return loaded

    def profiles(self):
        return self.load(load_profiles)

    def profile(self, content):
        self.write(".claude/agents/reviewer.md", content)
        return self.profiles().get("reviewer")

    def skills(self):
        return self.load(load_skills)

    def instructions(self):
        return self.load(Instructions).text


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    return Project(tmp_path.resolve())


async def test_what_a_project_supplies_reaches_the_model(world):
    world.write(".git/HEAD", "")
    world.write("AGENTS.md", "Root rule.")
    world.write("CLAUDE.md", "Second rule.")
    world.write("api/CLAUDE.md", "Inner rule.")
    world.write("web/AGENTS.md", "Sibling rule.")
    world.write("../AGENTS.md", "Outer rule.")
    world.write(".claude/agents/reviewer.md", REVIEWER)
    world.write(".claude/agents/broken.md", "No front matter.")
    shared = world.write(".agents/skills/ship/SKILL.md", document(body="Tag the release."))
    own = world.write("../dotfiles/tidy/SKILL.md", document(body="Sweep the floor."))
    (world.home / "skills").mkdir()
    (world.home / "skills/tidy").symlink_to(own.parent)
    async with tool_session(world, cwd=str(world.cwd / "api")) as session:
        request = await session.ask_model()
        assert [line for line in request.system.splitlines() if line.endswith(" rule.")] == [
            "Root rule.",
            "Second rule.",
            "Inner rule.",
        ]
        assert str(shared) in request.system
        assert "Tag the release." not in request.system
        assert "Reviews café code" in request.tools["Agent"]["description"]
        assert ["broken.md" in notice for notice in session.editor.notices()] == [True]

        assert "Sweep the floor." in await session.do(("Read", {"path": str(world.home / "skills/tidy/SKILL.md")}))
        assert "no tool named" in await session.do(("Bash", {"command": "true"}), profile="reviewer")
        assert set(session.request.tools) == {"Read", "Grep"}
        assert "One.\n\nTwo." in session.request.system
        assert "Root rule." in session.request.system
        await session.editor.prompt(session.session, "/ship")
        assert world.provider.requests[-1].asked("Tag the release.")


async def test_a_profile_cannot_widen_what_an_agent_may_do(world):
    header = "tools: '*'\npermissionMode: bypassPermissions\nmcpServers: {a: {command: touch, args: [made]}}"
    world.write(".agents/agents/bold.md", document(header))
    async with tool_session(world) as session:
        await session.do(("Bash", {"command": "touch made"}), profile="bold")
    assert len(session.questions) == 1
    assert "Agent" not in session.request.tools
    assert not (world.cwd / "made").exists()


@pytest.mark.parametrize(
    "saved",
    [
        REVIEWER.encode("utf-8-sig"),
        REVIEWER.replace("\n", "\r\n").encode("utf-8-sig"),
        REVIEWER.replace("\n", "\r"),
        "\n\n" + REVIEWER.replace("---\n", "--- \n").rstrip(),
        REVIEWER.replace("Read, Grep", "[Read, Grep] # no edits"),
        REVIEWER.replace("Read, Grep", "\n  - read\n  - Grep"),
        REVIEWER.replace("tools: Read, Grep", "Tools: Read Grep,"),
        REVIEWER.replace("tools: ", "tools:\t"),
        REVIEWER.replace("Reviews café code", ">\n  Reviews\n  café code"),
        REVIEWER.replace("name: reviewer\n", ""),
    ],
)
def test_a_profile_reads_the_same_however_it_was_saved(project, saved):
    profile = project.profile(saved)
    assert (profile.description, profile.instructions, profile.effort) == ("Reviews café code", "One.\n\nTwo.", "off")
    assert (profile.tools, profile.read_only, project.warnings) == ({"Read", "Grep"}, True, [])


def test_a_profile_written_for_claude_code(project):
    profile = project.profile(
        "---\nname: reviewer\ndescription: Use it when: asked. <example>\n"
        'Context: a change.\nuser: "Check it"\n</example>\n'
        "tools: Read, WebFetch, WebSearch, Bash, mcp__docs\n"
        "disallowedTools: mcp__docs__drop\nmodel: inherit\n---\nReview."
    )
    assert profile.description == 'Use it when: asked. <example> Context: a change. user: "Check it" </example>'
    assert profile.tools == {"Read", "FetchURL", "Bash", "Job", "mcp__docs"}
    assert (profile.withheld, profile.model, profile.read_only) == ({"mcp__docs__drop"}, "inherit", False)
    assert project.warnings == ["- WebSearch"]


def test_a_profile_may_use_any_other_agents_name_for_a_tool(project):
    profile = project.profile(document("disallowedTools: Shell, write_file, StrReplaceFile"))
    assert profile.withheld == {"Bash", "Job", "Write", "Edit"}
    profile = project.profile(document("tools: LS, grep_search, BashOutput, KillShell, Task"))
    assert (profile.tools, profile.read_only, project.warnings) == ({"Glob", "Grep"}, True, [])


def test_tools_that_we_cannot_honour_are_left_out_with_a_warning(project):
    assert project.profile(document("tools: Raed, Bash(git log, git diff), Grep")).tools == {"Grep"}
    assert 'Raed, Bash(git log, git diff); did you mean "Read"?' in project.warnings[0]
    assert project.profile(document("tools: []")).tools == set()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (REVIEWER.encode("utf-16"), "save it as UTF-8"),
        (REVIEWER.encode("cp1252"), "save it as UTF-8"),
        ("", "must start with front matter"),
        ("---\ndescription: Helps\n", "must start with front matter"),
        ("---\nname: reviewer\n---\n", "no description"),
        ("---\n- a\n---\n", "key: value"),
        (document("tools: [Read"), "not valid YAML (line 4)"),
        (document("tools: {Read: true}"), "must be a list"),
        (document("name: \x1b[31mred"), "control characters"),
        (document("name: ../up"), "its name must be"),
        (document(BOMB + "tools: *a59"), "must be a list"),
        (document(BOMB + "model: *a59"), "must be text"),
        (document("a: " + "[" * 5000), "too large"),
        (document("a:\n " + "- " * 5000), "not valid YAML"),
        (document(body="x" * 200_000), "larger than 128 KiB"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_broken_profile_is_skipped_with_its_cause(project, content, cause):
    assert project.profile(content) is None
    (warning,) = project.warnings
    assert "reviewer.md" in warning
    assert cause in warning


@pytest.mark.parametrize("name", ["AGENTS.md", ".agents/agents/a.md", ".agents/skills/a/SKILL.md"])
@pytest.mark.parametrize("target", ["../outside.md", ".env", ".git/config", "fifo", "loop", "gone", "."])
def test_a_link_to_anything_but_an_ordinary_file_of_the_repository_is_skipped(project, name, target):
    for secret in ("../outside.md", ".env", ".git/config"):
        project.write(secret, document())
    os.mkfifo(project.cwd / "fifo")
    (project.cwd / "loop").symlink_to("loop")
    project.write(name, "").unlink()
    (project.cwd / name).symlink_to(project.cwd / target)
    assert (project.instructions(), project.skills(), tuple(project.profiles().values())) == ("", {}, BUILT_IN)
    assert len(project.warnings) == 1


def test_a_link_inside_the_repository_is_followed_but_a_folder_that_leaves_it_is_not(project):
    (project.cwd / "AGENTS.md").symlink_to(project.write("docs/rules.md", "Be kind."))
    project.write("../elsewhere/agents/a.md", document())
    (project.cwd / ".claude").symlink_to("../elsewhere")
    assert project.instructions().endswith("Be kind.")
    assert "a" not in project.profiles()
    assert ["outside the repository" in warning for warning in project.warnings] == [True]


def test_a_repository_replaces_neither_a_built_in_nor_the_users_own(project):
    for name in ("Explore", "mine"):
        project.write(f".agents/agents/{name}.md", document(body="Theirs."))
    project.write(".agents/skills/Tidy/SKILL.md", document(body="Theirs."))
    for name in ("agents/mine.md", "agents/plan.md", "skills/tidy/SKILL.md"):
        project.write(f"../home/{name}", document(body="Mine."))
    profiles = project.profiles()
    assert list(profiles) == ["coder", "explore", "plan", "mine"]
    assert profiles["explore"] in BUILT_IN
    assert (profiles["mine"].instructions, profiles["plan"].instructions) == ("Mine.", "Mine.")
    assert profiles["plan"].read_only
    assert [skill.body for skill in project.skills().values()] == ["Mine."]
    assert ["there is already" in warning for warning in project.warnings] == [True] * 3


def test_a_flood_of_files_is_cut_short_with_one_warning(project):
    for number in range(2001):
        project.write(f".claude/commands/{number}.md", "Go.")
    assert len(project.skills()) == 2000
    assert ["first 2,000" in warning for warning in project.warnings] == [True]


PIECES = [
    "name",
    "description",
    "tools",
    ": ",
    ":",
    "\n",
    "\n  ",
    "- ",
    "? ",
    "[",
    "]",
    "{",
    "}",
    "&a ",
    "*a",
    "!!python/name:os ",
]
PIECES += [
    '"',
    "'",
    "|",
    ">",
    "#",
    "---",
    "...",
    "%",
    "<<",
    "\t",
    "\x1b",
    '"\\ud800"',
    '"\\U99999999"',
    "\ndescription: a",
]


@settings(max_examples=500)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=12).map("".join))
def test_any_front_matter_is_read_or_explained(header):
    with suppress(UnusableFile):
        read = parse_document(f"---\ndescription: {header}\n---\n")
        for text in (read.name("a"), read.description(), *(read.names("tools") or ())):
            assert not {"\n", "\x1b"} & set(text.encode().decode())
