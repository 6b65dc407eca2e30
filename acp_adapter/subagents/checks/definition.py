"""Finds the changed files that define a check: its tests, the scripts that it runs, and its runner's config."""

import os
import re
from contextlib import suppress
from pathlib import Path

from acp_adapter.subagents.authorship import Changes
from acp_adapter.subagents.checks.original_tree import RECIPES

RUNNER_CONFIG = re.compile(
    r"""\.?pytest\.(ini|toml) | tox\.(ini|toml) | (conftest|noxfile|sitecustomize)\.py | \.coveragerc | \.rspec
      | (jest|vitest|playwright|cypress|karma|ava)\.(conf|config|setup|workspace)\.\w+ | \.mocharc\.\w+
      | phpunit\.xml(\.dist)? | nextest\.toml""",
    re.VERBOSE,
)
_TEST = re.compile(
    r"""(^|/)( ([Tt]ests?|specs?|e2e|__(tests|snapshots|mocks)__|testdata|[^/]+\.Tests)/
              | (test_[^/]*|conftest|tests?)\.\w+$ )
      | ( [._-](test|spec) | [A-Za-z](Tests?|Spec) )\.\w+$""",
    re.VERBOSE,
)
_SHARED_CONFIG = ("pyproject.toml", "setup.cfg")
_PYTEST_SECTION = re.compile(rb"^\[tool[.:]pytest", re.MULTILINE)
_LAUNCHER = re.compile(
    r"""(python|pypy)[\d.]* | (ba|da|z|k)?sh | node | deno | bun | tsx | ts-node | ruby | perl | php | lua | Rscript
      | pwsh | go | source | \. | env | time | timeout | nice | exec | uv | poetry | pdm | pipenv | hatch | bundle | npx
      | coverage | run | if | then | else | do | \d+[smh]? | \w+=.*""",
    re.VERBOSE,
)
_BY_PRODUCT = re.compile(r"(^|/)(__pycache__|\.\w+_cache|\.hypothesis|\.nyc_output|\.coverage|[^/]+\.pyc)(/|$)")
_COMMAND = re.compile(r"[^;&|()`\n]+")
_WORD = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s'"<>]+)""")


def changed_tests(changes: Changes, line: str, cwd: Path) -> list[str]:
    """A new test takes nothing away from a check, but a new config can, by skipping tests."""
    existing, scripts = set(changes.existing), scripts_run_by(line, cwd)

    def defines_check(path: str) -> bool:
        real = os.path.realpath(path)
        # The folders above the workspace do not count.
        return _configures_runner(path) or (
            path in existing and (real in scripts or is_test(os.path.relpath(real, cwd)))
        )

    return list(filter(defines_check, [*changes.paths, *changes.unsure]))


def holds_work(changes: Changes, line: str, cwd: Path) -> bool:
    """Whether a pass may be due to more than a weaker check. Merely running the tests can leave caches behind."""
    scripts = scripts_run_by(line, cwd)  # A new one counts too, since an empty script passes.
    real = {path: os.path.realpath(path) for path in changes.paths}
    names = {path: os.path.relpath(real[path], cwd) for path in real if real[path] not in scripts}
    if tests := set(changed_tests(changes, line, cwd)):  # A new test beside these may be an old one that was moved.
        tests |= {path for path, name in names.items() if is_test(name)}
    return any(path not in tests and not _BY_PRODUCT.search(name) for path, name in names.items())


def is_test(name: str) -> bool:
    """Whether a relative path has one of the usual names for a test or its data."""
    return bool(_TEST.search(name))


def _configures_runner(path: str) -> bool:
    if (name := os.path.basename(path)) in _SHARED_CONFIG and os.path.isfile(path):
        with suppress(OSError):
            return bool(_PYTEST_SECTION.search(Path(path).read_bytes()))
    return bool(RUNNER_CONFIG.fullmatch(name))


def scripts_run_by(line: str, cwd: Path) -> set[str]:
    """The files that the line may run. One that it only reads, as in `mypy a.py`, is the work and not the check."""
    scripts: set[str] = set()
    for command in _COMMAND.findall(line):
        words = ["".join(groups) for groups in _WORD.findall(command)]
        if words[:1] == ["cd"]:
            cwd /= words[-1]
        for before, word in zip(["", *words], words, strict=False):
            names = [RECIPES.get(word, word)]
            if before == "-m":
                names = [word.replace(".", "/") + ending for ending in (".py", "/__main__.py")]
            elif before == "-c":
                scripts |= scripts_run_by(word, cwd)
            scripts |= {os.path.realpath(cwd / name) for name in names}
            may_be_option = word.startswith("-") or (before.startswith("-") and before not in ("-m", "-c"))
            if not (may_be_option or _LAUNCHER.fullmatch(os.path.basename(word)) or _LAUNCHER.fullmatch(word)):
                break
    return scripts
