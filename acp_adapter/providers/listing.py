"""Asks a provider's own server for the facts about its models."""

import math
import re
from collections.abc import Callable
from contextlib import aclosing, suppress
from typing import Any

import anyio
from msgspec.structs import replace

from acp_adapter.config.tables import table_in, value_at
from acp_adapter.jsontext import Json
from acp_adapter.providers.binding import Endpoint, Price
from acp_adapter.providers.catalog import Facts
from acp_adapter.providers.errors import ProviderError
from acp_adapter.providers.families import LEVELS, OFF, in_order
from acp_adapter.providers.transport import Transport
from acp_adapter.providers.wires import codec_for

# Where each server puts a fact in its entry for a model. The first path that is present counts.
_WINDOW = (
    "top_provider.context_length",  # OpenRouter
    "context_length",  # Moonshot, Together
    "context_window",  # Groq
    "max_context_length",  # Mistral
    "max_input_tokens",  # Anthropic
    "inputTokenLimit",  # Gemini
    "max_model_len",  # vLLM
    "meta.n_ctx",  # llama.cpp
)
_OUTPUT = ("top_provider.max_completion_tokens", "max_completion_tokens", "outputTokenLimit")
_IMAGES = ("supports_image_in", "capabilities.vision", "capabilities.image_input.supported")
_EFFORTS = ("reasoning.supported_efforts", "think_efforts.valid_efforts")
_RATES = ("prompt", "completion", "input_cache_read", "input_cache_write")
LISTING_SECONDS = 20
_OLLAMA_DEFAULT_WINDOW = 4096  # It is larger only with 24 GiB of video memory or more.


async def model_names(endpoint: Endpoint) -> list[str]:
    """Asks over a connection of its own. Raises `ProviderError`, or `TimeoutError` after `LISTING_SECONDS`."""
    async with aclosing(Transport()) as transport:
        with anyio.fail_after(LISTING_SECONDS):
            return list(await _entries(transport, endpoint))


async def listed_facts(transport: Transport, endpoint: Endpoint) -> dict[str, Facts]:
    return {name: facts_in(entry) for name, entry in (await _entries(transport, endpoint)).items()}


async def _entries(transport: Transport, endpoint: Endpoint) -> dict[str, Json]:
    """The server's entry for each of its models, by name."""
    if endpoint.is_vertex:
        raise ProviderError("rejected", "Vertex AI has no list of models at this address; test a model instead")
    body = await transport.fetch_json(endpoint, codec_for(endpoint.wire).models_path)
    try:
        models = body if isinstance(body, list) else body.get("data") or body.get("models") or []
        return {(model.get("id") or model["name"]).removeprefix("models/"): model for model in models}
    except (LookupError, TypeError, AttributeError):
        raise ProviderError("rejected", "the server sent no list of models; check its base_url") from None


def facts_in(entry: Json) -> Facts:
    """What one entry of a listing says. A value of the wrong type is left out."""
    modalities = _find(entry, _is_list, "architecture.input_modalities")
    efforts = [OFF if level == "none" else level for level in _find(entry, _is_list, *_EFFORTS) or ()]
    efforts = [level for level in efforts if level in LEVELS]
    reasoning = table_in(entry, "reasoning")
    if efforts and reasoning.get("mandatory") is False:
        efforts.append(OFF)
    default = OFF if reasoning.get("default_enabled") is False else reasoning.get("default_effort")
    return Facts(
        price=_price(entry.get("pricing")),
        window=_find(entry, _is_count, *_WINDOW),
        max_output=_find(entry, _is_count, *_OUTPUT),
        sees_images="image" in modalities if modalities else _find(entry, lambda it: isinstance(it, bool), *_IMAGES),
        thinks="reasoning" in (_find(entry, _is_list, "supported_parameters") or ()),
        efforts=in_order(efforts),
        default_effort=default if default in LEVELS else None,
    )


async def ollama_facts(transport: Transport, endpoint: Endpoint, model: str, *, load: bool) -> Facts:
    """Ollama picks a model's window as it loads the model, and reports it only while the model is loaded."""
    native = replace(endpoint, wire="chat", base_url=endpoint.base_url.removesuffix("/v1"))

    async def loaded_window() -> int | None:
        running = _find(await transport.fetch_json(native, "/api/ps"), _is_list, "models") or ()
        names = (model.lower(), f"{model.lower()}:latest")
        ours = (each for each in running if str(_find(each, bool, "name")).lower() in names)
        window: int | None = _find(next(ours, None), _is_count, "context_length")
        return window

    shown = await transport.fetch_json(native, "/api/show", {"model": model})
    abilities = _find(shown, _is_list, "capabilities")
    facts = Facts(sees_images="vision" in abilities if abilities else None)
    if model.endswith("cloud"):  # It runs on Ollama's servers, with the whole window that it was trained for.
        info = table_in(shown, "model_info")
        lengths = (value for key, value in info.items() if key.endswith(".context_length") and _is_count(value))
        return replace(facts, window=next(lengths, None))
    if not (window := await loaded_window()) and load:
        await transport.fetch_json(native, "/api/generate", {"model": model, "stream": False})
        window = await loaded_window()
    parameters = str(_find(shown, bool, "parameters"))
    if not window and (fixed := re.search(r"^num_ctx\s+([1-9]\d{0,8})$", parameters, re.MULTILINE)):
        window = int(fixed[1])
    return replace(facts, window=window or _OLLAMA_DEFAULT_WINDOW, window_is_guess=not window)


def _find(entry: Any, fits: Callable[[Any], bool], *paths: str) -> Any:
    """The first value at one of these dotted paths that fits, or None."""
    values = (value_at(entry, *path.split(".")) for path in paths)
    return next(filter(fits, values), None)


def _is_count(value: object) -> bool:
    return type(value) is int and 0 < value < 10**10


def _is_list(value: object) -> bool:
    return isinstance(value, list)


def _price(pricing: Any) -> Price | None:
    """OpenRouter's prices, which are per token. An override holds for prompts above a size."""
    with suppress(ValueError, TypeError, LookupError, AttributeError):
        sized = [each for each in pricing.get("overrides") or () if _is_count(each.get("min_prompt_tokens"))]
        sized.sort(key=lambda each: each["min_prompt_tokens"])
        tiers = tuple((each["min_prompt_tokens"], _rates(pricing | each)) for each in sized)
        return replace(_rates(pricing), tiers=tiers)
    return None


def _rates(pricing: Json) -> Price:
    known: Json = dict.fromkeys(_RATES[2:], pricing["prompt"]) | pricing
    rates = [round(float(known[name]) * 1_000_000, 9) for name in _RATES]
    if not all(0 <= rate < math.inf for rate in rates):
        raise ValueError  # A router that picks the model itself lists -1.
    return Price(rates[0], rates[1], rates[2], rates[3])
