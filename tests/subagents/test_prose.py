"""A subagent's report reads as prose, and nothing in it loads or runs."""

import random

from markdown_it import MarkdownIt

from acp_adapter.acp.translate import tool_content
from acp_adapter.subagents.cards import as_prose

PIECES = [
    *("![a](http://x/y)", "[a](http://x)", "[a]: http://x", "[a]", "<img src=x>", "<http://x>", "<script>", "<!--"),
    *("`", "``", "```", "~~~", "\\", "|", "\n|-|-|\n", "\n", "\n\n", "\r", "    ", " ", "- ", "> ", "a", "*", "!"),
]


def rendered(report):
    parts = (tool_content(part)["content"]["text"] for part in as_prose(report))
    return MarkdownIt().enable("table").render("\n\n".join(parts))


def test_markdown_keeps_its_look():
    html = rendered(
        "# Done\n\n- **two** in `List<a[0]>`\n\n```py\nx = [1] < y\n```\n\n| a |\n|-|\n| b |\n\nSee [c](d)."
    )
    for look in ("<h1>Done", "<li><strong>two</strong> in <code>List&lt;a[0]&gt;", "<code>x = [1] &lt; y", "<td>b"):
        assert look in html
    assert "See [c](d)." in html


def test_no_report_makes_a_link_an_image_or_html():
    dice = random.Random(0)
    for _ in range(3000):
        report = "".join(dice.choices(PIECES, k=dice.randint(1, 14)))
        html = rendered(report)
        assert not any(tag in html for tag in ("<a ", "<img", "<script", "<!--", "<http")), report
