"""Runs tasks side by side, without the exception groups that would hide an error's message."""

import signal
import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from importlib import import_module
from typing import Any, TypeVar

import anyio
from anyio.abc import TaskGroup

from acp_adapter.errors import first_cause

A = TypeVar("A")
B = TypeVar("B")

_HEAD_START = 4  # passes of the event loop; a subagent takes several to connect and send its request


@asynccontextmanager
async def task_group() -> AsyncIterator[TaskGroup]:
    """A task group that raises the first cause of a failure."""
    try:
        async with anyio.create_task_group() as tasks:
            yield tasks
    except ExceptionGroup as group:
        raise first_cause(group) from None


async def start_staggered(tasks: TaskGroup, work: Callable[[], Coroutine[Any, Any, object]]) -> None:
    """Start a task, even after a cancel, and give it a head start on the next one.

    Tasks that start together move in step, so no subagent's request would leave until all of them were set up.
    """
    tasks.start_soon(work)
    for _ in range(_HEAD_START):
        await anyio.lowlevel.cancel_shielded_checkpoint()


async def on_stop_signal(stop: Callable[[], object]) -> None:
    """Call `stop` at each signal that would end the process, until this task is cancelled."""
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
        async for _ in signals:
            stop()


async def together(first: Coroutine[Any, Any, A], second: Coroutine[Any, Any, B]) -> tuple[A, B]:
    """Run both at once, and give their results."""
    async with task_group() as tasks:
        one, other = tasks.create_task(first), tasks.create_task(second)
    return one.return_value, other.return_value


async def import_in_thread(module: str) -> None:
    """Load a slow module without holding up the event loop."""
    if module not in sys.modules:
        await anyio.to_thread.run_sync(import_module, module, abandon_on_cancel=True)
