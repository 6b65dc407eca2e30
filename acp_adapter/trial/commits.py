"""Finds the recent commits that could be tasks, and tells their tests from the change that a model must make."""

import os
import re
from collections.abc import Set

from msgspec import Struct

from acp_adapter.subagents.authorship import is_test
from acp_adapter.workspace.git.repository import Repository
from acp_adapter.workspace.git.store import Difference, SnapshotStore

MOST_READ = 500  # commits
MOST_SOURCE_FILES = 10  # A larger commit is more than one task, and would use up the budget.

_SOURCE_SUFFIXES = re.compile(
    r"\.(py[ix]?|[cm]?[jt]sx?|vue|svelte|go|rs|java|kt|scala|clj|groovy|rb|php|cs|fs|swift|mm?|[ch](pp|xx|h)?|cc|cu"
    r"|zig|nim|dart|exs?|erl|hs|ml|lua|p[lm]|[rR]|jl|(ba)?sh|sql|s?css|html)$"
)
_TOOL_CONFIG = re.compile(r"(\.(config|conf|setup)\.\w+|^(noxfile|sitecustomize)\.py)$")


class Roles(Struct, frozen=True):
    """Says what each file of the project is to a trial."""

    named_by_check: Set[str]  # such as the script that runs the tests

    def is_test(self, name: str) -> bool:
        return name in self.named_by_check or is_test(name)

    def is_source(self, name: str) -> bool:
        is_code = _SOURCE_SUFFIXES.search(name) and not _TOOL_CONFIG.search(os.path.basename(name))
        return bool(is_code) and not self.is_test(name)


class Commit(Struct, frozen=True):
    """A commit that may make a task, with its changes split into tests and the rest."""

    id: str
    parent: str
    message: str
    tests: list[Difference]  # what the model is given
    withheld: list[Difference]  # All else, since the docs or a changelog would give the answer away too.

    @property
    def title(self) -> str:
        return f"{self.id[:7]} {self.message.splitlines()[0]}"


async def find_commits(repository: Repository, store: SnapshotStore, roles: Roles, most: int) -> list[Commit]:
    """The newest commits that changed both source and tests. Merges are passed over."""
    found: list[Commit] = []
    options = ("--no-merges", "--min-parents=1", "--parents", f"--max-count={MOST_READ}")
    for line in (await repository.git.line("rev-list", *options, repository.head)).splitlines():
        commit, parent = line.split()
        changes = await store.compare(parent, commit)
        tests = [each for each in changes if roles.is_test(each.name)]
        if not tests or not 0 < sum(roles.is_source(each.name) for each in changes) <= MOST_SOURCE_FILES:
            continue
        printed = await repository.git.run("log", "-1", "--encoding=UTF-8", "--format=%B", commit, "--")
        if message := printed.stdout.decode(errors="replace").strip():
            withheld = [each for each in changes if not roles.is_test(each.name)]
            found.append(Commit(commit, parent, message, tests, withheld))
        if len(found) == most:
            break
    return found
