"""What is loaded in the background for the first request."""

from tests.harness.editor_workspace import adapter_after, eventually, override

NOTING_THREADS = """
import threading
from acp_adapter import system
from acp_adapter.providers import catalog
def noting(name, load):
    def noted():
        with open(name, "a") as file:
            print("loop" if threading.current_thread() is threading.main_thread() else "thread", file=file)
        return load()
    return noted
system.ssl_context, catalog.load = noting("certificates", system.ssl_context), noting("catalog", catalog.load)
"""


async def test_a_prompt_that_comes_at_once_has_its_certificates_and_prices_loaded_in_threads(world):
    url = world.provider.url.replace("http:", "https:")
    world.config.write_text(f'default_model = "openai:gpt-5"\n[providers.openai]\napi_key = "k"\nbase_url = "{url}"')
    no_warm_up = override("acp_adapter.acp.methods._SETTLE_SECONDS", 600)
    async with world.editor(command=adapter_after(NOTING_THREADS, no_warm_up)) as editor:
        await editor.begin_prompt(await editor.new_session(), "Go")
        notes = [world.cwd / "certificates", world.cwd / "catalog"]
        await eventually(lambda: all(note.exists() and note.read_text() for note in notes))
    assert [note.read_text().split()[0] for note in notes] == ["thread", "thread"]
