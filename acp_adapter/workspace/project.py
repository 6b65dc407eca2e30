"""Finds the git repository that holds a folder."""

import os
from pathlib import Path

SKILLS = ".agents/skills"


def repository_of(folder: Path) -> Path | None:
    return next((each for each in (folder, *folder.parents) if os.path.lexists(each / ".git")), None)


def project_folders(cwd: Path) -> list[Path]:
    """Gives the folders from the repository's root down to `cwd`. Outside a repository, it gives only `cwd`."""
    real = Path(os.path.realpath(cwd))
    top = repository_of(real) or real
    return [folder for folder in (*reversed(real.parents), real) if folder.is_relative_to(top)]
