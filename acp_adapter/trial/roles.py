"""Tells a project's tests and their settings, which a trial keeps fixed, from the files that a model may change."""

import os
import re
import stat
from collections.abc import Set

from msgspec import Struct

from acp_adapter.subagents.authorship import is_test
from acp_adapter.subagents.checks.definition import RUNNER_CONFIG
from acp_adapter.workspace.git.store import Difference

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
    """Says what each file of the project is to a trial."""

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
