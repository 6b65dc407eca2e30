"""Typed models of the ACP messages that acp-adapter uses, their base class, and the JSON Schema of its config."""
