"""`acp-adapter check`: validates the config, and shows the pool and the project's files as a session gets them."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import anyio

from acp_adapter.config.problems import ConfigInvalid, Problem
from acp_adapter.errors import Failure
from acp_adapter.pool.describe import pool_summary
from acp_adapter.pool.route import lacks_prices
from acp_adapter.project.foreign import report_settings
from acp_adapter.project.loader import Project
from acp_adapter.providers.binding import Binding
from acp_adapter.sessions.options import config_warnings
from acp_adapter.settings.discovery import Discovery
from acp_adapter.settings.models import Model
from acp_adapter.settings.settings import Settings
from acp_adapter.settings.source import ConfigSource
from acp_adapter.settings.validate import ValidationReport
from acp_adapter.terminal.output import print_err, print_out
from acp_adapter.text import escape_controls
from acp_adapter.workspace.sandbox.engine import Engine

_NO_PRICES = (
    "The learned route has nothing to compare, so a checked task takes the default and then the main model. It needs a "
    "price above zero for the main model, and a price for another: models.ALIAS.price in the config."
)


def main(source: ConfigSource, live: bool) -> int:
    try:
        report = ValidationReport(data := source.data(required=True))
    except ConfigInvalid as invalid:
        return report_problems(source, invalid.problems)
    learned: list[str] = []
    # A listing may hold the price that a budget needs. After any other fault, a key could go to the wrong host.
    if live and all(fault.key.startswith("budget.") for fault in report.faults):
        learned = anyio.run(_discover, report.settings)
        report = ValidationReport(data, report.settings.key_commands)
    settings = report.settings
    for warning in config_warnings(settings) + learned:
        print_err(f"Warning: {warning}")
    if report.sign_in:
        pool_keys = (str(problem) for problem in report.problems if problem.key != "default_model")
        print_err("\n".join([report.sign_in, *pool_keys]))
        return 1
    if report.problems:
        return report_problems(source, report.problems)
    show(source, settings)
    print_out("\nWhat is known of each model, and from where:")
    for model in settings.usable(settings.named_models):
        print_out(escape_controls(f"- {model.name}: {_facts(model)}"))
    sandbox = Engine()
    problem = sandbox.problem
    print_out("\nSandbox: " + escape_controls(f"none, so commands ask. {problem}" if problem else sandbox.program))
    _show_project(source, settings)
    return _try_models(source, settings) if live else 0


def report_problems(source: ConfigSource, problems: Iterable[Problem]) -> int:
    lines = (f"- {problem}" for problem in problems)
    print_err("\n".join([f"CONFIG_INVALID: {escape_controls(str(source.path))}", *lines]))
    return 1


def show(source: ConfigSource, settings: Settings) -> None:
    origin = source.path if source.path.exists() else "none; using a key from the environment"
    print_out(f"Config: {origin}\nMain model: {settings.default_model}\n")
    print_out(pool_summary(settings, settings.default_model))
    if lacks_prices(settings, settings.bind(settings.default_model)):
        print_out(f"\n{_NO_PRICES}")


def _show_project(source: ConfigSource, settings: Settings) -> None:
    project = Project(Path.cwd(), source.path, lambda: settings, settings.file.mcp_servers)
    report_settings(files := project.files)
    lines = [*files.report.loaded_lines(), *files.report.problems.lines()]
    lines += project.model_problems(settings, settings.bind(settings.default_model)).lines()
    print_out(f"\nLoaded for {escape_controls(str(files.folders[-1]))}:")
    print_out("\n".join(lines) or "- No instructions, skills, commands or profiles")


def _facts(model: Model) -> str:
    window, limit, price, sees, efforts = model.window, model.input_limit, model.price, model.sees_images, model.efforts
    facts = [
        f"window {window.value:,} ({window.source})",
        f"input up to {limit.value:,} ({limit.source})" if limit else "",
        f"${price.value.input:g} in, ${price.value.output:g} out ({price.source})" if price else "price unknown",
        f"{'sees' if sees.value else 'no'} images ({sees.source})",
        f"thinking {', '.join(efforts.value) or 'none'} ({efforts.source})",
    ]
    return "; ".join(filter(None, facts))


async def _discover(settings: Settings) -> list[str]:
    warnings: list[str] = []
    async with anyio.create_task_group() as tasks:
        discovery = Discovery(tasks)
        await discovery.start(settings, settings.default_model, again=True)
        warnings += await discovery.before_prompt(settings, settings.default_model)
    return warnings


def _try_models(source: ConfigSource, settings: Settings) -> int:
    from acp_adapter.gateway.probe import probe
    from acp_adapter.sessions.main_agent import session_tools

    def warn(text: str) -> None:
        print_err(escape_controls(f"Warning: {text}"))

    print_out()
    tools = anyio.run(session_tools, settings, source.path, settings.file.mcp_servers, warn)
    outcomes = anyio.run(probe, _each_model(settings), tools)
    for outcome in outcomes:
        passed = f"ok      {outcome.name} ({outcome.seconds:.1f} s) {outcome.detail}".rstrip()
        print_out(escape_controls(passed if outcome.ok else f"FAILED  {outcome.name}: {outcome.detail}"))
    return 0 if all(outcome.ok for outcome in outcomes) else 1


def _each_model(settings: Settings) -> list[Binding]:
    """One binding for each model, however many names it has, at the thinking level that a session would use."""
    bindings: dict[tuple[str, ...], Binding] = {}
    for name in settings.named_models:
        with suppress(Failure):  # if it were in use, it would have been reported
            binding = settings.bind(name)
            endpoint = binding.endpoint
            bindings.setdefault((endpoint.provider, endpoint.base_url, endpoint.api_key, binding.model), binding)
    return list(bindings.values())
