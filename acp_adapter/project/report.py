"""Collects what was loaded and what was not, for a session's notices and for `acp-adapter check`."""

from collections.abc import Iterator
from pathlib import Path

from acp_adapter.text import escape_controls

_DETAILS_IN_NOTICE = 3


class Problems:
    """Warnings grouped by kind, so that a hundred of one kind make one notice."""

    def __init__(self) -> None:
        self._details: dict[str, dict[str, None]] = {}

    def add(self, kind: str, detail: str) -> None:
        """`kind` is a sentence that the details can follow after a colon."""
        self._details.setdefault(kind, {})[escape_controls(detail).removesuffix(".")] = None

    def take_notices(self) -> Iterator[str]:
        """One notice for each kind that was added since the last call."""
        taken, self._details = self._details, {}
        for kind, details in taken.items():
            shown, more = list(details)[:_DETAILS_IN_NOTICE], len(details) - _DETAILS_IN_NOTICE
            rest = f"; and {more:,} more, which `acp-adapter check` lists" if more > 0 else ""
            yield f"{kind}: {'; '.join(shown)}{rest}."

    def lines(self) -> Iterator[str]:
        for kind, details in self._details.items():
            yield f"{kind}:"
            yield from (f"- {detail}" for detail in details)


class LoadReport:
    """The outcome of reading a project's files."""

    def __init__(self) -> None:
        self.problems = Problems()
        self._loaded: dict[str, list[str]] = {}

    def loaded(self, what: str, folder: Path, name: str) -> None:
        self._loaded.setdefault(f"{what} from {folder}", []).append(name)

    def skipped(self, path: Path, cause: Exception | str) -> None:
        self.problems.add("Skipped", f"{path}: {getattr(cause, 'strerror', None) or cause}")

    def loaded_lines(self) -> list[str]:
        return [
            escape_controls(f"- {origin} ({len(names):,}): {', '.join(names)}")
            for origin, names in self._loaded.items()
        ]
