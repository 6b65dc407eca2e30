"""Turns what an agent may do into the sandbox policy for one of its commands."""

import os
import time
from pathlib import Path

import anyio
from msgspec.structs import replace

from acp_adapter.errors import Failure
from acp_adapter.permissions.access import AccessRequest, Confinement, Requester
from acp_adapter.permissions.authorization import Permissions
from acp_adapter.permissions.file_commands import made_files
from acp_adapter.permissions.guarded_files import is_under
from acp_adapter.permissions.guarded_index import MAX_SANDBOX_FOLDERS, Guarded
from acp_adapter.permissions.policy import evaluate, our_open_folders
from acp_adapter.permissions.rules import restricted_files
from acp_adapter.permissions.set_aside import Baseline
from acp_adapter.permissions.shell_line import plain_commands, with_named_files
from acp_adapter.system import FILE_TIME_STEP_SECONDS
from acp_adapter.workspace.git.sandbox_index import keep_git_from_reading
from acp_adapter.workspace.project import repository_of
from acp_adapter.workspace.sandbox.policy import CAN_MOUNT, Place, SandboxPolicy
from acp_adapter.workspace.sandbox.surroundings import close_sockets, surroundings, unix_sockets

_FOLDERS_ELSEWHERE = 300  # how far the search for guarded files goes in the home, and in other folders outside
_PUBLIC_CERTIFICATES = "/cacert.pem"  # Its name is that of a secret, and TLS fails without it.


class Confiner:
    """Makes the policy for one command, and tells which guarded files it has no right to make."""

    def __init__(self, confinement: Confinement, permissions: Permissions, context: Requester) -> None:
        self._permissions, self._context, self._workspace = permissions, context, context.workspace
        self._writes = confinement == "workspace"
        settings = permissions.sandbox_settings() if self._writes and not context.workspace.always_confined else None
        widened, self._network = (settings.writable, settings.network) if settings else ([], False)
        self._widened = [Path(os.path.realpath(os.path.expanduser(path))) for path in widened]
        self._globs = restricted_files(permissions.rules)
        self.repository = repository_of(self._workspace.roots[0])
        self._project = self._workspace.original or self.repository or self._workspace.roots[0]
        imports = (path for path in permissions.instruction_files.values() if self._workspace.root_of(Path(path)))
        missing_imports = [path for path in imports if not os.path.lexists(path)]
        self.baseline = Baseline(list(map(str, self._workspace.roots)), self._globs, missing_imports, time.time())

    async def policy(self, line: str, *, background: bool) -> SandboxPolicy:
        """Raises `Failure` if the line would plainly make a guarded file, which no mount can prevent."""
        policy = self._unguarded_policy()
        inside, elsewhere, sockets = await anyio.to_thread.run_sync(self._search, abandon_on_cancel=True)
        self.baseline.known = {each.identity for each in inside}
        if self._writes and (path := self._guarded_file_made_by(line, inside)):
            raise Failure(
                f"The sandbox lets no command make {path}, a guarded file, so nothing was run. "
                "Work in $TMPDIR if it need not last. Otherwise use Write, or pass sandbox=false. Both ask the user."
            )
        found = [
            *inside,
            *elsewhere,
            *(Guarded(path) for path in self._permissions.instruction_files.values()),
            *self._named_in(line),
        ]
        private = _on_disk(list(map(str, self._permissions.private)))
        hidden = _on_disk([*sockets, *(each.path for each in found if self._is_unreadable(each))])
        for path in sorted({*private, *hidden}):  # A folder comes before its files, which then need no mount.
            policy.hide(path)
        if self._writes:
            self._protect(policy, found, private)
        if self.repository and CAN_MOUNT:
            await keep_git_from_reading(policy, self.repository, hidden, self._context.scratch.resolve() / "indexes")
        close_sockets(policy, self._project, follows_edits=background)
        return policy

    def may_make(self, found: Guarded) -> bool:
        """Whether a rule opens this new file, or the user has just let a file tool write it."""
        since = self.baseline.began - FILE_TIME_STEP_SECONDS
        edits = self._permissions.edited.copy().items()  # Another thread may add to them.
        return not self._is_unwritable(found) or any(at > since and is_under(path, found.path) for path, at in edits)

    def _guarded_file_made_by(self, line: str, mounted: list[Guarded]) -> str | None:
        for path in map(Path, made_files(line, self._workspace.cwd)):
            if not self._workspace.root_of(path) or any(is_under(str(path), each.path) for each in mounted):
                continue
            for new in (each for each in (path, *path.parents) if not os.path.lexists(each)):
                found = Guarded(str(new), is_folder=new != path)
                is_guarded = found.is_candidate(self._workspace.roots[0], self._globs) and not found.is_only_secret
                if is_guarded and self._is_unwritable(Guarded(str(path))):
                    return str(path)
        return None

    def _protect(self, policy: SandboxPolicy, found: list[Guarded], private: set[str]) -> None:
        for folder in {str(parent) for path in private for parent in Path(path).parents}:
            policy.pin(folder)
        writable = (*self._workspace.roots, *self._widened)
        exposed = (each for each in found if any(is_under(each.path, root) for root in writable))
        unwritable = [each for each in exposed if self._is_unwritable(each)]
        for path in sorted(_on_disk([each.path for each in unwritable])):
            policy.protect(path)
        for folder in sorted({folder for each in unwritable for folder in self._folders_that_guard(each)}):
            policy.pin(folder)

    def _folders_that_guard(self, found: Guarded) -> list[str]:
        """A file guarded for where it lies, as by `Read(config/vault/**)`, would be free after a `mv config`."""
        path, root = Path(os.path.realpath(found.path)), self._workspace.roots[0]
        if replace(found, path=str(root / "elsewhere" / path.name)).is_candidate(root, self._globs):
            return []
        return [str(folder) for folder in path.parents if self._workspace.root_of(folder) and folder.is_dir()]

    def _unguarded_policy(self) -> SandboxPolicy:
        context, workspace = self._context, self._workspace
        temporary = context.scratch.resolve() / "tmp"
        context.scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
        temporary.mkdir(exist_ok=True)
        places, env = surroundings(workspace.machine.sandbox, str(temporary), self._project)
        ours = our_open_folders(self._permissions, context)
        places += (Place(os.path.realpath(folder), "read") for folder in ours if folder.is_dir())
        writable = [*self._widened, *_outermost(workspace.roots)]
        if view := workspace.view:  # It alone decides what becomes of the copy and of the user's tree.
            writable = [root for root in writable if root != view.copy and not root.is_relative_to(view.original)]
        own = [*(Place(str(root), "write") for root in writable), *(view.places if view else ())]
        places += (
            replace(each, access="read") if each.access == "write" and not self._writes else each for each in own
        )
        cwd = view.cwd if view else workspace.roots[0]
        return SandboxPolicy(str(cwd), places, confined=True, network=self._network, env=env | {"PWD": str(cwd)})

    def _search(self) -> tuple[list[Guarded], list[Guarded], list[str]]:
        """The guarded files in the workspace, those elsewhere, and the sockets."""
        index, workspace, home = self._permissions.guarded_files, self._workspace, Path.home()
        others = [root for root in (home, home / ".config", self.repository, *self._widened) if root]
        elsewhere = index.find({*others} - {*workspace.roots}, self._globs, _FOLDERS_ELSEWHERE)
        elsewhere += index.find(filter(None, [workspace.original]), self._globs, MAX_SANDBOX_FOLDERS)
        return index.find(workspace.roots, self._globs, MAX_SANDBOX_FOLDERS), elsewhere, list(unix_sockets())

    def _named_in(self, line: str) -> list[Guarded]:
        """These may lie beyond the folders that are searched."""
        commands = with_named_files(plain_commands(line) or (), self._workspace.cwd)
        named = (Guarded(path, os.path.isdir(path)) for _, paths in commands for path in paths)
        return [each for each in named if each.is_candidate(self._workspace.roots[0], self._globs)]

    def _is_unreadable(self, found: Guarded) -> bool:
        if found.path.endswith(_PUBLIC_CERTIFICATES):
            return False
        return found.is_socket or self._permissions.hides(found.sample, self._context)

    def _is_unwritable(self, found: Guarded) -> bool:
        request = AccessRequest("Edit", "edit", found.sample)
        return evaluate(request, self._permissions, self._context).is_guarded_or_refused


def _outermost(roots: tuple[Path, ...]) -> list[Path]:
    """The roots that lie in no earlier one. Files could not be renamed from one mount to another."""
    return [root for number, root in enumerate(roots) if not any(map(root.is_relative_to, roots[:number]))]


def _on_disk(paths: list[str]) -> set[str]:
    """Where the paths lead, if that exists. A sandbox has its own /proc and /dev."""
    targets = map(os.path.realpath, filter(os.path.exists, paths))
    return {path for path in targets if not path.startswith(("/proc/", "/dev/"))}
