"""A real git repository in a world's project folder."""

import os
import shutil
import subprocess


def git(world, *arguments, cwd=None):
    settings = ("user.name=Test", "user.email=test@example.com", "protocol.file.allow=always", "gc.auto=0")
    options = [word for setting in settings for word in ("-c", setting)]
    env = world.env | {"GIT_OPTIONAL_LOCKS": "0"}
    done = subprocess.run(["git", *options, *arguments], cwd=cwd or world.cwd, env=env, capture_output=True)
    assert done.returncode == 0, done.stderr
    return os.fsdecode(done.stdout)


def before_each_git(world, script):
    """This shell script runs first, with git's arguments. Gives its path, which it knows as `$0`."""
    spy = world.root / "git"
    spy.write_text(f'#!/bin/sh\n{script}\nexec {shutil.which("git")} "$@"\n')
    spy.chmod(0o755)
    world.env["PATH"] = f"{world.root}:{world.env['PATH']}"
    return spy


def commit(world, files):
    """Start a repository if there is none, and commit these files with all else that is there."""
    for name, content in files.items():
        world.write(name, content)
    git(world, "init", "-q", "-b", "main")
    git(world, "add", "-A")
    git(world, "commit", "-q", "-m", "Add files")


def git_state(world):
    """What is the user's alone."""
    files = [world.cwd / ".git" / name for name in ("index", "config", "HEAD", "logs/refs/stash")]
    return [path.read_bytes() for path in files if path.exists()], git(world, "for-each-ref")


def files_in(top):
    """Each file's bytes and whether it is executable, or a link's target."""
    found = {}
    for path in top.rglob("*"):
        name = path.relative_to(top)
        if path.is_symlink():
            found[str(name)] = os.readlink(path)
        elif path.is_file() and ".git" not in name.parts:
            found[str(name)] = (path.read_bytes(), bool(path.stat().st_mode & 0o100))
    return found


def worktrees(world):
    """The subagents' worktrees that exist."""
    return sorted(path for path in world.home.glob("worktrees/[!.]*/*") if not path.suffix)
