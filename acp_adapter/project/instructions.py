"""Reads AGENTS.md, CLAUDE.md and their like, with the files that they import as `@path`."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

from msgspec import Struct

from acp_adapter.errors import Failure
from acp_adapter.patterns import expand_braces, lazy_pattern
from acp_adapter.permissions.guarded_files import MAX_FOLDERS
from acp_adapter.permissions.rules import matches_path
from acp_adapter.project.files import ProjectFiles, UnusableFile
from acp_adapter.project.front_matter import is_list_of_text, parse_document
from acp_adapter.workspace.project import user_paths

_CLAUDE_NAMES = ("CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md")
_ALL_NAMES = frozenset({"agents.md", "agents.override.md", "claude.md", "claude.local.md", ".claude"})
_OTHER_AGENTS_OWN = (".claude/CLAUDE.md", ".codex/AGENTS.md")
# The instructions in these folders are a dependency's or a tool's, not the project's.
_NOT_THE_PROJECTS = frozenset({"node_modules", "site-packages", ".git", ".claude", ".agents"})
_MAX_IMPORT_DEPTH = 5
_MAX_CHARACTERS = 256 * 1024  # for the system prompt, and again for each subfolder
# An import is the last group. The first two alternatives pass over code, where `@name` means something else.
_IMPORT = lazy_pattern(
    r"^[ \t]*(```|~~~).*?(?:^[ \t]*\1|\Z)|`[^`\n]*`|(?<![^\s(*])@((?:\\ |[^\s`*)]){1,1000})", re.MULTILINE | re.DOTALL
)


class _Scoped(Struct, frozen=True):
    """Instructions for the files in a folder, or only for those that match one of `globs`."""

    folder: Path
    texts: dict[str, Path]
    globs: tuple[str, ...] = ()

    def covers(self, path: Path) -> bool:
        try:
            globs = (glob for written in self.globs for glob in expand_braces(written))
            return not self.globs or any(matches_path(glob, str(path), (self.folder,)) for glob in globs)
        except Failure:  # It is better to give a rule too often than never.
            return True


class Instructions:
    """The instructions for the system prompt, read at once, and those of each other folder, read on first use."""

    def __init__(self, files: ProjectFiles) -> None:
        self._files = files
        reader = _Reader(files, ())
        own = filter(os.path.exists, [files.home / "AGENTS.md", *user_paths(*_OTHER_AGENTS_OWN)])
        if path := next(own, None):
            reader.add(path, own=True)
        for folder in files.folders:
            reader.add_folder(folder)
        self._always = reader.texts
        self._by_folder = {
            folder: [each for each in reader.scoped if each.folder == folder] for folder in files.folders
        }
        self.text = "\n\n".join(f"Instructions from {path}:\n\n{text}" for text, path in reader.texts.items())

    def for_file(self, path: Path) -> Iterator[str]:
        """What the folders above this real path add to the system prompt's instructions, the outermost first."""
        root = self._files.root
        for folder in reversed(path.parents[: len(path.parts) - len(root.parts)]) if path.is_relative_to(root) else ():
            if folder.name in _NOT_THE_PROJECTS and folder not in self._by_folder:
                return
            for scoped in (each for each in self._of_folder(folder) if each.covers(path)):
                scope = ", ".join(scoped.globs) or "that part of the project"
                for text, source in scoped.texts.items():
                    # The path is relative, so that it also holds for a subagent in a worktree.
                    yield f"Instructions from {os.path.relpath(source, root)}, for {scope}:\n\n{text}"

    def guarded_files(self) -> Mapping[str, str]:
        """The imports and link targets of all folders. Else an agent could write one before it is first read."""
        folders = [str(self._files.root)]
        for folder in islice(folders, MAX_FOLDERS):  # The list grows as it is read.
            with suppress(OSError), os.scandir(folder) as entries:
                for entry in entries:
                    if entry.name.lower() in _ALL_NAMES:
                        self._of_folder(Path(folder))
                    elif entry.name not in _NOT_THE_PROJECTS and entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
        return self._files.guarded

    def _of_folder(self, folder: Path) -> list[_Scoped]:
        if folder not in self._by_folder:
            reader = _Reader(self._files, self._always)
            reader.add_folder(folder)
            self._by_folder[folder] = [_Scoped(folder, reader.texts), *reader.scoped]
        return self._by_folder[folder]


class _Reader:
    """Gathers files and their imports, and keeps each text once, however many names it has."""

    def __init__(self, files: ProjectFiles, known: Iterable[str]) -> None:
        self._files = files
        self._known = set(known)
        self._room = _MAX_CHARACTERS
        self._visited: set[str] = set()
        self.texts: dict[str, Path] = {}
        self.scoped: list[_Scoped] = []  # the rules that name the files which they apply to

    def add_folder(self, folder: Path) -> None:
        agents = "AGENTS.override.md" if os.path.lexists(folder / "AGENTS.override.md") else "AGENTS.md"
        for path in filter(os.path.lexists, (folder / name for name in (agents, *_CLAUDE_NAMES))):
            self.add(path, own=False)
        if os.path.isdir(rules := folder / ".claude/rules"):
            for path, _ in self._files.find(rules, own=False):
                if globs := self._globs_of(path):
                    (reader := _Reader(self._files, self._known)).add(path, own=False)
                    self.scoped.append(_Scoped(folder, reader.texts, globs))
                else:
                    self.add(path, own=False)

    def add(self, path: Path, *, own: bool, depth: int = 0) -> None:
        with self._files.skipping(path):
            if (real := os.path.realpath(path)) in self._visited:
                return
            if depth > _MAX_IMPORT_DEPTH:
                raise UnusableFile(f"imports nest at most {_MAX_IMPORT_DEPTH} deep")
            self._visited.add(real)
            text = (self._files.read_import if depth else self._files.read)(path, own=own).strip()
            if text and text not in self._known:
                self._keep(path, text)
            for imported in _imports(text, Path(real).parent):
                self.add(imported, own=own, depth=depth + 1)

    def _globs_of(self, rule: Path) -> tuple[str, ...]:
        """A rule's `paths`: a list, or text with commas. They start at its folder, even with a slash in front."""
        with suppress(UnusableFile, OSError):
            paths = parse_document(self._files.read(rule, own=False), optional=True).fields.get("paths", "")
            listed = re.findall(r"(?:\{[^{}]*\}|[^,\s])+", paths) if isinstance(paths, str) else paths
            if is_list_of_text(listed) and all(glob.isprintable() for glob in listed):
                return tuple(f".{glob}" if glob.startswith("/") else glob for glob in listed if glob)
        return ()

    def _keep(self, path: Path, text: str) -> None:
        if len(text) > self._room:
            raise UnusableFile(f"the instructions would pass {_MAX_CHARACTERS:,} characters in all; shorten them")
        self._room -= len(text)
        self._known.add(text)
        self.texts[text] = path
        self._files.report.loaded("Instructions", path.parent, path.name)


def _imports(text: str, folder: Path) -> Iterator[Path]:
    """A name such as `@alice` or `@types/node` is only a word, unless there is such a file or it ends in `.md`."""
    for name in dict.fromkeys(match[2] for match in _IMPORT.finditer(text) if match[2]):
        name = name.partition("#")[0].rstrip(".,;:!?").replace("\\ ", " ")
        if name.isprintable():
            path = Path(os.path.normpath(folder / os.path.expanduser(name)))
            if os.path.isfile(path) or name.endswith(".md"):
                yield path
