"""Finds the recent commits that could be tasks, and tells their tests from the change that a model must make."""

import os
import re
import stat
from collections.abc import Set
from pathlib import Path

from msgspec import Struct

from acp_adapter.subagents.checks.definition import RUNNER_CONFIG, is_test
from acp_adapter.workspace.git.repository import Repository
from acp_adapter.workspace.git.store import Difference, SnapshotStore

MOST_READ = 500  # commits
MOST_SOURCE_FILES = 10  # A larger commit is more than one task, and would use up the budget.
_SOURCE_SUFFIXES = re.compile(
    r"\.(py[ix]?|[cm]?[jt]sx?|vue|svelte|go|rs|java|kt|scala|clj|groovy|rb|php|cs|fs|swift|mm?|[ch](pp|xx|h)?|cc|cu"
    r"|zig|nim|dart|exs?|erl|hs|ml|lua|p[lm]|[rR]|jl|(ba)?sh|sql|s?css|html)$"
)
_BUILD_FILE = re.compile(
    r"""(GNU)?[Mm]akefile | .*\.(mk|cmake) | CMakeLists\.txt | meson\.build | [Jj]ustfile | Rakefile | Taskfile\.ya?ml
      | pyproject\.toml | setup\.(py|cfg) | package\.json | deno\.jsonc? | tsconfig.*\.json
      | Cargo\.(toml|lock) | go\.(mod|sum) | pom\.xml | .*\.gradle(\.kts)? | .*\.[cf]sproj | composer\.json | mix\.exs
      | .*\.(config|conf|setup)\.\w+ | run[-_]?tests?(\.\w+)?""",
    re.VERBOSE,
)


class Roles(Struct, frozen=True):
    """Tells the tests and their settings, which a trial keeps fixed, from the files that a model may change."""

    run_by_check: Set[str]  # such as the script that runs the tests

    def is_test(self, name: str) -> bool:
        return name in self.run_by_check or is_test(name)

    def defines_check(self, name: str) -> bool:
        """Whether it is a test, or says how the tests are built and run."""
        base = os.path.basename(name)
        return self.is_test(name) or bool(_BUILD_FILE.fullmatch(base) or RUNNER_CONFIG.fullmatch(base))

    def is_source(self, name: str) -> bool:
        return bool(_SOURCE_SUFFIXES.search(name)) and not self.defines_check(name)

    def may_stay(self, change: Difference, in_commit: Difference | None) -> bool:
        """Whether a model's change is kept for the check. `in_commit` is the withheld change to that file, if any."""
        name = change.name
        # With a module deleted or made a link, an import could find the finished version in the user's tree.
        if change.after is None:
            return in_commit is not None and in_commit.after is None
        if not stat.S_ISREG(change.after.mode) or self.defines_check(name):
            return False
        if in_commit:
            return True
        if self.is_source(name):
            return not name.endswith((".sh", ".bash"))  # The check may reach such a script through another.
        # Data may stay. Files at the top, hidden ones and programs may belong to a test runner that we do not know.
        return "/" in name and "/." not in f"/{name}" and not change.after.mode & stat.S_IXUSR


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
