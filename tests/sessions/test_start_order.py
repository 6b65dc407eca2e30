"""A start launches its child processes before its own slow work, so that the two overlap."""

from tests.harness.editor_workspace import adapter_after

NOTING_EVENTS = """
import os, sys

def note(event, arguments):
    if event in ("subprocess.Popen", "open"):
        os.write(notes, f"{arguments[0]}\\n".encode())

notes = os.open("../events", os.O_WRONLY | os.O_CREAT)
sys.addaudithook(note)
"""


async def test_a_server_is_launched_before_the_project_is_read(world):
    world.configure('[mcp_servers.quiet]\ncommand = "/bin/cat"\n')
    instructions = world.write("AGENTS.md", "Be brief.")
    async with world.editor(command=adapter_after(NOTING_EVENTS)) as editor:
        await editor.new_session()
    events = (world.root / "events").read_text().splitlines()
    assert events.index("/bin/cat") < events.index(str(instructions))
