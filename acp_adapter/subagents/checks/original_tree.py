"""Finds the ways by which a command in a worktree would reach the user's tree instead of the copy.

Such a command tests files that lack the subagent's change, so it may pass or fail for no good reason. Inherited
variables and editable Python installs are pointed at the copy. Other ways can only be noticed. Where a sandbox mounts
the copy at the project's own path, the only way left is through a daemon outside it.
"""

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path
from string import Template

from msgspec.structs import replace

from acp_adapter.subagents.checks.command import words_of
from acp_adapter.workspace.interfaces import Commands, Running, Workspace
from acp_adapter.workspace.processes import environment
from acp_adapter.workspace.sandbox.view import uses_daemon

_SET_BY_THE_SHELL = {"PWD", "OLDPWD", "_"}
RECIPES = {"make": "Makefile", "just": "justfile", "npm": "package.json", "pnpm": "package.json"}
_SCRIPT_BYTES = 20_000
_MAPPED_PACKAGE = re.compile(r": '(/[^']+)'")  # in the import hook that setuptools writes for an editable install


def redirected(copy: Workspace, **variables: str) -> Workspace:
    """`copy`, with commands whose inherited paths into the user's tree lead to the same places in the copy.

    `variables` replace the inherited ones first.
    """
    if _is_mounted(copy):
        return copy
    inherited, changed = _inherited(copy) | variables, dict(variables)
    for name, value in inherited.items():
        paths = (str(in_copy(path, copy) or path) if os.path.isabs(path) else path for path in value.split(os.pathsep))
        if name != "HOME" and name.isidentifier() and (new := os.pathsep.join(paths)) != value:
            changed[name] = new
    env = inherited | changed
    prefixes = [python.parents[1], Path.home() / ".local"] if (python := first_python(env)) else []
    editable = (source for prefix in prefixes for source in editable_sources(prefix))
    # PYTHONPATH is searched before any installed package.
    if sources := [str(path) for each in editable if (path := in_copy(each, copy))]:
        changed["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(filter(None, [env.get("PYTHONPATH"), *sources])))
    return replace(copy, commands=_WithVariables(copy.commands, changed)) if changed else copy


def command_leaves_copy(line: str, copy: Workspace) -> bool:
    """Whether the line, or a script that it names, leads to files in the user's tree that the copy also has."""
    return not _is_mounted(copy) and names_original(with_scripts(line, copy), copy)


def with_scripts(line: str, copy: Workspace) -> str:
    """The line, and the text of the scripts that it names."""
    texts = [line]
    for word in words_of(line):
        script = copy.cwd / RECIPES.get(word, word)
        with suppress(OSError):
            if script.is_file() and script.stat().st_size < _SCRIPT_BYTES:
                texts.append(script.read_text(errors="replace"))
    return "\n".join(texts)


def names_original(text: str, copy: Workspace) -> bool:
    """Whether any word leads to a file in the user's tree that the copy also has, by any spelling or link."""
    if _is_mounted(copy):
        return uses_daemon(text)
    # Other variables were redirected, so they lead to the copy.
    home = {"HOME": os.path.expanduser("~")}
    words = (os.path.expanduser(Template(word).safe_substitute(home)) for word in words_of(text))
    return any(in_copy(os.path.join(copy.cwd, word), copy) for word in words)


def _is_mounted(copy: Workspace) -> bool:
    return bool(copy.view and copy.view.at_original)


def in_copy(path: str, copy: Workspace) -> Path | None:
    """The copy of a path in the user's tree, if it has one. An ignored folder such as `.venv` does not."""
    top, real = copy.roots[0], Path(os.path.realpath(path))
    if copy.original is None or real.is_relative_to(top) or not real.is_relative_to(copy.original):
        return None
    twin = top / real.relative_to(copy.original)
    return twin if os.path.exists(twin) else None


def _inherited(copy: Workspace) -> dict[str, str]:
    return environment({*copy.hidden_variables(), *_SET_BY_THE_SHELL})


def first_python(env: Mapping[str, str]) -> Path | None:
    python = shutil.which("python3", path=env.get("PATH")) or shutil.which("python", path=env.get("PATH"))
    return Path(python).absolute() if python else None


def editable_sources(prefix: Path) -> Iterator[str]:
    """The folders that the Python which is installed under `prefix` imports editable installs from."""
    for site in prefix.glob("lib/python*/site-packages"):
        with suppress(OSError):
            for file in site.glob("*.pth"):
                yield from filter(os.path.isabs, file.read_text(errors="replace").splitlines())
            for file in site.glob("__editable__*finder.py"):
                yield from map(os.path.dirname, _MAPPED_PACKAGE.findall(file.read_text(errors="replace")))


class _WithVariables:
    """Commands that start with some variables changed."""

    def __init__(self, inner: Commands, variables: dict[str, str]) -> None:
        self._inner = inner
        self._exports = " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())

    def start(self, line: str, launcher: Sequence[str] = ()) -> AbstractAsyncContextManager[Running]:
        return self._inner.start(f"export {self._exports}; {line}", launcher)
