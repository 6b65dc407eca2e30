"""Offers the real path for one that nearly exists. It is never used unasked, because it may be another file."""

import glob
import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import anyio

from acp_adapter.errors import Failure
from acp_adapter.permissions.access import AccessRequest
from acp_adapter.text import valid_utf8
from acp_adapter.tools.base import ToolContext
from acp_adapter.tools.paths import Target, label
from acp_adapter.workspace.search import find_files

_MAX_OFFERED = 3
_MAX_PARTS = 12
_MAX_ENTRIES = 5000
_MAX_NAMESAKES = 100
_SEARCH_SECONDS = 2


async def suggestion(target: Target, context: ToolContext) -> str:
    """A sentence that names the likeliest paths, or "". It names only what the agent may read without asking."""
    from difflib import SequenceMatcher

    workspace, wanted = context.workspace, Path(os.path.normpath(target.given))
    root = workspace.root_of(wanted) or workspace.cwd
    parts = (wanted.relative_to(root) if wanted.is_relative_to(root) else wanted).parts[-_MAX_PARTS:]
    # Models put folders that do not exist in front of a path, so each tail of it is tried.
    found = {path for start in range(len(parts)) if (path := _respelt(root, parts[start:]))}
    with suppress(Failure), anyio.move_on_after(_SEARCH_SECONDS):
        namesakes = await find_files(root, root, [f"**/{glob.escape(wanted.name)}"], _MAX_NAMESAKES)
        found.update(root / name for name in namesakes)
    readable = (
        valid_utf8(label(str(path), workspace))
        for path in sorted(found - {wanted})
        if not context.permissions.would_ask(AccessRequest("Glob", "read", str(path)), context)
    )
    best = sorted(readable, key=lambda name: -SequenceMatcher(None, name, target.label).ratio())[:_MAX_OFFERED]
    return f"Did you mean {' or '.join(best)}?" if best else ""


def _respelt(folder: Path, parts: Sequence[str]) -> Path | None:
    """Walks down from `folder`, taking the most similar entry wherever a part does not exist."""
    from difflib import get_close_matches

    for part in parts:
        if not os.path.lexists(folder / part):
            try:
                with os.scandir(folder) as entries:
                    names = {entry.name.casefold(): entry.name for entry in islice(entries, _MAX_ENTRIES)}
            except OSError:
                return None
            stem = Path(part).stem.casefold()
            close = get_close_matches(part.casefold(), names, n=1, cutoff=0.8)
            if not (close := close or sorted(name for name in names if Path(name).stem == stem)):
                return None
            part = names[close[0]]
        folder /= part
    return folder
