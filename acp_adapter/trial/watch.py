"""Without a sandbox, nothing keeps a model's command out of the user's tree. This notices when the tree changes."""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import anyio

from acp_adapter.config.home import ensure_home
from acp_adapter.errors import Failure
from acp_adapter.text import list_names
from acp_adapter.trial.lock import folder_prefix
from acp_adapter.workspace.git.apply import put
from acp_adapter.workspace.git.watcher import Watcher, WatchReport


@asynccontextmanager
async def watch_tree(top: Path, model: str, warn: Callable[[str], None]) -> AsyncIterator[None]:
    """Raises `Failure` if the tree at `top` changes while `model` works, even if that work is cancelled."""
    with TemporaryDirectory(prefix=folder_prefix(top), dir=ensure_home()) as folder:
        try:
            watcher = await Watcher.create(Path(folder), top, ensure_home().resolve())
            await watcher.look(report=False)
        except Failure as failure:
            warn(f"A change to {top} would go unnoticed: {failure}")
            watcher = None
        try:
            yield
        finally:
            if watcher:
                with anyio.CancelScope(shield=True):
                    await _raise_if_changed(top, model, await watcher.look(report=True))


async def _raise_if_changed(top: Path, model: str, report: WatchReport) -> None:
    """Nothing is undone, since the change may be the user's own. The earlier versions are kept for them."""
    changes = [change for change in report.changes if not _is_our_output(top / change.name)]
    names = [*(change.name for change in changes), *report.unrecorded, *(["git's HEAD"] if report.head_moved else [])]
    if not names:
        return
    message = f"{top} changed while {model} worked with no sandbox, so the trial stopped: {list_names(names)}."
    if overwritten := [change for change in changes if change.before]:
        kept = Path(mkdtemp(prefix="before-trial-", dir=ensure_home().resolve()))
        for change in overwritten:
            await put(kept, change.name, change.before)
        message += f" The earlier versions are in {kept}."
    raise Failure(f"{message} If the change was yours, run the same command again to go on.")


def _is_our_output(path: Path) -> bool:
    """The user may have sent the trial's progress to a file in the tree."""
    return path.exists() and os.path.samestat(path.stat(), os.fstat(2))
