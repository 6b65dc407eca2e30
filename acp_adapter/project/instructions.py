"""The project's own instructions to an agent."""

import os
from pathlib import Path

from acp_adapter.project.files import FileSource, UnusableFile, Warn
from acp_adapter.workspace.project import project_folders

_NAMES = ("AGENTS.md", "CLAUDE.md")


def load_instructions(cwd: Path, private: tuple[Path, ...], warn: Warn) -> str:
    """Each folder's file, from the repository's root down to `cwd`, under its path; empty if there is none."""
    folders = project_folders(cwd)
    source = FileSource(folders[0], private, warn)
    return "\n\n".join(filter(None, (_of_folder(folder, source) for folder in folders)))


def _of_folder(folder: Path, source: FileSource) -> str:
    for path in filter(os.path.lexists, (folder / name for name in _NAMES)):
        try:
            if text := source.read(path).strip():
                return f"Instructions from {path}:\n\n{text}"
        except (UnusableFile, OSError) as error:
            source.skip(path, error)
    return ""
