"""Writes changes to files as one unified diff."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory

from acp_adapter.undo.checkpoints import Step
from acp_adapter.workspace.git.apply import put
from acp_adapter.workspace.git.command import Git

_OPTIONS = ("--no-index", "--no-ext-diff", "--no-textconv", "--no-color", "--no-renames", "--no-prefix")
_SETTINGS = {"core.quotePath": "false", "core.autocrlf": "false"}


async def unified_diff(steps: Mapping[str, Sequence[Step]]) -> str:
    """`steps` are by file name. A file has several if the user changed it in between, and their edits are not shown."""
    rounds = (dict(zip(steps, each, strict=True)) for each in zip_longest(*steps.values()))
    return "".join([await _diff({name: step for name, step in each.items() if step}) for each in rounds])


async def _diff(steps: Mapping[str, Step]) -> str:
    with TemporaryDirectory() as temporary:
        folder = Path(temporary).resolve()
        for side in "ab":
            (folder / side).mkdir()
        for name, step in steps.items():
            await put(folder / "a", name, step.before)
            await put(folder / "b", name, step.after)
        git = Git(folder, {"GIT_CEILING_DIRECTORIES": str(folder.parent)}, _SETTINGS)
        text = (await git.run("diff", *_OPTIONS, "a", "b", check=False)).stdout.decode(errors="replace")
    return "\n".join(line for line in text.split("\n") if not line.startswith("index "))
