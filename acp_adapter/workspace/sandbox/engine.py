"""Finds this system's sandbox program, and tries it once to learn whether it works here."""

from __future__ import annotations

import os
import stat
import subprocess
import tempfile
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property

from acp_adapter.workspace.project import system_program
from acp_adapter.workspace.sandbox import bubblewrap, seatbelt
from acp_adapter.workspace.sandbox.mounts import Mounts
from acp_adapter.workspace.sandbox.policy import CAN_MOUNT, Place, SandboxPolicy

_PROBE_SECONDS = 3
_INSTALL = "Install bubblewrap, with `apt install bubblewrap` or `dnf install bubblewrap`."
_ALLOW = "It needs user namespaces, which a container or an AppArmor profile may forbid."


class Engine:
    """bubblewrap or sandbox-exec. Making it starts the probe, and does not wait for that."""

    def __init__(self) -> None:
        path = os.environ.get("PATH", os.defpath)
        self.program = system_program("bwrap", path) if CAN_MOUNT else "/usr/bin/sandbox-exec"
        self._empty = ""  # the lowest layer of every overlay
        self._takes_overlay: dict[str, bool] = {}  # the folders that have been tried
        self._probe = self._start_probe()

    @property
    def works(self) -> bool:
        return not self.problem

    @cached_property
    def problem(self) -> str:
        """Why there is no sandbox and what to do about it; empty if there is one."""
        if not self.program:
            return _INSTALL
        error = _error_of(self._probe)
        return error and f"{self.program} does not work here ({error}). {_ALLOW if CAN_MOUNT else ''}".strip()

    def launcher(self, policy: SandboxPolicy) -> list[str]:
        """The words that run the command which follows them under this policy."""
        overlays = {place.content for place in policy.places if place.is_overlay}
        policy.do_without_overlays(overlays - self.overlayable(overlays))
        return self._render(policy)

    def overlayable(self, folders: Collection[str]) -> set[str]:
        """Those that an overlay can show. That needs bubblewrap 0.11, Linux 5.11 and a file system that allows it."""
        if not (folders and CAN_MOUNT):
            return set()
        if not os.path.isdir(self._empty):  # Systems delete old folders from /tmp.
            self._empty = _empty_folder()
        mounts = Mounts()
        whole = [folder for folder in folders if self._empty and not mounts.any_below(folder)]
        if untried := [folder for folder in whole if folder not in self._takes_overlay]:
            all_work = self._try_overlays(*untried)
            for folder in untried:
                self._takes_overlay[folder] = all_work or (self._has_overlays and self._try_overlays(folder))
        return {folder for folder in whole if self._takes_overlay[folder]}

    def close(self) -> None:
        """End the probe, if nobody has asked for its result."""
        if self._probe and self._probe.returncode is None:
            self._probe.kill()
            _error_of(self._probe)

    def _render(self, policy: SandboxPolicy) -> list[str]:
        return [self.program, *(bubblewrap.arguments(policy, self._empty) if CAN_MOUNT else seatbelt.arguments(policy))]

    @cached_property
    def _has_overlays(self) -> bool:
        return self._try_overlays("/usr/share")

    def _try_overlays(self, *folders: str) -> bool:
        return not _error_of(self._start_probe(*(Place(folder, "throwaway") for folder in folders)))

    def _start_probe(self, *places: Place) -> subprocess.Popen[bytes] | None:
        policy = SandboxPolicy("/", places, confined=True, network=False)
        command = [*self._render(policy), "/bin/sh", "-c", ":"]
        nothing = subprocess.DEVNULL
        try:
            return subprocess.Popen(command, env={}, stdin=nothing, stdout=nothing, stderr=subprocess.PIPE)
        except OSError:
            return None


def _empty_folder() -> str:
    """It must lie in no folder that gets an overlay, as $TMPDIR may. One serves all of the user's processes."""
    path = f"/tmp/acp-adapter-empty-{os.getuid()}"
    with suppress(OSError):
        with suppress(FileExistsError):
            os.mkdir(path, 0o500)
        status = os.lstat(path)
        is_ours = stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid()
        return path if is_ours else tempfile.mkdtemp(prefix="acp-adapter-empty-", dir="/tmp")
    return ""


def _error_of(probe: subprocess.Popen[bytes] | None) -> str:
    if probe is None:
        return "it cannot be started"
    try:
        printed = probe.communicate(timeout=_PROBE_SECONDS)[1].decode(errors="replace").strip()[:300]
    except subprocess.TimeoutExpired:
        probe.kill()  # It is not waited for, since one that hangs on a dead mount may not even die.
        return "it does not answer"
    return (printed or f"exit code {probe.returncode}") if probe.returncode else ""
