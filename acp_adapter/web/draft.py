"""Checks the config as it would be after a patch, without saving it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

from acp_adapter.config.pool import is_derived
from acp_adapter.config.problems import Problem, dotted, listing
from acp_adapter.config.schema import McpServerConfig
from acp_adapter.config.spelling.normalise import normalise
from acp_adapter.config.spelling.places import Uses, uses_of_names
from acp_adapter.config.spelling.view import view_of
from acp_adapter.config.tables import same_value, table_in
from acp_adapter.errors import Failure
from acp_adapter.jsontext import Json
from acp_adapter.pool.describe import model_list, pool_summary
from acp_adapter.providers.binding import Binding, Endpoint
from acp_adapter.settings.models import Model, ModelRegistry
from acp_adapter.settings.providers import origin
from acp_adapter.settings.settings import Settings
from acp_adapter.settings.validate import ValidationReport
from acp_adapter.web.credentials import intended_url
from acp_adapter.web.redact import public, public_url

_UNTESTED = ("price", "fallback", "display_name")


class DraftConfig:
    """A changed version of the `stored` config, as `data`, and what a session would make of it."""

    def __init__(self, stored: Json, data: Json, patch_problems: Sequence[Problem] = ()) -> None:
        self._stored, self.data, self._patch_problems = stored, data, patch_problems

    @cached_property
    def view(self) -> Json:
        return view_of(self.data)

    @cached_property
    def uses(self) -> Uses:
        return uses_of_names(self.view, self.settings.registry.split)

    @property
    def settings(self) -> Settings:
        return self._report.settings

    @cached_property
    def problems(self) -> list[Problem]:
        return self.problems_of_the_change + ([] if self._report.sign_in else self._report.problems)

    @cached_property
    def problems_of_the_change(self) -> list[Problem]:
        """What a session would accept, but the user can hardly have meant."""
        known = set(_own_fallbacks(self._before))
        own_fallbacks = [problem for problem in _own_fallbacks(self.settings) if problem not in known]
        return [*self._patch_problems, *self._providers_in_use(), *own_fallbacks]

    @property
    def can_start_session(self) -> bool:
        return bool(self.settings.default_model) and not self.problems

    @property
    def saved_mcp_servers(self) -> Mapping[str, McpServerConfig]:
        """Those that are the same in the file and the draft, so that a test runs none half-typed or turned off."""
        saved, wanted = self._before.file.mcp_servers, self.settings.file.mcp_servers
        return {name: server for name, server in saved.items() if wanted.get(name) == server}

    def preview(self) -> Json:
        settings, main = self.settings, self.settings.default_model
        return {
            "problems": self.problems,
            "warnings": settings.warnings,
            "needs_setup": self._report.sign_in is not None,
            "main_model": main,
            "text": model_list(settings, main) if self.can_start_session else "",
            "summary": pool_summary(settings, main) if self.can_start_session else "",
            "new_hosts": self._new_hosts(),
        }

    def models(self) -> list[Json]:
        """Every alias, and every usable `provider:model` that the config names."""
        shown, settings = table_in(public(self.data), "models"), self.settings
        names = dict.fromkeys([*settings.file.models, *(choice.value for choice in settings.models)])
        configs = {name: settings.registry.config(name) for name in names if not is_derived(name)}
        return [
            {"provider": config.provider, "model": config.model, **table_in(shown, name), "id": name}
            for name, config in configs.items()
        ]

    def tested_settings(self, section: str, name: str) -> object:
        """All that the outcome of a provider's or a model's test depends on."""
        table = table_in(self._normalised, section, name)
        own = sorted((key, value) for key, value in table.items() if key not in _UNTESTED)
        if section != "models":
            return own
        return own, self.tested_settings("providers", str(table.get("provider"))), self._normalised.get("thinking")

    def endpoint(self, provider: str) -> Endpoint:
        self._require_valid(f"providers.{provider}")
        return self.settings.registry.provider(provider).endpoint()

    def binding(self, model: str) -> Binding:
        self._require_valid(f"models.{model}")
        self._require_valid(f"providers.{self.settings.registry.config(model).provider}")
        return self.settings.registry.model(model).bind(model, self.settings.effort(model, None), ())

    @cached_property
    def _normalised(self) -> Json:
        return normalise(self.data)

    @cached_property
    def _report(self) -> ValidationReport:
        return ValidationReport(self.data)

    @cached_property
    def _before(self) -> Settings:
        return self.settings if same_value(self._stored, self.data) else ValidationReport(self._stored).settings

    def _require_valid(self, key: str) -> None:
        """A faulty value is left out of the settings, and with no base_url the key would go to a default host."""
        for problem in self.problems:
            if f"{problem.key}.".startswith(f"{key}.") or key.startswith(f"{problem.key}."):
                raise Failure(str(problem))

    def _new_hosts(self) -> dict[str, list[str]]:
        """The models whose requests would go to another host, by their new URL."""
        hosts: dict[str, list[str]] = {}
        for name, url in self._moved.items():
            hosts.setdefault(url, []).append(name)
        return hosts

    @cached_property
    def _moved(self) -> dict[str, str]:
        """The new URL of each model that changes host. One that was renamed too is known by its model id."""
        if self._before is self.settings:
            return {}
        old, new = _models(self._before), _models(self.settings)
        stored, draft = normalise(self._stored), self._normalised
        gone = {model.config.model: model for name, model in old.items() if name not in new}
        return {
            name: public_url(url)
            for name, model in new.items()
            if (was := old.get(name) or gone.get(model.config.model))
            and (url := model.provider.url)
            and origin(_written_url(draft, model)) == origin(url) != origin(_written_url(stored, was))
        }

    def _providers_in_use(self) -> Iterator[Problem]:
        """A preset of the same name stands in for a removed provider, but with its vendor's host and no key."""
        for provider in table_in(self._stored, "providers").keys() - table_in(self.data, "providers").keys():
            users = [name for name, model in _models(self.settings).items() if model.config.provider == provider]
            moved = [name for name in users if name in self._moved]
            keyless = sorted(set(users) - {model.name for model in self.settings.usable(users)})
            if names := moved or keyless:
                outcome = f"would go to {self._moved[moved[0]]}" if moved else "would have no key"
                message = f"is used by {listing(names)}, which {outcome}; move or remove those first"
                yield Problem(f"providers.{provider}", message)


def _models(settings: Settings) -> dict[str, Model]:
    """Each model that the config names."""
    members = (member.model for member in settings.pool.members.values())
    models = {}
    for name in dict.fromkeys(
        [settings.default_model, *settings.file.models, *members, *settings.allowed, *settings.named_models]
    ):
        with suppress(Failure):
            models[name] = settings.registry.model(name)
    return models


def _written_url(config: Json, model: Model) -> str:
    """A faulty or misspelt URL is left out of the settings, which then have a host that the user never chose."""
    is_alias = model.name in table_in(config, "models")
    place = ("models", model.name) if is_alias else ("providers", model.config.provider)
    return model.config.base_url or intended_url(config, *place)


def _own_fallbacks(settings: Settings) -> Iterator[Problem]:
    lists = [(dotted(member.place), member.model, member.fallback or ()) for member in settings.pool.members.values()]
    lists += [(f"models.{alias}", alias, tuple(model.fallback)) for alias, model in settings.file.models.items()]
    for table, owner, names in lists:
        for name in names:
            if name == owner or _is_pair_of(name, owner, settings.registry):
                yield Problem(f"{table}.fallback", f'"{name}" cannot be its own fallback; name another model')


def _is_pair_of(name: str, alias: str, registry: ModelRegistry) -> bool:
    """Whether `name` is the alias's own `provider:model`, with the same URL and key."""
    own, other = registry.find(alias), registry.find(name)
    return bool(own and other and (name, other.base_url, other.api_key) == (own.pair, own.base_url, own.api_key))
