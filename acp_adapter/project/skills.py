"""Loads skills and custom slash commands. A command is a skill that only the user can start."""

import re
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from acp_adapter.project.files import ProjectFiles, UnusableFile
from acp_adapter.project.foreign import report_ignored_fields, report_missing_tools
from acp_adapter.project.front_matter import Document, as_name, is_list_of_text, parse_document
from acp_adapter.workspace.project import SKILL_FOLDERS

_COMMAND_FOLDERS = (".agents/commands", ".claude/commands")


class Skill(Struct, frozen=True, kw_only=True):
    """Instructions that are known by name, and given in full only when they are needed."""

    name: str
    description: str
    path: Path
    body: str
    hint: str = ""  # what to type after the name
    argument_names: tuple[str, ...] = ()
    for_model: bool = True  # The model is told of it.
    for_user: bool = True  # It is a slash command.


def load_skills(files: ProjectFiles) -> Mapping[str, Skill]:
    """Skills and commands by name. Where two share a name, the user's own wins, and then a skill."""
    found: list[tuple[bool, str, Path, Path, str]] = []
    for folder, own in files.search_path("skills", SKILL_FOLDERS):
        found += [(own, "Skills", folder, *file) for file in files.find(folder, own=own, named="skill.md")]
    for folder, own in files.search_path("commands", _COMMAND_FOLDERS):
        found += [(own, "Commands", folder, *file) for file in files.find(folder, own=own)]
    skills: dict[str, Skill] = {}
    for own, kind, folder, path, real in sorted(found, key=lambda each: not each[0]):
        with files.skipping(path):
            document = parse_document(files.read(path, real, own=own), optional=True)
            skill = _skill(document, path) if kind == "Skills" else _command(document, path, folder)
            report_missing_tools(re.findall(r"\b[A-Z]\w+", document.text("allowed-tools") or ""), files.report)
            taken = skills.setdefault(skill.name.casefold(), skill)
            if taken is skill:
                files.report.loaded(kind, folder, skill.name)
                report_ignored_fields(document, f"/{skill.name}", ("model", "context", "agent", "hooks"), files.report)
            elif taken.body != skill.body:  # People often link or copy one skill into several agents' folders.
                raise UnusableFile(f'there is already a "{taken.name}", in {taken.path}; rename one')
    return {skill.name: skill for skill in skills.values()}


def _skill(document: Document, path: Path) -> Skill:
    try:
        name = document.name(path.parent.name)
    except UnusableFile:  # Some skills have a title as their name.
        name = as_name(path.parent.name)
    return _named(name, document, path)


def _command(document: Document, path: Path, folder: Path) -> Skill:
    """`git/sync.md` is named `git:sync`."""
    name = as_name(":".join(path.relative_to(folder).with_suffix("").parts))
    return replace(_named(name, document, path), for_model=False)


def _named(name: str, document: Document, path: Path) -> Skill:
    if not document.body and not document.text("description"):
        raise UnusableFile("it is empty")
    first_line = document.body.partition("\n")[0].lstrip("# ")
    names = document.fields.get("arguments", "")  # Other agents have a table for each argument here.
    has_names = isinstance(names, str) or is_list_of_text(names)
    return Skill(
        name=name,
        description=document.description(default=first_line or name),
        path=path,
        body=document.body,
        hint=document.text("argument-hint") or "",
        argument_names=tuple(document.names("arguments") or ()) if has_names else (),
        for_model=not document.flag("disable-model-invocation", False),
        for_user=document.flag("user-invocable", True),
    )
