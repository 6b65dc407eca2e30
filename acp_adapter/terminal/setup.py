"""`acp-adapter setup`: a provider, its key, a main model and a pool. Nothing is saved until the last answer."""

import json
import os
import re
import sys

import anyio

from acp_adapter.config.home import ensure_home
from acp_adapter.config.problems import ConfigInvalid
from acp_adapter.config.schema import ModelConfig, check_key, check_url
from acp_adapter.config.tables import merged, value_at
from acp_adapter.jsontext import Json
from acp_adapter.providers.errors import ProviderError
from acp_adapter.providers.listing import model_names
from acp_adapter.providers.presets import PRESETS, TYPES
from acp_adapter.settings.providers import Provider, UnusableProvider
from acp_adapter.settings.settings import Settings
from acp_adapter.settings.source import ConfigSource
from acp_adapter.settings.validate import ValidationReport
from acp_adapter.terminal import check
from acp_adapter.terminal.asking import ask, confirm, pick, show_menu
from acp_adapter.terminal.output import print_err, print_out
from acp_adapter.text import escape_controls

_OTHER = "other"
_NONE = "none"
_CHEAP_HINT = "fast and cheap; searches, summaries and small edits"


def main(source: ConfigSource) -> int:
    try:
        data = source.data()
        if faults := [fault for fault in ValidationReport(data).faults if fault.key != "default_model"]:
            return check.report_problems(source, faults)
        patch = SetupWizard(data).run()
        ensure_home()
        source.update(lambda _: patch, private=True)
    except (EOFError, KeyboardInterrupt):
        print_err("\nSetup was stopped, and nothing was saved.")
        return 1
    except ConfigInvalid as invalid:
        return check.report_problems(source, invalid.problems)
    print_out("\nSaved.")
    check.show(source, source.current())
    print_out(f"\nFor Zed, add this to settings.json:\n\n{_editor_snippet(source)}\n")
    print_out('Or try it here: acp-adapter run "What is in this folder?"')
    return 0


class SetupWizard:
    """Asks the questions, and builds a merge patch for the existing config."""

    def __init__(self, data: Json) -> None:
        self._data = data
        self._patch: Json = {}

    def run(self) -> Json:
        provider = self._choose_provider()
        models = self._connect(provider)
        print_out()
        show_menu(models)
        main = self._choose_model("Main model", provider, models, self._usual_main(provider))
        self._add({"default_model": main})
        if self._settings.pool.members or self._settings.allowed:
            print_out("Your pool of subagent models stays as it is.")
        else:
            self._choose_pool(provider, models)
            if self._settings.pool.members:
                self._ask_prices([main, *self._settings.pool.members])
        for keyless in ValidationReport(merged(self._data, self._patch)).keyless:
            self._ask_key(keyless)
        return self._patch

    @property
    def _settings(self) -> Settings:
        return ValidationReport(merged(self._data, self._patch)).settings

    def _add(self, patch: Json) -> None:
        self._patch = merged(self._patch, patch)

    def _set_provider(self, name: str, **fields: str | None) -> None:
        self._add({"providers": {name: fields}})

    def _provider(self, name: str) -> Provider:
        return self._settings.registry.provider(name)

    def _choose_provider(self) -> str:
        configured = self._settings.file.providers
        names = [*dict.fromkeys([*configured, *PRESETS, _OTHER])]
        print_out("Who serves your main model? Answer with a number or a name; Enter takes the one in brackets.\n")
        show_menu([f"{name:12} {_note(name, name in configured)}".rstrip() for name in names], most=len(names))
        name = pick("Provider", names, self._main.provider if self._main else "")
        if name == _OTHER and name not in configured:
            name = ask("A short name for it", lambda text: _new_name(text, names), "custom")
            show_menu(list(TYPES))
            self._set_provider(name, type=pick("Its API", list(TYPES), "openai"), base_url=ask("Base URL", _url))
        elif not (url := self._provider(name).url) or (name not in configured and not PRESETS[name].key_variables):
            self._set_provider(name, base_url=ask("Base URL", _url, url))
        return name

    def _connect(self, provider: str) -> list[str]:
        """Ask for the key, and prove it by listing the provider's models."""
        while True:
            self._ask_key(provider)
            try:
                return sorted(anyio.run(model_names, self._provider(provider).endpoint()))
            except (ProviderError, TimeoutError) as error:
                print_out(escape_controls(f"Could not list the models: {str(error) or 'no answer came'}"))
            if confirm("Go on anyway, and type the models' names?"):
                return []
            if url := value_at(self._patch, "providers", provider, "base_url"):
                # The key was given for the old address, so it is asked for afresh.
                self._set_provider(provider, base_url=ask("Base URL", _url, url), api_key=None)

    def _ask_key(self, name: str) -> None:
        provider = self._provider(name)
        try:
            found, required = provider.endpoint().api_key, False
        except UnusableProvider:
            found, required = "", True
        hint = " (Enter keeps the one found)" if found else "" if required else " (Enter for none)"
        key = ask(f"API key for {name}{hint}", lambda text: _key(text, required), found, secret=True)
        if key:  # a key from the environment is saved too, since an editor may not have that variable
            self._set_provider(name, api_key=key)

    @property
    def _main(self) -> ModelConfig | None:
        return self._settings.registry.find(self._settings.default_model)

    def _usual_main(self, provider: str) -> str:
        main, preset = self._main, self._provider(provider).preset
        return main.model if main and main.provider == provider else (preset and preset.main_model) or ""

    def _choose_model(self, question: str, provider: str, models: list[str], usual: str) -> str:
        default = usual if usual in models or usual == _NONE or not models else ""
        model = pick(question, models, default or (models[0] if len(models) == 1 else ""), unlisted=True)
        return _NONE if model == _NONE else self._name_of(provider, model)

    def _name_of(self, provider: str, model: str) -> str:
        """The model's alias, if it has one or needs one to hold its context size. Otherwise `provider:model`."""
        settings, pair = self._settings, f"{provider}:{model}"
        aliases = [alias for alias, config in settings.file.models.items() if config.pair == pair]
        if aliases:
            return settings.default_model if settings.default_model in aliases else aliases[0]
        found = settings.registry.model(pair)
        if pair == settings.default_model or found.provider.is_ollama or found.window.source != "assumed":
            return pair
        size = ask(f"  Context size of {model}, in tokens", _count, "128000")
        alias = pair if model in settings.file.models else model
        self._add({"models": {alias: {"provider": provider, "model": model, "max_context_size": size}}})
        return alias

    def _choose_pool(self, provider: str, models: list[str]) -> None:
        preset = self._provider(provider).preset
        cheap = (preset and preset.cheap_model) or _NONE
        print_out(f'\nSubagents can do routine work on a cheaper model. "{_NONE}" keeps them on the main one.')
        name = self._choose_model("Subagent model", provider, models, cheap if cheap in models or not models else _NONE)
        if name != _NONE:
            self._add({"subagent": {"default_model": name, "route": "learned"}})
        hint = _CHEAP_HINT
        while name != _NONE:
            self._add({"subagent": {"models": {name: ask("  What it is good for", str, hint)}}})
            name, hint = self._choose_model("Another for the pool", provider, models, _NONE), ""

    def _ask_prices(self, names: list[str]) -> None:
        models = {name: self._settings.registry.model(name) for name in names}
        unpriced = {name: model for name, model in models.items() if not (model.price or model.provider.lists_prices)}
        if unpriced:
            print_out("\nPrices decide which model pays. Give USD per million tokens in and out, such as 0.3 1.2.")
        for name, model in unpriced.items():
            if price := ask(f"  Price of {name} (Enter to skip)", _price):
                config = {"provider": model.config.provider, "model": model.config.model, "price": price}
                self._add({"models": {name: config}})


def _note(provider: str, is_configured: bool) -> str:
    if is_configured:
        return "in your config"
    if provider == _OTHER:
        return "any other server, by its URL"
    variables = PRESETS[provider].key_variables
    return next((f"{name} is set" for name in variables if os.environ.get(name)), "") if variables else "a local server"


def _new_name(text: str, taken: list[str]) -> str:
    if text in taken or not re.fullmatch(r"[\w-]+", text):
        raise ValueError("should be a new name, of letters, digits and dashes")
    return text


def _url(text: str) -> str:
    return check_url(text or "none")


def _key(text: str, required: bool) -> str:
    if required and not text:
        raise ValueError("needs an answer")
    return check_key(text)


def _count(text: str) -> int:
    match = re.fullmatch(r"([1-9]\d{0,8})(k?)", re.sub(r"[,_ ]", "", text.lower()))
    if not match:
        raise ValueError("should be a number, such as 32768 or 128k")
    return int(match[1]) * (1000 if match[2] else 1)


def _price(text: str) -> Json | None:
    match = re.fullmatch(r"\$?(\d{0,6}\.?\d{1,9})(?:\s*/\s*|,?\s+)\$?(\d{0,6}\.?\d{1,9})", text)
    if text and not match:
        raise ValueError("should be two numbers, such as 0.3 1.2, or 0 0 for a free model")
    return {"input": float(match[1]), "output": float(match[2])} if match else None


def _editor_snippet(source: ConfigSource) -> str:
    args = [] if source.path == ConfigSource().path else ["--config", str(source.path)]
    env = {"ACP_ADAPTER_HOME": str(ensure_home())} if os.environ.get("ACP_ADAPTER_HOME") else {}
    server = {"type": "custom", "command": os.path.abspath(sys.argv[0]), "args": args, "env": env}
    return json.dumps({"agent_servers": {"acp-adapter": server}}, indent=2)
