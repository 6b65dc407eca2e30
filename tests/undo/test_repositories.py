"""Undo in repositories of every usual shape. Nothing in a `.git` is written, and nothing that it names is run."""

import os
import subprocess

import pytest

from tests.harness.editor_workspace import bash
from tests.harness.repository import commit, files_in, git
from tests.harness.undo import new_session, scripted

pytestmark = pytest.mark.anyio

START = "git init -q; mkdir app docs; echo a > app/a.txt; echo b > app/b.txt; echo c > docs/c.txt"
COMMIT = "git add -A; git commit -qm files"
SUBMODULE = "cd ..; mv here lib; git init -q here; cd here; git -c protocol.file.allow=always submodule add -q ../lib"
STAGED_IN_SPARSE = "git sparse-checkout set --sparse-index app; echo staged > app/a.txt; git add"
SHAPES = {
    "no commit": ("rm -rf .git; git init -q", "."),
    "no repository": ("rm -rf .git", "."),
    "a subfolder": ("mkdir app/app; cp app/*.txt app/app", "app"),
    "a linked worktree": ("git worktree add -q ../linked", "../linked"),
    "in a submodule": (SUBMODULE, "lib"),
    "above a submodule": (f"{SUBMODULE} app", "."),
    "above two repositories": ("rm -rf .git; git -C docs init -q; cd app; git init -q; " + COMMIT, "."),
    "sparse": ("git sparse-checkout set --sparse-index app", "."),
    "sparse and staged": (f"{STAGED_IN_SPARSE} app/a.txt", "."),
    "sparse, in a subfolder": (f"mkdir app/app; cp app/*.txt app/app; {STAGED_IN_SPARSE} app", "app"),
    "a split index": ("git config core.splitIndex true; git update-index --split-index", "."),
    "many files": ("git config feature.manyFiles true; git update-index --index-version 4; git status; git gc -q", "."),
    "unwatched": ("git update-index --skip-worktree app/a.txt; git update-index --assume-unchanged app/b.txt", "."),
    "CRLF": ("git config core.autocrlf true; rm app/*; git checkout -q .", "."),
    "no modes": ("git config core.fileMode false; chmod +x app/b.txt; git config status.showUntrackedFiles no", "."),
    "SHA-256": (f"rm -rf .git; git init -q --object-format=sha256; {COMMIT}", "."),
    "programs": (
        "echo '* filter=x diff=x merge=x' > .gitattributes; for key in filter.x.clean filter.x.smudge core.fsmonitor"
        ' diff.x.textconv merge.x.driver; do git config $key "touch $PWD/../ran; cat"; done;'
        " printf '#!/bin/sh\\ntouch %s/../ran' $PWD > .git/hooks/post-index-change; chmod +x .git/hooks/*",
        ".",
    ),
}
USERS_SETTINGS = """
[core]
autocrlf = input
safecrlf = true
ignoreStat = true
untrackedCache = true
[status]
showUntrackedFiles = no
branch = true
showStash = true
[diff]
external = false
mnemonicPrefix = true
[color]
ui = always
[commit]
gpgSign = true
[user]
useConfigOnly = true
[safe]
bareRepository = explicit
"""


def git_files(top):
    found = (path for path in top.rglob("*") if ".git" in path.parts and path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in found}


async def test_each_shape_of_repository(world):
    env = world.env | {f"GIT_{who}_{what}": "a" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
    env["GIT_CONFIG_GLOBAL"] = os.devnull
    (world.home.parent / ".gitconfig").write_text(USERS_SETTINGS)
    async with world.editor() as editor:
        for shape, (arrange, start_in) in SHAPES.items():
            (here := (top := world.root / shape.replace(" ", "-")) / "here").mkdir(parents=True)
            script = f"{START}; {COMMIT}; {arrange}"
            subprocess.run(["sh", "-ec", script], cwd=here, env=env, check=True, capture_output=True)  # noqa: ASYNC221
            user = await new_session(world, editor, cwd=str((here / start_in).resolve()))
            if "split" in shape:  # A first prompt runs `git status` for the model, and git then sets one file's time.
                await user.turn()
            files, state = files_in(top), git_files(top)
            await user.turn(bash("echo new > app/new.txt; for f in $(find app -name '?.txt'); do echo z > $f; done"))
            assert "+z" in await user.command("/diff"), shape
            await user.command("/undo")
            assert files_in(top) == files, shape
            assert git_files(top) == state, shape


async def test_a_large_filtered_file_is_never_replaced_by_its_pointer(world):
    git(world, "init", "-q")
    git(world, "config", "filter.large.clean", "wc -c")
    os.utime(path := world.write("large.bin", bytes(9 << 20)), (1, 1))
    commit(world, {".gitattributes": "*.bin filter=large\n"})
    async with scripted(world) as user:
        await user.turn(bash("echo new > large.bin"))
        assert "large.bin" in await user.command("/undo")
    assert path.read_text() == "new\n"
