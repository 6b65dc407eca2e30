"""Reads AGENTS.md, CLAUDE.md and their like, with the files that they import as `@path`."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from acp_adapter.project.files import ProjectFiles, UnusableFile
from acp_adapter.workspace.project import user_paths

_CLAUDE_NAMES = ("CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md")
_OTHER_AGENTS_OWN = (".claude/CLAUDE.md", ".codex/AGENTS.md")
# The instructions in these folders are a dependency's or a tool's, not the project's.
_NOT_THE_PROJECTS = frozenset({"node_modules", "site-packages", ".git", ".claude", ".agents"})
_MAX_IMPORT_DEPTH = 5
_MAX_CHARACTERS = 256 * 1024  # for the system prompt, and again for each subfolder
# An import is the last group. The first two alternatives pass over code, where `@name` means something else.
_IMPORT = re.compile(
    r"^[ \t]*(```|~~~).*?(?:^[ \t]*\1|\Z)|`[^`\n]*`|(?<![^\s(*])@((?:\\ |[^\s`*)]){1,1000})", re.MULTILINE | re.DOTALL
)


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
        self._by_folder: dict[Path, list[str]] = {folder: [] for folder in files.folders}
        self.text = "\n\n".join(f"Instructions from {path}:\n\n{text}" for text, path in reader.texts.items())

    def for_file(self, path: Path) -> Iterator[str]:
        """What the folders above this real path add to the system prompt's instructions, the outermost first."""
        root = self._files.root
        for folder in reversed(path.parents[: len(path.parents) - len(root.parts)]) if root in path.parents else ():
            if folder not in self._by_folder:
                if folder.name in _NOT_THE_PROJECTS:
                    return
                self._by_folder[folder] = self._read_subfolder(folder)
            yield from self._by_folder[folder]

    def _read_subfolder(self, folder: Path) -> list[str]:
        reader, root = _Reader(self._files, self._always), self._files.root
        reader.add_folder(folder)
        # The paths are relative, so that they also hold for a subagent in a worktree.
        return [
            f"Instructions from {os.path.relpath(path, root)}, for that part of the project:\n\n{text}"
            for text, path in reader.texts.items()
        ]


class _Reader:
    """Gathers files and their imports, and keeps each text once, however many names it has."""

    def __init__(self, files: ProjectFiles, known: Iterable[str]) -> None:
        self._files = files
        self._known = set(known)
        self._room = _MAX_CHARACTERS
        self._visited: set[str] = set()
        self.texts: dict[str, Path] = {}

    def add_folder(self, folder: Path) -> None:
        agents = "AGENTS.override.md" if os.path.lexists(folder / "AGENTS.override.md") else "AGENTS.md"
        for path in filter(os.path.lexists, (folder / name for name in (agents, *_CLAUDE_NAMES))):
            self.add(path, own=False)
        if os.path.isdir(rules := folder / ".claude/rules"):
            for path in self._files.find(rules, own=False):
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
