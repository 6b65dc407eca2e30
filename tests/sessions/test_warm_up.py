"""What is loaded in the background for the first request."""

from tests.harness.editor_workspace import adapter_after, eventually, override

NOTING_THE_THREAD = """
import threading
from acp_adapter import system
def noted(load=system.ssl_context):
    if threading.current_thread() is not threading.main_thread():
        open("in-a-thread", "w").close()
    return load()
system.ssl_context = noted
"""


async def test_a_prompt_that_comes_at_once_has_its_certificates_loaded_in_a_thread(world):
    world.config.write_text(world.config.read_text().replace("http://", "https://"))
    no_warm_up = override("acp_adapter.acp.methods._SETTLE_SECONDS", 600)
    async with world.editor(command=adapter_after(NOTING_THE_THREAD, no_warm_up)) as editor:
        await editor.begin_prompt(await editor.new_session(), "Go")
        await eventually((world.cwd / "in-a-thread").exists)
