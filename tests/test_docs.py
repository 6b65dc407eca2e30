"""The docs lead where they say, and name everything that a user can set or type."""

import re
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from markdown_it import MarkdownIt

from acp_adapter.cli.arguments import parse_command_line
from acp_adapter.config.json_schema import json_schema
from acp_adapter.providers.presets import PRESETS

ROOT = Path(__file__).parents[1]
DOCS = sorted(ROOT.glob("docs/*.md"))
MANUAL = "\n".join(page.read_text() for page in DOCS)


def tokens(text):
    """Each block, followed by what it holds."""
    return [each for block in MarkdownIt().enable("table").parse(text) for each in (block, *(block.children or ()))]


def links(text):
    return [target for token in tokens(text) if (target := token.attrGet("href") or token.attrGet("src"))]


def anchors(page):
    """Each heading's anchor, as GitHub spells it."""
    found = tokens(page.read_text())
    headings = (found[n + 1].children for n, token in enumerate(found) if token.type == "heading_open")
    titles = ("".join(child.content for child in children) for children in headings)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def missing(names, text):
    assert names
    return sorted(name for name in names if not re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", text))


def test_every_link_and_anchor_resolves():
    pages = [ROOT / "README.md", ROOT / "CHANGELOG.md", *DOCS]
    known, broken = {page: anchors(page) for page in pages}, []
    for page in pages:
        for link in map(urlsplit, links(page.read_text())):
            target = (page.parent / link.path).resolve() if link.path else page
            if not link.scheme and (not target.exists() or (link.fragment and link.fragment not in known[target])):
                broken.append(f"{page.name}: {link.geturl()}")
    assert broken == []


def test_the_readme_lists_every_page():
    table = (ROOT / "README.md").read_text().partition("\n## Docs\n")[2]
    assert set(DOCS) <= {ROOT / link for link in links(table)}


def test_every_config_key_and_preset_is_documented():
    schema = json_schema()
    keys = {key for table in (schema, *schema["$defs"].values()) for key in table.get("properties", ())}
    code = " ".join(token.content for token in tokens(MANUAL) if token.type in ("fence", "code_inline"))
    assert missing(keys | set(PRESETS), code) == []


def test_every_command_and_option_is_documented(capsys):
    def help_of(*command):
        with pytest.raises(SystemExit):
            parse_command_line([*command, "--help"])
        return capsys.readouterr().out

    commands = re.findall(r"^    (\w+) ", help_of(), re.MULTILINE)
    options = {option for command in commands for option in re.findall(r"--[\w-]+", help_of(command))}
    assert missing({f"acp-adapter {command}" for command in commands}, MANUAL) == []
    assert missing(options, MANUAL) == []


async def test_every_slash_command_is_documented(world):
    async with world.editor() as editor:
        await editor.new_session()
        [announced] = await editor.wait_for(lambda: editor.updates("available_commands_update"))
    assert missing({f"/{each['name']}" for each in announced["availableCommands"]}, MANUAL) == []
