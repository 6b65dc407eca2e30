"""Schemas from MCP servers that one provider or another would refuse."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acp_adapter.jsontext import dumps
from acp_adapter.messages import ToolSpec
from acp_adapter.providers.binding import Binding, Endpoint, Quirks
from acp_adapter.providers.tool_schemas import AdaptedTools
from tests.harness.calls import answered, calling, user
from tests.harness.provider import call

TEXT = {"type": "string"}
STRICTEST = Binding(
    id="m",
    name="m",
    endpoint=Endpoint("p", "messages", ""),
    model="m",
    effort=None,
    window=1000,
    quirks=Quirks(simple_schemas=True),
)


@pytest.mark.parametrize("name", ["messages", "openrouter:anthropic/claude-sonnet-5.6"])
async def test_claude_gets_plain_property_names_and_the_tool_gets_its_own(name):
    rows = {"type": "array", "items": {"type": "object", "properties": {"é" * 70: TEXT}}}
    schema = {"properties": {"DateSent<": TEXT, "DateSent>": TEXT, "rows": rows}, "required": ["DateSent<"]}
    tools = (ToolSpec("list", "", schema),)

    def script(request):
        sent = request.tools["list"]["parameters"]
        before, after, _ = sent["properties"]
        assert (sent["required"], sent["properties"][before]["description"]) == ([before], "`DateSent<`")
        [inner] = sent["properties"]["rows"]["items"]["properties"]
        return call(("list", {before: "1", after: "2", "rows": [{inner: "3"}]}))

    async with calling() as model:
        model.provider.script = script
        message = await model.ask(name, tools=tools)
        assert message.calls[0].arguments == {"DateSent<": "1", "DateSent>": "2", "rows": [{"é" * 70: "3"}]}
        await model.ask(name, user("Hi"), *answered(message), tools=tools)
        assert "DateSent<" not in str(model.sent.body["messages"])


async def test_moonshot_gets_references_inlined_and_a_type_for_each_property():
    node = {"type": "object", "properties": {"next": {"$ref": "#/$defs/node"}}}
    properties = {
        "tree": {"$ref": "#/$defs/node", "description": "The root."},
        "kind": {"enum": ["a", "b"], "default": {"$ref": "data"}},
        "either": {"type": "string", "anyOf": [{"minLength": 2}, {"type": "null"}]},
        "anything": {},
    }
    async with calling(dialect="moonshot") as model:
        await model.ask(
            "moonshot:kimi-k3", tools=(ToolSpec("t", "", {"properties": properties, "$defs": {"node": node}}),)
        )
    sent = model.sent.tools["t"]["parameters"]["properties"]
    assert sent["tree"] == {"type": "object", "properties": {"next": {"type": "object"}}, "description": "The root."}
    assert sent["kind"] == properties["kind"] | TEXT
    assert sent["either"] == {"anyOf": [TEXT | {"minLength": 2}, {"type": "null"}]}


def test_references_that_multiply_stay_small():
    levels = {str(n): {"properties": {name: {"$ref": f"#/$defs/{n + 1}"} for name in "abcd"}} for n in range(30)}
    [tool] = AdaptedTools(STRICTEST, (ToolSpec("t", "", {"$ref": "#/$defs/0", "$defs": levels}),)).specs
    assert len(dumps(tool.parameters)) < 100_000


keywords = st.sampled_from(["properties", "$ref", "$defs", "anyOf", "items", "required", "enum", "type", "a<", ""])
leaves = st.sampled_from([None, True, 1, "#", "#/$defs/a<", "#/anyOf/0", "#/properties", "a<"])
values = st.recursive(leaves, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keywords, inner, max_size=3))


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.dictionaries(keywords, values, max_size=4))
def test_any_json_becomes_an_object_schema_and_is_itself_unchanged(schema):
    before = dumps(schema)
    [tool] = AdaptedTools(STRICTEST, (ToolSpec("t", "", schema),)).specs
    assert (tool.parameters["type"], dumps(schema)) == ("object", before)
