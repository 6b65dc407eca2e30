"""Gives each model one name in reports, though it may have been used by an alias and as `provider:model`."""

from acp_adapter.settings.settings import Settings


class ModelNames:
    def __init__(self, settings: Settings | None) -> None:
        """With no settings, as when the config is broken, every name stays as it was stored."""
        self._pairs = (
            {alias: settings.registry.config(alias).pair for alias in settings.file.models} if settings else {}
        )
        self._aliases: dict[str, list[str]] = {}
        for alias, pair in self._pairs.items():
            self._aliases.setdefault(pair, []).append(alias)

    def of(self, name: str, effort: str = "") -> str:
        """`name` is an alias, `provider:model` or another agent's name."""
        shown = " / ".join(self._aliases.get(self._pairs.get(name, name), [name]))
        return f"{shown} ({effort})" if effort else shown
