"""Many MCP tools are listed by name, and every guard still judges the real tool."""

import json

from tests.harness.tool_session import rules, tool_session
from tests.harness.world import POOL
from tests.mcp.test_servers import listing
from tests.mcp.test_stdio import VERSIONS, strict

HOOK = "[[hooks]]\nevent = 'PreToolUse'\nmatcher = '^mcp__s__tool3$'\ncommand = 'cat >&2; exit 2'\n"


def through(name, **arguments):
    return "McpCall", {"name": f"mcp__s__{name}", "arguments": arguments}


async def test_two_hundred_tools(world):
    world.configure(POOL + rules(allow=["mcp__s__tool1"], deny=["mcp__s__tool199"]) + HOOK)
    for name, fields in {"few": "tools: mcp__s__tool1", "most": "disallowedTools: mcp__s__tool1"}.items():
        world.write(f".agents/agents/{name}.md", f"---\nname: {name}\ndescription: d\n{fields}\n---\nWork.")
    server = strict("s", VERSIONS[0]) | {"env": [{"name": "COUNT", "value": "200"}]}
    async with tool_session(world, mcpServers=[server]) as session:
        first = await listing(session, "McpCall")
        listed = first.tools["McpDescribe"]["description"]
        assert ("mcp__s__tool198" in listed, "mcp__s__tool199" in listed) == (True, False)
        assert not any(name.startswith("mcp__") for name in first.tools)
        assert len(first.raw) < 15_000
        assert first.system.count("Count twice.") == 1

        described = await session.do(("McpDescribe", {"query": "mcp__s__tool1, mcp__s__tool20"}))
        assert (described.count("Parameters: "), session.questions) == (2, [])
        assert (await session.do(("McpDescribe", {"query": "tool77-things"}))).startswith("## mcp__s__tool77\n")
        assert "Nothing matches" in await session.do(("McpDescribe", {"query": "mcp__s__tool199"}))

        as_text = ("McpCall", {"tool_name": "tool1", "arguments": '{"count": "2"}'})
        await session.do(through("tool1", count=2), as_text, ("mcp__s__tool1", {"count": 2}))
        assert ([json.loads(each) for each in session.results], session.questions) == (
            [["tool1", {"count": 2}]] * 3,
            [],
        )
        await session.do(through("tool2"), answer="allow_always")
        assert session.always == "Always allow mcp__s__tool2 with any arguments (this session)"
        assert "The user did not allow" in await session.do(through("tool4"))
        assert (await session.do(through("tool199"))).startswith("Refused.")
        assert '"tool_name":"mcp__s__tool3","tool_input":{"count":1}' in await session.do(through("tool3", count=1))
        for wrong in ({"name": "mcp__s__tool1", "count": 2}, {"name": "McpCall", "arguments": through("tool4")[1]}, {}):
            assert "arguments" in await session.do(("McpCall", wrong))
            assert session.editor.cards()[-1]["status"] == "failed"
        assert (session.request.tools, session.request.system) == (first.tools, first.system)

        assert "no tool named" in await session.do(through("tool1"), profile="most")
        assert "no tool named" in await session.do(through("tool1"), profile="explore")
        assert "Count twice." not in session.request.system
        await session.do(("mcp__s__tool1", {}), profile="few")
        assert list(session.request.tools) == ["mcp__s__tool1"]
        assert "Count twice." in session.request.system
        await session.set_mode("plan")
        assert (await session.do(through("tool1"))).startswith("Refused. Plan mode")
