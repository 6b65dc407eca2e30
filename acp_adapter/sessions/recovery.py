"""Repairs what a killed process left half done in the user's files."""

from acp_adapter.config.home import home
from acp_adapter.events import Notice
from acp_adapter.host import Host


async def take_back_interrupted_changes(host: Host) -> None:
    if not any((folder := home() / "journal").glob("*.apply")):  # Almost every start ends here, and imports nothing.
        return
    from acp_adapter.workspace.git.apply import Patch
    from acp_adapter.workspace.git.journal import Journal

    for message in await Patch.recover(Journal(folder)):
        host.emit(Notice(message))
