"""Keeps the garbage collector from searching what we import, which is many objects and no garbage."""

import gc


def start_collecting() -> None:
    """Freeze what start-up has made, and collect from here on, less often than Python does by default.

    Nothing is frozen later: a frozen session would stay in memory, with all its history, after it was closed.
    """
    gc.freeze()
    gc.set_threshold(30_000)  # The first collection comes after the first prompt's imports.
    gc.callbacks.append(lambda *_: gc.set_threshold(10_000, 1, 2))  # Old garbage then waits no longer than usual.
    gc.enable()
