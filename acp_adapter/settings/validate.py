"""Validates a config: gives its settings, or every problem with it."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from acp_adapter.config.parsed import ParsedConfig
from acp_adapter.config.problems import AuthRequired, ConfigInvalid, Problem, listing
from acp_adapter.config.schema import ConfigFile
from acp_adapter.jsontext import Json
from acp_adapter.keys import redact
from acp_adapter.providers.key_command import KeyCommand
from acp_adapter.providers.presets import PRESETS
from acp_adapter.settings.model_checks import ModelChecks
from acp_adapter.settings.name_checks import check_names
from acp_adapter.settings.providers import SHELL_HINT, UnusableProvider
from acp_adapter.settings.settings import Settings
from acp_adapter.text import escape_controls

_OR_SETUP = "or run `acp-adapter setup`."
_MOST_FINDINGS = 100  # each may search every name for a suggestion


class ValidationReport:
    """The settings as far as they are valid, and their problems.

    `faults` are the problems other than missing keys. `sign_in` is set if only the main model or its key is missing.
    """

    def __init__(self, data: Json, key_commands: dict[str, KeyCommand] | None = None) -> None:
        parsed = ParsedConfig(data)
        settings = Settings(parsed.file, {} if key_commands is None else key_commands)
        if not _means_to_name_a_model(parsed):
            settings = _with_default_model(settings)
        self.settings = settings
        checks = ModelChecks(settings)
        findings = islice(chain(check_names(settings), checks.findings()), _MOST_FINDINGS)
        self.faults = self._redacted(
            [*parsed.problems, *(found.problem for found in findings if not parsed.explains(found))]
        )
        self.keyless = {provider: found for provider, found in checks.keyless.items() if not parsed.explains(found)}
        self.problems = self.faults + self._redacted([found.problem for found in self.keyless.values()])
        # Signing in comes before a missing pool key, and after any other fault.
        self.sign_in = None if self.faults else self._sign_in(parsed)
        warnings = dict.fromkeys([*_warnings_of(parsed), *checks.warnings])
        settings.warnings = tuple(escape_controls(self._redact(text)) for text in warnings)

    def usable(self, path: Path) -> Settings:
        if self.sign_in:
            raise AuthRequired(self.sign_in)
        if self.problems:
            raise ConfigInvalid(path, self.problems)
        return self.settings

    def _sign_in(self, parsed: ParsedConfig) -> str | None:
        for found in self.problems:
            if found.key == "default_model":
                return escape_controls(f"The main model {found.message} Run `acp-adapter setup` to save the key.")
        if self.settings.default_model:
            return None
        file = self.settings.file
        if names := list(file.models) or [f"{provider}:MODEL" for provider in file.providers]:
            return escape_controls(f"No main model is configured. Set default_model ({listing(names)}), {_OR_SETUP}")
        if _means_to_name_a_model(parsed):
            return f"No main model is configured. Set default_model above the config's first table, {_OR_SETUP}"
        variables = ", ".join(preset.key_variables[0] for preset in PRESETS.values() if preset.key_variables)
        return f"No model is configured. Run `acp-adapter setup`.\n\nOr set one of {variables}. {SHELL_HINT}"

    def _redacted(self, problems: list[Problem]) -> list[Problem]:
        return [Problem(self._redact(found.key), self._redact(found.message)) for found in dict.fromkeys(problems)]

    def _redact(self, text: str) -> str:
        return redact(text, self.settings.secrets, "[key]")


def _warnings_of(parsed: ParsedConfig) -> Iterator[str]:
    if parsed.ignored:
        yield f"These config keys are not used: {listing(parsed.ignored)}."
    if unset := dict.fromkeys(parsed.unset_variables):
        yield f"The config uses variables that are not set: {listing(unset)}. {SHELL_HINT}"


def _means_to_name_a_model(parsed: ParsedConfig) -> bool:
    """After a misspelt or misplaced default_model, the work must not go to whichever vendor's key is in the shell."""
    return bool(parsed.file.default_model or parsed.file.models) or any(
        "default_model" in key for key in parsed.ignored
    )


def _with_default_model(settings: Settings) -> Settings:
    """The first preset that has its key supplies a main model and a cheap one. With [providers], only those count."""
    file = settings.file
    for preset in (preset for preset in PRESETS.values() if preset.id in (file.providers or PRESETS)):
        with suppress(UnusableProvider):
            endpoint = settings.registry.provider(preset.id).endpoint()
            if preset.main_model and (endpoint.api_key or endpoint.key_command):
                cheap = None if settings.pool.members or settings.allowed else preset.cheap_model
                file = _starting_on(file, f"{preset.id}:{preset.main_model}", cheap and f"{preset.id}:{cheap}")
                return Settings(file, settings.key_commands)
    return settings


def _starting_on(file: ConfigFile, main: str, cheap: str | None) -> ConfigFile:
    subagent = file.subagent
    if cheap:
        route = subagent.route if "route" in subagent.model_fields_set else "learned"
        subagent = subagent.model_copy(update={"default_model": cheap, "route": route})
    return file.model_copy(update={"default_model": main, "subagent": subagent})
