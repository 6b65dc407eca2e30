"""Matches access requests against the user's `[[permission.rules]]`.

To err on the safe side, `deny` and `ask` rules match broadly, and `allow` rules match only as written.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Collection, Iterator, Sequence, Set
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from acp_adapter.errors import Failure, did_you_mean
from acp_adapter.patterns import expand_braces
from acp_adapter.permissions.access import Access, AccessRequest
from acp_adapter.permissions.guarded_files import fold_path, is_under
from acp_adapter.permissions.shell_line import Words, possible_commands

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

    from acp_adapter.config.schema import PermissionRule

# A rule about a file or a command applies to every tool that wants the same access.
_ACCESS: dict[str, Access] = {"Read": "read", "Write": "edit", "Edit": "edit", "Bash": "command"}
_TAKE_GLOBS = (*_ACCESS, "Grep", "Glob", "FetchURL")
# Among quotes, braces may be a command's own text. And with its stray comma, `{ls,cat,}*` would allow every command.
_DOUBTFUL_BRACES = re.compile(r"""['"$\\]|[{,] *,|, *\}""")


def restricting(
    rules: Sequence[PermissionRule], decision: str, request: AccessRequest, names: Set[str], roots: tuple[Path, ...]
) -> str | None:
    """Gives the pattern of the first matching rule with this decision. `names` are all the paths of the file."""
    for pattern, tool, glob in _expanded_rules(rules, decision):
        # An edit shows the file's text, so what may not be read may not be edited.
        applies = _applies_to(tool, request) or (tool == "Read" and request.access == "edit" and glob != "*")
        if applies and _matches_broadly(glob, request, names, roots):
            return pattern
    return None


def turns_off(rules: Sequence[PermissionRule], name: str) -> bool:
    """Whether a deny rule refuses every call of this tool, so that the model need not be told of it."""
    if not rules:
        return False
    access = "read" if name in ("Grep", "Glob") else _ACCESS.get(name, "use")
    with suppress(Failure):  # A rule that cannot be read is reported when the tool is called.
        denied = _expanded_rules(rules, "deny")
        return any(glob == "*" and _applies_to(tool, AccessRequest(name, access, "")) for _, tool, glob in denied)
    return False


def restricted_files(rules: Sequence[PermissionRule]) -> tuple[str, ...]:
    """The globs of the deny and ask rules that name files."""
    expanded = (*_expanded_rules(rules, "deny"), *_expanded_rules(rules, "ask"))
    return tuple(glob for _, tool, glob in expanded if glob != "*" and _ACCESS.get(tool) in ("read", "edit"))


def allowed_globs(rules: Sequence[PermissionRule], request: AccessRequest) -> list[str]:
    """The globs of the allow rules for this kind of request, with "*" for a rule without one."""
    return [glob for _, tool, glob in _expanded_rules(rules, "allow") if _applies_to(tool, request)]


def ineffective_rules(rules: Sequence[PermissionRule], tools: Collection[str]) -> Iterator[str]:
    """A warning for each rule that can never match, since the user relies on it. `tools` names all but MCP's."""
    for rule in rules:
        try:
            for tool, glob in _alternatives(rule.pattern, rule.decision):
                if why := _why_unmatchable(tool, glob, tools):
                    yield f"The permission rule {tool if glob == '*' else f'{tool}({glob})'} has no effect: {why}"
        except Failure as error:
            yield str(error)


def _why_unmatchable(tool: str, glob: str, tools: Collection[str]) -> str:
    if not tool.startswith("mcp__") and not any(fnmatchcase(name, tool) for name in tools):
        return "there is no such tool" + (did_you_mean(tool, tools) or f"; the tools are {', '.join(tools)}.")
    if glob != "*" and not any(fnmatchcase(name, tool) for name in _TAKE_GLOBS):
        return f"{tool} takes no glob. Write {tool} alone."
    return ""


def matches_command(glob: str, words: Words) -> bool:
    return _matches_words(glob, shlex.join(words))


def matches_url(glob: str, url: str) -> bool:
    """A glob with no slash is for the host. In a whole URL, a star in the host stays in the host."""
    parts = urlsplit(url)
    scheme, _, rest = glob.removeprefix("domain:").rpartition("://")
    host, slash, path = rest.partition("/")
    hosts = (parts.netloc, (parts.hostname or "").rstrip("."))
    return (
        fnmatchcase(parts.scheme, scheme or "*")
        and any(fnmatchcase(name, host.lower()) for name in hosts)
        and (not slash or fnmatchcase(parts.path.removeprefix("/"), path))
    )


def matches_path(glob: str, path: str, roots: tuple[Path, ...], *, widely: bool = False) -> bool:
    """As in .gitignore, from a root of the workspace; `/`, `~` and `..` start a path on the disk."""
    spell = fold_path if widely else str
    if glob.startswith(("/", "~", "../")):
        glob, names = os.path.realpath(roots[0] / os.path.expanduser(glob)), [path]
    else:
        glob = glob.removeprefix(".") if glob.startswith("./") else glob
        names = [spell(path)[len(spell(str(root))) :] for root in roots if is_under(spell(path), spell(str(root)))]
        names = names or [path] * widely
    return any(_spec(spell(glob)).match_file(spell(name)) for name in names)


@lru_cache(256)
def _spec(glob: str) -> GitIgnoreSpec:
    from pathspec import GitIgnoreSpec

    try:
        return GitIgnoreSpec.from_lines(["\\" + glob if glob.startswith(("#", "!")) else glob])
    except (ValueError, re.error):
        raise Failure(f"The glob {glob} in permission.rules is not valid. Ask the user to mend it.") from None


def _expanded_rules(rules: Sequence[PermissionRule], decision: str) -> Iterator[tuple[str, str, str]]:
    patterns = (rule.pattern for rule in rules if rule.decision == decision)
    return ((pattern, tool, glob) for pattern in patterns for tool, glob in _alternatives(pattern, decision))


@cache
def _alternatives(pattern: str, decision: str) -> list[tuple[str, str]]:
    """Each tool with each glob, for `{a,b}`. A glob also stands as it is written, since a command may hold braces."""
    tool, _, glob = pattern.strip().partition("(")
    tool, glob = tool.strip(), glob.removesuffix(")").strip() or "*"
    if decision == "allow" and _DOUBTFUL_BRACES.search(pattern):
        return [(tool, glob)]
    try:
        return list(product(_expanded(tool), dict.fromkeys((glob, *_expanded(glob)))))
    except Failure:
        raise Failure(f"The rule {pattern} in permission.rules has too many alternatives. Split it.") from None


def _expanded(text: str) -> list[str]:
    """Expands braces. People also write them with spaces, as `{a, b}`."""
    return expand_braces(re.sub(r"\{.*?\}", lambda braces: re.sub(", +", ",", braces[0]), text))


def _applies_to(tool: str, request: AccessRequest) -> bool:
    whole_server = tool.startswith("mcp__") and request.tool.startswith(f"{tool}__")
    delegation = (tool, request.tool) == ("Agent", "AgentSwarm")
    return whole_server or delegation or _ACCESS.get(tool) == request.access or fnmatchcase(request.tool, tool)


def _matches_broadly(glob: str, request: AccessRequest, names: Set[str], roots: tuple[Path, ...]) -> bool:
    if glob == "*":
        return True
    if request.access in ("read", "edit"):
        return any(matches_path(glob, path, roots, widely=True) for path in names)
    if request.access == "command":
        return _matches_any_command(glob.casefold(), request.target)
    return request.access == "fetch" and matches_url(glob, request.target)


def _matches_any_command(glob: str, line: str) -> bool:
    commands, launches = possible_commands(line)
    globs = (glob, f"*[ /]{glob}") if launches else (glob,)
    return any(_matches_words(each, text.casefold()) for each in globs for text in (line.strip(), *commands))


def _matches_words(glob: str, command: str) -> bool:
    """A closing ` *` (or `:*`) stands for any arguments, or none."""
    if glob.endswith((" *", ":*")):
        return fnmatchcase(f"{command} ", f"{glob[:-2]} *") or fnmatchcase(command, glob)
    return fnmatchcase(command, glob)
