"""The name by which sessions still import the main model's reserved name."""

from acp_adapter.config.pool import PRIMARY

__all__ = ["PRIMARY"]
