"""Checks parsed TOML against the schema. A faulty value is reported and dropped, so the rest can still be checked."""

from functools import reduce
from typing import get_args

from pydantic_core import ErrorDetails, ValidationError

from acp_adapter.config.problems import Finding, Problem, dotted
from acp_adapter.config.schema import ConfigFile, HookEvent, type_in
from acp_adapter.config.spelling import pool
from acp_adapter.config.spelling.commands import CommandReader
from acp_adapter.config.spelling.normalise import UNUSED_KEYS, normalise, rules_by_place, with_env_applied
from acp_adapter.config.tables import KeyPath, value_at
from acp_adapter.errors import did_you_mean
from acp_adapter.jsontext import Json

# A typo in these sections would cost money or loosen a guard, so an unknown key there is an error.
_STRICT = {*pool.SECTIONS, "budget", "permission", "tools"}
_IN_TOML_TERMS = {
    "missing": "is required",
    "model_type": "should be a table",
    "dict_type": "should be a table",
    "list_type": "should be a list",
    "string_type": "should be text in quotes",
    "int_type": "should be a whole number",
    "float_type": "should be a number",
    "bool_type": "should be true or false",
    "too_short": "should not be empty",
    "string_too_short": "should not be empty",
}


class ParsedConfig:
    """The valid part of a config as `file`, with the problems of the rest."""

    def __init__(self, written: Json) -> None:
        self.problems: list[Problem] = []
        self.ignored: list[str] = []  # unknown keys that do no harm
        self._dropped: set[KeyPath] = set()
        self._incomplete: set[KeyPath] = set()  # the tables that hold a dropped value
        self._rule_places = list(rules_by_place(written))
        data, commands = normalise(written), CommandReader()
        commands.read(data)
        self.unset_variables = commands.unset
        file = self._validate(data)
        providers = {name: with_env_applied(name, provider) for name, provider in file.providers.items()}
        self.file = file.model_copy(update={"providers": providers})

    def explains(self, finding: Finding) -> bool:
        """Whether a finding may only be the result of a value that was dropped, and so has been reported."""
        incomplete = (place in self._incomplete or self._is_dropped(place) for place in finding.rests_on)
        return self._is_dropped(finding.place) or any(incomplete)

    def _is_dropped(self, location: KeyPath) -> bool:
        return any(location[:length] in self._dropped for length in range(1, len(location) + 1))

    def _validate(self, data: Json) -> ConfigFile:
        try:
            return ConfigFile.model_validate(data)
        except ValidationError as failure:
            # A required key that was only misspelt is reported once, so unknown keys come first.
            for error in sorted(failure.errors(), key=lambda error: error["type"] == "missing"):
                if not self._skips_hook(_location(error), data):
                    self._note(error, data)
        return self._validate_the_rest(data)

    def _validate_the_rest(self, data: Json) -> ConfigFile:
        while True:
            try:
                return ConfigFile.model_validate(data)
            except ValidationError as failure:
                faulty = {self._place_to_drop(error) for error in failure.errors()}
            for location in sorted(faulty, reverse=True):  # parts before their whole, and lists from the back
                del value_at(data, *location[:-1])[location[-1]]

    def _place_to_drop(self, error: ErrorDetails) -> KeyPath:
        location = _location(error)[:-1] if error["type"] == "missing" else _location(error)
        if error["type"] != "extra_forbidden":
            self._drop(location)
        return location

    def _skips_hook(self, location: KeyPath, data: Json) -> bool:
        """Other agents have more events and other shapes. A hook of that kind is left out, with a warning."""
        events = get_args(HookEvent)
        match location:
            case ("hooks",):
                self.ignored.append("hooks")
            case ("hooks", int(index), _) if (event := str(data["hooks"][index].get("event"))) not in events:
                hint = did_you_mean(event, events) or f"; the events are {', '.join(events)}"
                if not self._is_dropped(location):
                    self.ignored.append(f"hooks.{index} ({hint[2:]})")
                self._drop(("hooks", index))
            case _:
                return False
        return True

    def _note(self, error: ErrorDetails, data: Json) -> None:
        location = _location(error)
        if error["type"] == "extra_forbidden":
            self._note_unknown(location, data)
        elif not self._is_dropped(location):
            message = error["msg"].removeprefix("Value error, ").removeprefix("Input ").replace("'", '"')
            self._report(location, _IN_TOML_TERMS.get(error["type"], message))

    def _note_unknown(self, location: KeyPath, data: Json) -> None:
        section, parent, key = str(location[0]), location[:-1], str(location[-1])
        if key in UNUSED_KEYS.get(section, ()):
            self.ignored.append(self._as_written(location))
            return
        known = _keys_at(parent)
        suggestion = did_you_mean(key, known)
        if key in ConfigFile.model_fields and not isinstance(value_at(data, *location), dict):
            suggestion = "; move it above the file's first [section]"
        if _is_split_name(location, data):
            self._report(parent, f'a name that holds a dot needs quotes, as in "{parent[-1]}.{key}"')
            self._drop((*parent[:-1], f"{parent[-1]}.{key}"))
        elif section in _STRICT:
            self._report(location, f"is not a known key{suggestion or ' (' + ', '.join(known) + ')'}")
            for meant in suggestion.split('"')[1:2]:
                self._drop((*parent, meant))
        elif key in misspelt_urls(section, value_at(data, *parent)):
            self._report(location, 'is not a known key; did you mean "base_url"?')
        else:
            self.ignored.append(dotted(location) + (f" ({suggestion[2:]})" if suggestion else ""))

    def _report(self, location: KeyPath, message: str) -> None:
        self.problems.append(Problem(self._as_written(location), message))
        self._drop(location)

    def _as_written(self, location: KeyPath) -> str:
        match location:
            case ("permission", "rules", int(index), *rest):
                return dotted((*self._rule_places[index], *rest))
        return dotted(location)

    def _drop(self, location: KeyPath) -> None:
        self._dropped.add(location)
        self._incomplete.update(location[:length] for length in range(1, len(location)))


def _location(error: ErrorDetails) -> KeyPath:
    location = error["loc"]
    return location[:-1] if len(location) == 5 and location[-1] == "[key]" else location  # a bad header name


def _is_split_name(location: KeyPath, data: Json) -> bool:
    """Without quotes, `gpt-4.1` is the key `1` in the table `gpt-4`."""
    if location[:-2] in (("models",), (pool.SLOTS,)):
        return all(isinstance(value, dict) for value in value_at(data, *location[:-1]).values())
    return pool.is_entry(location[:-1]) and str(location[-1])[:1].isdigit()


def misspelt_urls(section: str, table: Json) -> list[str]:
    """The unknown keys of a provider or model that were meant as base_url. Ignoring one would misdirect its key."""
    if "base_url" in table or not (section == "providers" or (section == "models" and "api_key" in table)):
        return []
    known = {*_keys_at((section, "")), *UNUSED_KEYS[section]}
    return [key for key, value in table.items() if key not in known and str(value).startswith(("http:", "https:"))]


def _keys_at(location: KeyPath) -> list[str]:
    """The keys that the table at this place may have."""
    return list(reduce(type_in, location, ConfigFile).model_fields)
