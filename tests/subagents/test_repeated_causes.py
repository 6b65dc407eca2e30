"""A swarm whose members fail alike."""

from tests.harness.delegation import delegating, swarm
from tests.harness.provider import fail


async def test_a_cause_is_said_once_though_each_request_has_its_own_id(world):
    def refuse(request):
        return fail(400, f"No such model (request id: 2027{request.number:08})")

    main = delegating(world, swarm(["one", "two", "three"]), refuse)
    async with world.editor() as editor:
        await editor.prompt(await editor.new_session(), "Go")
    assert (main.results[0].count("No such model"), main.results[0].count("as for member 1")) == (1, 2)
