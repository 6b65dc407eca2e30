"""Whatever a subagent's commands do in its worktree, the user's uncommitted work and secrets are safe."""

import json
import os
import re
import shutil
from pathlib import Path

import anyio
import pytest

from tests.harness.delegation import delegating, header
from tests.harness.editor import answering, never, text_of
from tests.harness.provider import call, fail, say
from tests.harness.repository import commit, files_in, git, git_state, worktrees
from tests.harness.worktrees import ASK, ISOLATED, LINES, delegate, kept, replacing, resume, running, then_running
from tests.harness.world import POOL

IDENTITY = {f"GIT_{who}_{what}": "a" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}


@pytest.fixture(autouse=True)
def identity(world):
    world.env |= IDENTITY


async def shell(world, line):
    await anyio.run_process(line, cwd=world.cwd, env=world.env)


async def turn(world, editor, session, child):
    main = delegating(world, ISOLATED, child)
    await editor.prompt(session, "Go")
    return main.results[0]


def in_steps(*calls):
    return lambda r: call(calls[len(r.results)]) if len(r.results) < len(calls) else say("Done.")


def saved_in(result):
    return Path(re.search(r"saved in (.*)\.", header(result)["not_applied"])[1])


@pytest.fixture
def unfinished(world):
    commit(world, {"a.py": LINES, "b.py": "b\n", "dropped.py": "dropped\n"})
    world.write("a.py", LINES + "mine\n")
    world.write("wip.py", "work in progress\n")
    (world.cwd / "dropped.py").unlink()
    return world


async def test_commands_erase_no_uncommitted_work_and_the_rest_is_applied(unfinished):
    world = unfinished
    erasing = {
        "git reset -q --hard main && git clean -qfd": "a.py, dropped.py, wip.py",
        "git checkout -qf main": "a.py, dropped.py",
        "git stash -qu": "a.py, dropped.py, wip.py",
        "rm wip.py": "wip.py",
        "git checkout -q a.py": "a.py",
        "echo gone > wip.py": "wip.py",
        "mv wip.py a.py": "a.py, wip.py",
        "mv b.py wip.py": "b.py, wip.py",
    }
    async with world.editor() as editor:
        session = await editor.new_session("yolo")
        for n, (command, names) in enumerate(erasing.items()):
            files = files_in(world.cwd)
            result = await turn(world, editor, session, running(f"{command} && echo {n} > new{n}"))
            assert files_in(world.cwd) == files | {f"new{n}": (b"%d\n" % n, False)}, command
            assert f"to these files was applied: {names}." in header(result)["not_applied"], command
            await shell(world, f"git add new{n} && git commit -qm new")
    assert (saved_in(result) / "wip.py").read_text() == "b\n"


@pytest.mark.parametrize("answer", ["allow_once", "reject_once"])
async def test_the_user_is_asked_about_an_erasure_by_name(unfinished, answer):
    delegating(unfinished, ISOLATED, running("rm wip.py; echo new >> b.py"))
    async with unfinished.editor() as editor:
        editor.handlers[ASK] = lambda p: answering(answer if "Erase" in p["toolCall"]["title"] else "allow_once")(p)
        await editor.prompt(await editor.new_session("accept-edits"), "Go")
    assert "in no commit: wip.py" in text_of(editor.questions[-1]["toolCall"])
    assert (unfinished.cwd / "wip.py").exists() == (answer == "reject_once")
    assert (unfinished.cwd / "b.py").read_text() == "b\nnew\n"


async def test_a_file_tool_may_remove_a_line_but_does_not_excuse_a_reset(unfinished):
    child = in_steps(
        ("Bash", {"command": "git checkout -q a.py; mv wip.py moved.py"}),
        ("Read", {"path": "a.py"}),
        ("Edit", {"path": "a.py", "old_string": "line 33", "new_string": "theirs"}),
        ("Read", {"path": "moved.py"}),
        ("Edit", {"path": "moved.py", "old_string": "in progress", "new_string": "done"}),
    )
    result = await delegate(unfinished, child)
    assert header(result)["files_changed"] == "a.py, moved.py, wip.py"
    assert (unfinished.cwd / "a.py").read_text() == LINES.replace("line 33", "theirs") + "mine\n"
    assert (unfinished.cwd / "moved.py").read_text() == "work done\n"


async def test_a_file_that_the_setup_changed_is_guarded_too(unfinished):
    unfinished.configure(POOL + f"worktree_setup = {json.dumps(replacing('line 3$', 'setup', 'a.py'))}\n")
    await delegate(unfinished, running("git checkout -q a.py"))
    assert (unfinished.cwd / "a.py").read_text() == LINES + "mine\n"


async def test_a_move_into_an_ignored_folder_lands_and_other_ignored_files_are_saved(world):
    commit(world, {".gitignore": "data/\nout/\n.cache/\n", "tracked.csv": "1\n"})
    world.write("survey.csv", "answers\n")
    script = """mkdir data out .cache; mv survey.csv data/; mv tracked.csv data/renamed.csv; touch .cache/CACHEDIR.TAG
        echo report > out/report.csv; echo forced > out/forced; git add -f out/forced"""
    result = await delegate(world, running(script))

    assert sorted(files_in(world.cwd)) == [".gitignore", "data/renamed.csv", "data/survey.csv", "out/forced"]
    assert "were not applied: out/report.csv. " in header(result)["not_applied"]
    assert (saved_in(result) / "out/report.csv").read_text() == "report\n"


async def test_its_history_is_the_users_own_and_its_git_commands_leave_theirs_alone(world):
    await shell(world, "git init -q -b main && git config filter.crypt.clean 'tr a-z n-za-m'")
    await shell(world, "git config filter.crypt.smudge 'tr a-z n-za-m'")
    commit(world, {".gitattributes": "vault filter=crypt\n", "vault": "secret one\n", "a.py": "a\n"})
    await shell(world, f"git init -q --bare ../remote && git remote add origin {world.root}/remote")
    world.write(".env", "secret two\n")
    before = {path: path.read_bytes() for path in (world.cwd / ".git").rglob("*") if path.is_file()}
    script = """set -e; git status --short; git log --all -p; echo b >> a.py; git commit -qm Work a.py
        git push -q origin HEAD:refs/heads/work; git config user.name Other; git tag v1; git branch -qD main
        git switch -qc side; echo side > side; git add side; git commit -qm Side; git switch -q --detach HEAD~"""
    result = await delegate(world, running(script))

    assert "\n\n?? .env\ncommit " in result
    assert "secret" not in result + git(world, "log", "--all", "-p", cwd=world.root / "remote")
    assert git(world, "log", "--format=%s", "work", cwd=world.root / "remote") == "Work\nAdd files\n"
    assert {path: path.read_bytes() for path in (world.cwd / ".git").rglob("*") if path.is_file()} == before
    assert header(result)["files_changed"] == "a.py"
    assert "refs/heads/side" in git(world, "bundle", "list-heads", str(saved_in(result) / "refs.bundle"))


async def test_files_keep_their_bytes_and_their_permissions(world):
    mixed = LINES.replace("0\n", "0\r\n")
    commit(world, {".gitattributes": "* text=auto\n", "clean": mixed, "dirty": LINES, "private": "key\n"})
    world.write("dirty", mixed + "mine\n")
    (world.cwd / "private").chmod(0o600)
    await shell(world, "touch -t 200001010000 clean && git add clean")
    edits = [replacing("line 33", "theirs", name) for name in ("clean", "dirty")]
    await delegate(world, running("; ".join([*edits, "mv private renamed"])))

    assert (world.cwd / "clean").read_bytes() == mixed.replace("line 33", "theirs").encode()
    assert (world.cwd / "dirty").read_bytes() == (mixed.replace("line 33", "theirs") + "mine\n").encode()
    assert (world.cwd / "renamed").stat().st_mode & 0o777 == 0o600


async def test_a_change_beside_a_mixed_ending_that_git_normalises_is_applied(world):
    commit(world, {".gitattributes": "* text=auto\n", "mixed": "a\r\nb\nc\r\n"})
    await shell(world, "touch -t 200001010000 mixed && git add mixed")
    result = await delegate(world, running(replacing("b", "B", "mixed")))
    assert header(result)["status"] == "completed"
    assert (world.cwd / "mixed").read_bytes() == b"a\r\nB\nc\r\n"


async def test_a_copy_or_an_edit_of_a_large_files_placeholder_is_refused(world):
    await shell(world, "git init -q -b main && git config filter.store.clean 'cat > /dev/null; echo pointer'")
    commit(world, {".gitattributes": "*.dat filter=store\n", "big.dat": b"x" * (9 << 20)})
    await shell(world, "touch -t 200001010000 big.dat && git add big.dat")
    result = await delegate(world, running("cp big.dat copy.dat"))
    assert "only a placeholder (copy.dat), so nothing was applied" in result
    assert not (world.cwd / "copy.dat").exists()

    result = await delegate(world, running("echo more >> big.dat"))
    assert "only a placeholder (big.dat), so nothing was applied. Run such a task without isolation." in result
    assert "conflict" not in result
    assert (world.cwd / "big.dat").read_bytes() == b"x" * (9 << 20)

    result = await delegate(world, running(f"head -c {9 << 20} /dev/zero | tr '\\0' x > big.dat; touch new"))
    assert header(result)["files_changed"].endswith("new")


async def test_an_editor_read_that_is_never_answered_holds_up_only_its_own_apply(world):
    commit(world, {"stuck": "old\n", "free": "old\n"})
    async with world.editor({"fs": {"readTextFile": True}}) as editor:
        editor.handlers["fs/read_text_file"] = never
        delegating(world, ISOLATED, running("echo new > stuck"))
        await editor.begin_prompt(await editor.new_session("yolo"), "Go")
        await editor.wait_for(lambda: editor.received("fs/read_text_file"))
        editor.handlers["fs/read_text_file"] = lambda p: {"content": Path(p["path"]).read_text()}
        await turn(world, editor, await editor.new_session("yolo"), running("echo new > free"))
        assert [(world.cwd / name).read_text() for name in ("stuck", "free")] == ["old\n", "new\n"]


async def test_isolation_works_in_repositories_of_every_shape(world):
    settings = "core.autocrlf=true core.safecrlf=true core.symlinks=false core.ignoreCase=true core.ignoreStat=true"
    settings += " feature.manyFiles=true status.showUntrackedFiles=no diff.noprefix=true merge.conflictStyle=diff3"
    settings += " safe.bareRepository=explicit init.templateDir=/nowhere commit.gpgSign=true core.quotePath=false"
    shapes = {
        "outer/lib": "git init -q outer && cd outer"
        " && git -c protocol.file.allow=always submodule add -q ../project lib",
        "linked": "git -C project worktree add -q ../linked && git -C linked sparse-checkout set app",
        "partial": "git -C project config uploadpack.allowFilter true"
        " && git clone -q --sparse --depth 1 --filter=blob:none file://$PWD/project partial"
        " && git -C partial sparse-checkout set --sparse-index app",
        "sha256": "cp -R project sha256 && cd sha256 && rm -rf .git && git init -q --object-format=sha256"
        " && git add . && git commit -qm 'Add files'",
        "separate": "git clone -q --shared --separate-git-dir=elsewhere project separate",
        "settings": "git clone -q project settings"
        + "".join(f" && git config --global {each.replace('=', ' ')}" for each in settings.split()),
    }
    commit(world, {"app/a.txt": "old\n", "docs/b.txt": "b\n"})
    for folder in ("[!h]*/", "elsewhere"):  # Our home is not among them.
        git(world, "config", "--global", f"includeIf.gitdir:{world.root}/{folder}.path", str(world.root / "included"))
    script = "git status --short -uall; git log --format=%s; git config user.email; echo theirs >> app/a.txt"
    async with world.editor() as editor:
        for folder, arrange in shapes.items():
            top = world.root / folder
            (world.root / "included").write_text(f'[user]\nemail = "{folder} \\"\\\\"\n')
            await shell(world, f"cd .. && {arrange}")
            (top / "app/a.txt").write_text("old\nours\n")
            files, email = files_in(top), git(world, "config", "--file", str(world.root / "included"), "user.email")
            result = await turn(world, editor, await editor.new_session("yolo", cwd=str(top)), running(script))
            assert result.endswith(f"\n\nM app/a.txt\nAdd files\n{email}".rstrip()), folder
            assert files_in(top) == files | {"app/a.txt": (b"old\nours\ntheirs\n", False)}, folder


async def test_changing_the_sparse_checkout_in_a_worktree_changes_nothing(world):
    commit(world, {"app/a.txt": "a\n", "docs/b.txt": "b\n"})
    git(world, "sparse-checkout", "set", "app")
    result = await delegate(world, running("git sparse-checkout set docs && ls"))
    assert (header(result)["files_changed"], result[-5:]) == ("none", "\ndocs")


async def test_kept_work_outlasts_a_rewritten_and_pruned_history(world):
    commit(world, {"shared.txt": LINES})
    async with world.editor() as editor:
        session = await editor.new_session("yolo")
        result = await turn(world, editor, session, running(replacing("line 3$", "theirs"), then=fail(401, "no key")))
        world.write("shared.txt", LINES + "ours\n")
        await shell(
            world, "git commit -qam Other --amend && git reflog expire --expire=now --all && git gc -q --prune=now"
        )
        assert "+line 79" in await resume(world, editor, session, result, then_running("git log -p"))
    assert (world.cwd / "shared.txt").read_text() == LINES.replace("line 3\n", "theirs\n") + "ours\n"


async def test_a_worktree_that_the_first_release_kept_is_resumed_and_applied(unfinished):
    world = unfinished
    async with world.editor() as editor:
        session = await editor.new_session("yolo")
        result = await turn(world, editor, session, running("touch made", then=fail(401, "no key")))
        place, state = kept(result), git_state(world)
        for folder in (place, place.with_suffix(".git")):
            shutil.rmtree(folder)

        # 0.1.0 stored a linked worktree, checked out from a commit of the user's uncommitted files.
        world.env |= dict.fromkeys(IDENTITY, "acp-adapter") | {"GIT_INDEX_FILE": str(world.root / "index")}
        await shell(world, "git add -A && git commit-tree -p HEAD -m Uncommitted $(git write-tree) > ../start")
        del world.env["GIT_INDEX_FILE"]
        start = (world.root / "start").read_text().strip()
        git(world, "worktree", "add", "-q", "--detach", str(place), start)
        git(world, "update-ref", "refs/worktree/base", start, cwd=place)
        git_dir = str(world.cwd / ".git/worktrees" / place.name)
        record = {"place": str(place), "original": str(world.cwd), "start": start, "lacks": "", "git_dir": git_dir}
        place.with_suffix(".json").write_text(json.dumps(record | {"in_use": True}))
        (place / "b.py").write_text("kept work\n")
        (place / "wip.py").unlink()

        files = files_in(world.cwd)
        resumed = await resume(world, editor, session, result, then_running("git log --all --format=%s"))

    assert resumed.endswith("\n\nAdd files")
    assert files_in(world.cwd) == files | {"b.py": (b"kept work\n", False)}
    assert (git_state(world), worktrees(world), os.path.exists(git_dir)) == (state, [], False)
