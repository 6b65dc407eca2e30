"""Random dirty trees, random commands in the worktree and random edits meanwhile never lose the user's content."""

import itertools
import os
import random

from tests.harness.delegation import delegating, header
from tests.harness.editor import answering
from tests.harness.provider import call, say
from tests.harness.repository import commit, files_in, git, git_state
from tests.harness.worktrees import ASK, ISOLATED

SEEDS = range(int(os.environ.get("ISOLATION_SEEDS", "12")))
NAMES = ("a", "b", "c", "src/d", "src/e", "data/f")
COMMANDS = (
    *("rm -f {x}", "rm -rf src", "mv {x} {y}", "cp {x} {y}", "mv {x} data/", "mv src other", "ln -sf {y} {x}"),
    *("echo {line} > {x}", "echo {line} >> {x}", "cat {x} >> {y}.all", "sed -i.old 1d {x}; rm {x}.old", ": > {x}"),
    *("echo {x} >> .gitignore", "rm .gitignore", "chmod +x {x}", "gzip {x}", "rm -rf .git"),
    *("git reset --hard", "git reset --hard HEAD~", "git checkout -f main", "git checkout -- {x}", "git clean -fdx"),
    *("git stash -u", "git stash pop", "git add -A", "git commit -am Work", "git rm -f {x}", "git mv -f {x} {y}"),
    *("git switch -c other", "git gc --prune=now"),
)


class Round:
    """Every line is unique, so it can be looked for wherever it went."""

    def __init__(self, world, seed):
        self.world, self.random = world, random.Random(seed)
        self.numbers = itertools.count()
        self.users_lines = set()  # those that are in no commit, and that neither a file tool nor the user removed
        self.log = []
        for _ in range(2):
            files = {name: self.text() for name in self.random.sample(NAMES, 3)}
            commit(world, {".gitignore": "data/\n*.gz\n", **files})
        for _ in range(self.random.randint(2, 6)):
            self.edit_as_the_user()
            if self.random.random() < 0.3:
                git(world, "add", "-A")
        self.steps = self.random.randint(1, 5)
        self.replaced = set()

    def text(self):
        return "".join(f"line-{next(self.numbers)}\n" for _ in range(self.random.randint(1, 6)))

    def edit_as_the_user(self):
        name, new = self.random.choice(NAMES), self.text()
        path = self.world.cwd / name
        old = path.read_text() if path.exists() else ""
        text = self.random.choice([old + new, new + old, new, None])
        self.users_lines = self.users_lines - set(old.split()) | set((text or "").split()) & (
            self.users_lines | set(new.split())
        )
        self.world.write(name, text) if text else path.unlink(missing_ok=True)
        self.log.append(("user", name, text))

    def subagent(self, request):
        if request.results and request.results[-1].startswith("Updated"):
            self.users_lines -= self.replaced
        if self.random.random() < 0.25:
            self.edit_as_the_user()
        self.steps -= 1
        if self.steps < 0:
            return say("Done.")
        x, y = self.random.sample(NAMES, 2)
        if self.users_lines and self.random.random() < 0.25:
            line = self.random.choice(sorted(self.users_lines))
            holders = [name for name, (data, _) in files_in(self.world.cwd).items() if f"{line}\n".encode() in data]
            self.replaced, edit = {line}, {"path": holders[0], "old_string": f"{line}\n", "new_string": "edited\n"}
            self.log.append(edit)
            return call(("Read", {"path": holders[0]}), ("Edit", edit))
        commands = [each.format(x=x, y=y, line=self.text().split()[0]) for each in self.random.sample(COMMANDS, 2)]
        self.log.append(commands)
        return call(("Bash", {"command": "; ".join(["mkdir -p src data", *commands])}))


async def test_no_content_that_only_the_user_had_is_ever_gone(world):
    world.env |= {f"GIT_{who}_{what}": "a" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
    applied = 0
    async with world.editor() as editor:
        editor.handlers[ASK] = lambda p: answering(
            "reject_once" if "Erase" in p["toolCall"]["title"] else "allow_once"
        )(p)
        for seed in SEEDS:
            world.cwd = world.root / f"project-{seed}"
            game = Round(world, seed)
            state, main = git_state(world), delegating(world, ISOLATED, game.subagent)
            await editor.prompt(await editor.new_session(("yolo", "default")[seed % 2], cwd=str(world.cwd)), "Go")

            result, story = main.results[0], (seed, game.log, main.results[0])
            contents = [each[0] for each in files_in(world.cwd).values() if isinstance(each, tuple)]
            assert game.users_lines <= set(b"\n".join(contents).decode(errors="replace").split()), story
            assert git_state(world) == state, story
            if "overwrote lines of the user's" in result:
                assert header(result)["files_changed"] == "none", story
            else:
                assert header(result)["status"] == "completed" or "conflicts with changes" in result, story
            applied += header(result)["files_changed"] != "none"
    assert applied >= len(SEEDS) // 3, "the property must not hold merely because nothing is applied"
