"""A test's result belongs to the settings that it tested."""

from playwright.async_api import expect

from tests.harness.page import button, field, more_settings, opened, save
from tests.harness.provider import FakeProvider, call, say


async def test_both_buttons_pass_against_the_strict_fake_of_each_format(world, web):
    for kind in (await web.get("about")).json()["provider_types"]:
        world.configure(type=kind)
        listing = (await web.post("test/provider", {"name": "fake"})).json()
        assert (kind, listing["ok"], listing.get("models")) == (kind, True, world.provider.models)
        for reply, ok in ((call(("Read", {})), True), (say("No tools here."), False)):
            world.provider.play(reply)
            assert (kind, (await web.post("test/model", {"name": "cheap"})).json()["ok"]) == (kind, ok)
    assert (len({request.wire for request in world.provider.requests}), world.provider.violations) == (4, [])


async def test_a_result_goes_when_what_it_tested_changes(world, visit):
    world.provider.play(call(("Read", {})))
    page = await visit()
    provider, model = await opened(page, "provider fake"), await opened(page, "model cheap")
    await button(provider, "Test provider").click()
    await button(model, "Test model").click()
    await expect(model.get_by_role("status")).to_contain_text("Answered")
    await field(model, "Input").fill("2")
    await save(page)
    await expect(model.get_by_role("status")).to_contain_text("Answered")
    await field(model, "Model ID").fill("another")
    await expect(model.get_by_role("status")).to_be_empty()
    await expect(provider.get_by_role("status")).to_contain_text("Connected")
    await field(model, "Model ID").fill("cheap-model")
    await expect(model.get_by_role("status")).to_contain_text("Answered")
    await field(provider, "Base URL").fill("http://127.0.0.1:9/v1")
    for tested in (provider, model):
        await expect(tested.get_by_role("status")).to_be_empty()


async def test_a_typed_key_goes_only_to_the_host_on_the_screen(world, web, visit):
    page = await visit()
    provider, model = await opened(page, "provider fake"), await more_settings(await opened(page, "model cheap"))
    async with FakeProvider() as other:
        await field(provider, "API key").fill("typed-key")
        await field(model, "Own API key").fill("own-key")
        web.file.write_text(web.file.read_text().replace(world.provider.url, other.url))
        await button(provider, "Test provider").click()
        await expect(provider.get_by_role("status")).to_have_attribute("data-state", "failed")
        await expect(provider).to_contain_text(f'changed to "{other.url}" in the file')
        await expect(model).to_contain_text("host was changed in the file after you typed this key")
        await save(page, "Not saved")
        assert other.connections == 0
