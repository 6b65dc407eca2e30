"""The base class of expected errors, and helpers for reporting errors."""

from collections.abc import Iterable


class Failure(Exception):
    """An expected error. Its message is for the user or the model, and names the cause and the next step."""


def describe(error: Exception) -> str:
    """What to tell the user. The text of a bug could hold anything, so it is for the log alone."""
    if isinstance(error, Failure):
        return str(error)
    return f"Internal error ({type(error).__name__}); the log has the details"


def first_cause(error: Exception) -> Exception:
    """Take an error out of the exception groups that task groups wrap it in, which would hide its message.

    A `Failure` is preferred, because the errors beside it are usually its consequences.
    """
    while isinstance(error, ExceptionGroup):
        error = (error.subgroup(Failure) or error).exceptions[0]
    return error


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A suffix for a message about a name that does not exist; empty if nothing is close."""
    from difflib import get_close_matches

    spellings = {each.casefold(): each for each in known}
    close = get_close_matches(name[:100].casefold(), spellings, n=1)
    return f'; did you mean "{spellings[close[0]]}"?' if close else ""
