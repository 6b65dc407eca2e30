"""Orders thinking levels, and picks the one that a model gets."""

from collections.abc import Iterable

OFF = "off"
LEVELS = (OFF, "minimal", "low", "medium", "high", "xhigh", "max")
COMMON = (OFF, "low", "medium", "high")


def in_order(levels: Iterable[str]) -> tuple[str, ...]:
    """Weakest first, each once. Levels with names of their own come last."""
    return tuple(sorted(dict.fromkeys(levels), key=lambda level: LEVELS.index(level) if level in LEVELS else 99))


def fit(wanted: str | None, levels: tuple[str, ...], default: str | None) -> str | None:
    """The model's level that is nearest to the one wanted, or else to its default. None if it cannot think."""
    if not levels:
        return None
    goal = next(level for level in (wanted, default, "medium") if level in levels or level in LEVELS)
    if goal in levels:
        return goal
    thinking = [level for level in levels if level != OFF] or [OFF]  # Asking for any thinking never gives "off".
    ranked = [level for level in thinking if level in LEVELS]
    # Of two that are equally near, the stronger wins.
    return min(reversed(ranked), key=lambda level: abs(LEVELS.index(level) - LEVELS.index(goal)), default=thinking[0])
