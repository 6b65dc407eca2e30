"""Renders a policy as arguments for bubblewrap."""

import os

from acp_adapter.workspace.sandbox.policy import Place, SandboxPolicy

# In a process namespace of its own, all that the command starts ends with it. A new session has no terminal to type in.
_PROCESSES = ("--unshare-pid", "--die-with-parent", "--new-session", "--proc", "/proc")
_CONFINED = ("--ro-bind", "/", "/", "--dev", "/dev", "--unshare-ipc", "--cap-drop", "ALL")
_UNCONFINED = ("--dev-bind", "/", "/", "--cap-drop", "CAP_SYS_ADMIN")  # With that one, root could undo a mount.
# In a container, root often works on files that belong to somebody else. Read-only mounts hold in spite of these.
_KEPT_BY_ROOT = ("--cap-add", "CAP_DAC_OVERRIDE", "--cap-add", "CAP_FOWNER", "--cap-add", "CAP_CHOWN")


def arguments(policy: SandboxPolicy, empty: str) -> list[str]:
    """`empty` is a folder to put under each overlay, since one that is read-only must have two layers."""
    words = [*(_CONFINED if policy.confined else _UNCONFINED), *_PROCESSES]
    if policy.confined and os.getuid() == 0:
        words += _KEPT_BY_ROOT
    if not policy.network:
        words.append("--unshare-net")
    read_only = []
    for place in policy.places[1:]:
        words += (mount := _mount(place, empty))
        if mount[0] == "--tmpfs":
            read_only.append(place.path)
    for path in read_only:  # This comes last, because the places inside them need their mount points made first.
        words += ("--remount-ro", path)
    for name, value in policy.env.items():
        words += ("--setenv", name, value)
    return [*words, "--chdir", policy.cwd, "--"]


def _mount(place: Place, empty: str) -> tuple[str, ...]:
    match place.access:
        case "read":
            return "--ro-bind-try", place.content, place.path
        case "write":
            return "--bind-try", place.content, place.path
        case "throwaway" | "read, no sockets":
            kind = "--tmp-overlay" if place.access == "throwaway" else "--ro-overlay"
            return "--overlay-src", empty, "--overlay-src", place.content, kind, place.path
        case "link":
            return "--symlink", place.source, place.path
        case "hidden":
            # Such a mount allows no devices, so opening the file fails instead of finding it empty.
            return ("--tmpfs", place.path) if os.path.isdir(place.content) else ("--ro-bind", os.devnull, place.path)
