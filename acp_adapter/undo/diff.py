"""Writes changes to files as one unified diff."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from acp_adapter.workspace.disk import DiskFiles
from acp_adapter.workspace.git.apply import put
from acp_adapter.workspace.git.command import Git
from acp_adapter.workspace.git.versions import Change

_OPTIONS = ("--no-index", "--no-ext-diff", "--no-textconv", "--no-color", "--no-renames", "--no-prefix")


async def unified_diff(changes: Sequence[Change]) -> str:
    """No two changes may have the same name."""
    with TemporaryDirectory() as name:
        folder = Path(name).resolve()
        for side in "ab":
            (folder / side).mkdir()
        for change in changes:
            for side, version in (("a", change.before), ("b", change.after)):
                await put(folder / side, change.name, version, DiskFiles())
        git = Git(
            folder,
            {"GIT_CEILING_DIRECTORIES": str(folder.parent)},
            {"core.quotePath": "false", "core.autocrlf": "false"},
        )
        text = (await git.run("diff", *_OPTIONS, "a", "b", check=False)).stdout.decode(errors="replace")
    return "\n".join(line for line in text.split("\n") if not line.startswith("index "))
