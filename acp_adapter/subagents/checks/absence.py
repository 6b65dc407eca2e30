"""Recognises a runner's word that the check itself is missing, and so said nothing of the work.

Most runners give the exit code of a failing test for that, so only their messages tell.
"""

import os
import re
from collections.abc import Iterable

from msgspec import Struct

from acp_adapter.patterns import lazy_pattern

_END = 6000  # A runner that gives up says so last.
# Each message has one group, for what is missing. It is empty if the message does not say.
_MESSAGES = (
    r"^g?make\S*: \*\*\* No rule to make target [`']([^'\n]+)'\.",  # With ", needed by", a source file is missing.
    r"^g?make\S*: \*\*\* No targets()",
    r"^g?make\S*: \*\*\* (.+): No such file or directory",
    r"^error: Justfile does not contain recipe `(.+?)`",
    r"^error: No justfile found()",
    r'^task: Task "(.+)" does not exist',
    r"^Don't know how to build task '(.+?)'",
    r"^\S+: can't open file '(.+)': \[Errno 2\]",
    r"^\S*(?:python|pypy)[\d.]*: No module named '?([\w.]+)",
    r"^\S+: Error while finding module specification for '(?P<package>[\w.]+)\.\w+' .* named '(?P=package)'",
    r"Failed to import test module: (?P<test>\w+)\n(?:.*\n){1,12}.*No module named '(?:[\w.]+\.)?(?P=test)'",
    r"^ImportError: Start directory is not importable: '(.+)'",
    r"^ERROR: file or directory not found: (.+)",
    r"^ERROR: not found: (.+)\n\(no (?:match|name .*) in any of \[<(?:Module|Class|UnitTestCase)",
    r"^ERROR: usage: .*\n.*: error: unrecognized arguments: (\S+)",
    r"^[= ]*(?:no tests ran|\d+ deselected)(?:, \d+ warnings?)? in \d()",
    r"^(?:NO TESTS RAN|No tests? (?:files )?found, exiting)()",
    r"^mypy: (?:error: )?(?:can't|[Cc]annot) read file '(.+?)'",
    r"^Error: Cannot find module '(.+)'\n(?:\s+at .*\n)+.*MODULE_NOT_FOUND.*\n\s*requireStack: \[\]",
    r"^Could not find '(.+)'$",
    r'(?:^npm \S+|ERR_PNPM_NO_SCRIPT\W*) [Mm]issing script: "?([^"\s]+)',
    r'(?:^error|ERR_PNPM_\w+\W*) Command "(.+)" not found',
    r"""^(?:Usage Error: Couldn't find a script named|error: Script not found) "(.+)\"""",
    r"(?:^npm \S+ enoent .*|^error Couldn't find a |ERR_PNPM_NO_\w+.*)(package\.json)",
    r"^npm \S+ could not determine executable to run()",
    r"^\S*sh: \d+: (?:cannot open|Can't open) ([^:\n]+)",
    r"^\S*sh: (?:line )?\d+: cd: (?:can't cd to )?([^:\n]+)",
    r'^Can\'t open perl script "(.+)"',
    r"^ruby: No such file or directory -- (.+) \(LoadError\)",
    r"^Could not open input file: (.+)",
    r"^error: (?:no such (?:sub)?command:|no test target named|could not find(?= `Cargo)) `(.+?)`",
    r"^(?:go: go\.mod file not found|go: cannot find main module)()",
    r"^stat (.+): directory not found",
)
_RUNNER = lazy_pattern("|".join(_MESSAGES), re.MULTILINE)
# The summaries of pytest, unittest, jest, cargo and go. For unittest a missing module is an error, and no failure.
_TESTS_FAILED = lazy_pattern(
    r"^(?:[= ]*\d+ failed\b.* in \d|FAILED \(failures=|Tests: +\d+ failed|test result: FAILED|--- FAIL: )", re.MULTILINE
)
_RECIPE = lazy_pattern(r"^(?:g?make\S*: \*\*\* .* Error|error: Recipe .* exit code) 12[67]$", re.MULTILINE)
_SHELL = lazy_pattern(r"(?<![^\s:])([^\s:]+): (?:(?:[Cc]ommand )?not found|No such file|Permission denied)")
_SOURCED = lazy_pattern(r"(?:^|[\s;&(])(?:source|\.) +([^\s;&|]+)")


class Absence(Struct, frozen=True):
    """What a check lacked."""

    names: list[str]  # of files, targets, modules or programs
    certain: bool  # If not, the message may come from something that a test ran, or the tests are yet to be written.

    def is_named_in(self, texts: Iterable[str]) -> bool:
        return any(_names(text, name) for text in texts for name in self.names)


def find_absence(line: str, output: str, *, shell_gave_up: bool) -> Absence | None:
    """For a check that did not pass. `shell_gave_up`: its exit code says that a program could not be run."""
    output = output[-_END:]
    if not shell_gave_up and _TESTS_FAILED.search(output):  # Any message is then from something that a test ran.
        return None
    programs: list[str] = _SHELL.findall(output)
    found = ["".join(groups) for groups in _RUNNER.findall(output)]
    found += set(programs) & set(_SOURCED.findall(line))
    names = list(filter(None, found))
    if shell_gave_up or _RECIPE.search(output):
        return Absence([*names, *programs], certain=True)
    return Absence(names, certain=any(_names(line, name) for name in names)) if found else None


def _names(text: str, name: str) -> bool:
    """Runners give whole paths, and a text may leave out the folder and the extension."""
    stem = os.path.splitext(os.path.basename(name.rstrip("/")))[0]
    return bool(stem and re.search(rf"(?<!\w){re.escape(stem)}(?!\w)", text))
