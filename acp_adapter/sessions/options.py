"""A session's model, thinking level, mode and subagent model, and the config that offers them."""

from contextlib import suppress
from fnmatch import fnmatchcase

from msgspec.structs import replace

from acp_adapter.config.pool import PRIMARY
from acp_adapter.config.problems import AuthRequired, ConfigInvalid, listing
from acp_adapter.errors import Failure, did_you_mean
from acp_adapter.events import Choice, Notice, Option, OptionsChanged
from acp_adapter.host import Host
from acp_adapter.jsontext import dumps
from acp_adapter.permissions.rules import ineffective_rules
from acp_adapter.pool.choices import pool_choices
from acp_adapter.pool.choose import pool_default
from acp_adapter.pool.route import learns
from acp_adapter.project.report import Problems
from acp_adapter.providers.binding import Binding
from acp_adapter.sessions.setup import State, follow_renames, with_addresses
from acp_adapter.settings.settings import Settings
from acp_adapter.settings.source import ConfigSource
from acp_adapter.store.sessions import StoredSession
from acp_adapter.workspace.machine import Machine

MODES = (
    Choice("default", "Default", "Asks before edits and commands"),
    Choice("accept-edits", "Accept edits", "Edits the workspace freely, and asks before commands"),
    Choice("sandboxed", "Sandboxed", "Edits the workspace and runs commands freely, in a sandbox with no network"),
    Choice("plan", "Plan", "Reads only"),
    Choice("yolo", "YOLO", "Never asks"),
)
_LEARNED = Choice("(learned)", "learned", "Past results pick the models for checked tasks")
_SEPARATE_WARNINGS = 3  # More warnings about the config than this make one notice.
_FIELDS = {"thinking": "effort"}


class UnknownValue(Failure):
    """An option, or a value for one, that the session does not offer."""

    def __init__(self, name: str, known: list[str], *, option_exists: bool, hint: str = "") -> None:
        super().__init__(f'"{name[:100]}" is not one of {listing(known)}{hint or did_you_mean(name, known)}')
        self.option_exists = option_exists


def config_warnings(settings: Settings) -> list[str]:
    if not (settings.file.tools.disabled or settings.file.permission.rules):  # The tools are slow to import.
        return list(settings.warnings)
    from acp_adapter.tools.builtin import BUILTIN

    tools = [*(tool.spec.name for tool in BUILTIN), "Agent", "AgentSwarm"]
    unknown = (
        f"tools.disabled names no tool with {glob}{did_you_mean(glob, tools) or '.'}"
        for glob in settings.file.tools.disabled
        if not glob.startswith("mcp__") and not any(fnmatchcase(tool, glob) for tool in tools)
    )
    return [*settings.warnings, *ineffective_rules(settings.file.permission.rules, tools), *unknown]


class Options:
    """The only holder of a session's options and config. Everything else reads them from here when it needs them."""

    def __init__(
        self, stored: StoredSession, source: ConfigSource, settings: Settings, host: Host, machine: Machine
    ) -> None:
        self._stored, self.source, self.host, self.machine = stored, source, host, machine
        self._warned: set[str] = set()
        self._followed: Settings | None = None  # the last settings whose renames were followed
        self._use(settings)
        self.state = State.decode(stored.state)
        if self.state.mode == "sandboxed" and not self.machine.sandbox.works:
            self.state = replace(self.state, mode="accept-edits")
            self.warn(f"There is no sandbox, so the mode is accept-edits and commands ask. {machine.sandbox.problem}")
        self._announced = (self.settings, self.settings.revision, self.state)

    def current_settings(self) -> Settings:
        """Pick up any edit of the config file. Raises if the file is invalid now."""
        if (settings := self.source.current()) is not self.settings:
            self._use(settings)
        if settings is not self._followed:
            state, notices = follow_renames(self.state, settings)
            if state != self.state:
                self._store(state)
            self._followed = settings
            for notice in notices:
                self.host.emit(Notice(notice))
        return settings

    def refresh(self) -> None:
        """Pick up any edit of the config file, or warn if the file is invalid now."""
        try:
            self.current_settings()
        except (ConfigInvalid, AuthRequired) as problem:
            self.warn(f"{problem} This session keeps its last valid config, and starts no subagent meanwhile.")

    def announce(self) -> None:
        """Send the options to the front end, if they may have changed."""
        if (now := (self.settings, self.settings.revision, self.state)) != self._announced:
            self._announced = now
            self.host.emit(OptionsChanged(self.listed()))

    def warn(self, text: str) -> None:
        """Warn about the config or the project's files, once in a session."""
        if text not in self._warned:
            self._warned.add(text)
            self.host.emit(Notice(text))

    def warn_of(self, problems: Problems) -> None:
        for notice in problems.take_notices():
            self.warn(notice)

    def binding(self) -> Binding:
        try:
            return self.settings.bind(self.state.model, self.state.effort)
        except Failure as failure:
            raise Failure(f"This session's model cannot be used: {failure}. Mend it, or choose another.") from None

    def listed(self) -> tuple[Option, ...]:
        settings, state = self.settings, self.state
        levels: tuple[str, ...] = ()
        effort = None
        with suppress(Failure):  # the model has left the config
            levels, effort = settings.efforts(state.model), settings.effort(state.model, state.effort)
        effort = effort or "off"
        efforts = _including(effort, tuple(Choice(level, level) for level in levels))
        learned = (_LEARNED,) if learns(settings, None) else ()
        subagent = state.subagent_model or (_LEARNED.value if learned else pool_default(settings) or PRIMARY)
        subagents = _including(subagent, (*learned, *pool_choices(settings)))
        return (
            Option("model", "Model", state.model, _including(state.model, settings.models)),
            Option("thinking", "Thinking", effort, _labelled("Thinking", efforts)),
            Option(
                "mode",
                "Mode",
                state.mode,
                tuple(m for m in MODES if m.value != "sandboxed" or self.machine.sandbox.works),
            ),
            Option("subagent_model", "Subagent model", subagent, _labelled("Subagents", subagents)),
        )

    def set(self, option_id: str, value: str) -> None:
        options = {str(option.id): option for option in self.listed()}
        if option_id not in options:
            raise UnknownValue(option_id, list(options), option_exists=False)
        values = [choice.value for choice in options[option_id].choices]
        if value not in values and not (option_id == "model" and self._resolves(value)):
            hint = f". {self.machine.sandbox.problem}" if (option_id, value) == ("mode", "sandboxed") else ""
            raise UnknownValue(value, values, option_exists=True, hint=hint)
        self.change(**{_FIELDS.get(option_id, option_id): None if value == _LEARNED.value else value})

    def change(self, **fields: object) -> None:
        self._store(with_addresses(replace(self.state, **fields), self.settings))

    def _store(self, state: State) -> None:
        self._stored.save(self._stored.cwd, dumps(state))
        self.state = state

    def _use(self, settings: Settings) -> None:
        self.settings = settings  # the last that were valid
        warnings = [warning for warning in config_warnings(settings) if warning not in self._warned]
        if (more := len(warnings) - _SEPARATE_WARNINGS) > 0:
            self._warned.update(warnings)
            warnings = [f"{' '.join(warnings[:-more])} `acp-adapter check` lists these and {more:,} more."]
        for warning in warnings:
            self.warn(warning)

    def _resolves(self, name: str) -> bool:
        """Whether this is a usable `provider:model`, which is accepted although it is not listed."""
        with suppress(Failure):
            return ":" in name and bool(self.settings.bind(name))
        return False


def _labelled(subject: str, choices: tuple[Choice, ...]) -> tuple[Choice, ...]:
    """Zed shows an option as only its current choice, and a bare "off" would not say what is off."""
    return tuple(replace(choice, label=f"{subject}: {choice.label}") for choice in choices)


def _including(current: str, choices: tuple[Choice, ...]) -> tuple[Choice, ...]:
    """A choice stays as the user left it, even when the config no longer lists it."""
    return choices if any(choice.value == current for choice in choices) else (*choices, Choice(current, current))
