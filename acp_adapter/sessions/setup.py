"""What a session is opened with, and what it remembers besides its log."""

from collections.abc import Mapping
from pathlib import Path

import msgspec

from acp_adapter.config.home import home
from acp_adapter.config.schema import McpServerConfig, Mode
from acp_adapter.messages import Value


class SystemPrompt(Value, frozen=True, tag="SystemPrompt"):
    """The client's text, which is added to our system prompt or replaces its first part."""

    text: str
    replaces: bool = False


class Setup(msgspec.Struct, frozen=True, kw_only=True):
    """What a front end opens a session with."""

    cwd: Path
    extra_directories: tuple[str, ...] = ()
    mcp_servers: Mapping[str, McpServerConfig] = {}  # never stored, because they hold keys
    system_prompt: SystemPrompt | None = None


class State(Value, frozen=True, tag="State"):
    """A session's options, as stored in the database. The field names must never change."""

    model: str
    mode: Mode
    effort: str | None = None  # None leaves it to the config
    subagent_model: str | None = None
    extra_directories: tuple[str, ...] = ()
    system_prompt: SystemPrompt | None = None
    ancestors: tuple[str, ...] = ()  # the sessions it was forked from; its log refers to their scratch files
    addresses: dict[str, str] = {}  # what its models' names last stood for, so that it can follow a rename

    @classmethod
    def decode(cls, stored: bytes) -> "State":
        return msgspec.json.decode(stored, type=cls)


def scratch_folder(session_id: str) -> Path:
    return home() / "scratch" / session_id
