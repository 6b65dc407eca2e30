"""Imports, in a thread, the modules that opening a session did without."""

import sys
from importlib import import_module

import anyio


async def import_for_requests() -> None:
    await _import("acp_adapter.providers.transport", "httpcore")


async def import_for_turns() -> None:
    await _import("acp_adapter.sessions.main_agent")
    await import_for_requests()
    await _import("acp_adapter.subagents.delegation")


async def _import(*modules: str) -> None:
    for module in modules:
        if module not in sys.modules:
            await anyio.to_thread.run_sync(import_module, module, abandon_on_cancel=True)
