"""Finds this system's sandbox program, and tries it once to learn whether it works here."""

from __future__ import annotations

import os
import subprocess
import sys
from functools import cache, cached_property

from acp_adapter.workspace.project import system_program
from acp_adapter.workspace.sandbox import bubblewrap, seatbelt
from acp_adapter.workspace.sandbox.policy import Place, SandboxPolicy

_PROBE_SECONDS = 3
_INSTALL = "Install bubblewrap, with `apt install bubblewrap` or `dnf install bubblewrap`."
_ALLOW = "It needs user namespaces, which a container or an AppArmor profile may forbid."


@cache
def engine() -> Engine:
    """The first call starts the probe and does not wait for it. Make it early, so that nothing has to."""
    return Engine(macos=sys.platform == "darwin")


class Engine:
    """bubblewrap or sandbox-exec."""

    def __init__(self, *, macos: bool) -> None:
        self.can_mount = not macos  # whether it can show a folder at another path
        self.program = "/usr/bin/sandbox-exec" if macos else system_program("bwrap", os.environ.get("PATH", os.defpath))
        self._render = seatbelt.arguments if macos else bubblewrap.arguments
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
        return error and f"{self.program} does not work here ({error}). {_ALLOW if self.can_mount else ''}".strip()

    @cached_property
    def can_overlay(self) -> bool:
        """Whether it has throwaway folders, which need bubblewrap 0.11 and Linux 5.11."""
        return self.can_mount and not _error_of(self._start_probe(Place("/usr/share", "throwaway")))

    def launcher(self, policy: SandboxPolicy) -> list[str]:
        """The words that run the command which follows them under this policy."""
        return [self.program, *self._render(policy)]

    def _start_probe(self, *places: Place) -> subprocess.Popen[bytes] | None:
        command = [*self.launcher(SandboxPolicy("/", places, confined=True, network=False)), "/bin/sh", "-c", ":"]
        nothing = subprocess.DEVNULL
        try:
            return subprocess.Popen(command, env={}, stdin=nothing, stdout=nothing, stderr=subprocess.PIPE)
        except OSError:
            return None


def _error_of(probe: subprocess.Popen[bytes] | None) -> str:
    if probe is None:
        return "it cannot be started"
    try:
        printed = probe.communicate(timeout=_PROBE_SECONDS)[1].decode(errors="replace").strip()[:300]
    except subprocess.TimeoutExpired:
        probe.kill()  # It is not waited for, since one that hangs on a dead mount may not even die.
        return "it does not answer"
    return (printed or f"exit code {probe.returncode}") if probe.returncode else ""
