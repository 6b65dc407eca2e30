"""Takes back the patches that dead processes had applied, and had not yet kept."""

from contextlib import suppress

from acp_adapter.errors import Failure
from acp_adapter.text import list_names, valid_utf8
from acp_adapter.workspace.git.apply import Patch
from acp_adapter.workspace.git.command import Git
from acp_adapter.workspace.git.journal import Journal, JournalEntry
from acp_adapter.workspace.git.merge import Conflict, merge
from acp_adapter.workspace.git.versions import Version, same

_DRAFTS = f".{'[0-9a-f]' * 16}.tmp"  # what an atomic write leaves behind when it is killed


async def recover(journal: Journal) -> list[str]:
    """Gives a message about each patch. One whose folder is missing waits, since its disk may be unplugged."""
    return [valid_utf8(await _recover(entry, journal)) for entry in journal.abandoned() if entry.top.is_dir()]


async def _recover(entry: JournalEntry, journal: Journal) -> str:
    for folder in {(entry.top / step.name).parent for step in entry.steps}:
        for draft in folder.glob(_DRAFTS):
            with suppress(OSError):
                draft.unlink()
    patch, names = Patch.applied_earlier(entry, journal), list_names(step.name for step in entry.steps)
    if await _is_committed(entry):
        patch.keep()
        stays = "stays, because you have committed to its files since. It may be incomplete or unchecked"
        return f"An interrupted change in {entry.top} {stays}: {names}."
    stuck = await patch.take_back()
    but = f" These have changed since, and were left as they are: {list_names(stuck)}." if stuck else ""
    return f"An interrupted change in {entry.top} was taken back: {names}.{but}"


async def _is_committed(entry: JournalEntry) -> bool:
    """Whether a commit that was made after the entry holds some of its change."""
    since = f"--max-age={int(entry.path.stat().st_mtime)}"
    with suppress(Failure):  # There may be no repository, or no commit.
        git = await Git.open(entry.top)
        log = ("log", since, "-z", "--format=", "--name-only", "--relative", "--no-renames", "--no-ext-diff")
        touched = set(await git.records(*log))
        for step in (step for step in entry.steps if step.name in touched):
            shown = await git.run("cat-file", "blob", f"HEAD:./{step.name}", check=False)
            known = step.after or step.before
            head = Version(shown.stdout, known.mode) if known and not shown.code else None
            try:
                if not same(head, await merge(step.after, head, step.before)):
                    return True
            except Conflict:  # The user has built on the changed lines.
                return True
    return False
