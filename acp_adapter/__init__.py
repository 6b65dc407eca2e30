"""A coding agent for ACP editors that delegates work to a pool of models."""

__version__ = "0.2.2"
