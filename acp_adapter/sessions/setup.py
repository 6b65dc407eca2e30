"""What a session is opened with, and what it remembers besides its log."""

from collections.abc import Mapping
from pathlib import Path

import msgspec

from acp_adapter.config.schema import McpServerConfig, Mode
from acp_adapter.messages import Value


class SystemPrompt(Value, frozen=True, tag="SystemPrompt"):
    text: str
    replaces: bool = False


class Setup(msgspec.Struct, frozen=True, kw_only=True):
    cwd: Path
    extra_directories: tuple[str, ...] = ()
    mcp_servers: Mapping[str, McpServerConfig] = {}  # never stored: they hold keys
    system_prompt: SystemPrompt | None = None


class State(Value, frozen=True, tag="State"):
    """Stored, under the rule in `messages`."""

    model: str
    mode: Mode
    effort: str | None = None  # None leaves it to the config
    subagent_model: str | None = None
    extra_directories: tuple[str, ...] = ()
    system_prompt: SystemPrompt | None = None
    ancestors: tuple[str, ...] = ()  # the sessions that it was forked from, whose scratch files its log names

    @classmethod
    def decode(cls, stored: bytes) -> "State":
        return msgspec.json.decode(stored, type=cls)
