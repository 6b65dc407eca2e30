"""A throwaway copy of the project as it was at one commit, with no way back to the project's history."""

import stat
from collections.abc import AsyncIterator, Callable, Set
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from acp_adapter.config.home import ensure_home
from acp_adapter.trial.commits import Commit, Roles
from acp_adapter.trial.python import with_own_environments
from acp_adapter.workspace.disk import DiskFiles
from acp_adapter.workspace.git.apply import put
from acp_adapter.workspace.git.command import Git
from acp_adapter.workspace.git.repository import Repository
from acp_adapter.workspace.git.scan import ignored
from acp_adapter.workspace.git.store import Difference, SnapshotStore
from acp_adapter.workspace.git.working_copy import WorkingCopy
from acp_adapter.workspace.interfaces import Workspace
from acp_adapter.workspace.local import local_workspace
from acp_adapter.workspace.machine import Machine
from acp_adapter.workspace.sandbox.policy import Place
from acp_adapter.workspace.sandbox.view import project_view

_AUTHOR = {f"GIT_{who}_{field}": "acp-adapter" for who in ("AUTHOR", "COMMITTER") for field in ("NAME", "EMAIL")}


class Copy:
    """The files of a commit, or of its parent with the commit's tests."""

    def __init__(self, files: WorkingCopy, repository: Repository, commit: Commit) -> None:
        self.top = files.top
        self._files, self._repository, self._commit = files, repository, commit
        self._original = repository.top
        self._start = ""  # the snapshot that a model begins with

    def workspace(self, cwd: Path, hidden: Callable[[], Set[str]], machine: Machine) -> Workspace:
        """For work in the copy of `cwd`. `hidden` gives the variables to keep from commands."""
        (here := self.top / cwd.relative_to(self._original)).mkdir(parents=True, exist_ok=True)
        return replace(local_workspace(here, (), hidden, machine), roots=(self.top,), original=self._original)

    async def sandboxed(self, workspace: Workspace) -> Workspace:
        """`workspace`, with commands that see this copy in place of the user's tree, and its installed packages."""
        folders = [name for name in await ignored(self._repository.git) if _holds_packages(self._original / name)]
        view = project_view(self.top, self._original, workspace.cwd, folders, at_original=True, always_confined=True)
        if not (history := self._repository.common_dir).is_relative_to(self._original):  # as in a linked worktree
            view = replace(view, shared=(Place(str(history), "hidden"),))
        return replace(workspace, view=view)

    async def unsandboxed(self, workspace: Workspace, check: str) -> Workspace:
        """`workspace`, with commands whose Python imports the project from this copy."""
        folders = [self._original / name for name in await ignored(self._repository.git)]
        return with_own_environments(workspace, self._original, folders, check)

    async def mark_start(self) -> None:
        self._start, _ = await self._files.record()

    async def put_tests_back(self, roles: Roles) -> None:
        """Undo every change but those to the source, so that weakening the tests or their settings is no pass."""
        store, (now, _) = self._files.store, await self._files.record()
        withheld = {each.name: each for each in self._commit.withheld}
        changes = await store.compare(self._start, now)
        undone = [each for each in changes if not _may_stay(each, withheld.get(each.name), roles)]
        for added in (each for each in undone if not each.before):
            await put(self.top, added.name, None, DiskFiles())
        with store.draft(self.top) as index:  # Git writes through no link that a model has left.
            await index.git.run("read-tree", self._start)
            await index.git.feed((each.name for each in undone if each.before), "checkout-index", "-f", "-z", "--stdin")


def _holds_packages(folder: Path) -> bool:
    """Other ignored folders are not lent to a copy, since build output holds the finished change."""
    return folder.is_dir() and (folder.name in ("node_modules", "vendor") or (folder / "pyvenv.cfg").exists())


def _may_stay(change: Difference, in_commit: Difference | None, roles: Roles) -> bool:
    # With a module deleted or made a link, an import could find the finished version in the user's tree.
    if change.after is None:
        return in_commit is not None and in_commit.after is None
    return stat.S_ISREG(change.after.mode) and (in_commit is not None or roles.is_source(change.name))


@asynccontextmanager
async def open_store(repository: Repository) -> AsyncIterator[SnapshotStore]:
    """It can read the whole history, so it lies in our home, which agents may not read."""
    with TemporaryDirectory(prefix="trial-", dir=ensure_home()) as folder:
        store = SnapshotStore(Path(folder))
        store.create(repository)
        yield store


@asynccontextmanager
async def open_copy(repository: Repository, commit: Commit, *, solved: bool) -> AsyncIterator[Copy]:
    """Each use gets a new one, so no build output or cache carries a solution over."""
    async with open_store(repository) as store:
        with TemporaryDirectory(prefix="acp-adapter-trial-", ignore_cleanup_errors=True) as folder:
            (top := Path(folder).resolve() / (repository.top.name or "project")).mkdir()
            tests = {each.name: each.after for each in commit.tests}
            tree = commit.id if solved else await store.amend(commit.parent, tests)
            with store.draft(top) as index:
                await index.git.run("read-tree", tree)
                await index.git.run("checkout-index", "--all")
            files = WorkingCopy(store, top)
            await files.adopt(tree, absent=())
            await _start_history(top)
            yield Copy(files, repository, commit)


async def _start_history(top: Path) -> None:
    """Give the copy one commit of its own files, for `git diff`. It borrows no object and has no remote."""
    git = (await Git.open(top)).with_env(GIT_DIR=str(top / ".git"), GIT_WORK_TREE=str(top), **_AUTHOR)
    await Git(top).run("init", "--quiet", "--template=")
    await git.run("add", "--all", "--force")
    await git.run("commit", "--quiet", "--allow-empty", "--message=Start")
