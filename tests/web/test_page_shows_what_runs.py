"""The page shows the config as sessions resolve it, and has a form for all of it."""

from typing import get_args

from playwright.async_api import expect

from acp_adapter.config.schema import ConfigFile, Table
from tests.harness.page import add, button, enter, field, more_settings, opened, row, save, switch_to
from tests.harness.world import KEY

PROXY = "http://127.0.0.1:9/v1"


async def test_badges_members_and_spellings_are_those_that_a_session_gets(world, web, visit):
    world.configure("""[models.theirs]\nprovider_id = "fake"\nname = "their-id"\n[subagent]\nproviders = ["fake"]\n""")
    page = await visit()
    await expect(row(page, "model theirs")).to_contain_text("fake:their-id")
    await field(page, "Main model").fill("cheap")
    await expect(row(page, "model cheap").locator(".badge")).to_have_text("main")
    await expect(row(page, "model main").locator(".badge")).to_have_count(0)
    await switch_to(page, "Tools")
    await expect(row(page, "pool member main").locator(".badge")).to_have_text("default")
    await expect(page.get_by_text("No models in the pool")).to_have_count(0)
    await field(page, "Default").fill("theirs")
    await expect(row(page, "pool member theirs").locator(".badge")).to_have_text("default")
    await expect(row(page, "pool member main").locator(".badge")).to_have_count(0)

    await field(page, "Minutes each").fill("-0.000001")
    await field(page, "Steps each").fill("128.000")
    await enter(field(page, "Allowed pairs"), "fake:x, fake:y:8b")
    await expect(page.locator("#tools .chips span")).to_have_text(["fake", "fake:x", "fake:y:8b"])
    await expect(field(page, "Steps each")).to_have_accessible_description("should be a whole number")
    await expect(page.locator("#tools")).to_contain_text("should be a positive number of minutes")


async def test_no_model_changes_host_unannounced(web, visit):
    text = f'default_model = "openai:big"\n[providers.openai]\nbaseurl = "{PROXY}"\nenv.OPENAI_API_KEY = "{KEY}"\n'
    web.file.write_text(text)
    page = await visit()
    await expect(page.locator("#notices button")).to_have_text(["Show", "Rename to base_url"])
    await page.get_by_text("Rename to base_url").click()
    await save(page)
    assert web.saved["providers"]["openai"] == {"base_url": PROXY, "env": {"OPENAI_API_KEY": KEY}}

    provider = await opened(page, "provider openai")
    await button(provider, "Remove provider").click()
    await expect(provider).to_contain_text("This is used by default_model")
    await button(provider, "Remove it").click()
    await save(page, "Not saved")
    await expect(page.locator("#models")).to_contain_text("openai:big, which would go to https://api.openai.com/v1")
    await button(page, "Discard").click()

    await button(provider, "Remove API key").click()
    await field(provider, "Base URL").fill("http://127.0.0.1:10/v1")
    await expect(page.locator("#savebar")).to_contain_text("Saving sends openai:big to http://127.0.0.1:10/v1")
    await save(page)
    assert KEY not in web.file.read_text()


async def test_a_slot_joins_a_secondary_pool_and_a_rename_takes_its_uses_along(world, web, visit):
    world.configure('[secondary_model]\ndefault_effort = "low"\nmodels = { cheap = "quick", main = "hard" }\n')
    page = await visit("tools")
    await add(page, "slot", "reviewer")
    await expect(field(page, "Preview")).to_contain_text("- reviewer")
    await expect(field(page, "Preview")).to_contain_text("- cheap [default]: quick")
    await switch_to(page, "Models")
    await enter(field(await more_settings(await opened(page, "provider fake")), "New name"), "home")
    await expect(row(page, "model cheap")).to_contain_text("home:cheap-model")
    await field(await more_settings(await opened(page, "model cheap")), "New name").fill("small")
    await save(page)
    saved, low = web.saved, {"effort": "low"}
    assert "secondary_model" not in saved
    assert saved["subagent"] == {
        "default_model": "small",
        "models": {"small": {"description": "quick"} | low, "main": {"description": "hard"} | low},
    }
    assert (list(saved["providers"]), saved["providers"]["home"]["api_key"]) == (["home"], KEY)
    assert saved["models"]["small"]["provider"] == "home"


async def test_a_lone_secondary_model_can_be_cleared_and_retyped(world, web, visit):
    world.configure('[secondary_model]\nmodel = "cheap"\n')
    page = await visit("tools")
    await field(page, "Secondary model").fill("")
    await expect(page.get_by_text("No models in the pool")).to_be_visible()
    await page.keyboard.type("main")
    await save(page)
    assert web.saved["secondary_model"] == {"model": "main"}


async def test_rules_hooks_servers_and_agents_are_edited_and_their_secrets_stay(world, web, visit):
    world.configure("""[[hooks]]\nevent = "Stop"\ncommand = "notify SECRET"
    [mcp_servers.files]\ncommand = "npx"\nargs = ["files", "SECRET"]\nenv = { TOKEN = "SECRET-token" }\n""")
    page = await visit("permissions")
    await field(page, "Starting mode").select_option("sandboxed")
    await button(page, "Add rule").click()
    await field(row(page, "rule 1"), "Pattern").fill("Bash(git push*)")
    await enter(field(page, "Writable folders"), "/srv/a,b")
    await switch_to(page, "Extensions")
    await button(page, "Add hook").click()
    await field(row(page, "hook 2"), "Command").fill("lint")
    await button(page, "Move hook 2 up").click()
    await field(await add(page, "agent", "goose"), "Program and arguments").fill("goose\nacp")
    server = await opened(page, "server files")
    await field(server, "Arguments").fill("other")
    await save(page, "Not saved")
    await expect(server).to_contain_text("TOKEN: the stored value belongs to the old command")
    await field(server, "Arguments").fill("")
    await save(page)
    saved = web.saved
    assert saved["hooks"] == [{"event": "PreToolUse", "command": "lint"}, {"event": "Stop", "command": "notify SECRET"}]
    assert saved["mcp_servers"]["files"]["args"] == ["files", "SECRET"]
    assert saved["agents"] == {"goose": {"command": ["goose", "acp"]}}
    assert saved["permission"] == {"rules": [{"decision": "ask", "pattern": "Bash(git push*)"}]}
    assert (saved["default_permission_mode"], saved["sandbox"]) == ("sandboxed", {"writable": ["/srv/a,b"]})
    assert "SECRET" not in await page.content()


def keys_of(kind, path=()):
    """Each key of the schema, with x for a name that the user chooses and 0 for a row."""
    if isinstance(kind, type) and issubclass(kind, Table):
        return [key for name, each in kind.model_fields.items() for key in keys_of(each.annotation, (*path, name))]
    step = {dict: ("x",), list: ("0",)}.get(getattr(kind, "__origin__", None), ())
    inner = [key for part in get_args(kind) for key in keys_of(part, path + step) if len(key) > len(path + step)]
    return inner or [path]


async def test_every_key_of_the_schema_has_a_field_that_fits_a_phone(web, visit):
    web.file.write_text("""thinking.enabled = false
    providers.x.env = {}
    models.x.overrides = {}
    subagent = { models.x = "", allowed_models = [] }
    subagents.allowed_models = []
    subagent_models.x.default = true
    permission.rules = [{}]
    hooks = [{}]
    mcp_servers.x = {}
    agents.x = {}""")
    page = await visit()
    await page.set_viewport_size({"width": 360, "height": 700})
    await page.locator("details").evaluate_all("rows => rows.forEach((row) => row.open = true)")
    await expect(page.locator(".body:empty")).to_have_count(0)
    await page.locator("details").evaluate_all("rows => rows.forEach((row) => row.open = true)")
    shown = await page.locator(".problem").evaluate_all("slots => slots.map((slot) => slot.dataset.key)")
    # OAuth is refused, and [secondary_model] has the pool's own fields whenever it is the pool.
    wanted = {".".join(key) for key in keys_of(ConfigFile) if key[-1] != "oauth" and key[0] != "secondary_model"}
    assert wanted - set(shown) == set()
    for tab in await page.get_by_role("tab").all():
        await tab.click()
        assert await page.evaluate("document.documentElement.scrollWidth") <= 360
