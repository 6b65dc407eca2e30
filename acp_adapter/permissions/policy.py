"""Decides whether an access request is free, needs a question or is refused. Nothing here waits or changes anything."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import replace

from acp_adapter.patterns import lazy_pattern
from acp_adapter.permissions.access import AccessRequest, Confinement, Requester
from acp_adapter.permissions.file_commands import only_reads
from acp_adapter.permissions.guarded_files import (
    fold_path,
    is_database,
    is_private,
    is_secret,
    is_under,
    runs_by_itself,
)
from acp_adapter.permissions.rules import allowed_globs, matches_command, matches_path, matches_url, restricting
from acp_adapter.permissions.shell_line import Words, plain_commands, with_named_files
from acp_adapter.workspace.project import SKILL_FOLDERS, project_folders, user_paths

if TYPE_CHECKING:
    from acp_adapter.config.schema import Mode, PermissionRule

# "Always" on one of these covers it with any arguments. On anything else (rm, curl, python) it covers the one line.
_ROUTINE = lazy_pattern(
    r"((uv|poetry) run |npx |python3? -m |\.?venv/bin/)?"
    r"(ls|pytest|ruff|mypy|pyright|tsc|eslint|prettier|jest|vitest|git (status|diff|log|show|add|commit)"
    r"|cargo (build|check|clippy|fmt|test)|(go|dotnet|swift) (build|test|vet)|(npm|pnpm|yarn|bun) (test|run \w[\w:-]*))"
    r"(?= |$)"
)
# These often share a line with a routine command. "Always" covers them only as written.
_AUXILIARY = lazy_pattern(r"cd \S+|(head|tail)( -n)?( -?\d+)?|wc -l")
_NOT_ROUTINE = lazy_pattern(r"^git .*(--output|--no-index|\{.*,)", re.DOTALL)  # These write or show any file.
_EDITS = "ordinary edits in the workspace"


class Grant(Struct, frozen=True):
    """What an answer of "always allow" covers."""

    label: str
    line: str = ""  # a command line, which may be too long for a label


class Policy(Protocol):
    """The state of a session that decisions depend on."""

    private: tuple[Path, ...]  # our home and the config file
    grants: set[Grant]

    @property
    def instruction_files(self) -> Mapping[str, str]:
        """Imports and the targets of links, by their folded real paths."""

    @property
    def mode(self) -> Mode: ...

    @property
    def rules(self) -> Sequence[PermissionRule]: ...


class PermissionDecision(Struct, frozen=True):
    kind: Literal["free", "ask", "refuse"]
    reason: str = ""  # for the model if refused, else for the user
    grants: tuple[Grant, ...] = ()  # what "always" would add; it is not offered without any
    guarded: bool = False  # It asks because of what the target is, wherever that lies.
    confinement: Confinement | None = None  # the sandbox that a command must run in

    @property
    def is_guarded_or_refused(self) -> bool:
        return self.guarded or self.kind == "refuse"


_FREE = PermissionDecision("free")


def evaluate(request: AccessRequest, policy: Policy, context: Requester) -> PermissionDecision:
    on_disk = request.access in ("read", "edit")
    real = os.path.realpath(request.target) if on_disk else request.target
    names = {real, os.path.normpath(request.target), _original(real, context)} if on_disk and policy.rules else set()
    roots = _roots(context)
    if pattern := restricting(policy.rules, "deny", request, names, roots):
        return PermissionDecision(
            "refuse", f"The user's rule {pattern} forbids this. Do not try to reach it another way."
        )
    if on_disk and is_database(real, policy.private):
        return PermissionDecision("refuse", "This is acp-adapter's live database. Use a command, such as sqlite3.")
    confinement = _confinement(request, policy, context)
    has_effects = request.access in ("edit", "command", "mcp") and not confinement
    if has_effects and (reason := _why_forbidden(request, real, policy, context)):
        return PermissionDecision("refuse", reason)
    if pattern := restricting(policy.rules, "ask", request, names, roots):
        reason = f"Your rule {pattern} asks for this."
        return PermissionDecision("ask", reason, guarded="(" in pattern, confinement=confinement)
    if confinement:
        return replace(_evaluate_history(request.target, policy, context), confinement=confinement)
    if policy.mode == "yolo" or request.access == "use":
        return _FREE
    if on_disk:
        return _evaluate_file(request, real, policy, context)
    if request.access != "command":
        return _evaluate_remote(request, policy)
    decision = _evaluate_command(request, policy, context)
    if decision.kind == "ask" and _reads_only_free_files(request, policy, context):
        return PermissionDecision("free", confinement="read-only")
    if decision.kind == "ask" and policy.mode == "sandboxed":
        return replace(decision, reason=f"It would run outside the sandbox. {decision.reason}".strip())
    return decision


def _confinement(request: AccessRequest, policy: Policy, context: Requester) -> Confinement | None:
    """The sandbox that this agent's commands run in, if there is one and this command can use it."""
    wanted: Confinement | None = None
    if context.read_only or policy.mode == "plan":
        wanted = "read-only"
    elif policy.mode == "sandboxed" or context.workspace.always_confined:
        wanted = "workspace"
    return wanted if wanted in request.confinements and context.workspace.has_sandbox else None


def _reads_only_free_files(request: AccessRequest, policy: Policy, context: Requester) -> bool:
    """Whether the line plainly only reads, names nothing that `Read` would ask about, and has a sandbox to run in."""
    commands = plain_commands(request.target) if "read-only" in request.confinements else None
    if not (commands and only_reads(commands) and context.workspace.has_sandbox):
        return False
    for words, files in with_named_files(commands, context.workspace.cwd):
        # A word that names nothing on the disk is a pattern, unless git finds it in the history.
        named = (path for path in files if words[0] == "git" or os.path.lexists(path))
        if any(evaluate(AccessRequest("Read", "read", path), policy, context).kind != "free" for path in named):
            return False
    return True


def _evaluate_history(line: str, policy: Policy, context: Requester) -> PermissionDecision:
    """A sandbox hides files, but not the versions that git has stored. So those that git is given are judged here."""
    commands = with_named_files(plain_commands(line) or (), context.workspace.cwd) if "git" in line else ()
    paths = sorted({path for words, files in commands if words[0] == "git" for path in files})
    reads = [evaluate(AccessRequest("Read", "read", path), policy, context) for path in paths]
    refusals = [decision for decision in reads if decision.kind == "refuse"]
    questions = [PermissionDecision("ask", decision.reason) for decision in reads if decision.guarded]
    return next(iter(refusals + questions), _FREE)


def _why_forbidden(request: AccessRequest, real: str, policy: Policy, context: Requester) -> str:
    """Why this agent may not have this effect, whatever the user would answer; empty if it may."""
    commands = "commands outside the sandbox" if context.workspace.has_sandbox else "commands"
    if context.read_only:
        return f"You are read-only: no edits, {commands} or MCP tools. Report what should be done."
    if policy.mode == "plan":
        return f'Plan mode allows no edits, {commands} or MCP tools. Give your plan under the heading "## Plan".'
    if request.access == "command" and context.workspace.always_confined:
        return "No command may run outside the sandbox here."
    top, original = context.workspace.roots[0], context.workspace.original
    if request.access == "edit" and original and is_under(real, original) and not is_under(real, top):
        if _is_borrowed(real, context):
            return "This is in one of the user's ignored folders, which a worktree can use but not change."
        return f"You work in a worktree: edit {top / Path(real).relative_to(original)} instead."
    return ""


def _ask_unless_granted(grant: Grant, policy: Policy, reason: str = "", *, guarded: bool = False) -> PermissionDecision:
    return _FREE if grant in policy.grants else PermissionDecision("ask", reason, (grant,), guarded)


def _evaluate_file(request: AccessRequest, real: str, policy: Policy, context: Requester) -> PermissionDecision:
    reading, roots = request.access == "read", _roots(context)
    given = os.path.normpath(request.target)
    guard_reason = _why_guarded({given, real}, reading, policy, context)
    inside = any(is_under(real, root) for root in roots) or _is_borrowed(real, context)
    # The user's skills are often links. With a `..` in it, the given name says nothing of where it leads.
    name = given if given == request.target else real
    if (
        reading
        and not guard_reason
        and (inside or _is_scratch_or_skill(name, policy, context) or _is_project_skill(name, real, context))
    ):
        return _FREE
    # A rule opens an imported file only by its exact name.
    exact_name = os.path.basename(real) if fold_path(real) in policy.instruction_files else None
    globs = [
        glob
        for glob in allowed_globs(policy.rules, request)
        if not guard_reason or _names_guarded(glob, policy) or os.path.basename(glob) == exact_name
    ]
    if any(glob == "*" or matches_path(glob, real, roots) for glob in globs):
        return _FREE
    this_file = Grant(f"{'reading' if reading else 'editing'} {real}")
    if guard_reason:
        return _ask_unless_granted(this_file, policy, f"{real} {guard_reason}.", guarded=True)
    if not inside:
        outside = f"{real} is outside the workspace."
        if reading:
            return _evaluate_outside_read(Path(real), policy, outside)
        return _ask_unless_granted(this_file, policy, outside)
    if policy.mode in ("accept-edits", "sandboxed") or _in_worktree(real, context):
        return _FREE
    return _ask_unless_granted(Grant(_EDITS), policy)


def _why_guarded(paths: set[str], reading: bool, policy: Policy, context: Requester) -> str:
    """Why a file is guarded, under the name it was given or its real one; empty if it is not."""
    for path in paths:
        if is_secret(path):
            return "may hold secrets"
        ours = is_private(_original(path, context), policy.private)
        if ours and not (reading and _is_scratch_or_skill(path, policy, context)):
            return "belongs to acp-adapter, and may hold keys"
        if _in_worktree(path, context):
            # Other files are checked when the worktree is applied. `.git` decides which repository our git calls use.
            if not reading and "/.git/" in f"{_from_root(path, context).casefold()}/":
                return "belongs to git"
        elif not reading and (runs_by_itself(_from_root(path, context)) or fold_path(path) in policy.instruction_files):
            return "can run commands or instruct an agent by itself"
    return ""


def _from_root(path: str, context: Requester) -> str:
    """The path without the folders above the workspace, whose names say nothing of the files in it."""
    above = (len(str(root.parent)) for root in context.workspace.roots if is_under(path, root))
    return path[min(above, default=0) :]


def _in_worktree(path: str, context: Requester) -> bool:
    return context.workspace.isolated and is_under(path, context.workspace.roots[0])


def _is_borrowed(path: str, context: Requester) -> bool:
    return bool(context.workspace.view and context.workspace.view.borrows(Path(path)))


def _original(path: str, context: Requester) -> str:
    """The user's own file, if this one is its copy in a worktree."""
    if not _in_worktree(path, context):
        return path
    return f"{context.workspace.original}{path.removeprefix(str(context.workspace.roots[0]))}"


def _roots(context: Requester) -> tuple[Path, ...]:
    """The user's own folders come first, even for an agent in a worktree, because rules are relative to them."""
    roots = context.workspace.roots
    users = [Path(_original(str(root), context)) for root in roots[1:]] if context.workspace.isolated else []
    return (*users, *roots)


def our_open_folders(policy: Policy, context: Requester) -> list[Path]:
    """The folders in our home that we point the model at ourselves: saved output, and the user's skills."""
    return [context.scratch, *context.inherited_scratch, *(place / "skills" for place in policy.private)]


def _is_scratch_or_skill(path: str, policy: Policy, context: Requester) -> bool:
    folders = [*our_open_folders(policy, context), *user_paths(*SKILL_FOLDERS)]
    return any(is_under(path, folder) or is_under(path, os.path.realpath(folder)) for folder in folders)


def _is_project_skill(name: str, real: str, context: Requester) -> bool:
    """The project's skills lie outside a workspace that is a subfolder, or a worktree."""
    folders = project_folders(Path(_original(str(context.workspace.cwd), context)))
    return is_under(real, folders[0]) and any(
        is_under(name, folder / skills) for folder in folders for skills in SKILL_FOLDERS
    )


def _names_guarded(glob: str, policy: Policy) -> bool:
    """`Read(.env)` opens a guarded file; `Read` and `Edit(src/**)` do not."""
    return is_secret(glob) or runs_by_itself(glob) or is_private(os.path.expanduser(glob), policy.private)


def _evaluate_outside_read(path: Path, policy: Policy, reason: str) -> PermissionDecision:
    if any(Grant(f"reading under {folder}") in policy.grants for folder in (path, *path.parents)):
        return _FREE
    folder = path if path.is_dir() else path.parent
    too_wide = Path.home().is_relative_to(folder)
    return _ask_unless_granted(Grant(f"reading {path}" if too_wide else f"reading under {folder}"), policy, reason)


def _evaluate_command(request: AccessRequest, policy: Policy, context: Requester) -> PermissionDecision:
    # Rules such as `Bash(pytest *)` would let a model run outside the sandbox whatever it has written inside.
    needs_answer = request.leaves_sandbox and policy.mode == "sandboxed"
    line, globs = request.target.strip(), [] if needs_answer else allowed_globs(policy.rules, request)
    this_line = Grant("this exact command", line)
    if "*" in globs or this_line in policy.grants or (line in globs and "*" not in line):
        return _FREE
    commands = plain_commands(request.target)
    if commands is None:
        return PermissionDecision("ask", grants=(this_line,))
    missing = []
    for words, files in with_named_files(commands, context.workspace.cwd):
        matching = [glob for glob in globs if matches_command(glob, words)]
        guarded = _guarded_among(files, policy, context)
        if guarded and not any(_names_guarded(word, policy) for glob in matching for word in re.split("[ =]", glob)):
            return PermissionDecision("ask", guarded, (this_line,))
        if not matching and (grant := _routine(words)) not in policy.grants:
            missing.append(grant)
    if not missing:
        return _FREE
    return PermissionDecision("ask", grants=(this_line,) if None in missing else tuple(filter(None, missing)))


def _guarded_among(files: set[str], policy: Policy, context: Requester) -> str:
    """Which of these would ask to be read, and why; empty if none."""
    for path in sorted(files):
        if guard_reason := _why_guarded(
            {os.path.normpath(path), real := os.path.realpath(path)}, True, policy, context
        ):
            return f"{real} {guard_reason}."
    return ""


def _routine(words: Words) -> Grant | None:
    command = shlex.join(words)
    if (match := _ROUTINE.match(command)) and not _NOT_ROUTINE.search(command):
        return Grant(f"`{match[0]}` with any arguments")
    return Grant(f"`{command}`") if _AUXILIARY.fullmatch(command) else None


def _evaluate_remote(request: AccessRequest, policy: Policy) -> PermissionDecision:
    globs = allowed_globs(policy.rules, request)
    if request.access == "mcp":
        return _FREE if "*" in globs else _ask_unless_granted(Grant(f"{request.target} with any arguments"), policy)
    if any(matches_url(glob, request.target) for glob in globs):
        return _FREE
    url = urlsplit(request.target)
    return _ask_unless_granted(Grant(f"fetching from {url.scheme}://{url.netloc}"), policy)
