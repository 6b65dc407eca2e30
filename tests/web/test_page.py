"""The settings page, in real Chromium."""

import re
from contextlib import closing

import anyio
import pytest
from playwright.async_api import expect

from acp_adapter.messages import Spend, Usage
from acp_adapter.store.attempts import add_attempt
from acp_adapter.store.database import Database
from acp_adapter.store.sessions import find
from tests.harness.attempts import attempt
from tests.harness.delegation import delegating, header, spawn
from tests.harness.page import add, button, come_back, enter, field, opened, row, save
from tests.harness.provider import FakeProvider, call, say
from tests.harness.world import KEY, POOL

MARKUP = "<img src=x onerror=alert(1)>"
ALLOWED = POOL + 'allowed_models = ["fake:cheap-model", "fake:old"]\n'


async def test_a_running_session_spawns_on_a_pair_that_was_added_in_the_page(world, visit):
    world.configure("")
    async with world.editor() as editor, FakeProvider() as second:
        session = await editor.new_session()
        await editor.prompt(session, "Hello")

        page = await visit()
        provider = await add(page, "provider", "second")
        await field(provider, "Base URL").fill(second.url)
        await field(provider, "API key").fill("second-key")
        await button(provider, "Test provider").click()
        await expect(provider.get_by_role("status")).to_contain_text("Connected")
        model = await add(page, "model", "fast_model")
        await field(model, "Model ID").fill("fake-small")
        second.play(call(("Read", {})), say("OK"))
        await button(model, "Test model").click()
        await expect(model.get_by_role("status")).to_contain_text("Answered")
        await page.get_by_role("tab", name="Tools").click()
        await enter(field(page, "Allowed pairs"), "second:fake-small")
        await expect(field(page, "Preview")).to_contain_text("- second:fake-small")
        await save(page)

        main = delegating(world, spawn("Look around", provider="second", model="fake-small"))
        assert await editor.prompt(session, "Delegate") == "end_turn"

    assert header(main.results[0]).items() >= {"model": "second:fake-small", "status": "completed"}.items()
    assert second.requests[-1].user_texts == ["Look around"]
    assert second.requests[-1].headers["authorization"] == "Bearer second-key"
    preview = (await field(page, "Preview").text_content()).strip()
    assert world.provider.requests[-1].tools["Agent"]["description"].endswith(preview)
    assert "second-key" not in await page.content()


async def test_names_and_hints_stay_text(web, visit):
    page = await visit()
    for name in (MARKUP, "__proto__", "constructor"):
        await field(await add(page, "model", name), "Model ID").fill(MARKUP)
    await page.get_by_role("tab", name="Tools").click()
    await field(await add(page, "pool model", "__proto__"), "Hint").fill(MARKUP)
    await save(page)
    await page.reload()
    await expect(field(page, "Preview")).to_contain_text(f"- __proto__: {MARKUP}")
    await expect(row(page, "pool model __proto__")).to_contain_text(MARKUP)
    await field(page, "Default").fill(MARKUP)
    await expect(page.locator("#tools .problem:visible")).to_contain_text(MARKUP)
    assert await page.locator("main img").count() == 0
    assert list(web.saved["models"]) == ["main", "cheap", MARKUP, "__proto__", "constructor"]


async def test_a_save_keeps_edits_made_meanwhile_in_the_file_and_in_another_tab(world, web, visit):
    world.configure(ALLOWED)
    first, second = await visit("tools"), await visit("tools")
    await enter(field(first, "Allowed pairs"), "fake:first")
    await field(first, "Steps each").fill("7")
    await enter(field(second, "Allowed pairs"), "fake:second")
    await button(second, "Remove fake:old").click()
    await save(second)
    web.file.write_text(
        web.file.read_text().replace('"fake:second"', '"fake:second", "fake:file"') + "rule = 'x' # Hm\n"
    )
    async with first.expect_request(lambda sent: sent.method == "POST" and sent.url.endswith("/config?form")) as sent:
        await save(first)
    allowed = ["fake:cheap-model", "fake:second", "fake:file", "fake:first"]
    assert (await sent.value).post_data_json == {"subagent": {"allowed_models": allowed, "max_steps": 7}}
    assert web.saved["subagent"] == {"default_model": "cheap", "allowed_models": allowed, "max_steps": 7, "rule": "x"}
    assert "# Hm" in web.file.read_text()


async def test_an_edit_between_the_pages_read_and_its_write_is_kept(world, web, visit):
    async def edit_first(route):
        if route.request.method == "POST" and "fake:late" not in web.file.read_text():
            world.configure(ALLOWED.replace("fake:old", "fake:late"))
        await route.continue_()

    world.configure(ALLOWED)
    page = await visit("tools")
    await page.route("**/config?form", edit_first)
    await enter(field(page, "Allowed pairs"), "fake:new")
    await save(page)
    assert web.saved["subagent"]["allowed_models"] == ["fake:cheap-model", "fake:late", "fake:new"]


async def test_two_edits_of_one_value_stop_the_save_until_the_user_chooses(world, web, visit):
    page = await visit("tools")
    await field(page, "Steps each").fill("7")
    world.configure(POOL + "max_steps = 9\n")
    await save(page, "Not saved")
    await expect(field(page, "Steps each")).to_have_accessible_description(re.compile("changed to 9 in the file"))
    await save(page, "Not saved")  # A second click on Save is no answer.
    assert web.saved["subagent"]["max_steps"] == 9
    await button(page, "Keep mine").click()
    await save(page)
    assert web.saved["subagent"]["max_steps"] == 7


async def test_a_slow_reread_of_the_file_does_not_settle_a_clash_for_the_user(world, web, visit):
    page = await visit("tools")
    await expect(field(page, "Preview")).to_be_visible()
    held, release = anyio.Event(), anyio.Event()

    async def hold(route):
        held.set()
        await release.wait()
        await route.continue_()

    await page.route("**/config?form", hold)
    await come_back(page)
    await held.wait()
    await field(page, "Steps each").fill("7")
    world.configure(POOL + "max_steps = 9\n")
    async with page.expect_event("requestfinished", lambda sent: sent.url.endswith("/config?form")):
        release.set()
    await save(page, "Not saved")
    assert web.saved["subagent"]["max_steps"] == 9


async def test_the_save_button_stays_put_when_a_problem_turns_up(visit):
    page = await visit("tools")
    await field(page, "Steps each").fill("7")
    before = await button(page, "Save").bounding_box()
    await field(page, "Steps each").fill("many")
    await expect(button(page, "1 problem")).to_be_visible()
    assert (await button(page, "Save").bounding_box())["x"] == before["x"]


async def test_an_edit_does_not_quietly_bring_back_a_model_that_was_removed(world, web, visit):
    world.configure("")
    page = await visit()
    await field(await opened(page, "model cheap"), "Context size").fill("9000")
    await web.post("config", {"models": {"cheap": None}})
    await save(page, "Not saved")
    await expect(row(page, "model cheap")).to_contain_text("removed in the file")
    assert list(web.saved["models"]) == ["main"]


async def test_a_key_that_was_replaced_meanwhile_is_not_quietly_replaced_again(web, visit):
    page = await visit()
    await field(await opened(page, "provider fake"), "API key").fill("typed-here")
    web.file.write_text(web.file.read_text().replace(KEY, "typed-in-the-file"))
    await save(page, "Not saved")
    assert web.saved["providers"]["fake"]["api_key"] == "typed-in-the-file"
    await button(page, "Keep mine").click()
    await save(page)
    assert web.saved["providers"]["fake"]["api_key"] == "typed-here"


async def test_a_new_provider_has_no_host_until_it_is_given_one(web, visit):
    page = await visit()
    provider = await add(page, "provider", "mine")
    await field(provider, "API key").fill("my-key")
    await save(page)
    assert web.saved["providers"]["mine"] == {"api_key": "my-key"}  # a type would imply its vendor's host


async def test_a_refused_save_leads_to_the_field_at_fault(web, visit):
    page, before = await visit(), web.file.read_text()
    await field(await opened(page, "model cheap"), "Context size").fill("128k")
    model = await opened(page, "model cheap")  # which closes it
    await page.get_by_role("tab", name="Tools").click()
    await save(page, "Not saved")
    await expect(field(model, "Context size")).to_be_focused()
    await expect(field(model, "Context size")).to_have_accessible_description("should be a whole number")
    await button(page, "Discard").click()
    await expect(field(model, "Context size")).to_have_value("200000")
    assert web.file.read_text() == before


async def test_a_new_host_needs_the_key_to_be_entered_again_or_removed(web, visit):
    page = await visit()
    provider = await opened(page, "provider fake")
    assert KEY not in await page.content()
    await field(provider, "Base URL").fill("http://127.0.0.1:9/v1")
    await save(page, "Not saved")
    await expect(field(provider, "API key")).to_be_focused()
    await button(provider, "Remove API key").click()
    await save(page)
    assert web.saved["providers"]["fake"] == {"type": "openai", "base_url": "http://127.0.0.1:9/v1"}


async def test_the_pool_its_slots_and_limits_are_edited(web, visit):
    page = await visit("tools")
    entry = await add(page, "pool model", "main")
    await field(entry, "Hint").fill("hard tasks")
    await enter(field(entry, "Fallbacks"), "cheap")
    slot = await add(page, "slot", "reviewer")
    await slot.get_by_text("Settings for this slot alone").click()
    await field(slot, "Longest reply").fill("2048")
    await field(slot, "Sees images").dblclick()  # An empty list would take the model's own abilities away.
    await field(page, "Default").fill("reviewer")
    await field(page, "Minutes each").fill("1.5")
    await field(page, "USD per session").fill("2.5")
    await field(slot, "Recommended for").fill("review")  # typed, but not yet added
    await save(page, key="Control+s")
    models = {"cheap": "", "main": {"description": "hard tasks", "fallback": ["cheap"]}}
    assert web.saved["subagent"] == {"default_model": "reviewer", "timeout_ms": 90_000, "models": models}
    assert web.saved["subagent_models"]["reviewer"] == {
        "model": "main",
        "max_output_size": 2048,
        "recommended_for": ["review"],
    }
    assert web.saved["budget"] == {"session_usd": 2.5}

    await button(slot, "Remove slot").click()
    await button(slot, "Remove it").click()
    await expect(field(slot, "New default")).to_be_focused()  # Nothing is removed until the user has chosen.
    await field(slot, "New default").select_option("cheap")
    await button(slot, "Remove it").click()
    await save(page)
    assert (web.saved["subagent"]["default_model"], web.saved.get("subagent_models")) == ("cheap", None)


async def test_a_pool_in_secondary_model_is_edited_there(world, web, visit):
    world.configure('[secondary_model.models]\ncheap = "quick"\n')
    page = await visit("tools")
    await add(page, "pool model", "main")
    await save(page)
    assert web.saved["secondary_model"] == {"default_model": "cheap", "models": {"cheap": "quick", "main": ""}}
    assert "subagent" not in web.saved


async def test_a_broken_config_is_mended(world, web, visit):
    web.file.write_text("# Mine\ndefault_model = main\n")
    page = await visit("tools")
    await expect(page.locator("#tools")).to_contain_text("line 2")
    world.configure('[subagent]\ndefault_model = "chaep"\nmax_stepz = 3\nmodels = 4\n')
    await button(page, "Try again").click()
    for key in ("max_stepz", "models"):
        remove = button(page, f"Remove: subagent.{key}")
        await remove.click()
        await expect(remove).to_have_count(0)  # the list is drawn again, which would spoil the next click
    await field(page, "Default").fill("cheap")
    await save(page)
    await expect(page.locator("#notices")).to_be_empty()
    assert web.saved["subagent"] == {"default_model": "cheap"}


async def test_a_first_config_is_made_by_keyboard_alone(world, web, visit):
    async def tab_to(target):
        for _ in range(40):
            if await target.evaluate("element => element === document.activeElement"):
                return
            await page.keyboard.press("Tab")
        pytest.fail(f"The Tab key never reaches {target}")

    web.file.unlink()
    page = await visit()
    await expect(page.locator("#notices")).to_contain_text("Finish setting up")
    for label, typed in (
        ("New provider", "local\n"),
        ("Base URL", world.provider.url),
        ("New model", "first\n"),
        ("Model ID", "fake-large"),
    ):
        await tab_to(field(page, label))
        await page.keyboard.type(typed)
    await tab_to(button(page, "Save"))
    await save(page, key="Enter")
    await expect(page.locator("#notices")).to_be_empty()
    assert web.saved == {
        "default_model": "first",
        "providers": {"local": {"base_url": world.provider.url}},
        "models": {"first": {"provider": "local", "model": "fake-large"}},
    }
    await page.get_by_role("tab", name="Models").press("End")
    await expect(page.get_by_role("tabpanel")).to_contain_text("No requests in this period")


async def test_usage_shows_what_a_session_spent_and_saved_and_fits_a_phone(world, visit):
    delegating(world, spawn("Read it all"), lambda request: say("Done.", usage=Usage(input=100_000, output=20_000)))
    async with world.editor() as editor:
        await editor.prompt(await editor.new_session(), "Go")
    page = await visit("usage")
    await expect(field(page, "Estimated saving")).to_contain_text("$1.80")  # $2.00 at the main model's prices
    await expect(page.get_by_role("tabpanel")).to_contain_text("Subagents on other models cost $0.20")
    await expect(page.get_by_role("row", name="cheap")).to_contain_text("$0.20")
    await expect(page.get_by_role("img", name="cheap $0.20")).to_be_visible()
    small = await page.evaluate("import('/format.js').then(({ money }) => [0, 0.00002, 0.006].map(money))")
    assert small == ["$0.00", "<$0.0001", "$0.0060"]
    await page.set_viewport_size({"width": 360, "height": 700})
    for tab in await page.get_by_role("tab").all():
        await tab.click()
        assert await page.evaluate("document.documentElement.scrollWidth") <= 360


async def test_usage_plots_the_scores_on_return_and_shows_a_loss_and_long_names_whole(world, visit):
    page, name = await visit("usage"), f"fake:{'long' * 12}{MARKUP}"
    await expect(page.get_by_role("tabpanel")).to_contain_text("No requests in this period")
    with closing(Database(world.home)) as database:
        database.run("INSERT INTO sessions VALUES (1, 's', '/', NULL, 0, '')")
        add_attempt(database, attempt(session="s", model=name, verdict="failed", cost=2.0))
        add_attempt(database, attempt(session="s"))
        add_attempt(database, attempt(model="fake:twin"))
        await come_back(page)  # The period has results, and no spending yet.
        await expect(page.locator(".chart:not(.plot) .ticks span")).to_have_text(["4", "3", "2", "1", "0"])
        find(database, "s").add_spend(Spend(name, True, 1, Usage(input=1), 2.0))
    await page.set_viewport_size({"width": 360, "height": 700})
    await come_back(page)
    await expect(page.locator(".bar[role]")).to_be_visible()
    await expect(field(page, "Estimated loss")).to_contain_text("$1.10")
    await expect(page.get_by_role("row", name="loses money")).to_contain_text(name)
    labels = ("cheap: passes 100%", "twin: passes 100%", "passes 0%")
    good, twin, bad = [await page.get_by_role("img", name=label).bounding_box() for label in labels]
    assert abs(good["x"] - twin["x"]) >= good["width"]
    assert good["x"] < bad["x"]
    assert good["y"] < bad["y"]
    await page.locator(".bar[role]").focus()
    assert await page.locator(".tip span").evaluate("name => name.clientWidth && name.scrollWidth <= name.clientWidth")
    assert await page.evaluate("document.documentElement.scrollWidth") <= 360


async def test_a_stale_token_is_explained(web, visit):
    page = await visit()
    await page.goto(web.url + "stale")
    await expect(page.get_by_role("tabpanel")).to_contain_text("each run has a new token")
    assert "token" not in page.url
