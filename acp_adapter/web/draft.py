"""The config as it would be after a patch, judged without saving it."""

from acp_adapter.config.editing import merged
from acp_adapter.config.kimi import table_in
from acp_adapter.config.pool import is_derived
from acp_adapter.errors import Failure
from acp_adapter.jsontext import Json
from acp_adapter.pool.describe import model_list, pool_summary
from acp_adapter.providers.binding import Binding, Endpoint
from acp_adapter.settings.validate import ValidationReport
from acp_adapter.web.patches import SafePatch
from acp_adapter.web.redact import public


class DraftConfig:
    def __init__(self, data: Json, posted: Json) -> None:
        safe = SafePatch(posted, data)
        self._data = merged(data, safe.patch)
        review = ValidationReport(self._data)
        self._settings = review.settings
        self._needs_setup = review.sign_in is not None
        self._problems = safe.problems + ([] if self._needs_setup else review.problems)

    def preview(self) -> Json:
        settings, main = self._settings, self._settings.default_model
        describable = bool(main) and not self._problems
        return {
            "problems": self._problems,
            "warnings": settings.warnings,
            "needs_setup": self._needs_setup,
            "main_model": main,
            "text": model_list(settings, main) if describable else "",
            "summary": pool_summary(settings, main) if describable else "",
        }

    def models(self) -> list[Json]:
        """Every alias, and every usable `provider:model` that the config names."""
        shown, settings = table_in(public(self._data), "models"), self._settings
        names = dict.fromkeys([*settings.file.models, *(choice.value for choice in settings.models)])
        configs = {name: settings.registry.config(name) for name in names if not is_derived(name)}
        return [
            {"provider": config.provider, "model": config.model, **table_in(shown, name), "id": name}
            for name, config in configs.items()
        ]

    def endpoint(self, provider: str) -> Endpoint:
        self._require_sound(f"providers.{provider}")
        return self._settings.registry.provider(provider).endpoint()

    def binding(self, model: str) -> Binding:
        self._require_sound(f"models.{model}")
        self._require_sound(f"providers.{self._settings.registry.config(model).provider}")
        return self._settings.registry.model(model).bind(model, self._settings.effort(model, None), ())

    def _require_sound(self, key: str) -> None:
        """A faulty value is left out of the settings, and with no base_url the key would go to a default host."""
        for problem in self._problems:
            if f"{problem.key}.".startswith(f"{key}.") or key.startswith(f"{problem.key}."):
                raise Failure(str(problem))
