"""Recognises by name the files that need permission even inside the workspace. Names match in any case."""

import os
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from acp_adapter.patterns import lazy_pattern

# How many folders are searched for them, nearest to the root first. This keeps one such as the home from stalling us.
MAX_FOLDERS = 5000
_SECRET = lazy_pattern(
    r"""/(
        \.env(rc|[.*_-][^/]*)? | [^/]+\.env | \.dev\.vars
      | id_(rsa|dsa|ecdsa|ed25519)[^/]* | [^/]*\.(pem|key|p8|p12|pfx|ppk|jks|keystore|tfstate)
      | [._]netrc | \.npmrc | \.pypirc | \.pgpass | \.git-credentials | \.?credentials\.(json|toml)
      | \.kube/config | \.docker/config\.json | \.kimi(-code)?/config\.toml | gh/hosts\.yml
      | (\.ssh|\.gnupg|\.aws)(/.*)?
    )(~|\.(bak|backup|old|orig))?$ | ^/proc/.*/environ$""",
    re.VERBOSE | re.DOTALL,
)
_PUBLIC = lazy_pattern(r"[.-](example|sample|template|dist|pub)$|/\.?(example|sample|template)\.env$")
_SELF_RUNNING = lazy_pattern(
    r"""/(
        \.git | \.githooks | \.husky | \.zed | \.vscode | \.idea | \.agents | \.claude | \.kimi-code | \.codex
      | agents(\.override)?\.md | claude(\.local)?\.md | \.envrc | \.mcp\.json | \.pre-commit-config\.yaml | \.gitconfig
      | \.exrc | \.nvim\.lua | \.dir-locals\.el | \.(bash|zsh)rc | \.(bash_|z)?profile | \.zshenv
    )(/|$)""",
    re.VERBOSE,
)


def fold_path(path: str) -> str:
    """Gives one spelling to all the names that a file system may treat as the same."""
    return unicodedata.normalize("NFC", path.casefold())


def is_secret(path: str) -> bool:
    folded = fold_path("/" + path.lstrip("/"))
    return bool(_SECRET.search(folded)) and not _PUBLIC.search(folded)


def runs_by_itself(path: str) -> bool:
    """Whether an editor, a shell, git or an agent acts on this file without being asked to."""
    return bool(_SELF_RUNNING.search(fold_path("/" + path)))


def is_under(path: str, folder: str | Path) -> bool:
    return f"{path}/".startswith(f"{str(folder).rstrip('/')}/")


def is_private(path: str, private: Iterable[Path]) -> bool:
    folded = fold_path(path)
    return any(is_under(folded, fold_path(str(place))) for place in private)


def is_database(path: str, private: Iterable[Path]) -> bool:
    """Tools must not open these files, because closing one drops all of this process's locks on it, SQLite's too."""
    folder, name = os.path.split(fold_path(path))
    return name.startswith("sessions.") and any(folder == fold_path(str(place)) for place in private)


def with_targets(paths: tuple[Path, ...]) -> tuple[Path, ...]:
    """The paths, and where they lead if they are links."""
    return tuple(dict.fromkeys((*paths, *(Path(os.path.realpath(path)) for path in paths))))
