"""One Chromium for all the tests of the page."""

import os
import shutil

import pytest
from playwright.async_api import async_playwright, expect

from tests.harness.settings_page import settings_server

PATIENCE_MS = 90_000

expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="package")
async def browser():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not path:
        missing = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        missing("No Chromium is on PATH, so the settings page was not tested in a browser.")
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=path, args=["--disable-background-networking"])


@pytest.fixture
async def web(world):
    async with settings_server(world.home) as server:
        yield server


@pytest.fixture
async def visit(browser, web):
    """Opens a tab. Any script error, dialog, breach of the page's policy or request to another host fails the test."""
    faults = []
    context = await browser.new_context()
    context.set_default_timeout(PATIENCE_MS)
    context.on("weberror", lambda event: faults.append(event.error))
    context.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
    context.on("request", lambda sent: sent.url.startswith(str(web.client.base_url)) or faults.append(sent.url))

    async def visit(tab="models"):
        page = await context.new_page()
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        await page.goto(f"{web.url}#/{tab}")
        await page.locator(f"#{tab} > *").wait_for()
        return page

    yield visit
    await context.close()
    assert faults == []
