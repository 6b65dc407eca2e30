"""Loads, in a thread, what opening a session did without."""

import sys
from contextlib import suppress
from importlib import import_module
from threading import Thread

import anyio

from acp_adapter.providers.binding import Endpoint
from acp_adapter.system import ssl_context


async def import_for_requests() -> None:
    await _import("acp_adapter.providers.transport")


async def import_for_turns() -> None:
    await _import("acp_adapter.sessions.main_agent")
    await import_for_requests()
    await _import("acp_adapter.subagents.delegation")


async def import_codec(endpoint: Endpoint) -> None:
    from acp_adapter.providers.wires import codec_for

    await anyio.to_thread.run_sync(codec_for, endpoint.wire, abandon_on_cancel=True)


def start_loading_certificates(url: str) -> None:
    """OpenSSL reads them without the GIL, so this runs beside our imports. A task would start only after those."""

    def load() -> None:
        with suppress(OSError):  # The request reports it.
            ssl_context()

    if url.startswith("https:"):
        Thread(target=load, daemon=True).start()


async def _import(*modules: str) -> None:
    for module in modules:
        if module not in sys.modules:
            await anyio.to_thread.run_sync(import_module, module, abandon_on_cancel=True)
