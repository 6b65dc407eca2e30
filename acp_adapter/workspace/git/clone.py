"""Gives a working copy a `.git` of its own, which looks like the user's but shares nothing that can be written."""

import os
import shutil
from pathlib import Path

from acp_adapter.workspace.git.command import Git
from acp_adapter.workspace.git.repository import Repository
from acp_adapter.workspace.git.scan import scan
from acp_adapter.workspace.git.store import Index
from acp_adapter.workspace.git.working_copy import WorkingCopy

# The last two are where git-crypt and transcrypt keep what their filters need. LFS follows the alternates.
_COPIED = ("info/attributes", "info/sparse-checkout", "shallow", "hooks", "git-crypt", "crypt")
_REFS = ("refs/heads", "refs/remotes", "refs/tags", "refs/notes", "refs/replace")


async def clone(repository: Repository, copy: WorkingCopy, absent: set[str], unwatched: set[str]) -> Path:
    """Make a git directory for the copy, in its store. HEAD is the user's commit, detached, and nothing is staged."""
    git_dir = copy.store.path / "clone"
    shutil.rmtree(git_dir, ignore_errors=True)
    copy.store.remounted.mkdir(exist_ok=True)
    repository.init_borrower(git_dir, repository.settings, [copy.store.pinned, copy.store.remounted])
    for name in _COPIED:
        repository.copy_to(git_dir, name)
    refs = await repository.git.run("for-each-ref", "--format=%(objectname) %(refname)", *_REFS)
    (git_dir / "packed-refs").write_bytes(refs.stdout)
    if repository.head:
        (git_dir / "HEAD").write_text(f"{repository.head}\n")
        git = Git(copy.top, {"GIT_DIR": str(git_dir), "GIT_WORK_TREE": str(copy.top)}, repository.git.settings)
        # Starting from the store's index keeps the files' times, so the first `git status` need not read them all.
        index = Index(git, Path(shutil.copyfile(copy.index, git_dir / "index")))
        await index.git.run("read-tree", "--reset", "-i", "HEAD")
        if absent or unwatched:
            tracked = set(await index.git.records("ls-files", "-z"))
            await index.git.update_index(absent & tracked, "--skip-worktree")
            await index.git.update_index(unwatched & tracked, "--assume-unchanged")
    return git_dir


async def list_clone(top: Path, *arguments: str) -> list[str]:
    """Ask `git ls-files` in a copy. Whoever worked there may have broken its `.git`, and then nothing is listed."""
    return await (await _open(top)).records("ls-files", "-z", *arguments, check=False)


async def side_work(top: Path) -> list[str]:
    """The stash and the new branches of a copy, where they hold commits that its HEAD does not."""
    git_dir = top / ".git"
    # The refs that the clone began with are packed, so a ref with a file was made or moved since.
    files = (git_dir / "refs/stash", *(git_dir / "refs/heads").rglob("*"))
    if not (moved := [str(path.relative_to(git_dir)) for path in files if path.is_file()]):
        return []
    git = await _open(top)
    return (await git.line("for-each-ref", "--no-merged=HEAD", "--format=%(refname)", *moved, check=False)).split()


async def bundle(top: Path, refs: list[str], path: Path) -> None:
    """Save the commits that these refs of a copy hold beyond its HEAD."""
    path.parent.mkdir(parents=True, exist_ok=True)
    await (await _open(top)).run("bundle", "create", str(path), *refs, "--not", "HEAD")


async def holds_work(folder: Path) -> bool:
    """Whether a submodule or a nested repository has anything that a fresh clone would not bring back."""
    if not os.path.exists(folder / ".git"):
        return folder.is_dir() and any(folder.iterdir())
    git = await _open(folder)
    found = await scan(git)
    staged = await git.run("diff-index", "--quiet", "--cached", "HEAD", "--", check=False)
    if found.changed or found.repositories or staged.code:
        return True
    return bool(await git.line("rev-list", "-1", "--all", "--not", "--remotes", "--tags"))


async def _open(top: Path) -> Git:
    """Naming the git directory keeps git from using a repository further up, if this one is gone."""
    return (await Git.open(top)).with_env(GIT_DIR=str(top / ".git"), GIT_WORK_TREE=str(top))
