"""Recognises a failure that the sandbox may have caused, and explains it to the model."""

import re

from acp_adapter.permissions.access import Confinement
from acp_adapter.tools.base import ToolContext
from acp_adapter.workspace.sandbox.policy import SandboxPolicy

_SYMPTOMS = re.compile(
    r"read-only file ?system|permission denied|not permitted|resource busy|cross-device|unreachable|connection refused"
    r"|name resolution|not resolve|n.t connect|failed to connect|not known|no such host|dns error|^bwrap:"
    r"|\bE(ROFS|ACCES|PERM|BUSY|AI_AGAIN|NOTFOUND|CONNREFUSED|NETUNREACH)\b|\.sock\b|(?<![\w.])/tmp/\S*: No such file",
    re.IGNORECASE | re.MULTILINE,
)
# A line such as `make | tail` exits with 0 whatever happened. These are rare in anything but an error's own words.
_SURE_SYMPTOMS = re.compile(
    r"[:\]] (Read-only file system|Permission denied|Device or resource busy|Network is unreachable|Connection refused"
    r"|Temporary failure in name resolution|Could not resolve host)|\b(code|getaddrinfo) (EROFS|EAI_AGAIN)\b"
)
_HIDES_EXIT_CODE = re.compile(r"[|;\n]")
_LIMITS: dict[Confinement | None, str] = {
    "read-only": "[This ran in a read-only sandbox, with no network or secrets, which may be why it failed.",
    "workspace": (
        "[This ran in a sandbox, which may be why it failed: it can write only the workspace (not .git) and $TMPDIR, "
        "and cannot reach secrets, sockets, or servers that the same command did not start."
    ),
    None: "[A sandbox keeps your commands from changing the user's own tree, which may be why this failed.",
}
_WAY_OUT = " If it must run outside, pass sandbox=false, which asks the user."


def was_blocked(line: str, exit_code: int, output: str, policy: SandboxPolicy) -> bool:
    if not exit_code and not (_HIDES_EXIT_CODE.search(line) and _SURE_SYMPTOMS.search(output)):
        return False
    if not policy.confined:
        return any(symptom in output.casefold() for symptom in ("read-only file system", "no new privileges"))
    hidden = (place.path for place in policy.places if place.access == "hidden")
    # That is how `curl -s` and `git stash` fail.
    silent = not output.strip() and (exit_code != 1 or "git stash" in line)
    return silent or bool(_SYMPTOMS.search(output)) or any(f"{path}/" in output for path in hidden)


def explanation(confinement: Confinement | None, context: ToolContext) -> str:
    must_stay = context.read_only or context.permissions.mode == "plan" or context.workspace.always_confined
    return f"{_LIMITS[confinement]}{_WAY_OUT if confinement and not must_stay else ''}]"
