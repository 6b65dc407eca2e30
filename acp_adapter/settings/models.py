"""Resolves an alias or `provider:model` to a model, and binds it for use."""

import re
from collections.abc import Mapping
from functools import cached_property
from itertools import islice
from typing import Generic, Literal, TypeVar

from msgspec import Struct

from acp_adapter.config.pool import tuning_of
from acp_adapter.config.problems import listing
from acp_adapter.config.schema import ConfigFile, ModelConfig, PriceConfig
from acp_adapter.errors import Failure, did_you_mean
from acp_adapter.jsontext import Json
from acp_adapter.providers import catalog
from acp_adapter.providers.binding import DEFAULT_OUTPUT, Binding, Price
from acp_adapter.providers.catalog import Facts
from acp_adapter.providers.families import BASIC, COMMON, OFF, Traits, fit, in_order
from acp_adapter.providers.key_command import KeyCommand
from acp_adapter.providers.presets import PRESETS, traits
from acp_adapter.settings.facts import FactCache
from acp_adapter.settings.providers import Provider

T = TypeVar("T")

DEFAULT_WINDOW = 128_000
_MOST_COMPARED = 500


class Unresolved(Failure):
    """A name that is no known model or provider."""


class Fact(Struct, Generic[T], frozen=True):
    """A value, and where it came from."""

    value: T
    source: Literal["config", "provider", "catalog", "name", "assumed"]


class Model(Struct, frozen=True):
    """A configured model. Each fact comes from the config, else its provider's listing, the catalog or its name."""

    name: str
    config: ModelConfig
    provider: Provider
    traits: Traits
    cache: FactCache

    @property
    def listed(self) -> Facts:
        return self.cache.listed(self.provider, self.config.model) if self.needs_listing else Facts()

    @property
    def needs_listing(self) -> bool:
        listing = self.provider.preset.listing if self.provider.preset else "facts"
        lacks = not self.config.max_context_size or (listing == "prices" and not self.config.price)
        return (lacks or self.provider.is_ollama) and listing != "names"

    @property
    def needs_catalog(self) -> bool:
        """Whether binding this model would have to load the catalog."""
        provider = self.provider
        if (self.config.price and self.config.max_context_size) or not catalog.may_know(provider.preset, provider.url):
            return False
        return not self.cache.has_catalog_entry(provider, self.config.model)

    @property
    def window(self) -> Fact[int]:
        if stated := self.config.max_context_size:
            # Ollama drops what does not fit its own window in silence, whatever the config says.
            real = self.listed.window if self.provider.is_ollama and not self.listed.window_is_guess else None
            return Fact(real, "provider") if real and real < stated else Fact(stated, "config")
        if window := self.listed.window:
            return Fact(window, "assumed" if self.listed.window_is_guess else "provider")
        return Fact(window, "catalog") if (window := self._in_catalog.window) else Fact(DEFAULT_WINDOW, "assumed")

    @property
    def input_limit(self) -> Fact[int] | None:
        """The most that a request may hold, where that is less than the window."""
        window = self.window.value
        if self.config.max_input_size:
            return Fact(min(window, self.config.max_input_size), "config")
        # OpenAI keeps part of the window for the answer, which neither its listing nor the catalog says.
        if window >= 400_000 and re.search(r"\bgpt-[5-9]", self.config.model):
            return Fact(window - 128_000, "name")
        return None

    @property
    def price(self) -> Fact[Price] | None:
        if self.config.price:
            return Fact(_price(self.config.price), "config")
        # Other servers list prices in other units and currencies.
        if self.provider.lists_prices and (price := self.listed.price):
            return Fact(price, "provider")
        return Fact(price, "catalog") if (price := self._in_catalog.price) else None

    @property
    def sees_images(self) -> Fact[bool]:
        if "image_in" in (self.config.capabilities or ()):
            return Fact(True, "config")
        if (sees := self.listed.sees_images) is not None:
            return Fact(sees, "provider")
        return Fact(True, "name") if self.traits.sees_images else Fact(False, "assumed")

    @property
    def efforts(self) -> Fact[tuple[str, ...]]:
        declared, known, tags = self.config.support_efforts, self._known_efforts, self.config.capabilities or ()
        if not declared and "thinking" not in tags and "always_thinking" not in tags:
            return known if declared is None else Fact((), "config")
        can_stop = "always_thinking" not in tags and (OFF in known.value or not known.value)
        levels = declared or [level for level in known.value or BASIC if level != OFF]
        return Fact(in_order([*levels, OFF] if can_stop else levels), "config")

    def effort(self, wanted: str | None) -> str | None:
        default = self.config.default_effort or self.listed.default_effort or self.traits.default_effort
        return fit(wanted, self.efforts.value, default)

    def bind(self, binding_id: str, wanted: str | None, fallback: tuple[Binding, ...] = ()) -> Binding:
        window, price = (self.input_limit or self.window).value, self.price
        return Binding(
            id=binding_id,
            name=self.name,
            endpoint=self.provider.endpoint(),
            model=self.config.model,
            effort=self.effort(wanted),
            window=window,
            max_output=self.config.max_output_size or self._max_output(window),
            listed_output=self.listed.max_output,
            sees_images=self.sees_images.value,
            price=price.value if price else None,
            quirks=self.traits.quirks,
            fallback=fallback,
        )

    def _max_output(self, window: int) -> int | None:
        """A listed maximum only lowers what we would ask for, since some servers charge for the whole limit."""
        usual, most = self.traits.max_output, self.listed.max_output
        return most if most and most < (usual or min(DEFAULT_OUTPUT, window // 6)) else usual

    @property
    def _known_efforts(self) -> Fact[tuple[str, ...]]:
        listed, by_name = self.listed, self.traits.efforts
        if listed.efforts or (listed.thinks and not by_name):
            return Fact(listed.efforts or (COMMON if listed.default_effort == OFF else BASIC), "provider")
        return Fact(by_name, "name" if by_name else "assumed")

    @property
    def _in_catalog(self) -> Facts:
        known = catalog.may_know(self.provider.preset, self.provider.url)
        return self.cache.in_catalog(self.provider, self.config.model) if known else Facts()


class ModelRegistry:
    """Looks up the models and providers of one config by name."""

    def __init__(self, file: ConfigFile, key_commands: Mapping[str, KeyCommand]) -> None:
        self._file, self._key_commands = file, key_commands
        self.facts = FactCache()
        self._providers: dict[str, Provider] = {}

    def model(self, name: str, patch: Json | None = None) -> Model:
        """Raises Unresolved, or UnusableProvider."""
        config = self.config(name)
        if changes := tuning_of(config.overrides) | (patch or {}):
            config = config.model_copy(update=changes)
        provider = self.provider(config.provider).serving(config)
        return Model(name, config, provider, traits(provider.preset, provider.type, config.model), self.facts)

    def find(self, name: str) -> ModelConfig | None:
        if name in self._file.models:
            return self._file.models[name]
        if name in self._file.agents or not (pair := self.split(name)) or not self.has_provider(pair[0]):
            return None
        # What an alias says of this very model holds here too, but only the alias falls back.
        if alias := self._aliases.get(pair):
            return alias.model_copy(update={"fallback": [], "display_name": None})
        return ModelConfig.model_construct(provider=pair[0], model=pair[1])

    def config(self, name: str) -> ModelConfig:
        """Raises Unresolved, with the valid names."""
        if found := self.find(name):
            return found
        if name in self._file.agents:
            raise Unresolved(f'"{name}" is another agent, which can only be a member of the pool')
        if pair := self.split(name):
            self.check_provider(pair[0])
        aliases = self._file.models
        known = f" ({listing(aliases)})" if aliases else ""
        suggestion = did_you_mean(name, islice(aliases, _MOST_COMPARED))
        raise Unresolved(f'"{name}" is not a model alias{known} or provider:model{suggestion}')

    def split(self, name: str) -> tuple[str, str] | None:
        """At the first colon, unless a provider's id holds that colon."""
        provider, _, model = name.partition(":")
        if not self.has_provider(provider):
            provider = next((known for known in self._file.providers if name.startswith(f"{known}:")), provider)
            model = name[len(provider) + 1 :]
        return (provider, model) if all(part and part == part.strip() for part in (provider, model)) else None

    def provider(self, name: str) -> Provider:
        if name not in self._providers:
            self.check_provider(name)
            config = self._file.providers.get(name)
            command = self._key_commands.get(config.api_key_command) if config else None
            self._providers[name] = Provider(name, config, command)
        return self._providers[name]

    def has_provider(self, name: str) -> bool:
        return name in self._file.providers or name in PRESETS

    def check_provider(self, name: str) -> None:
        if not self.has_provider(name):
            known = dict.fromkeys([*self._file.providers, *PRESETS])
            raise Unresolved(f'"{name}" is not a provider ({listing(known)}){did_you_mean(name, known)}')

    @cached_property
    def _aliases(self) -> dict[tuple[str, str], ModelConfig]:
        return {(config.provider, config.model): config for config in reversed(self._file.models.values())}


def _price(price: PriceConfig) -> Price:
    cached, written = (price.input if rate is None else rate for rate in (price.cached_input, price.cache_write))
    return Price(price.input, price.output, cached, written)
