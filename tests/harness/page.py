"""Finds and works the settings page's controls as a user would, by their labels."""

SAVED = "Saved. Running sessions pick it up."


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def field(scope, label):
    return scope.get_by_label(label, exact=True)


def row(page, name):
    return page.get_by_role("group", name=name, exact=True)


async def opened(page, name):
    await row(page, name).locator("summary").first.click()
    return row(page, name)


async def add(page, noun, name):
    await enter(field(page, f"New {noun}"), name)
    return row(page, f"{noun} {name}")


async def enter(box, text):
    await box.fill(text)
    await box.press("Enter")


async def save(page, outcome=SAVED, *, key=None):
    """The outcome is read in the page as the save ends, since it is not shown for long."""
    watch = await page.evaluate_handle("""() => {
      const [bar, status] = ["#savebar", "#status"].map((selector) => document.querySelector(selector));
      const ended = new Promise((resolve) => {
        const check = () => bar.ariaBusy === "false" && resolve(status.textContent);
        new MutationObserver(check).observe(bar, { attributes: true });
      });
      return { ended };
    }""")
    await (page.keyboard.press(key) if key else button(page, "Save").click())
    status = await watch.evaluate("watch => watch.ended")
    assert outcome in (None, status), (status, await page.locator(".problem:not(:empty)").all_text_contents())
    return status


async def switch_to(page, tab):
    await page.get_by_role("tab", name=tab).click()


async def more_settings(scope):
    await scope.locator(".more", has_text="More settings").evaluate("section => section.open = true")
    return scope


async def come_back(page):
    """What the browser does when the user returns from another window."""
    await page.evaluate("dispatchEvent(new Event('focus'))")
