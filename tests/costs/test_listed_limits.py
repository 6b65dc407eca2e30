"""A request reserves no longer an answer than its provider's listing allows."""

from acp_adapter.jsontext import dumps
from tests.harness.delegation import delegating, swarm
from tests.harness.provider import hang, raw


async def test_a_swarm_runs_as_wide_as_the_listed_limit_allows(world):
    del world.env["ACP_ADAPTER_NO_LISTINGS"]
    listed = {"name": "models/gemini-3.8-flash", "inputTokenLimit": 1_000_000, "outputTokenLimit": 65_536}
    world.provider._listing = lambda request: raw(dumps({"models": [listed]}))
    world.config.write_text(
        f'default_model = "main"\n[providers.google]\nbase_url = "{world.provider.url}"\napi_key = "test-0123456789"\n'
        '[models.main]\nprovider = "google"\nmodel = "gemini-3.8-flash"\nprice = { input = 1, output = 10 }\n'
    )
    await world.run("check", "--live")
    delegating(world, swarm([str(n) for n in range(16)]), lambda request: hang())
    async with world.editor() as editor:
        await editor.begin_prompt(await editor.new_session("yolo"), "Go")
        await world.provider.wait_for(lambda request: request.asked("Do 14"))  # At 128,000 tokens, eight would start.
    assert not editor.questions
