"""Saving the config: locked, and all or nothing."""

import os
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable
from pathlib import Path

from acp_adapter.atomic import write_atomically
from acp_adapter.config.editing import edit
from acp_adapter.config.reading import parse_toml, read_bytes
from acp_adapter.config.tables import Rename, same_value
from acp_adapter.errors import Failure
from acp_adapter.jsontext import Json
from acp_adapter.locks import locked

_PRIVATE = 0o600


def rewrite(path: Path, change: Callable[[Json], Json], *, private: bool, renames: Iterable[Rename]) -> Json:
    """The file keeps its mode, unless it is new or is to become `private`."""
    target = Path(os.path.realpath(path))
    try:
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with locked(target.with_name(f".{target.name}.lock")):
            content = read_bytes(path) or b""
            old = parse_toml(content, path)
            new = change(old)
            if not same_value(new, old) or private:
                mode = _PRIVATE if private or not target.exists() else None
                edited = _edited(content, old, new, renames, path)
                write_atomically(target, edited, mode=mode, before_rename=lambda: _raise_if_edited(target, content))
            return new
    except OSError as error:
        raise Failure(f"The config was not saved, and is as it was: {error.strerror} [{path}]") from None


def _edited(content: bytes, old: Json, new: Json, renames: Iterable[Rename], path: Path) -> bytes:
    bom = BOM_UTF8 if content.startswith(BOM_UTF8) else b""
    try:
        edited = bom + edit(content.decode("utf-8-sig"), old, new, renames).encode()
    except ValueError:
        raise Failure("The config was not saved: TOML cannot hold one of the values, such as null in a list.") from None
    if not same_value(parse_toml(edited, path), new):
        raise Failure(f"This change cannot be made without disturbing the file's layout. Make it by hand in {path}.")
    return edited


def _raise_if_edited(target: Path, before: bytes) -> None:
    """Text editors take no lock."""
    if (read_bytes(target) or b"") != before:
        raise Failure(f"{target} was edited during the save, and that edit was kept. Try again.")
