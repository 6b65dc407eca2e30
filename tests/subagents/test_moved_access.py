"""A file that a worktree moves is open to no more people than before, even if the move is taken back."""

import os
import struct
import sys

import pytest

from tests.harness.delegation import header, spawn
from tests.harness.repository import commit
from tests.harness.sandbox import without_sandbox
from tests.harness.worktrees import delegate, running

ATTRIBUTE = "system.posix_acl_access"
# The owner and one other user may write, and the group may do nothing.
ENTRIES = [(1, 6, -1), (2, 6, os.getuid()), (4, 0, -1), (16, 6, -1), (32, 0, -1)]
ACL = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in ENTRIES)


@pytest.mark.skipif(sys.platform != "linux", reason="It sets a POSIX ACL.")
async def test_a_move_keeps_an_acl_and_a_private_folder(world):
    without_sandbox(world)
    commit(world, {".gitignore": "unseen\n", "shared": "text\n", "private/inner/notes": "notes\n"})
    (world.cwd / "private").chmod(0o700)
    try:
        os.setxattr(world.cwd / "shared", ATTRIBUTE, ACL)
    except OSError:
        pytest.skip("This file system has no ACLs.")
    moving = running("mv shared renamed; mv private moved; echo more >> moved/inner/notes")

    def access(file, folder):
        return os.getxattr(world.cwd / file, ATTRIBUTE), (world.cwd / folder).stat().st_mode & 0o777

    # Only the user's tree has this file, so the check fails once the move is applied there.
    world.write("unseen", "")
    result = await delegate(world, moving, spawn("Move", isolation="worktree", verify="test ! -e uns''een"))
    assert header(result)["status"] == "failed"
    assert access("shared", "private") == (ACL, 0o700)

    await delegate(world, moving)
    assert access("renamed", "moved") == (ACL, 0o700)
