"""What a confined command gets of the machine outside its workspace: a temporary folder, caches, and no sockets."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from acp_adapter.workspace.sandbox.engine import Engine
from acp_adapter.workspace.sandbox.mounts import Mounts
from acp_adapter.workspace.sandbox.policy import CAN_MOUNT, Place, SandboxPolicy

# Sockets and other programs' private files gather in these.
_SHARED = ("/tmp", "/var/tmp", "/run")
# These hold no sockets, and programs start sooner from a plain mount.
_SYSTEM = ("/usr", "/etc", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/boot", "/dev", "/sys")
# The variables that move a cache, with its usual place in the home. Tools fill these again by themselves.
_CACHES = {
    "XDG_CACHE_HOME": ".cache",
    "npm_config_cache": ".npm",
    "UV_CACHE_DIR": ".cache/uv",
    "PIP_CACHE_DIR": ".cache/pip",
    "GOCACHE": ".cache/go-build",
}
# These hold downloaded packages, so they must keep their content, and yet their tools write locks in them.
_PACKAGE_STORES = (".cargo", ".gradle", ".m2")
_MOST_LIVE_FOLDERS = 100  # Each is a mount.
_BOUND_SOCKET = re.compile(rb"^\S+:(?: +\S+){6} (/.*)$", re.MULTILINE)


def surroundings(engine: Engine, temporary: str, project: Path) -> tuple[list[Place], dict[str, str]]:
    """The places and the variables. The `project`, the home and the PATH stay readable, even if they lie in /tmp."""
    places: list[Place] = []
    home = str(Path.home())
    if CAN_MOUNT:
        shared = [folder for folder in _SHARED if os.path.realpath(folder) == folder and os.path.isdir(folder)]
        places += (Place(path, "hidden") if path == "/run" else Place(path, "write", temporary) for path in shared)
        inside = tuple(f"{folder}/" for folder in shared)
        toolchains = (path for path in _toolchains() if not f"{path}/".startswith(f"{project}/"))
        wanted = (home, *toolchains, os.path.realpath("/etc/resolv.conf"))
        places += (Place(path, "read", os.path.realpath(path)) for path in wanted if path.startswith(inside))
        if str(project) not in ("/", *shared):  # Under an overlay, git would not find it and watchers would be deaf.
            places.append(Place(str(project), "read"))
        temporary = "/tmp"
    else:
        places.append(Place(temporary, "write"))
    env = {"TMPDIR": temporary, "XDG_RUNTIME_DIR": temporary}
    caches = filter(os.path.isdir, (f"{home}/{name}" for name in (".cache", ".npm", *_PACKAGE_STORES)))
    kept = engine.overlayable(list(map(os.path.realpath, caches)))
    places += (Place(folder, "throwaway") for folder in kept)
    for variable, usual in _CACHES.items():
        folder = os.path.realpath(os.environ.get(variable) or f"{home}/{usual}")
        if not any(f"{folder}/".startswith(f"{each}/") for each in kept):
            env[variable] = f"{temporary}/{usual}"
    return places, env


def close_sockets(policy: SandboxPolicy, project: Path, *, follows_edits: bool) -> None:
    """Put the sockets outside the project out of reach. A read-only mount alone would not stop a connection.

    A command that `follows_edits`, as a dev server does, may be using a linked package from another project.
    """
    if CAN_MOUNT:
        home = os.path.realpath(Path.home())
        for folder in Mounts().pieces([home, "/"], left_out=(*_SHARED, *_SYSTEM)):
            policy.close_sockets(folder, within={"/", home} - {str(project)})
        for sources in _other_projects(project, Path(home)) if follows_edits else ():
            policy.keep_live(str(sources))


def unix_sockets() -> Iterator[str]:
    """The sockets that programs have bound so far, anywhere on the disk. Not every folder can have an overlay."""
    with suppress(OSError):  # macOS has no such list, and its profile refuses them all.
        for name in set(_BOUND_SOCKET.findall(Path("/proc/net/unix").read_bytes())):
            with suppress(OSError):
                if stat.S_ISSOCK(os.stat(name).st_mode):
                    yield os.path.realpath(os.fsdecode(name))


def _other_projects(project: Path, home: Path) -> Iterator[Path]:
    """The folders where people keep their sources. Programs keep their sockets in dot folders instead."""
    if not home.is_relative_to(project.parent):
        yield project.parent
    with suppress(OSError):
        visible = (path for path in sorted(home.glob("[!.]*")) if path.is_dir() and not path.is_symlink())
        yield from islice(visible, _MOST_LIVE_FOLDERS)


def _toolchains() -> Iterator[str]:
    """The folders on the PATH. The programs in a `bin` also need the libraries beside it."""
    for folder in map(os.path.normpath, os.get_exec_path()):
        parent, name = os.path.split(folder)
        yield parent if name == "bin" and parent not in _SHARED else folder
