"""Each recipe in docs/clouds.md, with its host replaced by a fake's and its sign-in tool by a script."""

import re
from pathlib import Path

import pytest

from acp_adapter.jsontext import dumps
from tests.harness.configs import only_these_variables, settings_from
from tests.harness.provider import FakeProvider, Request, call, say
from tests.harness.wires.checks import require

RECIPES = re.findall(r"```toml\n(.*?)```", (Path(__file__).parents[2] / "docs/clouds.md").read_text(), re.DOTALL)
VERTEX = "/v1/projects/my-project/locations/global/publishers"
# The path of each recipe's requests, and the field that carries its thinking level.
EXPECTED = [
    ("/openai/v1/responses", '"effort"'),
    ("/openai/v1/responses", '"effort"'),
    ("/anthropic/v1/messages", '"effort"'),
    (f"{VERTEX}/google/models/gemini-3.8-flash:streamGenerateContent?alt=sse", '"thinkingLevel"'),
    (f"{VERTEX}/anthropic/models/claude-haiku-5-5:streamRawPredict", '"effort"'),
]


class Cloud(FakeProvider):
    """Checks what Vertex AI does differently, then passes the request on in the format's usual shape."""

    def __init__(self, script):
        super().__init__(script)
        self.paths = set()

    async def _answer(self, stream, request):
        self.paths.add(request.path)
        body, path = request.body, request.path
        if claude := re.search(r"/models/(.+):streamRawPredict$", path):
            require("model" not in body and body.pop("anthropic_version") == "vertex-2023-10-16", "not Vertex's body")
            body["model"], path = claude[1], "/messages"
        elif "/publishers/google/" in path:
            for content in body["contents"]:
                for index, part in enumerate(content["parts"]):
                    if function := part.get("functionCall") or part.get("functionResponse"):
                        require("id" not in function, 'Unknown name "id"')
                        function["id"] = f"g0x{index}"
        await super()._answer(stream, Request(request.number, path, request.headers, dumps(body)))


@pytest.mark.parametrize(("recipe", "expected"), list(zip(RECIPES, EXPECTED, strict=True)), ids=range(len(RECIPES)))
async def test_a_recipe_completes_a_tool_call(world, recipe, expected):
    for tool in ("az", "gcloud"):
        world.write(f"../bin/{tool}", "#!/bin/sh\necho the-token").chmod(0o755)
    world.env |= {"PATH": f"{world.root}/bin:{world.env['PATH']}", "AWS_BEARER_TOKEN_BEDROCK": "the-token"}
    reads = [("Read", {"path": world.write(name, f"text of {name}").name}) for name in "ab"]
    async with Cloud(lambda request: say("Done.") if request.results else call(*reads)) as cloud:
        world.config.write_text(re.sub(r'(?<=base_url = ")https://[^/]+', cloud.url.removesuffix("/v1"), recipe))
        done = await world.run("run", "Go")
    assert (done.stdout, cloud.violations, cloud.paths) == ("Done.\n", [], {expected[0]})
    last = cloud.requests[-1]
    assert [result[-9:] for result in last.results] == ["text of a", "text of b"]
    assert expected[1] in last.raw.decode()
    assert [(name, value) for name, value in last.headers.items() if "the-token" in value] == [
        ("authorization", "Bearer the-token")
    ]


@pytest.mark.parametrize("recipe", RECIPES, ids=range(len(RECIPES)))
def test_a_cloud_is_known_by_its_host_and_has_prices(recipe):
    with only_these_variables(AWS_BEARER_TOKEN_BEDROCK="the-token"):
        found = settings_from(re.sub(r'(?<=\[providers\.)\w+|(?<=default_model = ")\w+', "mine", recipe))
        binding = found.bind(found.default_model)
    assert (binding.price is not None, binding.window > 500_000, found.warnings) == (True, True, ())
    assert binding.endpoint.bearer or binding.endpoint.wire == "responses"
