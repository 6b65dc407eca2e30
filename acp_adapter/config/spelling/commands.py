"""Reads the config's commands and paths as people write them: with variables, and in other agents' spellings.

`workspace/processes.py` does the rest at the launch, since a whole command line can be told from a path only there.
"""

import os
import re
from typing import Any

from acp_adapter.config.tables import matches, table_in
from acp_adapter.jsontext import Json
from acp_adapter.patterns import lazy_pattern

# Only names in capitals count, so that a password or a script with a dollar sign stays as it is.
_VARIABLE = lazy_pattern(
    r"\$(?:(?P<bare>[A-Z_][A-Z0-9_]*)\b|\{(?:env:)?(?P<braced>[A-Z_][A-Z0-9_]*)(?::-(?P<default>[^{}]*))?\})"
)
_HOME_IN_RULE = lazy_pattern(r"^(\s*(?:Read|Write|Edit|Grep|Glob)\()\$(?:HOME|\{HOME\})(?=/)")
_SHELL_OPTION = lazy_pattern(r"-[eil]*c")
_TRANSPORTS = {"stdio": None, "streamable-http": "http", "streamable_http": "http"}


class CommandReader:
    """Gives commands our shape, and expands their variables. A value of the wrong type is left to the schema."""

    def __init__(self) -> None:
        self.unset: list[str] = []  # The config names these variables, and they are left as written.

    def read(self, data: Json) -> None:
        """Changes a normalised config in place."""
        servers = table_in(data, "mcp_servers")
        for name in list(servers):
            server = table_in(servers, name)
            enabled, disabled = server.pop("enabled", True), server.pop("disabled", False)
            if enabled is False or disabled is True:
                del servers[name]
            else:
                self._read_server(server)
        for _, agent in matches(data, "agents.*", kind=dict):
            if words := self._words(agent):
                agent["command"] = words
                agent.pop("args", None)
            self._expand_tables(agent)
        for _, folders in matches(data, "sandbox.writable", kind=list):
            folders[:] = map(self._path, folders)
        for _, rule in matches(data, "permission.rules.*", kind=dict):
            if isinstance(rule.get("pattern"), str):
                rule["pattern"] = _HOME_IN_RULE.sub(r"\1~", rule["pattern"])

    def _read_server(self, server: Json) -> None:
        kind = server.pop("transport", None)
        if transport := _TRANSPORTS.get(str(kind), kind):
            server["transport"] = transport
        if variable := server.pop("bearer_token_env_var", None):
            server["headers"] = {"Authorization": f"Bearer ${{{variable}}}"} | table_in(server, "headers")
        if words := self._words(server):
            server["command"], *server["args"] = words
        server |= {key: self._path(server[key]) for key in ("url", "cwd") if key in server}
        self._expand_tables(server)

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

    def _expand_tables(self, table: Json) -> None:
        for _, values in matches(table, "env", "headers", kind=dict):
            values |= {name: self._path(value) for name, value in values.items()}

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
