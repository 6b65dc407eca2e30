"""Loads, in a thread, what opening a session did without."""

import sys
from importlib import import_module

import anyio

from acp_adapter.providers.binding import Endpoint


async def import_for_requests() -> None:
    await _import("acp_adapter.providers.transport")


async def import_for_turns() -> None:
    await _import("acp_adapter.sessions.main_agent")
    await import_for_requests()
    await _import("acp_adapter.subagents.delegation")


async def prepare_for(endpoint: Endpoint) -> None:
    """Load the endpoint's codec, and the certificates if it needs them. Those take 20 ms."""
    from acp_adapter.providers.connections import ssl_context
    from acp_adapter.providers.wires import codec_for

    await anyio.to_thread.run_sync(codec_for, endpoint.wire, abandon_on_cancel=True)
    if endpoint.base_url.startswith("https:"):
        await anyio.to_thread.run_sync(ssl_context, abandon_on_cancel=True)


async def _import(*modules: str) -> None:
    for module in modules:
        if module not in sys.modules:
            await anyio.to_thread.run_sync(import_module, module, abandon_on_cancel=True)
