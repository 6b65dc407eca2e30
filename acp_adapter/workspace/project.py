"""Finds the git repository that holds a folder, and the folders where agents keep skills."""

import os
import shutil
from functools import lru_cache
from pathlib import Path

SKILL_FOLDERS = (".agents/skills", ".claude/skills")  # in a project, and in the user's home folder


def user_paths(*names: str) -> list[Path]:
    """These names under the user's home folder, or nothing if that folder is not known."""
    user = Path(os.path.expanduser("~"))
    return [user / name for name in names] if user.is_absolute() else []


def repository_of(folder: Path) -> Path | None:
    return next((each for each in (folder, *folder.parents) if os.path.lexists(f"{each}/.git")), None)


@lru_cache(8)
def system_program(name: str, path: str) -> str:
    """Finds a program in the folders of `path` that lie in no repository; empty if there is none.

    A project's `.venv/bin` is often on the PATH, and a sandboxed command can put a program there.
    """
    for folder in filter(os.path.isabs, path.split(os.pathsep)):
        if (found := shutil.which(name, path=folder)) and not repository_of(Path(os.path.realpath(folder))):
            return found
    return ""


def project_folders(cwd: Path) -> list[Path]:
    """Gives the folders from the repository's root down to `cwd`. Outside a repository, it gives only `cwd`."""
    real = Path(os.path.realpath(cwd))
    top = repository_of(real) or real
    return [*reversed(real.parents[: len(real.parts) - len(top.parts)]), real]
