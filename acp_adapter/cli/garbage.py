"""Keeps the garbage collector from searching what we import, which is many objects and no garbage."""

import gc

# The first prompt's imports make enough objects to start this many collections.
_SKIPPED_COLLECTIONS = 2


def start_collecting() -> None:
    """Freeze what start-up has made, and collect from here on, less often than Python does by default.

    The first collections are replaced by a freeze too. The cost is that the few objects of the sessions that are open
    by then stay until the process ends.
    """
    skipped = 0

    def freeze_instead(phase: str, _: object) -> None:
        nonlocal skipped
        if phase == "start":
            gc.freeze()
            skipped += 1
            if skipped == _SKIPPED_COLLECTIONS:
                gc.callbacks.remove(freeze_instead)

    gc.freeze()
    gc.callbacks.append(freeze_instead)
    gc.set_threshold(10_000, 1, 2)  # With these, old garbage waits no longer than usual.
    gc.enable()
