"""Looks up prices and windows in the offline data of genai-prices, which is slow to import."""

from __future__ import annotations

import os
from datetime import UTC, datetime
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from acp_adapter import __version__
from acp_adapter.providers.binding import Price
from acp_adapter.providers.presets import Preset

if TYPE_CHECKING:
    from decimal import Decimal

    from genai_prices.data_snapshot import DataSnapshot
    from genai_prices.types import ModelInfo, ModelPrice, TieredPrices


class Facts(Struct, frozen=True, omit_defaults=True):
    """What one source knows about a model. A field that is empty is unknown."""

    price: Price | None = None
    window: int | None = None
    window_is_guess: bool = False
    max_output: int | None = None
    sees_images: bool | None = None
    thinks: bool = False
    efforts: tuple[str, ...] = ()
    default_effort: str | None = None
    holds_for_edition: bool = False  # This edition of the catalog will say the same on any later day.


@cache
def load() -> DataSnapshot:
    from genai_prices.data_snapshot import get_snapshot

    return get_snapshot()


@cache
def edition() -> str:
    """Changes when the package or our reading of it is upgraded, and does not import it."""
    spec = find_spec("genai_prices")
    return f"{__version__} genai-prices {os.stat(spec.origin).st_mtime_ns if spec and spec.origin else 0}"


def may_know(preset: Preset | None, url: str) -> bool:
    """Without a preset, the catalog finds a hosted service by its address."""
    return bool(preset.catalog_id or preset.router_prefix) if preset else url.startswith("https://")


def lookup(preset: Preset | None, model: str, url: str = "") -> Facts:
    """Ask only if `may_know`, since this loads the catalog."""
    own = _find(model, preset.catalog_id, None) if preset else _find(model, None, url)
    window = own.context_window if own else None
    if not window and preset and preset.router_prefix:  # OpenRouter's entry for the same model often has its window.
        routed = _find(f"{preset.router_prefix}/{model}", "openrouter", None)
        window = routed.context_window if routed else None
    return Facts(_price_today(own) if own else None, window, holds_for_edition=not own or _has_final_price(own))


def _find(model: str, provider_id: str | None, url: str | None) -> ModelInfo | None:
    try:
        return load().find_provider_model(model, None, provider_id, url)[1] if provider_id or url else None
    except LookupError:
        return None


def _price_today(found: ModelInfo) -> Price | None:
    now = datetime.now(UTC)
    day = [_price(found.get_prices(now.replace(hour=hour))) for hour in range(24)]
    price = day[now.hour]
    if price and len(set(day)) > 1:
        price = replace(price, hourly=tuple(rate or price for rate in day))
    return price


def _has_final_price(found: ModelInfo) -> bool:
    """False if a price starts on a later date, or depends on anything but a date."""
    from genai_prices.types import StartDateConstraint

    prices = found.prices if isinstance(found.prices, list) else []
    constraints = (price.constraint for price in prices if price.constraint)
    return all(isinstance(each, StartDateConstraint) and each.active(datetime.now(UTC)) for each in constraints)


def _price(listed: ModelPrice) -> Price | None:
    fresh, output = listed.input_mtok, listed.output_mtok
    if fresh is None or output is None:
        return None
    extras = (listed.cache_read_mtok, listed.cache_write_mtok)
    rates = [fresh, output, *(fresh if rate is None else rate for rate in extras)]
    steps = [_steps(rate) for rate in rates]

    def above(tokens: int) -> Price:
        at = [next(price for start, price in reversed(rate) if start <= tokens) for rate in steps]
        return Price(at[0], at[1], at[2], at[3])

    starts = sorted({start for rate in steps for start, _ in rate} - {0})
    return replace(above(0), tiers=tuple((start, above(start)) for start in starts))


def _steps(rate: Decimal | TieredPrices) -> list[tuple[int, float]]:
    from genai_prices.types import TieredPrices

    if isinstance(rate, TieredPrices):
        return [(0, float(rate.base)), *((tier.start, float(tier.price)) for tier in rate.tiers)]
    return [(0, float(rate))]
