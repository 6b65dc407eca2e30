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


@pytest.mark.skipif(sys.platform != "linux", reason="It sets a POSIX ACL.")
async def test_a_file_that_is_moved_and_edited_is_open_to_no_more_people(world):
    commit(world, {name: f"{name} 1\n{name} 2\n{name} 3\n" for name in ("a", "b", "c", "d")})
    (world.cwd / "d").chmod(0o600)
    try:
        for name in "abc":
            os.setxattr(world.cwd / name, ATTRIBUTE, ACL)
    except OSError:
        pytest.skip("This file system has no ACLs.")
    moves = "mv a edited; echo more >> edited; mv b script; chmod u+x script; mv c rewritten; echo new > rewritten"
    await delegate(world, running(f"umask 022; {moves}; sed s/1/one/ d > filtered; rm d; echo other > unrelated"))

    assert os.getxattr(world.cwd / "edited", ATTRIBUTE) == ACL
    assert ATTRIBUTE in os.listxattr(world.cwd / "script")
    modes = {"edited": 0o660, "script": 0o760, "rewritten": 0o600, "filtered": 0o600, "unrelated": 0o644}
    assert {name: (world.cwd / name).stat().st_mode & 0o777 for name in modes} == modes
