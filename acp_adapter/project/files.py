"""Reading the files that a repository or the user's home supplies. A repository is not trusted."""

import os
import stat
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from acp_adapter.errors import Failure
from acp_adapter.permissions.guarded_files import fold, is_private, is_secret, is_under, with_targets
from acp_adapter.text import escape_controls
from acp_adapter.workspace.project import project_folders

Warn = Callable[[str], None]

_LARGEST = 128 * 1024
_MOST_FILES = 200


class UnusableFile(Failure):
    """Why a supplied file is skipped."""


class FileSource:
    """A folder that supplies files. Those of a repository must stay inside it; the user's own may lead anywhere."""

    def __init__(self, root: Path, private: tuple[Path, ...], warn: Warn, *, own: bool = False) -> None:
        self.root = root
        self.own = own
        self._private = private
        self._warn = warn

    def find(self, folder: Path, patterns: Sequence[str]) -> list[Path]:
        if not os.path.isdir(folder):
            return []
        try:
            self._check(folder)
            paths = list(islice(chain.from_iterable(map(folder.glob, patterns)), _MOST_FILES + 1))
            if len(paths) > _MOST_FILES:
                raise UnusableFile(f"it holds more than {_MOST_FILES} files")
        except (UnusableFile, OSError) as error:
            self.skip(folder, error)
            return []
        return sorted(paths)

    def read(self, path: Path) -> str:
        """The file's text, or `UnusableFile` or `OSError`."""
        self._check(path)
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise UnusableFile("it is not a regular file")
        if status.st_size > _LARGEST:
            raise UnusableFile(f"it is larger than {_LARGEST // 1024} KiB; shorten it")
        try:
            return path.read_text("utf-8-sig")
        except UnicodeDecodeError:
            raise UnusableFile("it is not UTF-8 text; save it as UTF-8") from None

    def skip(self, path: Path, error: Exception) -> None:
        self._warn(f"Skipped {escape_controls(str(path))}: {getattr(error, 'strerror', None) or error}.")

    def _check(self, path: Path) -> None:
        real = os.path.realpath(path)
        if not str(path).isprintable():
            raise UnusableFile("its name has characters that cannot be shown")
        if self.own:
            return
        if not is_under(real, self.root):
            raise UnusableFile("it leads outside the repository")
        if is_secret(real) or is_private(real, with_targets(self._private)) or "/.git/" in fold(real):
            raise UnusableFile("it leads to a file that may hold secrets")


def folders_to_search(
    cwd: Path, own: Path, names: Sequence[str], private: tuple[Path, ...], warn: Warn
) -> Iterator[tuple[FileSource, Path]]:
    """In order of precedence: the user's own folder, then the project's, the nearest first."""
    yield FileSource(own, private, warn, own=True), own
    folders = project_folders(cwd)
    project = FileSource(folders[0], private, warn)
    for folder in reversed(folders):
        for name in names:
            yield project, folder / name
