"""`acp-adapter check`: is the config sound, and what will the main agent read?"""

import sys
from collections.abc import Iterable
from contextlib import suppress

import anyio

from acp_adapter.config.problems import ConfigInvalid, Problem, printable
from acp_adapter.errors import Failure
from acp_adapter.pool.describe import pool_summary
from acp_adapter.providers.binding import Binding
from acp_adapter.providers.effort import OFF
from acp_adapter.sessions.parts import config_warnings
from acp_adapter.settings.settings import Settings
from acp_adapter.settings.source import ConfigSource
from acp_adapter.settings.validate import ValidationReport


def main(source: ConfigSource, live: bool) -> int:
    try:
        review = ValidationReport(source.data(required=True))
    except ConfigInvalid as invalid:
        return report_problems(source, invalid.problems)
    settings = review.settings
    for warning in config_warnings(settings):
        print(f"Warning: {warning}", file=sys.stderr)
    if review.sign_in:
        pool_keys = (problem for problem in review.problems if problem.key != "default_model")
        print(review.sign_in, *pool_keys, sep="\n", file=sys.stderr)
        return 1
    if review.problems:
        return report_problems(source, review.problems)
    show(source, settings)
    return _try_models(settings) if live else 0


def report_problems(source: ConfigSource, problems: Iterable[Problem]) -> int:
    lines = (f"- {problem}" for problem in problems)
    print(f"CONFIG_INVALID: {printable(str(source.path))}", *lines, sep="\n", file=sys.stderr)
    return 1


def show(source: ConfigSource, settings: Settings) -> None:
    origin = source.path if source.path.exists() else "none; using a key from the environment"
    text = f"Config: {origin}\nMain model: {settings.default_model}\n\n{pool_summary(settings, settings.default_model)}"
    print(*map(printable, text.split("\n")), sep="\n")


def _try_models(settings: Settings) -> int:
    from acp_adapter.gateway.probe import probe

    print(flush=True)
    outcomes = anyio.run(probe, _each_model(settings))
    for outcome in outcomes:
        verdict = f"ok      {outcome.name} ({outcome.seconds:.1f} s)"
        print(printable(verdict if outcome.ok else f"FAILED  {outcome.name}: {outcome.detail}"))
    return 0 if all(outcome.ok for outcome in outcomes) else 1


def _each_model(settings: Settings) -> list[Binding]:
    """Once each, however many names it has, and with the least thinking."""
    bindings: dict[tuple[str, ...], Binding] = {}
    for name in settings.named_models:
        with suppress(Failure):  # if it were in use, it would have been reported
            binding = settings.bind(name, OFF)
            endpoint = binding.endpoint
            bindings.setdefault((endpoint.provider, endpoint.base_url, endpoint.api_key, binding.model), binding)
    return list(bindings.values())
