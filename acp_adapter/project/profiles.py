"""Profiles: what kind of worker a subagent is. A profile can take tools away, and can never grant a permission."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from acp_adapter.errors import did_you_mean
from acp_adapter.project.files import UnusableFile, Warn, folders_to_search
from acp_adapter.project.front_matter import Document, parse
from acp_adapter.tools.base import Tool
from acp_adapter.tools.builtin import BUILTIN
from acp_adapter.tools.shell import BASH, JOB
from acp_adapter.workspace.sandbox.engine import engine

_FOLDERS = (".agents/agents", ".claude/agents", ".kimi-code/agents")
# Other agents' names for our tools, and their tools that we lack, which are no mistake in a profile.
_ALIASES = {"webfetch": "FetchURL", "todowrite": "TodoList", "multiedit": "Edit", "ls": "Glob", "readmediafile": "Read"}
_FOREIGN = {
    *("agent", "agentswarm", "task", "skill", "websearch", "notebookread", "notebookedit", "todoread"),
    *("bashoutput", "killbash", "killshell", "askuserquestion", "exitplanmode", "slashcommand"),
}


class Profile(Struct, frozen=True, kw_only=True):
    name: str
    description: str
    instructions: str
    tools: frozenset[str] | None = None  # names or globs; None for all
    withheld: frozenset[str] = frozenset()
    read_only: bool = False
    model: str | None = None
    effort: str | None = None

    def allows(self, tool: Tool) -> bool:
        name = tool.spec.name
        only_reads = tool.effect == "reads" or (self.read_only and tool in (BASH, JOB) and engine().works)
        if (self.read_only and not only_reads) or _listed(name, self.withheld):
            return False
        return self.tools is None or _listed(name, self.tools)


BUILT_IN = (
    Profile(
        name="coder",
        description="Changes code and runs commands; has every tool.",
        instructions=(
            "Make the change that the task asks for, and no other: other agents may be working in the same files. "
            "Read the code first and follow its conventions. Check your work with the project's tests where you can. "
            "Report what you changed, how you checked it, and anything left undone."
        ),
    ),
    Profile(
        name="explore",
        description="Read-only. Finds code and answers questions about it.",
        instructions=(
            "You are read-only: you cannot change any file. Search broadly with several calls at once, "
            "then read only what matters, and stop when you can answer. Lead with the answer, cite path:line for "
            "each finding, and say what you inferred or looked for and did not find."
        ),
        read_only=True,
    ),
    Profile(
        name="plan",
        description="Read-only. Studies the code and designs a change, step by step.",
        instructions=(
            "You are read-only: you cannot change any file. Read the code that the change touches, with "
            "its callers and tests. Report one recommended plan that someone else can follow: ordered steps with "
            "their files, existing code to reuse, how to test it, and the risks and open questions."
        ),
        read_only=True,
    ),
)


def load_profiles(cwd: Path, home: Path, private: tuple[Path, ...], warn: Warn) -> Mapping[str, Profile]:
    profiles = {profile.name: profile for profile in BUILT_IN}
    for source, folder in folders_to_search(cwd, home / "agents", _FOLDERS, private, warn):
        for path in source.find(folder, ["*.md", "*/*.md"]):
            try:
                if path.name.casefold() != "readme.md":
                    _add(profiles, _profile(parse(source.read(path)), path, warn), own=source.own)
            except (UnusableFile, OSError) as error:
                source.skip(path, error)
    return {profile.name: profile for profile in profiles.values()}


def _add(profiles: dict[str, Profile], profile: Profile, *, own: bool) -> None:
    key = profile.name.casefold()
    if taken := profiles.get(key):
        if not (own and taken in BUILT_IN):
            raise UnusableFile(f'there is already a profile named "{taken.name}"; rename it')
        profile = replace(profile, name=taken.name, read_only=taken.read_only or profile.read_only)
    profiles[key] = profile


def _profile(document: Document, path: Path, warn: Warn) -> Profile:
    listed = document.names("tools")
    tools = None if listed is None else _our_names(listed, path, warn)
    # `Bash(git push)` withholds all of Bash: a profile cannot speak of arguments, so it errs toward less.
    withheld = [name.partition("(")[0] for name in document.names("disallowedtools") or ()]
    reading = {tool.spec.name for tool in BUILTIN if tool.effect == "reads"}
    return Profile(
        name=document.name(path.stem),
        description=document.description(),
        instructions=document.body,
        tools=tools,
        withheld=_our_names(withheld, path, warn),
        read_only=document.text("permissionmode") == "plan" or (tools is not None and tools <= reading),
        model=document.text("model_preference", "model"),
        effort=document.text("thinking_effort", "effort"),
    )


def _our_names(names: Iterable[str], path: Path, warn: Warn) -> frozenset[str]:
    known = {tool.spec.name.casefold(): tool.spec.name for tool in BUILTIN} | _ALIASES | {"*": "*"}
    ours, unknown = set(), []
    for name in names:
        if name.casefold() in known or name.startswith("mcp__"):
            ours.add(known.get(name.casefold(), name))
        elif name.casefold() not in _FOREIGN:
            unknown.append(name)
    if unknown:
        hint = did_you_mean(unknown[0], known.values()) or "."
        warn(f"{path} names tools that do not exist here, which are left out: {', '.join(unknown)[:200]}{hint}")
    return frozenset(ours | {"Job"} if "Bash" in ours else ours)


def _listed(name: str, patterns: Iterable[str]) -> bool:
    """`mcp__server` stands for all of that server's tools."""
    return any(fnmatchcase(name, pattern) or name.startswith(f"{pattern}__") for pattern in patterns)
