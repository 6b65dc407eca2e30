"""Translates Perl-style regexes to POSIX's extended syntax, for a git that was built without PCRE."""

from acp_adapter.errors import Failure
from acp_adapter.patterns import lazy_pattern
from acp_adapter.system import POSIX_WORD_BOUNDARY

_SETS = {r"\d": "0-9", r"\s": "[:space:]", r"\w": "[:alnum:]_", r"\t": "\t", r"\r": "\r"}
TOKEN = lazy_pattern(r"\[\^?\]?(?:\[:\w+:\]|\\.|[^\]])*+\]|\\.|\(\?.|[*+?}]\?|\$")
_MEMBER = lazy_pattern(r"\[:\w+:\]|\\?.-\\?.|\\?.")
_SPECIAL_IN_SETS = ("]", "[", "^", "-")


def posix_options(regex: str) -> list[str]:
    """The options of `git grep` that find the same lines."""
    case = ["-i"] if regex.startswith("(?i)") else []
    return [*case, "-E", "-e", TOKEN.sub(lambda token: _translate(token[0]), regex.removeprefix("(?i)"))]


def _translate(token: str) -> str:
    if token.startswith("["):
        return _set(token)
    if token.lower() in _SETS and token not in (r"\T", r"\R"):
        return f"[{'^' * token.isupper()}{_SETS[token.lower()]}]"
    if token == r"\b":
        return POSIX_WORD_BOUNDARY
    if token == "(?:":
        return "("
    if token.startswith("\\") and not token[1].isalnum():
        return token[1] if token[1] in "<>`'" else token  # Some libraries take these for anchors if escaped.
    if token[0] in "$*+?}":  # A lazy quantifier matches the same lines as a greedy one.
        return token[0]
    raise _unsupported(token)


def _set(token: str) -> str:
    """POSIX has no escapes in a set, so a special character is made literal by its position."""
    negated = "^" * token.startswith("[^")
    members = [_member(member) for member in _MEMBER.findall(token[1 + len(negated) : -1])]
    plain = "".join(member for member in members if member not in _SPECIAL_IN_SETS)
    first, *last = (special * (special in members) for special in _SPECIAL_IN_SETS)
    body = first + plain + "".join(last)
    if body.startswith("^") and not negated:
        raise _unsupported(token)
    return f"[{negated}{body}]"


def _member(member: str) -> str:
    if "\\" not in member:
        return member
    if member in _SETS:
        return _SETS[member]
    if len(member) > 2 or member[1].isalnum():
        raise _unsupported(member)
    return member[1]


def _unsupported(token: str) -> Failure:
    return Failure(f"This machine's git has no Perl regexes, so {token} cannot be used. Write the pattern without it.")
