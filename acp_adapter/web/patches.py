"""Turns a patch that was written against the redacted config into one for the stored config, and checks it."""

from typing import Any

from acp_adapter.config.editing import merged
from acp_adapter.config.kimi import table_in
from acp_adapter.config.problems import Location, Problem, dotted
from acp_adapter.jsontext import Json
from acp_adapter.web.credentials import misdirected
from acp_adapter.web.redact import MASK, public


class SafePatch:
    """`patch` may be applied to `data` only if there are no `problems`. `hidden` resolves the page's tags."""

    def __init__(self, posted: Json, data: Json, hidden: Json | None = None) -> None:
        self.problems: list[Problem] = []
        self._hidden = hidden or {}
        self._typed: list[object] = []
        self.patch = self._table(posted, public(data), ())
        self.problems += misdirected(data, merged(data, self.patch), self._typed)

    def _table(self, posted: Json, shown: Json, place: Location) -> Json:
        """Whatever comes back just as it was redacted is left as it is stored."""
        patch: Json = {}
        for name, value in posted.items():
            if name == "has_api_key" and len(place) == 2 and place[0] == "providers":
                continue
            if isinstance(value, dict):
                patch[name] = self._table(value, table_in(shown, name), (*place, name))
            elif value is None:
                patch[name] = None
            elif not (MASK in str(value) and value == shown.get(name)):
                try:
                    patch[name] = self._stored_form(value)
                except ValueError as fault:
                    self.problems.append(Problem(dotted((*place, name)), str(fault)))
        return patch

    def _stored_form(self, value: Any) -> Any:
        """The value with each tag replaced by what it stands for. Raises ValueError if it cannot be written."""
        if isinstance(value, dict):
            return {name: self._stored_form(part) for name, part in value.items()}
        if isinstance(value, list):
            return list(map(self._stored_form, value))
        if value is None:
            raise ValueError("holds a null, which TOML does not have")
        if value in self._hidden:
            return self._hidden[value]
        if MASK in str(value):
            raise ValueError(f"holds {MASK}, which stands for a secret; write the whole value")
        self._typed.append(value)
        return value
