"""Keeps the content of secret files out of a command's output.

An allowed command, such as `grep -r`, can open files that it never names. So the output is searched for what the
workspace's secret files hold. This catches slips, and cannot catch a command that encodes what it prints.
"""

import os
import re
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from msgspec import Struct

from acp_adapter.errors import Failure
from acp_adapter.keys import WITHHELD, redact_keys
from acp_adapter.permissions.guarded_files import is_secret
from acp_adapter.workspace.disk import open_regular

_MAX_FOLDERS = 5000  # The folders nearest to the root come first.
_MAX_FILE_BYTES = 1 << 16
_SETTLED_SECONDS = 2  # A folder that changed more recently could change again and keep its timestamp.
_SKIPPED_FOLDERS = frozenset({".git", "node_modules", "site-packages", "__pycache__"})

_GREP_LINE = re.compile(r"^([^:\n\0]{1,500}+)(:(?:\d+:)?).+", re.MULTILINE)
_ASSIGNMENT = re.compile(r"(?<!\w)(\w++) *+= *+([^\r\n]+)")
_SECRET_VALUES = (
    re.compile(r"""(?i)(?:key|token|secret|pass|pwd|auth)\w{0,40}["']?[ =:]+["']?(?![/.~$])([^\s"',]+)"""),
    re.compile(r"://[^\s:/]*:([^\s@/]+)@"),  # A password in a URL.
    re.compile(r"""=["']?((?=[\w+-]*\d)[\w+-]{20,})"""),  # A long token, under any name.
    re.compile(r"(?m)^([A-Za-z0-9+/=]{16,})\r?$"),  # A line of a PEM file.
)


class _Listing(Struct, frozen=True):
    modified: float | None
    folders: list[str]
    secret_files: list[str]


class SecretFileIndex:
    """Finds secret files by name. It lists a folder again only after that folder has changed."""

    def __init__(self) -> None:
        self._listings: dict[Path, dict[str, _Listing]] = {}

    def find(self, roots: Iterable[Path]) -> set[str]:
        for gone in [root for root in list(self._listings) if not root.exists()]:  # Worktrees come and go.
            self._listings.pop(gone, None)
        return {path for root in roots for listing in self._walk(root) for path in listing.secret_files}

    def _walk(self, root: Path) -> Iterable[_Listing]:
        known, listings, queue = self._listings.get(root, {}), dict[str, _Listing](), deque([str(root)])
        while queue and len(listings) < _MAX_FOLDERS:
            folder = queue.popleft()
            with suppress(OSError):
                modified, listing = os.stat(folder).st_mtime, known.get(folder)
                listings[folder] = listing if listing and listing.modified == modified else _list(folder, modified)
                queue += listings[folder].folders
        self._listings[root] = listings
        return listings.values()


def _list(folder: str, modified: float) -> _Listing:
    listing = _Listing(modified if time.time() - modified > _SETTLED_SECONDS else None, [], [])
    with os.scandir(folder) as entries:
        for entry in entries:
            if not entry.is_dir(follow_symlinks=False):
                listing.secret_files.extend([entry.path] * is_secret(entry.path))
            elif entry.name not in _SKIPPED_FOLDERS:
                listing.folders.append(entry.path)
    return listing


def redact_files(output: str, cwd: Path, secret_files: Iterable[str], is_hidden: Callable[[str], bool]) -> str:
    """Withholds the lines that start with a hidden file's name, and the values in the hidden `secret_files`."""

    @cache
    def names_hidden_file(name: str) -> bool:
        path = os.path.join(cwd, name)
        return os.path.isfile(path) and is_hidden(path)

    output = _GREP_LINE.sub(
        lambda line: line[1] + line[2] + WITHHELD if names_hidden_file(line[1]) else line[0], output
    )
    content = "\n".join(_read(path) for path in secret_files if is_hidden(path))
    if not content:
        return output
    # A short value, such as "true", is withheld only after its own name.
    assignments = {(name, value.rstrip()) for name, value in _ASSIGNMENT.findall(content)}
    output = _ASSIGNMENT.sub(
        lambda found: f"{found[1]}={WITHHELD}" if (found[1], found[2].rstrip()) in assignments else found[0], output
    )
    return redact_keys(output, {value for pattern in _SECRET_VALUES for value in pattern.findall(content)})


def _read(path: str) -> str:
    with suppress(OSError, Failure), open_regular(Path(path)) as file:
        return file.read(_MAX_FILE_BYTES).decode(errors="replace")
    return ""
