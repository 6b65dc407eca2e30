"""Finds the recent commits that could be tasks, and tells their tests from the change that a model must make."""

from pathlib import Path

from msgspec import Struct

from acp_adapter.trial.roles import Roles
from acp_adapter.workspace.git.repository import Repository
from acp_adapter.workspace.git.store import Difference, SnapshotStore

MOST_READ = 500  # commits
MOST_SOURCE_FILES = 10  # A larger commit is more than one task, and would use up the budget.


class Commit(Struct, frozen=True):
    """A commit that may make a task, with its changes split into tests and the rest."""

    id: str
    parent: str
    message: str
    tests: list[Difference]  # what the model is given, with the changes to how they are built and run
    withheld: list[Difference]  # All else, since the docs or a changelog would give the answer away too.

    @property
    def title(self) -> str:
        return f"{self.id[:7]} {self.message.splitlines()[0]}"


async def find_commits(
    repository: Repository, store: SnapshotStore, roles: Roles, most: int, folder: Path
) -> list[Commit]:
    """The newest commits that touched `folder`, and changed both source and tests. Merges are passed over."""
    found: list[Commit] = []
    options = ("--no-merges", "--min-parents=1", "--full-history", f"--max-count={MOST_READ}", "--format=%P %B%x00")
    paths = [f":(literal){folder.relative_to(repository.top)}"] if folder != repository.top else []
    printed = await repository.git.run("rev-list", "--encoding=UTF-8", *options, repository.head, "--", *paths)
    for entry in printed.stdout.decode(errors="replace").split("\0")[:-1]:
        _, commit, parent, *message = entry.split(maxsplit=3)  # Git begins each entry with the word "commit".
        changes = await store.compare(parent, commit)
        sources = sum(roles.is_source(each.name) for each in changes)
        if message and any(roles.is_test(each.name) for each in changes) and 0 < sources <= MOST_SOURCE_FILES:
            tests = [each for each in changes if roles.defines_check(each.name)]
            withheld = [each for each in changes if not roles.defines_check(each.name)]
            found.append(Commit(commit, parent, message[0].strip(), tests, withheld))
        if len(found) == most:
            break
    return found
