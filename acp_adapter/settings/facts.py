"""Keeps what the providers' listings and the catalog say about models in the home, so that a start need not ask."""

import time
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from msgspec import MsgspecError, Struct, json

from acp_adapter.atomic import write_atomically
from acp_adapter.config.home import ensure_home, home
from acp_adapter.errors import Failure
from acp_adapter.providers import catalog
from acp_adapter.providers.catalog import Facts
from acp_adapter.settings.providers import Provider


class _CacheFile(Struct):
    day: str = ""
    models: dict[str, Facts] = {}


class FactCache:
    """The facts about models that are saved in the home.

    Its files may be missing, damaged or read-only: each costs only time. Nothing here uses the network.
    """

    def __init__(self) -> None:
        self._files: dict[str, _CacheFile] = {}
        self._catalog_is_unsaved = False

    def listed(self, provider: Provider, model: str) -> Facts:
        """What the provider last said of the model, however long ago."""
        return self._file(provider.url).models.get(model) or Facts()

    def was_listed_today(self, provider: Provider) -> bool:
        return self._file(provider.url).day == _today()

    def save_listing(self, provider: Provider, models: dict[str, Facts], *, whole: bool = True) -> None:
        file = self._file(provider.url)
        file.day, file.models = _today(), models if whole else file.models | models
        self._save(provider.url)

    def in_catalog(self, provider: Provider, model: str) -> Facts:
        """Blocks while the catalog loads, unless `has_catalog_entry`."""
        models, key = self._catalog_file().models, _catalog_key(provider, model)
        if key not in models:
            models[key] = catalog.lookup(provider.preset, model, provider.url)
            self._catalog_is_unsaved = True
        return models[key]

    def has_catalog_entry(self, provider: Provider, model: str) -> bool:
        return _catalog_key(provider, model) in self._catalog_file().models

    def save_catalog(self) -> None:
        if self._catalog_is_unsaved:
            self._catalog_is_unsaved = False
            self._save(catalog.edition())

    def _catalog_file(self) -> _CacheFile:
        file = self._file(catalog.edition())
        if file.day != _today():  # The catalog has prices that start on a date.
            file.day = _today()
            file.models = {key: facts for key, facts in file.models.items() if facts.holds_for_edition}
        return file

    def _file(self, source: str) -> _CacheFile:
        if source not in self._files:
            try:
                self._files[source] = json.decode(_path(source).read_bytes(), type=_CacheFile)
            except (OSError, MsgspecError, Failure):
                self._files[source] = _CacheFile()
        return self._files[source]

    def _save(self, source: str) -> None:
        with suppress(OSError, Failure):
            ensure_home()
            _path(source).parent.mkdir(exist_ok=True)
            write_atomically(_path(source), json.encode(self._file(source)))


def _today() -> str:
    return time.strftime("%F", time.gmtime())


def _path(source: str) -> Path:
    return home() / "cache" / f"{_digest(source)}.json"


def _catalog_key(provider: Provider, model: str) -> str:
    return f"{provider.preset.id if provider.preset else _digest(provider.url)}:{model}"


def _digest(url: str) -> str:
    """A URL may hold a password, so it is never written down."""
    return sha256(url.encode()).hexdigest()[:16]
