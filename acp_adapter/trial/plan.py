"""Decides what a trial will run, before anything runs or is spent."""

import os
from collections.abc import Sequence
from pathlib import Path

import anyio
from msgspec import Struct
from msgspec.structs import replace

from acp_adapter.config.pool import PRIMARY
from acp_adapter.errors import Failure
from acp_adapter.pool.choose import ModelRequest, ModelSelection, check_allowed, choose
from acp_adapter.providers.binding import Binding
from acp_adapter.settings.discovery import Discovery
from acp_adapter.settings.settings import Settings
from acp_adapter.subagents.checks.definition import scripts_run_by
from acp_adapter.trial.commits import MOST_SOURCE_FILES, Commit, Roles, find_commits
from acp_adapter.trial.copy import open_store
from acp_adapter.workspace.git.repository import NoRepository, Repository

_CANDIDATES_PER_TASK = 5  # Many commits turn out unusable, and each costs two runs of the check to find out.


class TrialOptions(Struct, frozen=True):
    """What the user asked for."""

    verify: str
    commits: int
    models: Sequence[str]  # empty for the pool and the main model
    budget: float  # USD


class TrialPlan(Struct, frozen=True, kw_only=True):
    """The commits and the models that a trial will use."""

    options: TrialOptions
    settings: Settings
    repository: Repository
    cwd: Path
    roles: Roles
    candidates: list[Commit]  # newest first
    main: Binding
    models: list[ModelSelection]
    warnings: list[str]


async def make_plan(settings: Settings, cwd: Path, options: TrialOptions) -> TrialPlan:
    if not options.verify.strip():
        raise Failure("--verify is empty. Give the command that runs the tests.")
    try:
        repository = await Repository.open(cwd)
    except NoRepository as error:
        raise Failure(f"A trial needs a project's git history. {error}") from None
    async with anyio.create_task_group() as tasks:
        warnings = await Discovery(tasks).before_prompt(settings, settings.default_model)
    main = settings.bind(settings.default_model)
    models, left_out = _models(settings, options.models, main)
    roles = Roles({os.path.relpath(script, repository.top) for script in scripts_run_by(options.verify, cwd)})
    candidates = await _candidates(repository, roles, options.commits * _CANDIDATES_PER_TASK, cwd)
    return TrialPlan(
        options=options,
        settings=settings,
        repository=repository,
        cwd=cwd,
        roles=roles,
        candidates=candidates,
        main=main,
        models=models,
        warnings=[*warnings, *left_out],
    )


async def _candidates(repository: Repository, roles: Roles, most: int, cwd: Path) -> list[Commit]:
    """In one package of a larger repository, the check says nothing of the commits to other packages."""
    folders = dict.fromkeys([cwd, repository.top]) if repository.head else ()
    async with open_store(repository) as store:
        for folder in folders:
            if candidates := await find_commits(repository, store, roles, most, folder):
                return candidates
    is_shallow = (repository.common_dir / "shallow").exists()
    advice = "Run `git fetch --unshallow`." if is_shallow else "Tests are known by names such as tests/ and *_test.go."
    raise Failure(
        f"No recent commit changed both tests and 1 to {MOST_SOURCE_FILES} source files, so there is no task to give. "
        + advice
    )


def _models(settings: Settings, names: Sequence[str], main: Binding) -> tuple[list[ModelSelection], list[str]]:
    """Those that can take part, and why any other cannot. One that the user named is never left out quietly."""
    models: dict[tuple[str, str], ModelSelection] = {}
    left_out = []
    for name in dict.fromkeys(names or [*settings.offered, PRIMARY]):
        try:
            selection = _select(settings, name, main)
        except Failure as failure:
            if names:
                raise Failure(f"--models: {failure}") from None
            left_out.append(f"Left out: {failure}")
        else:
            models.setdefault(selection.identity, selection)
    if not models:
        raise Failure(" ".join(["No model can take part.", *left_out]))
    return list(models.values()), left_out


def _select(settings: Settings, name: str, main: Binding) -> ModelSelection:
    """A model that is not in the pool may be named too, to learn whether it should be."""
    if name in settings.offered:
        target = choose(settings, ModelRequest(name), main).target
    else:
        target = main if name == PRIMARY else settings.bind(name)
        check_allowed(settings, target, main)
    if not isinstance(target, Binding):
        raise Failure(f"{name} is another program, which cannot be kept to the budget or away from the history.")
    if target.price is None:
        raise Failure(f"{target.name} has no known price, so the budget could not be kept. Give it one in the config.")
    return ModelSelection(name, replace(target, fallback=()))  # A fallback's result would say nothing of this model.
