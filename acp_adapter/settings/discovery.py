"""Finds the facts that the config does not state, from the catalog and from the providers' own servers."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from typing import TYPE_CHECKING

import anyio
from anyio.abc import TaskGroup

from acp_adapter.errors import Failure
from acp_adapter.providers import catalog
from acp_adapter.settings.models import Model
from acp_adapter.settings.settings import Settings

if TYPE_CHECKING:
    from acp_adapter.providers.transport import Transport

_LOADING_SECONDS = 300
_SMALL_WINDOW = 16_384


class Discovery:
    """One session's look-ups. A server that fails to answer leaves the facts as they were."""

    def __init__(self, tasks: TaskGroup) -> None:
        self._tasks = tasks
        self._started_for: tuple[Settings, str] | None = None
        self._on_ollama: list[Model] = []  # Those of the main model and the pool's models that Ollama serves.
        self._loaded: set[str] = set()

    async def start(self, settings: Settings, main: str, *, again: bool = False) -> None:
        """Read the catalog, and start to fetch listings in the background. `again` ignores the age of the cache."""
        if self._started_for == (settings, main):
            return
        cache, models = settings.registry.facts, list(settings.usable([main, *settings.named_models]))
        if missing := [model for model in models if model.needs_catalog]:
            await anyio.to_thread.run_sync(catalog.load, abandon_on_cancel=True)
            if self._started_for == (settings, main):  # Another call got here first.
                return
            for model in missing:
                cache.in_catalog(model.provider, model.config.model)
        cache.save_catalog()
        self._started_for = settings, main
        unknown = list(filter(_may_ask, models))
        for model in {model.provider.url: model for model in unknown if not model.provider.is_ollama}.values():
            # A local server gets its window when it is started, so an earlier listing says little about it.
            if again or model.provider.is_local or not cache.was_listed_today(model.provider):
                self._tasks.start_soon(_fetch_listing, settings, model)
        on_ollama = [model for model in unknown if model.provider.is_ollama]
        first_choices = {main, *(member.model for member in settings.pool.members.values())}
        self._on_ollama = [model for model in on_ollama if model.name in first_choices]
        for model in on_ollama:
            if model.name not in first_choices:
                self._tasks.start_soon(_ask_ollama, settings, model, False)

    async def before_prompt(self, settings: Settings, main: str) -> list[str]:
        """Do what `start` does, ask Ollama for its windows, and return a warning for each that is small.

        This waits for Ollama to load the main model, as the prompt would in any case. A model of the pool is loaded in
        the background, and only if its window has never been seen.
        """
        await self.start(settings, main)
        for model in self._on_ollama:
            if model.name == main:
                await _ask_ollama(settings, model, True)
            else:
                is_unseen = not model.listed.window or model.listed.window_is_guess
                self._tasks.start_soon(_ask_ollama, settings, model, is_unseen and model.name not in self._loaded)
                self._loaded.add(model.name)
        return list(filter(None, map(_small_window_warning, self._on_ollama)))


def _small_window_warning(model: Model) -> str:
    window, stated = model.window.value, model.config.max_context_size
    if stated and window < stated:
        return (
            f"Ollama gives {model.name} a window of {window:,} tokens, not the {stated:,} of its max_context_size. "
            f"To use them all, restart Ollama with OLLAMA_CONTEXT_LENGTH={stated}."
        )
    if stated or window >= _SMALL_WINDOW:
        return ""
    return (
        f"Ollama {'probably ' * model.listed.window_is_guess}gives {model.name} a window of only {window:,} tokens, "
        "which is too little for most work. Restart Ollama with OLLAMA_CONTEXT_LENGTH=65536, or raise the context "
        "length in its settings."
    )


def _may_ask(model: Model) -> bool:
    return model.needs_listing and not os.environ.get("ACP_ADAPTER_NO_LISTINGS")


async def _fetch_listing(settings: Settings, model: Model) -> None:
    from acp_adapter.providers.listing import LISTING_SECONDS, listed_facts

    async with _asking(LISTING_SECONDS) as transport:
        settings.registry.facts.save_listing(model.provider, await listed_facts(transport, model.provider.endpoint()))
        settings.take_up_new_facts()


async def _ask_ollama(settings: Settings, model: Model, load: bool) -> None:
    from acp_adapter.providers.listing import LISTING_SECONDS, ollama_facts

    async with _asking(_LOADING_SECONDS if load else LISTING_SECONDS) as transport:
        facts = await ollama_facts(transport, model.provider.endpoint(), model.config.model, load=load)
        # The window that the model had when it was last loaded is better than a guess.
        if facts != model.listed and not (facts.window_is_guess and model.listed.window):
            settings.registry.facts.save_listing(model.provider, {model.config.model: facts}, whole=False)
            settings.take_up_new_facts()


@asynccontextmanager
async def _asking(seconds: float) -> AsyncIterator[Transport]:
    """A failure ends the block in silence, since the model's first request reports it better."""
    from acp_adapter.providers.transport import Transport

    async with aclosing(Transport()) as transport:
        with suppress(Failure), anyio.move_on_after(seconds):
            yield transport
