"""Choosing whether a test's adapter has a sandbox."""

import os
import sys
from contextlib import closing

import pytest

from acp_adapter.workspace.sandbox.engine import Engine
from tests.harness.editor_workspace import adapter_after, override
from tests.harness.world import ADAPTER

REQUIRED = os.environ.get("CI") == "true"
with closing(Engine()) as _engine:
    HAS_SANDBOX = REQUIRED or (sys.platform == "linux" and _engine.works)
    HAS_OVERLAYS = REQUIRED or (HAS_SANDBOX and bool(_engine.overlayable(["/usr/share"])))

needs_sandbox = pytest.mark.skipif(not HAS_SANDBOX, reason="bubblewrap does not work here")

# Under root, this makes the adapter an ordinary user, with no capabilities, who owns root's files.
UNPRIVILEGED = ("unshare", "--map-user=1000", "--map-group=1000", ADAPTER) if os.getuid() == 0 else (ADAPTER,)


def without_sandbox(world):
    """As on a system that forbids user namespaces."""
    stub = world.root / "no-sandbox" / "bwrap"
    stub.parent.mkdir(exist_ok=True)
    stub.write_text("#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2\nexit 1\n")
    stub.chmod(0o755)
    world.env["PATH"] = f"{stub.parent}:{world.env['PATH']}"


def hasty(command, *code):
    """The same user's adapter, after this code. It does not wait to see whether a background command fails at once."""
    return *command[:-1], *adapter_after(override("acp_adapter.tools.shell._STARTUP_SECONDS", 0), *code)
