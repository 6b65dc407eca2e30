"""What the catalog said of a model is kept until it can have changed."""

from datetime import date
from decimal import Decimal

from genai_prices.types import ClauseEquals, ConditionalPrice, ModelInfo, ModelPrice, StartDateConstraint

from acp_adapter.providers import catalog
from acp_adapter.settings import facts
from acp_adapter.settings.providers import Provider


def test_only_a_price_that_will_change_is_looked_up_each_day(tmp_path, monkeypatch):
    price, provider = ModelPrice(input_mtok=Decimal(1), output_mtok=Decimal(2)), Provider("anthropic")
    prices = {
        "fixed": price,
        "changed": [ConditionalPrice(prices=price), ConditionalPrice(StartDateConstraint(date.min), prices=price)],
        "changing": [ConditionalPrice(prices=price), ConditionalPrice(StartDateConstraint(date.max), prices=price)],
    }
    monkeypatch.setenv("ACP_ADAPTER_HOME", str(tmp_path))
    models = {name: ModelInfo(name, ClauseEquals(name), prices=listed) for name, listed in prices.items()}
    monkeypatch.setattr(catalog, "_find", lambda name, *_: models.get(name))
    monkeypatch.setattr(catalog, "edition", lambda: "first")
    cache = facts.FactCache()
    for name in prices:
        cache.in_catalog(provider, name)
    cache.save_catalog()

    def kept():
        return [name for name in prices if facts.FactCache().has_catalog_entry(provider, name)]

    assert kept() == ["fixed", "changed", "changing"]
    monkeypatch.setattr(facts, "_today", lambda: "another day")
    assert kept() == ["fixed", "changed"]
    monkeypatch.setattr(catalog, "edition", lambda: "second")
    assert kept() == []
