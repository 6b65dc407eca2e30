"""What /undo records of the user's hooks."""

from tests.harness.editor_workspace import write
from tests.harness.repository import commit
from tests.harness.undo import scripted
from tests.harness.world import POOL


async def test_a_formatter_is_undone_with_its_turn_and_a_mere_answer_takes_no_checkpoint(world):
    formatter = "test ! -e new.txt || echo formatted | tee new.txt > old.txt"
    world.configure(f"{POOL}[[hooks]]\nevent = 'Stop'\ncommand = '{formatter}'\n")
    commit(world, {"old.txt": "old\n"})
    async with scripted(world) as user:
        await user.turn()
        assert not list(world.home.glob("checkpoints/*"))
        await user.turn(write("new.txt", "new\n"))
        assert (world.cwd / "old.txt").read_text() == "formatted\n"
        await user.command("/undo")
    assert [(path.name, path.read_text()) for path in world.cwd.glob("*.txt")] == [("old.txt", "old\n")]
