"""The figures of the Usage tab."""

from acp_adapter.costs.period import read_period
from acp_adapter.jsontext import Json
from acp_adapter.settings.source import ConfigSource


def usage_over(days: int, source: ConfigSource) -> Json:
    return read_period(source, days).as_json()
