"""Reads the config's commands and paths as people write them: with variables, and in other agents' spellings.

`workspace/programs.py` does the rest at the launch, since a whole command line can be told from a path only there.
"""

import os
import re
from typing import Any

from acp_adapter.config.kimi import table_in
from acp_adapter.jsontext import Json

# Only names in capitals count, so that a password or a script with a dollar sign stays as it is.
_VARIABLE = re.compile(
    r"\$(?:(?P<bare>[A-Z_][A-Z0-9_]*)\b|\{(?:env:)?(?P<braced>[A-Z_][A-Z0-9_]*)(?::-(?P<default>[^{}]*))?\})"
)
_HOME_IN_RULE = re.compile(r"^(\s*(?:Read|Write|Edit|Grep|Glob)\()\$(?:HOME|\{HOME\})(?=/)")
_SHELL_OPTION = re.compile(r"-[eil]*c")
_TRANSPORTS = {"stdio": None, "streamable-http": "http", "streamable_http": "http"}


class CommandReader:
    """Gives a config in our spelling, with its variables expanded. A value of the wrong type is left to the schema."""

    def __init__(self) -> None:
        self.unset: list[str] = []  # The config names these variables, and they are left as written.

    def read(self, written: Json) -> Json:
        data = dict(written)
        if servers := table_in(data, "mcp_servers"):
            data["mcp_servers"] = {
                name: self._server(table) if isinstance(table, dict) else table
                for name, table in servers.items()
                if not _is_off(table)
            }
        if agents := table_in(data, "agents"):
            data["agents"] = {
                name: self._agent(table) if isinstance(table, dict) else table for name, table in agents.items()
            }
        if isinstance(folders := table_in(data, "sandbox").get("writable"), list):
            data["sandbox"] = data["sandbox"] | {"writable": list(map(self._path, folders))}
        if rules := table_in(data, "permission").get("rules"):
            data["permission"] = data["permission"] | {"rules": list(map(_rule, rules))}
        return data

    def _server(self, written: Json) -> Json:
        table = {key: value for key, value in written.items() if key not in ("enabled", "disabled")}
        kind = table.pop("transport", None) or table.pop("type", None)
        if transport := _TRANSPORTS.get(str(kind), kind):
            table["transport"] = transport
        if "http_headers" in table and "headers" not in table:
            table["headers"] = table.pop("http_headers")
        if variable := table.pop("bearer_token_env_var", None):
            table["headers"] = {"Authorization": f"Bearer ${{{variable}}}"} | table_in(table, "headers")
        if words := self._words(table):
            table["command"], *table["args"] = words
        table |= {key: self._path(table[key]) for key in ("url", "cwd") if key in table}
        return self._with_tables_expanded(table)

    def _agent(self, written: Json) -> Json:
        table = dict(written)
        if words := self._words(table):
            table["command"] = words
            table.pop("args", None)
        return self._with_tables_expanded(table)

    def _words(self, table: Json) -> list[Any]:
        """The program and its arguments. What a shell will read is not expanded, since a value could become code."""
        command, arguments = table.get("command"), table.get("args", [])
        if not (command and isinstance(command, str | list) and isinstance(arguments, list)):
            return []
        program, *arguments = [command, *arguments] if isinstance(command, str) else command + arguments
        is_line = len(str(program).split()) > 1 and not os.path.isfile(os.path.expandvars(str(program)))
        words = [program if is_line else self._text(program)]
        for argument in arguments:
            # A program such as mcp-remote expands the variables of its own `env` itself.
            names_own = any(found["braced"] in table_in(table, "env") for found in _VARIABLE.finditer(str(argument)))
            words.append(argument if names_own or _SHELL_OPTION.fullmatch(str(words[-1])) else self._text(argument))
        return words

    def _with_tables_expanded(self, table: Json) -> Json:
        for key in ("env", "headers"):
            if values := table_in(table, key):
                table[key] = {name: self._path(value) for name, value in values.items()}
        return table

    def _path(self, value: Any) -> Any:
        value = self._text(value)
        return os.path.expanduser(value) if isinstance(value, str) and value.startswith("~/") else value

    def _text(self, value: Any) -> Any:
        if isinstance(value, int):  # such as a port, or `DEBUG = true`
            return str(value).lower()
        return _VARIABLE.sub(self._value_of, value) if isinstance(value, str) else value

    def _value_of(self, found: re.Match[str]) -> str:
        value = os.environ.get(found["bare"] or found["braced"])
        if found["default"] is not None:
            return value or found["default"]
        if value is None and (found["braced"] or found.string.removeprefix("Bearer ") == found[0]):
            self.unset.append(found["bare"] or found["braced"])
        return found[0] if value is None else value


def _is_off(server: object) -> bool:
    return isinstance(server, dict) and (server.get("enabled") is False or server.get("disabled") is True)


def _rule(rule: Any) -> Any:
    if isinstance(rule, dict) and isinstance(pattern := rule.get("pattern"), str):
        return rule | {"pattern": _HOME_IN_RULE.sub(r"\1~", pattern)}
    return rule
