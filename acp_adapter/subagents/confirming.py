"""Keeps a check in the user's files from seeing a change that another is only trying, and may take back."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from acp_adapter.config.home import journal_folder
from acp_adapter.events import Notice
from acp_adapter.host import Host


@asynccontextmanager
async def confirming_lock(
    top: Path, host: Host, *, shared: bool = False, on_wait: Callable[[], None] | None = None
) -> AsyncIterator[None]:
    """Held alone to try changes in the repository at `top`, and shared by checks that try none."""
    from acp_adapter.workspace.git.journal import Journal
    from acp_adapter.workspace.git.recovery import recover

    journal = Journal(journal_folder())
    async with journal.confirming_lock(top, shared=shared, on_wait=on_wait):
        async with journal.recovery_lock(top):
            for message in await recover(journal):  # The last holder may have been killed.
                host.emit(Notice(message))
        yield
