"""Applies a patch that was written against the redacted config to the stored one, and checks where its secrets go."""

from typing import Any

from acp_adapter.config.problems import Problem, dotted
from acp_adapter.config.tables import KeyPath, merged, parts_of, table_in, value_at
from acp_adapter.errors import did_you_mean
from acp_adapter.jsontext import Json
from acp_adapter.web.credentials import misdirected
from acp_adapter.web.redact import MASK, public, shown_at


class PatchedConfig:
    """A config with a posted patch applied, as `result`. That may be saved only if there are no `problems`.

    `hidden` resolves the page's tags.
    """

    def __init__(self, posted: Json, data: Json, hidden: Json | None = None) -> None:
        self.problems: list[Problem] = []
        self._data, self._hidden = data, hidden or {}
        self._typed: list[object] = []
        self.result = merged(data, self._table(posted, public(data), ()))
        self.problems += misdirected(data, self.result, self._typed)

    def _table(self, posted: Json, shown: Json, place: KeyPath) -> Json:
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
                    patch[name] = self._stored_form(value, (*place, name))
                except ValueError as fault:
                    self.problems.append(Problem(dotted((*place, name)), str(fault)))
        return patch

    def _stored_form(self, value: Any, place: KeyPath) -> Any:
        """The value with each tag replaced by what it stands for. Raises ValueError if it cannot be written."""
        if isinstance(value, dict):
            return {name: self._stored_form(part, (*place, name)) for name, part in value.items()}
        if isinstance(value, list):
            return [self._stored_form(part, (*place, index)) for index, part in enumerate(value)]
        if value is None:
            raise ValueError("holds a null, which TOML does not have")
        if value in self._hidden and self._may_restore(value, place):
            return self._hidden[value]
        if MASK in str(value):
            raise ValueError(f"holds {MASK}, which stands for a secret; write the whole value")
        self._typed.append(value)
        return value

    def _may_restore(self, tag: str, place: KeyPath) -> bool:
        """A hidden value may move only to where it stays hidden, or to the key that its own is a misspelling of."""
        value = self._hidden[tag]
        if tag.startswith(f"{shown_at(place, value)}#"):
            return True
        siblings = parts_of(value_at(self._data, *place[:-1]))
        holders = (str(name) for name, part in siblings.items() if part == value and name != "api_key")
        return bool(did_you_mean(str(place[-1]), holders))
