"""Finds and reads the files that instruct the agent. The user's own files are trusted, and a repository's are not."""

import os
import stat
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path

from acp_adapter.config.schema import PermissionRule
from acp_adapter.errors import Failure
from acp_adapter.permissions.access import AccessRequest
from acp_adapter.permissions.guarded_files import (
    fold_path,
    is_private,
    is_secret,
    is_under,
    runs_by_itself,
    with_targets,
)
from acp_adapter.permissions.rules import restricting
from acp_adapter.project.report import LoadReport
from acp_adapter.workspace.project import project_folders, user_paths

_MAX_FILE_BYTES = 128 * 1024
_MAX_FILES = 2000  # This limits both the files that one search gives and the folders that it opens.
_MAX_DEPTH = 4


class UnusableFile(Failure):
    """Says why a file is skipped."""


class ProjectFiles:
    """Reads files for one working directory. `own` marks a file as the user's, so that it may lead anywhere."""

    def __init__(self, cwd: Path, home: Path, config: Path, rules: Callable[[], Sequence[PermissionRule]]) -> None:
        self.home = home
        self.folders = project_folders(cwd)  # from the repository's root down to `cwd`
        self.root = self.folders[0]
        self.report = LoadReport()
        # The files that instruct the agent although their names do not show it: each real path, by its folded form.
        self.guarded: dict[str, str] = {}
        self._private = with_targets((home, config))
        self._rules = rules

    def search_path(self, in_home: str, names: Sequence[str]) -> Iterator[tuple[Path, bool]]:
        """Each folder to search and whether it is the user's own: those first, then the project's, nearest first."""
        own = [self.home / in_home, *user_paths(*names)]
        project = (folder / name for folder in reversed(self.folders) for name in names)
        for folder in dict.fromkeys([*own, *project]):
            if os.path.isdir(folder):
                yield folder, folder in own

    def find(self, top: Path, *, own: bool, named: str = "") -> list[tuple[Path, str]]:
        """The Markdown files under `top`, each with its real path, which saves `read` from resolving it again.

        With `named`, only files of that name, and nothing below their folders.
        """
        found: list[tuple[Path, str]] = []
        waiting, visited = deque([(top, os.path.realpath(top), 0)]), set[str]()
        while waiting and len(found) <= _MAX_FILES and len(visited) <= _MAX_FILES:
            folder, real, depth = waiting.popleft()
            with self.skipping(folder):
                self._check_path(folder, real, own)
                if real in visited:
                    continue
                visited.add(real)
                entries = sorted((each for each in os.scandir(real) if each.name[0] != "."), key=attrgetter("name"))
                files = [(folder / each.name, _real_path(each)) for each in entries if _is_wanted(each.name, named)]
                found += files
                if depth < _MAX_DEPTH and not (named and files):
                    waiting += ((folder / each.name, _real_path(each), depth + 1) for each in entries if _is_dir(each))
        if waiting or len(found) > _MAX_FILES:
            self.report.skipped(top, f"what it holds beyond its first {_MAX_FILES:,} files or folders")
        return found[:_MAX_FILES]

    def read(self, path: Path, real: str = "", *, own: bool) -> str:
        """The file's text. Raises `UnusableFile` or `OSError`."""
        real = real or os.path.realpath(path)
        self._check_path(path, real, own)
        if not own and real != str(path):
            self._check_rules(path, real)
        return self._text(real)

    def read_import(self, path: Path, *, own: bool) -> str:
        """Like `read`, for a file that another one names. Even the user's own file cannot import a secret."""
        self._check_path(path, real := os.path.realpath(path), own)
        if is_secret(str(path)) or is_secret(real) or (is_private(real, self._private) and not real.endswith(".md")):
            raise UnusableFile("it may hold secrets")
        self._check_rules(path, real)
        return self._text(real)

    @contextmanager
    def skipping(self, path: Path) -> Iterator[None]:
        """Reports the file as skipped if the block cannot use it."""
        try:
            yield
        except (UnusableFile, OSError) as error:
            self.report.skipped(path, error)

    def _check_path(self, path: Path, real: str, own: bool) -> None:
        if not str(path).isprintable():
            raise UnusableFile("its name has characters that cannot be shown")
        if not own and not is_under(real, self.root):
            raise UnusableFile("it leads outside the repository")
        if not own and (is_secret(real) or is_private(real, self._private) or "/.git/" in fold_path(real)):
            raise UnusableFile("it leads to a file that may hold secrets")

    def _check_rules(self, path: Path, real: str) -> None:
        """A link or an import must not show the model a file that the user's rules keep from it."""
        request, names = AccessRequest("Read", "read", real), {real, os.path.normpath(path)}
        for decision in ("deny", "ask"):
            if pattern := restricting(self._rules(), decision, request, names, (self.folders[-1],)):
                raise UnusableFile(f"your rule {pattern} covers it")

    def _text(self, real: str) -> str:
        if not runs_by_itself(real.removeprefix(str(self.root))):
            self.guarded[fold_path(real)] = real  # It may be missing, and whoever creates it would instruct the agent.
        status = os.stat(real)
        if not stat.S_ISREG(status.st_mode):
            raise UnusableFile("it is not a regular file")
        if status.st_size > _MAX_FILE_BYTES:
            raise UnusableFile(f"it is larger than {_MAX_FILE_BYTES // 1024} KiB; shorten it")
        try:
            with open(real, encoding="utf-8-sig") as file:
                return file.read()
        except UnicodeDecodeError:
            raise UnusableFile("it is not UTF-8 text; save it as UTF-8") from None


def _real_path(entry: os.DirEntry[str]) -> str:
    """In a folder that was opened by its real path, only a link has to be resolved."""
    return os.path.realpath(entry) if entry.is_symlink() else entry.path


def _is_dir(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # `is_dir` raises for a loop of links.


def _is_wanted(name: str, named: str) -> bool:
    name = name.lower()
    return name == named if named else name.endswith(".md") and name != "readme.md"
