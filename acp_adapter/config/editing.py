"""Changes a TOML document so that all but the change stays as its author wrote it.

tomlkit edits and writes each statement, but does not place it. It gives the comment above a header to the table before
(so it would be deleted with that table, or parted from its header), and it breaks on a new table among dotted keys.
"""

import json
import re
import tomllib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from itertools import pairwise
from typing import Any

import tomlkit
from msgspec import Struct
from tomlkit.items import Array, Float, InlineTable, Integer, String

from acp_adapter.config.tables import Rename, same_value
from acp_adapter.jsontext import Json

Keys = tuple[str, ...]

_DEEPEST_HEADER = 2  # [models.x] gets a header, and its price goes inline
_PART = r"""(?:[\w-]+|"(?:[^"\\]|\\.)*"|'[^']*')"""
_KEY = re.compile(rf"{_PART}(?:[ \t]*\.[ \t]*{_PART})*")
_MAY_END_A_VALUE = re.compile(r"([\]}]|\"\"\"|''')\s*(#|$)")


class Statement(Struct):
    """One header or `key = value` pair, with its exact text and its full path."""

    gap: str  # the blank lines and comments above it, up to the last blank line
    comments: str  # those straight above it, which are about it
    text: str
    path: Keys
    table: Keys  # that of the header which it is, or is under
    # Room for new text.
    before: str = ""
    pairs_after: str = ""
    tables_after: str = ""

    def __str__(self) -> str:
        return self.gap + self.before + self.comments + self.text + self.pairs_after + self.tables_after


def edit(text: str, old: Json, new: Json, renames: Iterable[Rename] = ()) -> str:
    """`text`, which reads as `old`, changed to read as `new`. The keys in `renames` keep their place and comments."""
    for path, name in renames:
        document = _Document.of(text)
        document.rename(path, name)
        text = str(document)
        old = tomllib.loads(text)
    document = _Document.of(text)
    document.change((), old, new)
    return str(document) if text else str(document).lstrip()


class _Document:
    """A TOML document as a list of statements, which are changed in place."""

    def __init__(self, statements: list[Statement], newline: str) -> None:
        self._statements, self._newline = statements, newline
        self._pairs = {each.path: each for each in statements if each.path != each.table}
        self._under: defaultdict[Keys, list[Statement]] = defaultdict(list)
        for statement in statements:
            for length in range(len(statement.path) + 1):
                self._under[statement.path[:length]].append(statement)

    @classmethod
    def of(cls, text: str) -> "_Document":
        newline = "\r\n" if "\r\n" in text else "\n"
        return cls(_split(text if text.endswith("\n") or not text else text + newline), newline)

    def __str__(self) -> str:
        return "".join(map(str, self._statements))

    def rename(self, path: Keys, name: str) -> None:
        """A name that is taken, and a key inside an inline table, are left for `change`."""
        depth = len(path) - 1
        for each in () if not path or self._under[(*path[:-1], name)] else self._under[path]:
            start = 0 if each.path == each.table else len(each.table)
            if depth >= start and (written := _KEY.search(each.text)):
                keys = (*each.path[start:depth], name, *each.path[depth + 1 :])
                each.text = each.text[: written.start()] + _dotted(keys) + each.text[written.end() :]

    def change(self, path: Keys, old: Json, new: Json) -> None:
        added = {key: value for key, value in new.items() if key not in old or not self._alter(path, key, old, new)}
        for key in old.keys() - new.keys():
            _delete(self._under[(*path, key)])
        if added or not new:  # a table that lost its last part may need a header to exist
            self._add(path, added)

    def _alter(self, table: Keys, key: str, old: Json, new: Json) -> bool:
        """False if the value has to be written afresh."""
        path = (*table, key)
        if same_value(old[key], new[key]):
            return True
        if pair := self._pairs.get(path):
            pair.text = self._lines(_with_value(pair, new[key]))
        elif isinstance(old[key], dict) and isinstance(new[key], dict):
            self.change(path, old[key], new[key])
        elif _is_rows(old[key]) and _is_rows(new[key]):
            self._change_rows(path, old[key], new[key])
        else:
            _delete(self._under[path])
            return False
        return True

    def _change_rows(self, path: Keys, old: list[Json], new: list[Json]) -> None:
        """In an array of [[tables]], a row keeps its comments whether it stays, moves or is edited."""
        statements = self._under[path]
        starts = [index for index, each in enumerate(statements) if each.path == path] + [len(statements)]
        rows = [statements[start:end] for start, end in pairwise(starts)]
        before, after = ([json.dumps(row, sort_keys=True, default=repr) for row in side] for side in (old, new))
        changes = [change for change in SequenceMatcher(None, before, after).get_opcodes() if change[0] != "equal"]
        arriving = {row for *_, first, last in changes for row in after[first:last]}
        leaving = {before[index]: rows[index] for _, first, last, *_ in changes for index in range(first, last)}
        moved = {row: _take(leaving[row]) for row in arriving & leaving.keys()}
        for _, first, last, new_first, new_last in changes:
            is_edit = moved.keys().isdisjoint([*before[first:last], *after[new_first:new_last]])
            if is_edit and last - first == new_last - new_first:
                for index, row in enumerate(new[new_first:new_last], first):
                    _Document(rows[index], self._newline).change(path, old[index], row)
                continue
            _delete(statements[starts[first] : starts[last]])
            texts = [moved.get(after[index]) or _row(path, new[index]) for index in range(new_first, new_last)]
            if first:
                rows[first - 1][-1].tables_after += self._lines("".join(f"\n{text}" for text in texts))
            else:
                statements[0].before += self._lines("".join(f"{text}\n" for text in texts))

    def _add(self, path: Keys, values: Json) -> None:
        under = self._under[path]
        own = [each for each in under if len(each.table) <= len(path) and each.path]
        if own and len(own[-1].table) < len(path):  # the table is made of dotted keys
            prefix = path[len(own[-1].table) :]
            pairs = [_pair((*prefix, key), value) for key, value in values.items()]
            own[-1].pairs_after += self._lines("".join(pairs) if values else _pair(prefix, {}))
            return
        lines, sections = _pairs_and_sections(path, values)
        if own:
            own[-1].pairs_after += self._lines(lines)
        elif lines or (path and not values):
            under[0].before = self._lines(_header(path) + lines + "\n" * bool(under[0].path)) + under[0].before
        under[-1].tables_after += self._lines(sections)

    def _lines(self, text: str) -> str:
        return re.sub(r"\r?\n", self._newline, text)


def _delete(statements: list[Statement]) -> None:
    for statement in statements:
        statement.text = ""
        if not (statement.gap.strip() or statement.comments):
            statement.gap = ""


def _take(statements: list[Statement]) -> str:
    """Removes the statements with the comments that are about them, and gives their text."""
    text = "".join(each.comments + each.text for each in statements)
    for each in statements:
        each.comments = each.text = ""
    return text


def _is_rows(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(row, dict) for row in value)


def _row(path: Keys, values: Json) -> str:
    return f"[[{_dotted(path)}]]\n" + "".join(_pair((key,), value) for key, value in values.items())


def _pairs_and_sections(path: Keys, values: Json) -> tuple[str, str]:
    pairs, sections = [], []
    for key, value in values.items():
        inner = (*path, key)
        if len(inner) <= _DEEPEST_HEADER and isinstance(value, dict):
            lines, deeper = _pairs_and_sections(inner, value)
            sections.append((f"\n{_header(inner)}{lines}" if lines or not deeper else "") + deeper)
        else:
            pairs.append(_pair((key,), value))
    return "".join(pairs), "".join(sections)


def _header(path: Keys) -> str:
    return f"[{_dotted(path)}]\n" if path else ""


def _pair(keys: Keys, value: object) -> str:
    return f"{_dotted(keys)} = {_spelt(value)}\n"


def _dotted(keys: Keys) -> str:
    return ".".join(tomlkit.key(key).as_string() for key in keys)


def _spelt(value: Any, written: Any = None) -> str:
    """The value on the right of an equals sign. Whatever it shares with the one `written` there keeps its spelling."""
    if isinstance(written, Array | InlineTable | String | Integer | Float) and same_value(written.unwrap(), value):
        return written.as_string()
    if isinstance(value, dict):
        parts = written if isinstance(written, dict) else {}
        pairs = (f"{_dotted((key,))} = {_spelt(part, parts.get(key))}" for key, part in value.items())
        return f"{{ {', '.join(pairs)} }}" if value else "{}"
    if isinstance(value, list):
        amended = isinstance(written, Array) and _amend(written, value)
        return str(written.as_string()) if amended else f"[{', '.join(map(_spelt, value))}]"
    return str(tomlkit.item(value).as_string())


def _amend(array: Array, new: list[Any]) -> bool:
    """Replace, remove and append items, which keeps the comments beside the others. False if that is not enough."""
    old = array.unwrap()
    wanted = set(map(repr, new))
    is_in_place = len(old) == len(new) and all(
        same_value(was, now) or repr(was) not in wanted for was, now in zip(old, new, strict=True)
    )
    for index, item in reversed(list(enumerate(old))):
        if repr(item) in wanted:
            continue
        if is_in_place:
            array[index] = tomlkit.value(_spelt(new[index]))
        else:
            del array[index]
    array.extend(tomlkit.value(_spelt(item)) for item in new[len(array) :])
    return same_value(array.unwrap(), new)


def _with_value(pair: Statement, value: object) -> str:
    document = tomlkit.parse(pair.text)
    *steps, key = pair.path[len(pair.table) :]
    table: Any = document
    for step in steps:
        table = table[step]
    table[key] = tomlkit.value(_spelt(value, table[key]))
    return document.as_string()


def _split(document: str) -> list[Statement]:
    """The document must be valid, and end its last line. A last statement with no text holds the closing comments."""
    statements: list[Statement] = []
    table: Keys = ()
    gap: list[str] = []
    comments: list[str] = []
    lines = iter(re.findall(r".*\n", document))
    for line in lines:
        if not line.strip():
            gap += [*comments, line]
            comments = []
        elif line.lstrip().startswith("#"):
            comments.append(line)
        else:
            if line.lstrip().startswith("["):
                text = line
                path = table = _path(tomllib.loads(line))
            else:
                text, path = _whole_pair(line, lines), table + _key_of(line)
            statements.append(Statement("".join(gap), "".join(comments), text, path, table))
            gap, comments = [], []
    return [*statements, Statement("".join(gap + comments), "", "", (), ())]


def _whole_pair(first: str, lines: Iterator[str]) -> str:
    text = line = first
    while True:
        if text is first or _MAY_END_A_VALUE.search(line):
            try:
                tomllib.loads(text)
                return text
            except tomllib.TOMLDecodeError:
                pass  # an array or a string that goes on
        line = next(lines)
        text += line


def _key_of(pair: str) -> Keys:
    return _path(tomllib.loads(f"{_KEY.findall(pair)[0]} = 0"))


def _path(nested: Any) -> Keys:
    path = []
    while nested and isinstance(nested, dict):
        [(key, nested)] = nested.items()
        path.append(key)
    return tuple(path)
