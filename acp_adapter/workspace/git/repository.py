"""The user's repository, which we only ever read."""

import os
import shutil
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from msgspec import Struct

from acp_adapter.errors import Failure
from acp_adapter.tasks import together
from acp_adapter.workspace.git.command import Git, GitFailed, make_git_dir

Setting = tuple[str, str]

# These say where and how a repository is stored, so they would be wrong for another git directory.
_LAYOUT = (
    *("include.", "includeif.", "extensions.", "index.sparse", "maintenance."),
    *("core.bare", "core.worktree", "core.repositoryformatversion", "core.splitindex"),
)
_OBJECT_FORMAT = "extensions.objectformat"


class NoRepository(Failure):
    """The folder is in no repository, or its repository ignores it."""


class Repository(Struct, frozen=True):
    """Where a repository keeps its files, with its HEAD and its settings at one time."""

    git: Git  # runs at the top of the working tree
    git_dir: Path
    common_dir: Path  # differs from `git_dir` in a linked worktree
    head: str  # empty before the first commit
    settings: list[Setting]  # those that do not hold everywhere, such as remotes, filters and conditional includes
    autocrlf: bool  # whether git may convert the line endings of any file

    @classmethod
    async def open(cls, cwd: Path) -> Self:
        plain = Git(await _top_of(cwd))  # These two commands run no program, whatever is configured.
        (git_dir, head), (here, elsewhere) = await together(
            _git_dir_and_head(plain), together(_settings(plain), _settings(plain.with_env(GIT_DIR=os.devnull)))
        )
        git = Git.for_config(plain.cwd, (key for key, _ in here))
        autocrlf = dict(here).get("core.autocrlf", "").lower() not in ("", "false")
        return cls(git, git_dir, _common_dir(git_dir), head, _without(here, elsewhere), autocrlf)

    @property
    def top(self) -> Path:
        return self.git.cwd

    def git_writing_to(self, objects: Path) -> Git:
        """Git writes objects whenever it expands a sparse index, even to list it. This sends them to another folder."""
        own = _quote(str(self.common_dir / "objects"))
        return self.git.with_env(GIT_OBJECT_DIRECTORY=str(objects), GIT_ALTERNATE_OBJECT_DIRECTORIES=own)

    def init_borrower(self, git_dir: Path, settings: Iterable[Setting], lenders: Iterable[Path]) -> None:
        """Make an empty git directory that can read this repository's objects and those in `lenders`."""
        make_git_dir(git_dir)
        alternates = (self.common_dir / "objects", *lenders)
        (git_dir / "objects/info/alternates").write_bytes(b"".join(bytes(path) + b"\n" for path in alternates))
        formats = [setting for setting in self.settings if setting[0] == _OBJECT_FORMAT]
        layout = [("core.repositoryformatversion", str(len(formats[:1]))), ("core.bare", "false"), *formats]
        kept = [setting for setting in settings if not setting[0].startswith(_LAYOUT)]
        (git_dir / "config").write_bytes(os.fsencode("".join(_spell(*setting) for setting in (*layout, *kept))))
        self.copy_to(git_dir, "info/exclude")

    def copy_to(self, git_dir: Path, name: str) -> None:
        """Copy a file or a folder of this repository's git directory, if it has one of that name."""
        for source in (self.git_dir / name, self.common_dir / name):
            if source.is_dir():
                skip = shutil.ignore_patterns("*.sample")
                shutil.copytree(source, git_dir / name, ignore=skip, ignore_dangling_symlinks=True)
                return
            if source.is_file():
                shutil.copy(source, git_dir / name)
                return


async def _top_of(cwd: Path) -> Path:
    git = Git(cwd)
    try:
        way_up = (await git.line("rev-parse", "--show-toplevel", "--show-cdup")).rpartition("\n")[2]
    except GitFailed as error:
        raise NoRepository(f"{cwd} is in no git repository ({error}).") from None
    top = (cwd / way_up).resolve()  # This keeps the spelling of `cwd` where names fold case.
    if not cwd.is_relative_to(top) or (cwd != top and await _is_ignored(git)):
        raise NoRepository(f"The repository at {top} ignores {cwd}.")
    return top


async def _is_ignored(git: Git) -> bool:
    """A folder with committed files is not. The index is not read, since reading a sparse one writes objects."""
    matches = await git.line("check-ignore", "--no-index", ".", check=False)
    return bool(matches and not await git.line("ls-tree", "HEAD", check=False))


async def _git_dir_and_head(git: Git) -> tuple[Path, str]:
    shown = await git.run("rev-parse", "--absolute-git-dir", "--quiet", "--verify", "HEAD", check=False)
    if not (lines := os.fsdecode(shown.stdout).removesuffix("\n")):
        raise GitFailed(f"git rev-parse failed: {shown.stderr}")
    git_dir, head = (lines, "") if shown.code else lines.rsplit("\n", 1)
    return Path(git_dir), head


def _common_dir(git_dir: Path) -> Path:
    """A linked worktree's git directory names it in a file."""
    file = git_dir / "commondir"
    return (git_dir / os.fsdecode(file.read_bytes()).rstrip("\r\n") if file.is_file() else git_dir).resolve()


async def _settings(git: Git) -> list[Setting]:
    records = (record.partition("\n") for record in await git.records("config", "--list", "-z"))
    return [(key, value if has_value else "true") for key, has_value, value in records]


def _without(settings: list[Setting], others: list[Setting]) -> list[Setting]:
    left, own = Counter(others), []
    for setting in settings:
        left[setting] -= 1
        if left[setting] < 0:
            own.append(setting)
    return own


def _spell(key: str, value: str) -> str:
    """One setting in the syntax of git's config file."""
    section, _, rest = key.partition(".")
    subsection, dot, name = rest.rpartition(".")
    return f"[{section}{f' {_quote(subsection)}' if dot else ''}]\n\t{name} = {_quote(value)}\n"


def _quote(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
