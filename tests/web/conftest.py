"""One Chromium, one tab and one server for all the tests of the page."""

import os
import shutil

import pytest
from playwright.async_api import async_playwright, expect

from tests.harness.settings_page import settings_server

PATIENCE_MS = 90_000
DESKTOP = {"width": 1280, "height": 720}
# Chromium calls its maker's servers even without background networking.
LOOPBACK_ONLY = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"

expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="package")
async def browser():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not path:
        missing = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        missing("No Chromium is on PATH, so the settings page was not tested in a browser.")
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(
            executable_path=path, args=["--disable-background-networking", "--disable-gpu", LOOPBACK_ONLY]
        )


@pytest.fixture(scope="package")
async def shared_server(tmp_path_factory):
    async with settings_server(tmp_path_factory.mktemp("web") / "home") as server:
        yield server


@pytest.fixture
def web(world, shared_server):
    """The server keeps nothing from its home, which is a link that each test points at its own world."""
    shared_server.home.symlink_to(world.home)
    yield shared_server
    shared_server.home.unlink()


@pytest.fixture(scope="package")
async def shared_tab(browser):
    """A new tab needs a new process, which costs more than most tests do."""
    context = await browser.new_context(viewport=DESKTOP)
    context.set_default_timeout(PATIENCE_MS)
    return await context.new_page()


@pytest.fixture
async def visit(shared_tab, web):
    """Opens the page. A script error, dialog, breach of the page's policy or request to another host fails the test."""
    context, origin, faults, pages = shared_tab.context, str(web.client.base_url), [], []

    async def on_dialog(dialog):
        faults.append(dialog.message)
        await dialog.dismiss()

    listeners = {
        "weberror": lambda event: faults.append(event.error),
        "console": lambda message: "Content Security" in message.text and faults.append(message.text),
        "request": lambda sent: sent.url.startswith(origin) or faults.append(sent.url),
        "dialog": on_dialog,
    }
    for event, listener in listeners.items():
        context.on(event, listener)

    async def visit(tab="models"):
        pages.append(page := await context.new_page() if pages else shared_tab)
        await page.goto(f"{web.url}#/{tab}")
        await page.locator(f"#{tab} > *").wait_for()
        return page

    yield visit
    for event, listener in listeners.items():
        context.remove_listener(event, listener)
    for page in pages[1:]:
        await page.close()
    await shared_tab.unroute_all()
    await shared_tab.set_viewport_size(DESKTOP)
    await shared_tab.goto(f"{origin}/icon.svg")  # This stops the scripts, and keeps the tab's process.
    assert faults == []
