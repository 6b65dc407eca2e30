"""What a session is opened with, what it remembers besides its log, and how that follows the config's renames."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from acp_adapter.config.home import home
from acp_adapter.config.schema import McpServerConfig, Mode
from acp_adapter.errors import Failure
from acp_adapter.messages import Value
from acp_adapter.settings.settings import Settings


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


def with_addresses(state: State, settings: Settings) -> State:
    """Notes what the session's names stand for. One that has left the config keeps what it last stood for."""
    names = filter(None, (state.model, state.subagent_model))
    addresses = {name: _address(settings, name) or state.addresses.get(name, "") for name in names}
    return replace(state, addresses=addresses)


def follow_renames(state: State, settings: Settings) -> tuple[State, list[str]]:
    """Keeps a session on the models that it chose, when the config renames them or gives them another host.

    Gives the state under these settings, and what to tell the user.
    """
    notices = []
    for field, name, aliases in (
        ("model", state.model, settings.file.models),
        ("subagent_model", state.subagent_model, settings.offered),
    ):
        if not name or not (was := state.addresses.get(name)) or was == (now := _address(settings, name)):
            continue
        if new_name := _new_name(settings, name, was, aliases):
            state = replace(state, **{field: new_name})
            notices.append(f'The config now calls "{name}" "{new_name}", so this session uses that name.')
        elif now and _host(now) != _host(was):
            notices.append(f'"{name}" now goes to {_host(now)}, and no longer to {_host(was)}.')
    return with_addresses(state, settings), notices


def _new_name(settings: Settings, name: str, address: str, aliases: Iterable[str]) -> str | None:
    """The only name that has the old address, if the config no longer declares the old name."""
    file, pair = settings.file, settings.registry.split(name)
    if name in file.models or name in settings.pool.members or (pair and pair[0] in file.providers):
        return None
    names = [f"{provider}:{pair[1]}" for provider in file.providers] if pair else aliases
    found = [each for each in names if _address(settings, each) == address]
    return found[0] if len(found) == 1 else None


def _address(settings: Settings, name: str) -> str:
    """The host and the model's id. The rest of the URL is left out, since it may hold a token."""
    with suppress(Failure):
        model = settings.registry.model(name if name in settings.file.models else settings.member(name).model)
        return f"{urlsplit(model.provider.url).netloc.rpartition('@')[2]}/{model.config.model}"
    return ""


def _host(address: str) -> str:
    return address.partition("/")[0]
