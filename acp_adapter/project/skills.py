"""Skills: instructions that are listed by name and read only when they are needed."""

from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from acp_adapter.project.files import UnusableFile, Warn, folders_to_search
from acp_adapter.project.front_matter import parse
from acp_adapter.workspace.project import SKILLS


class Skill(Struct, frozen=True):
    name: str
    description: str
    path: Path
    body: str


def load_skills(cwd: Path, home: Path, private: tuple[Path, ...], warn: Warn) -> Mapping[str, Skill]:
    skills: dict[str, Skill] = {}
    for source, folder in folders_to_search(cwd, home / "skills", [SKILLS], private, warn):
        for path in source.find(folder, ["*/[Ss][Kk][Ii][Ll][Ll].md"]):
            try:
                document = parse(source.read(path))
                skill = Skill(document.name(path.parent.name), document.description(), path, document.body)
                if skills.setdefault(skill.name.casefold(), skill) is not skill:
                    raise UnusableFile(f'there is already a skill named "{skill.name}"; rename it')
            except (UnusableFile, OSError) as error:
                source.skip(path, error)
    return {skill.name: skill for skill in skills.values()}
