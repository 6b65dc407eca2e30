"""Loads profiles, which are the kinds of subagent. A profile can take tools away, but never grant a permission."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from acp_adapter.config.schema import is_tool_listed
from acp_adapter.errors import did_you_mean
from acp_adapter.project.files import ProjectFiles, UnusableFile
from acp_adapter.project.foreign import report_ignored_fields, report_missing_tools
from acp_adapter.project.front_matter import Document, parse_document
from acp_adapter.project.lookup import LOOKUP
from acp_adapter.project.report import LoadReport
from acp_adapter.tools.base import Tool
from acp_adapter.tools.names import NOT_BUILT_IN, NOT_NEEDED, fold_name, tool_in_profile

_FOLDERS = (".agents/agents", ".claude/agents", ".kimi-code/agents")
_CLAUDE_MODELS = ("sonnet", "haiku", "opus")
_UNKNOWN_TOOLS = (
    "Profiles name tools that do not exist here, which are left out. An MCP tool is written mcp__server__tool, and "
    "a limit such as Bash(git *) belongs in a permission rule"
)


class Profile(Struct, frozen=True, kw_only=True):
    """The instructions, tools and model of one kind of subagent."""

    name: str
    description: str
    instructions: str
    tools: frozenset[str] | None = None  # names or globs; None for all
    withheld: frozenset[str] = frozenset()
    read_only: bool = False
    model: str | None = None
    effort: str | None = None

    def allows(self, tool: Tool, *, has_sandbox: bool) -> bool:
        name = tool.spec.name
        only_reads = tool.effect == "reads" or (self.read_only and name in ("Bash", "Job") and has_sandbox)
        if (self.read_only and not only_reads) or is_tool_listed(name, self.withheld):
            return False
        # Lookup finds the skills that the model is told of, so it goes with Read.
        return self.tools is None or is_tool_listed("Read" if name == LOOKUP else name, self.tools)

    def model_among(self, offered: Iterable[str]) -> str | None:
        """The model to ask for. Claude Code's names for its models count only if the pool has them."""
        if not self.model or (name := self.model.lower()) not in _CLAUDE_MODELS:
            return self.model
        return next((last for each in offered if (last := each.rpartition(":")[2]).lower() == name), None)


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


def load_profiles(files: ProjectFiles) -> Mapping[str, Profile]:
    profiles = {profile.name: profile for profile in BUILT_IN}
    for folder, own in files.search_path("agents", _FOLDERS):
        for path, real in files.find(folder, own=own):
            with files.skipping(path):
                profile = _profile(parse_document(files.read(path, real, own=own)), path, files.report)
                if _add(profiles, profile, own=own):
                    files.report.loaded("Profiles", folder, profile.name)
    return {profile.name: profile for profile in profiles.values()}


def find_profile(profiles: Mapping[str, Profile], name: str) -> Profile | None:
    """Commands written for Claude Code ask for `Explore` or `general-purpose`, so those are found too."""
    folded = {"general-purpose": profiles["coder"]} | {key.casefold(): each for key, each in profiles.items()}
    return folded.get(name.casefold())


def _add(profiles: dict[str, Profile], profile: Profile, *, own: bool) -> bool:
    """Returns False for a copy of a profile that is there already."""
    key = profile.name.casefold()
    if taken := profiles.get(key):
        if taken == profile:
            return False
        if not (own and taken in BUILT_IN):
            raise UnusableFile(f'there is already a profile named "{taken.name}"; rename it')
        profile = replace(profile, name=taken.name, read_only=taken.read_only or profile.read_only)
    profiles[key] = profile
    return True


def _profile(document: Document, path: Path, report: LoadReport) -> Profile:
    listed = document.names("tools")
    report_missing_tools(listed or (), report)
    report_ignored_fields(document, path.name, ("skills", "hooks", "mcpServers"), report)
    tools = None if listed is None else _our_names(listed, path, report)
    # `Bash(git push)` withholds all of Bash. A profile cannot limit arguments, and this is the safe reading.
    withheld = [name.partition("(")[0] for name in document.names("disallowedtools") or ()]
    reading = {tool.spec.name for tool in _builtin_tools() if tool.effect == "reads"}
    return Profile(
        name=document.name(path.stem),
        description=document.description(),
        instructions=document.body,
        tools=tools,
        withheld=_our_names(withheld, path, report),
        read_only=document.text("permissionmode") == "plan" or (tools is not None and tools <= reading),
        model=document.text("model_preference", "model"),
        effort=document.text("thinking_effort", "effort"),
    )


def _our_names(names: Iterable[str], path: Path, report: LoadReport) -> frozenset[str]:
    ours, unknown = set(), []
    for name in names:
        if tool := name if name == "*" or name.startswith("mcp__") else _builtin_name(name):
            ours.add(tool)
        elif fold_name(name) not in NOT_NEEDED | NOT_BUILT_IN:
            unknown.append(name)
    if unknown:
        report.problems.add(_UNKNOWN_TOOLS, f"{path} has {', '.join(unknown)[:100]}{_hint(unknown[0])}")
    return frozenset(ours | {"Job"} if "Bash" in ours else ours)


# The profiles of a collection repeat the same few names, so each is looked up once.
@lru_cache(256)
def _builtin_name(name: str) -> str | None:
    return tool_in_profile(name, [tool.spec.name for tool in _builtin_tools()])


@lru_cache(256)
def _hint(name: str) -> str:
    return did_you_mean(name, [tool.spec.name for tool in _builtin_tools()])


def _builtin_tools() -> tuple[Tool, ...]:
    """They are slow to import, and a session with no profile files opens without them."""
    from acp_adapter.tools.builtin import BUILTIN

    return BUILTIN
