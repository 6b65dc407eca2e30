"""Keeps the content of secret files out of a command's output.

An allowed command, such as `grep -r`, can open files that it never names. So the output is searched for what the
workspace's secret files hold. This catches slips, base64, hex and URL encoding, but no other disguise.
"""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from acp_adapter.errors import Failure
from acp_adapter.keys import WITHHELD, redact_encoded, redact_keys
from acp_adapter.patterns import lazy_pattern
from acp_adapter.workspace.disk import open_regular

_MAX_FILE_BYTES = 1 << 16

_GREP_LINE = lazy_pattern(r"^([^:\n\0]{1,500}+)(:(?:\d+:)?).+", re.MULTILINE)
_GIT_DIFF = lazy_pattern(
    r'^(diff --(?:git .{1,999} "?\w/|git \S+ |cc "?)([^"\n]+)"?\n)((?:(?!diff --|commit |\n).*\n?)*)', re.MULTILINE
)
_ASSIGNMENT = lazy_pattern(r"(?<!\w)(\w++) *+= *+([^\r\n]+)")
_SECRET_VALUES = (
    lazy_pattern(r"""(?i)(?:key|token|secret|pass|pwd|auth)\w{0,40}["']?[ =:]+["']?(?![/.~$])([^\s"',]+)"""),
    lazy_pattern(r"://[^\s:/]*:([^\s@/]+)@"),  # A password in a URL.
    lazy_pattern(r"""=["']?((?=[\w+-]*\d)[\w+-]{20,})"""),  # A long token, under any name.
    lazy_pattern(r"(?m)^([A-Za-z0-9+/=]{16,})\r?$"),  # A line of a PEM file.
)

# A whole line of a dotenv, INI, YAML or JSON file.
_SETTING = lazy_pattern(
    r"""^[ \t#]*+(?:export\ )?["']?(?P<name>[\w.-]++)["']?\ *+[=:]\ *+
    (?P<quote>["']?)(?P<value>[^"'\r\n]{0,200}?)(?P=quote),?(?P<comment>\ ++\#[^\r\n]*+)?\ *+\r?$""",
    re.MULTILINE | re.VERBOSE,
)
# These match inside words too, as in APIKEY or USERPIN, so the harmless words have to be listed.
_SECRET_WORD = lazy_pattern(
    r"key|token|secret|pass|pw|psk|auth|pin(?!g)|puk|otp|[2m]fa|code|cv[vc]|cred|login|salt|seed|licen[cs]e|hook|dsn"
)
_HARMLESS_WORD = lazy_pattern(r"(?:tokeni[sz]ers?|author(?:s|ity)?|keyboard|keywords?)(?![a-z])")
_PASSWORD_NAME = lazy_pattern(r"(?:pass(?:word|wd|phrase)?|pwd?|secret|pin)$")
_AMOUNT_NAME = lazy_pattern(
    r"(?:^|[_.-])(?:port|ttl|timeout|length|size|limit|count|age|expiry|expires_in|days|hours|minutes|seconds|ms)$"
    r"|max_\w*tokens$"
)
_ADDRESS_NAME = lazy_pattern(r"(?:^|[_.-])(?:ur[il]|endpoint|issuer|origin|host|domain)$")
_SECRET_ADDRESS = lazy_pattern(r"(?i)secret|private|hook|dsn")  # Knowing such an address is enough to use it.
_BOOLEAN = lazy_pattern(r"(?i)true|false|yes|no|on|off|[01]")
_SMALL_NUMBER = lazy_pattern(r"-?\d{1,5}(?:\.\d{1,3})?")
# On another machine, the path alone may be the secret, as a topic's name is.
_ADDRESS = lazy_pattern(
    r"""(?P<scheme>[a-z][a-z\d+]*://)?
    (?:(?:localhost|127\.0\.0\.1)(?::\d{1,5})?/[a-z\d._/-]*
      | [a-z\d._-]*(?::\d{1,5})?(?:/(?:(?:api|v\d|oauth2?|token)/?)*)?)""",
    re.VERBOSE,
)
_WORDS = lazy_pattern(r"[\w .,@/<>()#-]*")
_SHORT_WORD = lazy_pattern(r"[^\W\d]{0,13}(?:\d{1,3}[a-z]?)?|\d{1,5}")


def redact_files(output: str, cwd: Path, secret_files: Iterable[str], is_hidden: Callable[[str], bool]) -> str:
    """Withholds a hidden file's lines in the output of grep and git, and the values in the hidden `secret_files`."""

    @cache
    def names_hidden_file(name: str) -> bool:
        path = os.path.join(cwd, name)
        return os.path.isfile(path) and is_hidden(path)

    output = _GREP_LINE.sub(
        lambda line: line[1] + line[2] + WITHHELD if names_hidden_file(line[1]) else line[0], output
    )
    # Git's history can hold a secret file that is no longer on the disk.
    output = _GIT_DIFF.sub(lambda diff: f"{diff[1]}{WITHHELD}\n" if is_hidden(str(cwd / diff[2])) else diff[0], output)
    contents = [_read(path).strip() for path in secret_files if is_hidden(path)]
    if not (content := "\n".join(contents)):
        return output
    content = _SETTING.sub(lambda line: "" if _is_ordinary(line) else line[0], content)
    # A short value, such as a PIN, is withheld only after its own name.
    assignments = {(name, value.rstrip()) for name, value in _ASSIGNMENT.findall(content)}
    output = _ASSIGNMENT.sub(
        lambda found: _without_value(found) if (found[1], found[2].rstrip()) in assignments else found[0], output
    )
    values = {value for pattern in _SECRET_VALUES for value in pattern.findall(content)}
    return redact_encoded(redact_keys(output, values), {*values, *contents})


def _is_ordinary(setting: re.Match[str]) -> bool:
    """Whether a line of a secret file plainly holds no secret. In doubt it is taken to hold one."""
    name, value, comment = setting["name"].lower(), setting["value"], setting["comment"] or ""
    if not _is_words(comment) or _SECRET_WORD.search(comment.lower()):
        return False
    if not value:
        return bool(setting["quote"])  # Without quotes it may be the last line of a key in base64.
    if _BOOLEAN.fullmatch(value):
        return not _PASSWORD_NAME.search(name)
    secret_name = _SECRET_WORD.search(_HARMLESS_WORD.sub(" ", name))
    if _SMALL_NUMBER.fullmatch(value):
        may_be_pin = value.isdecimal() and len(value) > 3  # under a name in any language
        return bool(_AMOUNT_NAME.search(name) or not (secret_name or may_be_pin))
    if (address := _ADDRESS.fullmatch(value)) and (
        _ADDRESS_NAME.search(name) or (address["scheme"] and not secret_name)
    ):
        return not (_SECRET_ADDRESS.search(f"{name} {value}") or _has_token(value))
    return bool(_HARMLESS_WORD.search(name)) and not secret_name and _is_words(value)


def _is_words(text: str) -> bool:
    return bool(_WORDS.fullmatch(text)) and not _has_token(text)


def _has_token(text: str) -> bool:
    """Whether a part of it is long, or mixes letters and digits more than `oauth2` or `cl100k` do."""
    return bool(re.search(r"[\w-]{24}", text)) or not all(map(_SHORT_WORD.fullmatch, re.split(r"[\W_]+", text)))


def _without_value(assignment: re.Match[str]) -> str:
    """Spaces and quotes stay, so that the rest of the line reads as it does in its file."""
    value = assignment[2].rstrip()
    quote = value[0] if len(value) > 1 and value[0] == value[-1] and value[0] in "\"'" else ""
    before = assignment[0].removesuffix(assignment[2])
    return f"{before}{quote}{WITHHELD}{quote}{assignment[2].removeprefix(value)}"


def _read(path: str) -> str:
    with suppress(OSError, Failure), open_regular(Path(path)) as file:
        return file.read(_MAX_FILE_BYTES).decode(errors="replace")
    return ""
