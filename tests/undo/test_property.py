"""Random turns, edits by the user, undos and redos: nothing that the user wrote is ever lost."""

from itertools import count
from random import Random

import pytest

from tests.harness.editor_workspace import bash, edit
from tests.harness.repository import commit, files_in
from tests.harness.undo import new_session

pytestmark = pytest.mark.anyio

SEEDS = range(4)
NAMES = ("a", "b", "sub/c")


class Story:
    """Every line that anybody writes is unique. The user only adds lines, and the agent may destroy anything."""

    def __init__(self, user, cwd, dice):
        self._user, self._cwd, self._dice = user, cwd, dice
        self._numbers = count()
        self.written = set()

    def user_writes(self):
        path, line = self._cwd / self._dice.choice(NAMES), f"user {next(self._numbers)}."
        lines = path.read_text().splitlines() if path.exists() else []
        lines.insert(self._dice.randint(0, len(lines)), line)
        path.parent.mkdir(exist_ok=True)
        path.write_text("".join(f"{each}\n" for each in lines))
        self.written.add(line)

    def lines(self):
        """Those in the workspace, and those in the files that undo has set aside."""
        kept = self._user.world.home.glob(f"checkpoints/{self._user.session}/*.kept")
        files = [data for top in (self._cwd, *kept) for data, _ in files_in(top).values()]
        return set(b"".join(files).decode().splitlines())

    async def go_on(self):
        dice = self._dice
        match dice.choice(("turn", "turn", "turn and back", "user", "/undo", "/undo", "/redo")):
            case "turn":
                await self._user.turn(*(dice.choice((self._agent_step(), self.user_writes)) for _ in range(4)))
            case "turn and back":
                before = files_in(self._cwd)
                await self._user.turn(*(self._agent_step() for _ in range(3)))
                if (after := files_in(self._cwd)) != before:
                    for command, expected in (("/undo", before), ("/redo", after)):
                        await self._user.command(command)
                        assert files_in(self._cwd) == expected
            case "user":
                self.user_writes()
            case command:
                await self._user.command(command)

    def _agent_step(self):
        dice = self._dice
        (name, other), line = dice.sample(NAMES, 2), f"agent {next(self._numbers)}."
        return dice.choice(
            (
                edit(name, f"{name} {dice.randrange(20)}.", line),
                bash(f"echo {line} >> {name}"),
                bash(f"sed -i.old '{dice.randint(1, 20)}d' {name}; rm -f {name}.old"),
                bash(dice.choice((f"rm {name}", f"mv {name} {other}", f"echo {line} > {name}", f"chmod +x {name}"))),
            )
        )


async def test_undoing_everything_brings_back_all_that_the_user_wrote(world):
    async with world.editor() as editor:
        for seed in SEEDS:
            world.cwd = world.root / f"project-{seed}"
            for name in NAMES:
                world.write(name, "".join(f"{name} {number}.\n" for number in range(20)))
            if seed % 2:
                commit(world, {})
            user = await new_session(world, editor, cwd=str(world.cwd))
            story = Story(user, world.cwd, Random(seed))
            story.written = story.lines()
            for _ in range(12):
                await story.go_on()
            while "nothing to undo" not in await user.command("/undo"):
                pass
            assert story.written - story.lines() == set(), f"seed {seed}"
