"""The choices that the user makes for a session, and the config that they are made from."""

from contextlib import suppress

from msgspec.structs import replace

from acp_adapter.config.problems import listing
from acp_adapter.errors import Failure, did_you_mean
from acp_adapter.events import Choice, Option
from acp_adapter.jsontext import dumps
from acp_adapter.pool.choose import pool_choices, pool_default
from acp_adapter.providers.binding import Binding
from acp_adapter.sessions.setup import State
from acp_adapter.settings.members import PRIMARY
from acp_adapter.settings.settings import Settings
from acp_adapter.store.sessions import StoredSession

MODES = (
    Choice("default", "Default", "Asks before edits and commands"),
    Choice("accept-edits", "Accept edits", "Edits the workspace freely, and asks before commands"),
    Choice("plan", "Plan", "Reads only"),
    Choice("yolo", "YOLO", "Never asks"),
)
_FIELDS = {"thinking": "effort"}


class UnknownValue(Failure):
    def __init__(self, name: str, known: list[str], *, option_exists: bool) -> None:
        super().__init__(f'"{name[:100]}" is not one of {listing(known)}{did_you_mean(name, known)}')
        self.option_exists = option_exists


class Options:
    def __init__(self, stored: StoredSession, settings: Settings) -> None:
        self._stored = stored
        self.settings = settings  # the last that were valid
        self.state = State.decode(stored.state)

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
        subagent = state.subagent_model or pool_default(settings) or PRIMARY
        return (
            Option("model", "Model", state.model, _including(state.model, settings.models)),
            Option("thinking", "Thinking", effort or "off", _including(effort or "off", _named(levels))),
            Option("mode", "Mode", state.mode, MODES),
            Option("subagent_model", "Subagent model", subagent, _including(subagent, pool_choices(settings))),
        )

    def set(self, option_id: str, value: str) -> None:
        options = {str(option.id): option for option in self.listed()}
        if option_id not in options:
            raise UnknownValue(option_id, list(options), option_exists=False)
        values = [choice.value for choice in options[option_id].choices]
        if value not in values and not (option_id == "model" and self._resolves(value)):
            raise UnknownValue(value, values, option_exists=True)
        self.change(**{_FIELDS.get(option_id, option_id): value})

    def change(self, **fields: object) -> None:
        state = replace(self.state, **fields)
        self._stored.save(self._stored.cwd, dumps(state))
        self.state = state

    def _resolves(self, name: str) -> bool:
        """`provider:model` works wherever an alias does."""
        with suppress(Failure):
            return ":" in name and bool(self.settings.bind(name))
        return False


def _named(levels: tuple[str, ...]) -> tuple[Choice, ...]:
    return tuple(Choice(level, level.capitalize()) for level in levels)


def _including(current: str, choices: tuple[Choice, ...]) -> tuple[Choice, ...]:
    """A choice stays as the user left it, even when the config no longer lists it."""
    return choices if any(choice.value == current for choice in choices) else (*choices, Choice(current, current))
