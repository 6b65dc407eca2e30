"""Resolves an alias or `provider:model` to a model, and binds it for use."""

from functools import cached_property
from itertools import islice

from msgspec import Struct

from acp_adapter.config.pool import tuning_of
from acp_adapter.config.problems import listing
from acp_adapter.config.schema import ConfigFile, ModelConfig, PriceConfig
from acp_adapter.errors import Failure, did_you_mean
from acp_adapter.jsontext import Json
from acp_adapter.providers import catalog
from acp_adapter.providers.binding import Binding, Price
from acp_adapter.providers.effort import COMMON, OFF, fit, in_order
from acp_adapter.providers.families import Traits
from acp_adapter.providers.presets import PRESETS, traits
from acp_adapter.settings.providers import Provider

DEFAULT_WINDOW = 128_000
_MOST_COMPARED = 500


class Unresolved(Failure):
    """A name that is no known model or provider."""


class Model(Struct, frozen=True):
    """The user's fields, laid over what we know of the model."""

    name: str
    config: ModelConfig
    provider: Provider
    traits: Traits

    @property
    def efforts(self) -> tuple[str, ...]:
        declared, known, tags = self.config.support_efforts, self.traits.efforts, self.config.capabilities or ()
        if not declared and "thinking" not in tags and "always_thinking" not in tags:
            return known if declared is None else ()
        can_stop = "always_thinking" not in tags and (OFF in known or not known)
        levels = declared or [level for level in known or COMMON if level != OFF]
        return in_order([*levels, OFF] if can_stop else levels)

    def effort(self, wanted: str | None) -> str | None:
        return fit(wanted, self.efforts, self.config.default_effort or self.traits.default_effort)

    @property
    def needs_catalog(self) -> bool:
        listed = self.provider.preset and self.provider.preset.catalog_id
        return bool(listed) and not (self.config.price and self.config.max_context_size)

    @property
    def price(self) -> Price | None:
        return _price(self.config.price) if self.config.price else self._facts().price

    @property
    def window(self) -> int | None:
        return self.config.max_context_size or self._facts().window

    def bind(self, binding_id: str, wanted: str | None, fallback: tuple[Binding, ...] = ()) -> Binding:
        return Binding(
            id=binding_id,
            name=self.name,
            endpoint=self.provider.endpoint(),
            model=self.config.model,
            effort=self.effort(wanted),
            window=self.window or DEFAULT_WINDOW,
            max_output=self.config.max_output_size or self.traits.max_output,
            sees_images=self.traits.sees_images or "image_in" in (self.config.capabilities or ()),
            price=self.price,
            quirks=self.traits.quirks,
            fallback=fallback,
        )

    def _facts(self) -> catalog.Facts:
        return catalog.lookup(self.provider.preset, self.config.model)


class Registry:
    """Looks up the models and providers of one config by name."""

    def __init__(self, file: ConfigFile) -> None:
        self._file = file
        self._providers: dict[str, Provider] = {}

    def model(self, name: str, patch: Json | None = None) -> Model:
        """Raises Unresolved, or UnusableProvider."""
        config = self.config(name)
        if changes := tuning_of(config.overrides) | (patch or {}):
            config = config.model_copy(update=changes)
        provider = self.provider(config.provider).serving(config)
        return Model(name, config, provider, traits(provider.preset, provider.type, config.model))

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
            self._providers[name] = Provider(name, self._file.providers.get(name))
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
