"""Finds a syntax error that a change has brought into a file. Slow parsers are imported when first needed."""

import ast
import json
import re
import shutil
import subprocess
import sys
import time
import tomllib
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path

from msgspec import Struct

from acp_adapter.workspace.disk import is_utf8, plain

# The parsers hold the event loop. Those for Python and TOML are slow and cannot be stopped, so they get less.
_MAX_SECONDS = 0.5
_MAX_BYTES = 5_000_000
_MAX_SLOW_BYTES = 300_000
_UNCHECKED = "Its syntax was not checked, as that would take too long."
_WITH_MACROS = (".c", ".h", ".cpp", ".cc", ".cxx", ".hpp", ".hh")
_CHUNK_BYTES = 4096
_JSON_WITH_COMMENTS = r"([jt]sconfig[^/]*|\.(vscode|zed|devcontainer)/.*|devcontainer\.json|\.eslintrc\.json)$"

_NEWER_PYTHON = r"""^\s*type \w|\b(def|class) \w+\[|\b(?i:r?[ft]r?)["']|\bexcept \S+,"""


class _Error(Struct, frozen=True):
    line: int
    message: str


def new_syntax_error(path: Path, before: bytes | None, after: bytes) -> str:
    """A sentence for the model, or "". Errors that were there before, or a parser's blind spots, are not repeated."""
    parse = _PARSERS.get(suffix := path.suffix.lower())
    if not parse or not is_utf8(after):
        return ""
    if suffix in _WITH_MACROS and not before:  # Much valid C parses only once its macros are expanded.
        return ""
    if path.suffix == ".json" and re.search(_JSON_WITH_COMMENTS, str(path)):
        return ""
    if max(len(after), len(before or b"")) > (_MAX_SLOW_BYTES if parse in (_python, _toml) else _MAX_BYTES):
        return _UNCHECKED
    before, after = plain(before or b""), plain(after)
    try:
        errors = parse(after) if after.strip() else []
        earlier = parse(before) if errors and before.strip() else []
    except (TimeoutError, RecursionError, MemoryError, ValueError):  # The parser gave up, which proves nothing.
        return _UNCHECKED
    if suffix == ".h" and earlier:  # Macros make a third of all headers look broken, and any edit moves those errors.
        return ""
    known = set(_texts(before, earlier))
    new = [error for error, text in zip(errors, _texts(after, errors), strict=True) if text not in known]
    if not new or len(errors) < len(earlier):
        return ""
    doubt = ", unless a macro explains it" * (suffix in _WITH_MACROS)
    return f"It now has a syntax error in line {new[0].line}: {new[0].message[:200]}{doubt}."


def _texts(data: bytes, errors: list[_Error]) -> list[bytes]:
    """An error is recognised by the text of its line, because an edit moves the lines after it."""
    lines = [line.strip() for line in data.split(b"\n")]
    return [lines[min(error.line, len(lines)) - 1] for error in errors]


def _python(data: bytes) -> list[_Error]:
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(data)
    except SyntaxError as error:
        # The project's Python may be newer than ours. Tree-sitter knows the newer syntax, but forgives too much.
        if re.search(_NEWER_PYTHON, error.text or "") and not _tree_sitter("python", data):
            return []
        return [_Error(error.lineno or 1, f"{error.msg} (by Python {sys.version_info[0]}.{sys.version_info[1]})")]
    return []


def _json(data: bytes) -> list[_Error]:
    try:
        json.loads(data)
    except json.JSONDecodeError as error:
        return [_Error(error.lineno, error.msg)]
    return []


def _toml(data: bytes) -> list[_Error]:
    try:
        tomllib.loads(data.decode())
    except tomllib.TOMLDecodeError as error:
        message, _, place = str(error).rpartition(" (at ")
        line = re.match(r"line (\d+)", place)
        return [_Error(int(line[1]) if line else data.rstrip().count(b"\n") + 1, message)]
    return []


def _yaml(data: bytes) -> list[_Error]:
    import yaml

    if re.search(rb"(?m)^ *(\{\{|\{%)", data):  # It is a template, such as a Helm chart's.
        return []
    deadline = time.process_time() + _MAX_SECONDS
    try:
        # Parsing builds no objects, so any tag is accepted and none is run.
        for _ in yaml.parse(data, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            if time.process_time() > deadline:
                raise TimeoutError
    except yaml.MarkedYAMLError as error:
        return [_Error(error.problem_mark.line + 1 if error.problem_mark else 1, str(error.problem))]
    except yaml.YAMLError:  # It holds a character that the parser does not read.
        pass
    return []


def _shell(data: bytes) -> list[_Error]:
    """Tree-sitter trips over some valid scripts, and the bash of macOS over others, so both must object."""
    if errors := _tree_sitter("bash", data):
        command = [shutil.which("bash") or "bash", "-n", "-O", "extglob"]  # With -n it runs nothing.
        with suppress(OSError, subprocess.TimeoutExpired):
            bash = subprocess.run(command, input=data, env={}, capture_output=True, timeout=_MAX_SECONDS * 4)
            return errors if bash.returncode else []
    return errors


def _header(data: bytes) -> list[_Error]:
    """A `.h` file may be C or C++, so both grammars must object."""
    return _tree_sitter("c", data) and _tree_sitter("cpp", data)


def _tree_sitter(grammar: str, data: bytes, function: str = "language") -> list[_Error]:
    from tree_sitter import Language, Parser

    parser = Parser(Language(getattr(import_module(f"tree_sitter_{grammar}"), function)()))
    deadline = time.process_time() + _MAX_SECONDS
    source = data + b"\n"  # Some grammars need the last line to end.
    tree = parser.parse(
        lambda start, _: source[start : start + _CHUNK_BYTES] if time.process_time() < deadline else b""
    )
    if time.process_time() >= deadline:
        raise TimeoutError
    errors, pending = [], [tree.root_node] if tree.root_node.has_error else []
    line, counted = 1, 0
    while pending:
        node = pending.pop()
        if inner := [child for child in node.children if child.has_error or child.is_missing]:
            pending += reversed(inner)
            continue
        line, counted = line + data.count(b"\n", counted, node.start_byte), node.start_byte
        last = line + data.count(b"\n", node.start_byte, node.end_byte - 1)
        where = f"the code from there to line {last}" if last > line else "the line"
        errors.append(_Error(line, f"missing {node.type}" if node.is_missing else f"{where} does not parse"))
    return errors


def _grammar(name: str, suffixes: str, function: str = "language") -> dict[str, Callable[[bytes], list[_Error]]]:
    return dict.fromkeys(suffixes.split(), partial(_tree_sitter, name, function=function))


_PARSERS: dict[str, Callable[[bytes], list[_Error]]] = {
    ".py": _python,
    ".pyi": _python,
    ".json": _json,
    ".toml": _toml,
    ".yaml": _yaml,
    ".yml": _yaml,
    ".sh": _shell,
    ".bash": _shell,
    ".h": _header,
    **_grammar("c", ".c"),
    **_grammar("c_sharp", ".cs"),
    **_grammar("cpp", ".cpp .cc .cxx .hpp .hh"),
    **_grammar("go", ".go"),
    **_grammar("java", ".java"),
    **_grammar("javascript", ".js .jsx .mjs .cjs"),
    **_grammar("php", ".php", "language_php"),
    **_grammar("ruby", ".rb"),
    **_grammar("rust", ".rs"),
    **_grammar("typescript", ".ts .mts .cts", "language_typescript"),
    **_grammar("typescript", ".tsx", "language_tsx"),
}
