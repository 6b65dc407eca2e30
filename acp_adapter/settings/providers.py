"""Turns a [providers] entry or a preset into an endpoint, and decides which host may get a key."""

import os
import re
from collections.abc import Callable
from urllib.parse import urlsplit

from acp_adapter.config.problems import listing
from acp_adapter.config.schema import ModelConfig, ProviderConfig, check_header_value, check_url
from acp_adapter.errors import Failure, did_you_mean
from acp_adapter.jsontext import Json
from acp_adapter.providers.binding import Endpoint
from acp_adapter.providers.key_command import KeyCommand
from acp_adapter.providers.presets import TYPES, at_host, identify, traits

SHELL_HINT = "An editor may not inherit your shell's variables."


class UnusableProvider(Failure):
    """A provider that cannot be called as it is configured."""


class NoKey(UnusableProvider):
    """The variable that should hold the provider's key is not set."""


class Provider:
    """One configured provider. It raises UnusableProvider for an unknown type, and needs a key only in `endpoint`."""

    def __init__(self, name: str, config: ProviderConfig | None = None, key_command: KeyCommand | None = None) -> None:
        self.name, self._key_command = name, key_command
        self._config = config = config or ProviderConfig.model_construct()
        if config.type is not None and config.type not in TYPES:
            advice = did_you_mean(config.type, TYPES) or f" (use {listing(TYPES)})"
            raise UnusableProvider(f'provider "{name}" has the unsupported type "{config.type}"{advice}')
        url = self._checked(check_url, config.base_url, "its URL")
        self.preset = identify(name, config.type, url)
        self.type = config.type or (self.preset.type if self.preset else None)
        self.url = (url or (self.preset.base_url if self.preset else "")).rstrip("/")

    @property
    def lists_prices(self) -> bool:
        return self.preset is not None and self.preset.listing == "prices"

    @property
    def is_ollama(self) -> bool:
        return self.preset.id == "ollama" if self.preset else urlsplit(self.url).port == 11434

    @property
    def is_local(self) -> bool:
        return not self.preset.key_variables if self.preset else not self.url.startswith("https://")

    def serving(self, model: ModelConfig) -> "Provider":
        """A model may have its own format, URL and key. The provider's credentials stay on the provider's host."""
        if model.oauth and not model.api_key:
            raise UnusableProvider("it signs in with OAuth, which is not supported; give it an api_key")
        config, url = self._config, model.base_url or self.url
        if not (url and (model.protocol or model.base_url or model.api_key)):
            return self
        key = model.api_key or self._stored_key()
        own: Json = {"type": model.protocol or self.type, "base_url": url, "api_key": key}
        if origin(url) != origin(self.url):
            if not model.api_key and (key or config.api_key_env or config.api_key_command or config.custom_headers):
                raise UnusableProvider(
                    f'its base_url is not on the host of provider "{self.name}"; give it its own api_key'
                )
            own["custom_headers"] = {}
        return Provider(self.name, config.model_copy(update=own), self._key_command)

    def endpoint(self) -> Endpoint:
        if not self.url:
            raise UnusableProvider(f'provider "{self.name}" has no base_url')
        cloud = self.preset.id if self.preset else None
        return Endpoint(
            provider=self.name,
            wire=traits(self.preset, self.type, "").wire,
            base_url=self.url,
            api_key=self._key(),
            headers=self._config.custom_headers,
            max_concurrency=self._config.max_concurrency,
            stall_timeout=self._config.stall_timeout_ms / 1000,
            key_command=None if self._config.api_key else self._key_command,
            # Vertex AI takes a token at a project's address, and an API key at the address that names no project.
            bearer=cloud == "bedrock" or bool(re.search(r"/projects/.+/publishers/", self.url)),
        )

    def _key(self) -> str:
        config = self._config
        if (stored := self._stored_key()) or self._key_command:
            return stored
        if config.oauth and not config.api_key_env:
            raise UnusableProvider(
                f'provider "{self.name}" signs in with OAuth, which is not supported; give it an api_key'
            )
        variables = self._key_variables()
        foreign = self.preset.foreign_keys if self.preset and not config.api_key_env else ()
        for variable in variables:
            key = self._checked(check_header_value, os.environ.get(variable, ""), _variable_label(variable))
            if key and not key.startswith(foreign):
                return key
        if variables:
            raise NoKey(f'provider "{self.name}" has no key: {_variable_label(variables[0])} is not set')
        return ""

    def _stored_key(self) -> str:
        return self._checked(check_header_value, self._config.api_key, "its key")

    def _key_variables(self) -> tuple[str, ...]:
        """A vendor's usual variable is read unasked only for that vendor's own host, whatever the entry is called."""
        if self._config.api_key_env:
            return (self._config.api_key_env,)
        vendor = at_host(self.url)
        return vendor.key_variables if vendor and self.url.startswith("https://") else ()

    def _checked(self, check: Callable[[str], str], text: str, what: str) -> str:
        try:
            return check(text)
        except ValueError as error:
            raise UnusableProvider(f'provider "{self.name}": {what} {error}') from None


def origin(url: str) -> object:
    """Who listens at a URL, valid or not. Scheme and port count: each makes another listener."""
    try:
        parts = urlsplit(url.strip() if "://" in url else f"https://{url.strip()}")
        return parts.scheme, parts.hostname, parts.port or {"https": 443, "http": 80}.get(parts.scheme)
    except ValueError:
        return url


def is_variable_name(text: str) -> bool:
    """False for what may be a key, pasted into api_key_env by mistake."""
    return bool(re.fullmatch(r"[A-Z0-9]{0,18}(_[A-Z0-9]{0,18})*|[a-z]{0,18}(_[a-z]{0,18})*", text))


def _variable_label(variable: str) -> str:
    return variable if is_variable_name(variable) else "the variable in api_key_env (a key itself goes in api_key)"
