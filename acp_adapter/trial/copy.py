"""A throwaway copy of the project as it was at one commit, with no way back to the project's history."""

from collections.abc import AsyncIterator, Awaitable, Callable, Set
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio
from msgspec.structs import replace

from acp_adapter.config.home import ensure_home
from acp_adapter.subagents.checks.original_tree import redirected
from acp_adapter.trial.commits import Commit, Roles
from acp_adapter.trial.lock import folder_prefix
from acp_adapter.trial.python import with_own_environments
from acp_adapter.trial.unrecorded import UnrecordedFiles
from acp_adapter.workspace.git.command import Git, GitFailed
from acp_adapter.workspace.git.repository import NoRepository, Repository
from acp_adapter.workspace.git.scan import SUBMODULE, ignored, scan
from acp_adapter.workspace.git.store import SnapshotStore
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

    def workspace(self, cwd: Path, hidden: Callable[[], Set[str]], machine: Machine) -> Workspace:
        """For work in the copy of `cwd`. `hidden` gives the variables to keep from commands."""
        (here := self.top / cwd.relative_to(self._original)).mkdir(parents=True, exist_ok=True)
        return replace(local_workspace(here, (), hidden, machine), roots=(self.top,), original=self._original)

    async def with_packages(self, workspace: Workspace, check: str) -> Workspace:
        """`workspace`, with commands that have the user's installed packages, but import the project from this copy."""
        names = await ignored(self._repository.git)
        if not workspace.has_sandbox:
            return with_own_environments(workspace, self._original, [self._original / name for name in names], check)
        folders = [name for name in names if _holds_packages(self._original / name)]
        view = project_view(self.top, self._original, workspace.cwd, folders, at_original=True, always_confined=True)
        if not (history := self._repository.common_dir).is_relative_to(self._original):  # as in a linked worktree
            view = replace(view, shared=(Place(str(history), "hidden"),))
        return redirected(replace(workspace, view=view))

    async def mark_start(self, roles: Roles) -> Callable[[], Awaitable[None]]:
        """Note the files that a model begins with. Gives the function that puts the tests back."""
        start, _ = await self._files.record()
        backup = self._files.store.path / "unrecorded"
        unrecorded = await anyio.to_thread.run_sync(UnrecordedFiles, self.top, backup, await self._names_in(start))
        return partial(self._put_tests_back, roles, start, unrecorded)

    async def _put_tests_back(self, roles: Roles, start: str, unrecorded: UnrecordedFiles) -> None:
        """Undo every change but those to the source, so that weakening the tests or their settings is no pass."""
        withheld = {each.name: each for each in self._commit.withheld}
        # The commit may have added a file in spite of an ignore rule.
        store, (now, _) = self._files.store, await self._files.record(also=withheld)
        changes = await store.compare(start, now)
        undone = [each for each in changes if not roles.may_stay(each, withheld.get(each.name))]
        # What the setup installed does not become source when a model drops its ignore rule.
        unwanted = {each.name for each in undone} | (unrecorded.names - withheld.keys())
        await anyio.to_thread.run_sync(unrecorded.put_back, await self._names_in(now) - unwanted)
        with store.draft(self.top) as index:  # Git writes through no link that a model has left.
            await index.git.run("read-tree", start)
            await index.git.feed((each.name for each in undone if each.before), "checkout-index", "-f", "-z", "--stdin")

    async def _names_in(self, tree: str) -> set[str]:
        return set(await self._files.store.git().records("ls-tree", "-r", "-z", "--name-only", tree))


def _holds_packages(folder: Path) -> bool:
    """Other ignored folders are not lent to a copy, since build output holds the finished change."""
    return folder.is_dir() and (folder.name in ("node_modules", "vendor") or (folder / "pyvenv.cfg").exists())


@asynccontextmanager
async def open_store(repository: Repository) -> AsyncIterator[SnapshotStore]:
    """It can read the whole history, so it lies in our home, which agents may not read."""
    with TemporaryDirectory(prefix=folder_prefix(repository.top), dir=ensure_home()) as folder:
        store = SnapshotStore(Path(folder))
        store.create(repository)
        try:
            yield store
        except GitFailed as failure:
            if not any(key.endswith(".promisor") for key, _ in repository.settings):
                raise
            advice = "This is a partial clone, and a trial fetches nothing. Run `git fetch --refetch --no-filter`."
            raise GitFailed(f"{failure}\n{advice}") from None


@asynccontextmanager
async def open_copy(repository: Repository, commit: Commit, *, solved: bool) -> AsyncIterator[Copy]:
    """Each use gets a new one, so no build output or cache carries a solution over."""
    async with open_store(repository) as store:
        with TemporaryDirectory(prefix=folder_prefix(repository.top), ignore_cleanup_errors=True) as folder:
            (top := Path(folder).resolve() / (repository.top.name or "project")).mkdir()
            tests = {each.name: each.after for each in commit.tests}
            tree = commit.id if solved else await store.amend(commit.parent, tests)
            submodules = await _check_out(repository, store, tree, top)
            files = WorkingCopy(store, top)
            # A submodule's files are plain ones in the copy, so that they are put back like any other.
            await files.adopt(await store.amend(tree, dict.fromkeys(submodules)) if submodules else tree, absent=())
            await _start_history(top)
            yield Copy(files, repository, commit)


async def _check_out(repository: Repository, store: SnapshotStore, tree: str, top: Path) -> list[str]:
    """Write the files of `tree`, and of those of its submodules that the user has. Gives the submodules' names."""
    with store.draft(top) as index:
        await index.read_tree(tree)
        await index.git.run("checkout-index", "--all")
        submodules = {name: entry for name, entry in (await scan(index.git)).tracked.items() if entry.mode == SUBMODULE}
    for name, entry in submodules.items():
        if (repository.top / name / ".git").exists():
            with suppress(GitFailed, NoRepository):  # It may lack that commit. The check tells whether it was needed.
                inner = await Repository.open(repository.top / name)
                async with open_store(inner) as inner_store:
                    await _check_out(inner, inner_store, entry.object_id, top / name)
    return list(submodules)


async def _start_history(top: Path) -> None:
    """Give the copy one commit of its own files, for `git diff`. It borrows no object and has no remote."""
    git = (await Git.open(top)).with_env(GIT_DIR=str(top / ".git"), GIT_WORK_TREE=str(top), **_AUTHOR)
    await Git(top).run("init", "--quiet", "--template=")
    await git.run("add", "--all", "--force")
    await git.run("commit", "--quiet", "--allow-empty", "--message=Start")
