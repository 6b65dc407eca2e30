"""No edit is lost, whether it is made on the page or in the file."""

import random

import tomlkit
from playwright.async_api import expect

from tests.harness.page import SAVED, button, come_back, enter, field, more_settings, opened, row, save, switch_to
from tests.harness.world import POOL

ENTRIES = POOL + '[subagent.models]\ncheap = "quick"\nmain = { description = "hard", fallback = [] }\n'


async def test_two_fields_of_a_bare_hint_merge_and_typing_goes_on_through_a_save(world, web, visit):
    world.configure(ENTRIES.replace(POOL, POOL + 'rule = "One.\\nTwo."\n'))
    page = await visit("tools")
    await field(await opened(page, "pool model cheap"), "Escalate to").fill("main")
    web.file.write_text(web.file.read_text().replace("quick", "quicker"))
    await field(await opened(page, "pool model main"), "Hint").fill("harder")
    await field(page, "Guidance").press("Control+End")
    await page.keyboard.type(" Three.")
    await field(page, "USD per session").focus()
    for key in "2.":
        await page.keyboard.type(key)
    await save(page, key="Control+s")
    for key in ("5", "Control+s", "7", "Control+s"):  # These do not wait for the save.
        await page.keyboard.press(key)
    await expect(page.locator("#status")).to_have_text(SAVED)
    assert (web.saved["budget"], web.saved["subagent"]["rule"]) == ({"session_usd": 2.57}, "One.\nTwo. Three.")
    assert web.saved["subagent"]["models"] == {
        "cheap": {"description": "quicker", "escalate_to": "main"},
        "main": {"description": "harder", "fallback": []},
    }

    await field(page, "Steps each").fill("3")
    world.configure(POOL + "max_steps = 9\n")
    await button(page, "Discard").click()
    await expect(field(page, "Steps each")).to_have_value("9")


async def test_typing_goes_on_through_a_save_that_hides_the_value(web, visit):
    page = await visit("extensions")
    await button(page, "Add hook").click()
    await field(row(page, "hook 1"), "Command").focus()
    for text in ("ruff check", " --fix", " src"):
        await page.keyboard.type(text)
        await save(page, key="Control+s")
    assert web.saved["hooks"][0]["command"] == "ruff check --fix src"
    web.file.write_text(web.file.read_text().replace("src", "lib"))
    await come_back(page)
    await expect(field(row(page, "hook 1"), "Command")).to_have_value("")


async def test_one_item_is_mended_and_text_that_was_not_added_is_kept(world, web, visit):
    world.configure('fallback = ["chaep", "main", "fake:b"]\n')
    page = await visit()
    await button(page, "Remove: models.cheap.fallback").click()
    model = await opened(page, "model cheap")
    await button(model, "Move Fallbacks 2 up").click()
    await field(model, "Fallbacks 1").fill("fake:c")
    provider = await more_settings(await opened(page, "provider fake"))
    await field(provider, "Value for Extra headers").fill("blue")
    await field(page, "New provider").fill("ollama")
    await save(page, "Not saved. Extra headers: give both a name and a value, or clear the boxes.")
    await page.keyboard.type("X-Team")
    await save(page)
    assert web.saved["models"]["cheap"]["fallback"] == ["fake:c", "main"]
    assert web.saved["providers"]["fake"]["custom_headers"] == {"X-Team": "blue"}
    assert web.saved["providers"]["ollama"] == {}

    await field(model, "Fallbacks").fill("cheap")
    await save(page, "Not saved")
    await expect(model).to_contain_text('"cheap" cannot be its own fallback')


async def test_a_renamed_table_keeps_its_comments_and_the_edits_of_both_sides(world, web, visit):
    world.configure(ENTRIES.replace('"quick"', '""  # my pick'))
    text = web.file.read_text().replace('"cheap-model"', '"cheap-model"  # for now').replace("5.0", "5.5")
    web.file.write_text(text)
    page = await visit("tools")
    await field(await opened(page, "pool model main"), "Fallbacks").fill("cheap")  # typed, but not yet added
    await switch_to(page, "Models")
    await enter(field(await more_settings(await opened(page, "model cheap")), "New name"), "small")
    await field(row(page, "model small"), "Context size").fill("9000")
    await field(row(page, "model small"), "Input").fill("2")
    text = text.replace("cheap-model", "newer").replace("input = 1.0", "input = 3.5")
    web.file.write_text(text)
    await save(page, "Not saved")
    await expect(row(page, "model small")).to_contain_text("changed to 3.5 in the file")
    await button(page, "Use the file's").click()
    await save(page)
    expected = text.replace("cheap", "small").replace("[]", '["small"]')
    assert web.file.read_text() == expected.replace("now\nmax_context_size = 200000", "now\nmax_context_size = 9000")


def hint_or_table(entry):
    return {"description": entry} if isinstance(entry, str) else entry


def read(config, path):
    for name in path:
        config = hint_or_table(config).get(name, {}) if isinstance(name, str) else config[name]
    return config


def write(config, path, value):
    parent = read(config, path[:-2])
    table = parent[path[-2]] if isinstance(path[-2], int) else hint_or_table(parent.get(path[-2], {}))
    table[path[-1]] = value
    parent[path[-2]] = value if list(table) == ["description"] else table


async def test_after_random_edits_on_both_sides_each_is_in_the_file_or_was_a_clash(world, web, visit):
    rule = '[[permission.rules]]\ndecision = "ask"\npattern = "Read"\n'
    world.configure(ENTRIES + rule)
    page, rng = await visit(), random.Random(20)
    provider, model = await opened(page, "provider fake"), await opened(page, "model cheap")
    await switch_to(page, "Tools")
    entry = await opened(page, "pool model cheap")
    rule = row(page, "rule 1")
    fields = {
        ("providers", "fake", "api_key"): ("Models", field(provider, "API key"), "key-{}".format),
        ("models", "cheap", "max_context_size"): ("Models", field(model, "Context size"), int),
        ("models", "cheap", "price", "input"): ("Models", field(model, "Input"), float),
        ("subagent", "max_steps"): ("Tools", field(page, "Steps each"), int),
        ("subagent", "models", "cheap", "description"): ("Tools", field(entry, "Hint"), "hint {}".format),
        ("subagent", "models", "cheap", "escalate_to"): ("Tools", field(entry, "Escalate to"), "fake:{}".format),
        ("budget", "turn_usd"): ("Tools", field(page, "Ask at USD per turn"), float),
        ("permission", "rules", 0, "pattern"): ("Permissions", field(rule, "Pattern"), "Read({})".format),
    }
    numbers, items, clash_count = iter(range(1000, 2000)), set(), 0
    for _ in range(5):
        mine, theirs = ({path: fields[path][2](next(numbers)) for path in rng.sample(list(fields), 3)} for _ in "ab")
        steps = [(side, path) for side in (mine, theirs) for path in side]
        rng.shuffle(steps)
        # The file is written once, after the page's edits, so that no edit was made with the other in view.
        config = web.saved
        for side, path in steps:
            if side is mine:
                await page.locator(f"#{fields[path][0].lower()}-tab").dispatch_event("click")
                await fields[path][1].fill(str(mine[path]))
            else:
                write(config, path, theirs[path])
        items |= {own := f"Own{next(numbers)}", other := f"Other{next(numbers)}"}
        await switch_to(page, "Permissions")
        await field(page, "Turn these off").fill(own)
        config.setdefault("tools", {}).setdefault("disabled", []).append(other)
        web.file.write_text(tomlkit.dumps(config))
        if rng.random() < 0.5:
            await come_back(page)

        expected, clashing = theirs | mine, sorted(mine.keys() & theirs.keys(), key=str)
        await save(page, "Not saved" if clashing else SAVED)
        for path in clashing:
            assert web.saved == config
            label, expected[path] = rng.choice([("Keep mine", mine[path]), ("Use the file's", theirs[path])])
            await switch_to(page, fields[path][0])
            await button(page.locator(f'[data-key="{".".join(map(str, path))}"]'), label).click()
            clash_count += 1
        if clashing:
            await save(page)
        assert {path: read(web.saved, path) for path in expected} == expected
        assert set(web.saved["tools"]["disabled"]) == items
    assert clash_count > 2


async def test_lists_merge_with_their_order_or_clash(visit):
    rule, other = {"decision": "ask", "pattern": "A"}, {"decision": "deny", "pattern": "B"}
    denied, renamed = rule | {"decision": "deny"}, rule | {"pattern": "C"}
    cases = [
        ("abc", "cab", "abcd", "cabd"),
        ("abc", "axc", "abcd", "axcd"),
        ("abc", "ac", "bac", "ac"),
        ("abc", "bac", "acb", None),
        ("ab", "ax", "ay", None),
        ([rule], [denied], [renamed], [denied | {"pattern": "C"}]),
        ([rule], [denied], [other, rule], [other, denied]),
        ([rule, other], [denied, other], [other], None),
    ]
    results = await (await visit()).evaluate(
        """async (cases) => {
          const { merge } = await import("/merge.js");
          return cases.map((sides) => {
            let clashed = false;
            const merged = merge(...sides, () => (clashed = true), ["list"]);
            return clashed ? null : merged;
          });
        }""",
        [[list(side) for side in case[:3]] for case in cases],
    )
    assert results == [case[3] and list(case[3]) for case in cases]


async def test_other_agents_spellings_are_shown_and_edited_where_they_are_written(web, visit):
    web.file.write_text(
        text := """default_model = "big"
swarm.timeout_ms = 120000
[loop_control]
max_steps_per_run = 7  # enough
[providers.acme]
base_url = "http://127.0.0.1:9/v1"
[models.big]
provider_id = "acme"
name = "big-1"  # the id
[mcp_servers.tracker]
url = "http://127.0.0.1:9/mcp"
http_headers = { A = "SECRET" }
[[permission.rules]]
decision = "deny"
tool = "Bash"
match = "rm *"
[[permission.rules]]
decision = "ask"
tool = "Bash"
match = "git *"
"""
    )
    page = await visit()
    await expect(field(page, "Steps per turn")).to_have_value("7")
    await field(page, "Steps per turn").fill("8")
    model = await more_settings(await opened(page, "model big"))
    await field(model, "Model ID").fill("big-2")
    await field(model, "New name").fill("large")
    await switch_to(page, "Tools")
    await field(page, "Minutes each").fill("3")
    await switch_to(page, "Permissions")
    await expect(field(row(page, "rule 1"), "Pattern")).to_have_value("Bash(rm *)")
    await field(row(page, "rule 2"), "Pattern").fill("Bash(git push*)")
    await switch_to(page, "Extensions")
    server = await opened(page, "server tracker")
    await field(server, "Headers").fill("B")
    await field(server, "Value for Headers").fill("new")
    await save(page)
    for old, new in {
        "= 7": "= 8",
        "120000": "180000",
        "big-1": "big-2",
        '"big"': '"large"',
        ".big": ".large",
        '"SECRET"': '"SECRET", B = "new"',
        'tool = "Bash"\nmatch = "git *"': 'pattern = "Bash(git push*)"',
    }.items():
        text = text.replace(old, new)
    assert web.file.read_text() == text
