"""Every wire format through the real process."""

from itertools import pairwise

import pytest

from acp_adapter.jsontext import dumps
from acp_adapter.messages import Usage
from tests.harness.editor import NOTICES, RpcFailure
from tests.harness.provider import TYPES, call, fail, reset, say
from tests.harness.wires.messages import unmarked
from tests.harness.world import KEY

PNG = {"type": "image", "mimeType": "image/png", "data": "iVBORw0KGgo="}
READ = call(("Read", {"path": "a.txt"}), text="Reading. ", thinking="Hmm")
every_wire = pytest.mark.parametrize("wire", TYPES)


@every_wire
async def test_the_prefix_holds_across_steps_turns_and_a_restart(world, wire):
    world.configure(type=TYPES[wire])
    world.write("a.txt", "walrus")
    world.provider.play(READ, say("One."), READ, say("Two."))
    async with world.editor() as editor:
        session = await editor.new_session()
        assert await editor.prompt(session, "Go", PNG) == "end_turn"
        assert editor.said() == "Reading. One."
        assert [update["content"]["text"] for update in editor.updates("agent_thought_chunk")] == ["Hmm"]
    async with world.editor() as editor:
        await editor.open("resume", session)
        assert await editor.prompt(session, "Again") == "end_turn"
    requests = world.provider.requests
    assert (len(requests), requests[-1].images) == (4, [PNG["data"]])
    assert ["walrus" in result for result in requests[-1].results] == [True, True]
    for before, after in pairwise(dumps(unmarked(request.body)) for request in requests):
        assert after.startswith(before.removesuffix(b"]}"))


@every_wire
async def test_cached_tokens_give_the_same_cost_and_size_in_every_format(world, wire):
    world.configure("[models.main.overrides]\nprice = { input = 10, output = 50, cached_input = 1 }", type=TYPES[wire])
    world.provider.play(say("Hi", usage=Usage(input=1000, cached_input=9000, output=100)))
    async with world.editor() as editor:
        await editor.prompt(await editor.new_session(), "Go")
        last = editor.updates("usage_update")[-1]
    assert (last["used"], last["cost"]["amount"]) == (10_100, pytest.approx(0.024))


async def test_a_conversation_goes_through_all_four_formats_and_each_sees_only_its_own_key(world):
    world.configure(
        "".join(
            f'[providers.{wire}]\ntype = "{kind}"\nbase_url = "{world.provider.url}"\napi_key = "key-of-{wire}"\n'
            f'[models.{wire}]\nprovider = "{wire}"\nmodel = "{wire}-gemini-3"\ncapabilities = ["thinking"]\n'
            for wire, kind in TYPES.items()
        )
    )
    world.write("a.txt", "walrus")
    async with world.editor() as editor:
        session = await editor.new_session()
        for wire in [*TYPES, *TYPES]:
            await editor.set_option(session, "model", wire)
            world.provider.play(READ, say("Done."))
            assert await editor.prompt(session, "Go", PNG) == "end_turn"
    assert [request.wire for request in world.provider.requests[::2]] == [*TYPES, *TYPES]
    assert len(world.provider.requests[-1].results) == 8
    for request in world.provider.requests:
        keys = [value.split()[-1] for value in request.headers.values() if "key-of" in value or KEY in value]
        assert keys == [f"key-of-{request.wire}"]


async def test_claudes_thinking_survives_a_pool_edit_and_a_refusal_of_it(world):
    world.configure(type="anthropic")
    world.provider.play(say("One.", thinking="First"), say("Two.", thinking="Second"))
    async with world.editor() as editor:
        session = await editor.new_session()
        await editor.prompt(session, "Go")
        world.configure('[subagent]\ndefault_model = "cheap"\nmodels = { cheap = "a new hint" }', type="anthropic")
        await editor.prompt(session, "Again")
        world.provider.play(fail(400, "The block is bound to a different conversation"), say("Three."))
        assert await editor.prompt(session, "Once more") == "end_turn"
    assert [request.all("thinking") for request in world.provider.requests] == [[], [], ["Second"], []]


@pytest.mark.parametrize("wire", ["chat", "responses", "messages"])
async def test_a_call_that_was_cut_short_does_not_run_and_the_model_is_told(world, wire):
    world.configure(type=TYPES[wire])
    world.provider.play(call(("Write", '{"path": "a.txt", "content": "half')), say("Sorry."))
    async with world.editor() as editor:
        assert await editor.prompt(await editor.new_session("yolo"), "Go") == "end_turn"
    assert not (world.cwd / "a.txt").exists()
    assert "cut short" in world.provider.requests[-1].results[0]


async def test_a_closed_connection_is_retried_quietly(world):
    world.provider.play(say("One."), reset(), say("Two."))
    async with world.editor(NOTICES) as editor:
        session = await editor.new_session()
        for _ in range(2):
            await editor.prompt(session, "Go")
        assert (editor.said(), editor.notices()) == ("One.Two.", [])


async def test_a_stall_is_an_error_that_names_its_setting(world):
    world.configure("[loop_control]\nmax_attempts_per_step = 1")
    world.config.write_text(world.config.read_text().replace("api_key =", "stall_timeout_ms = 200\napi_key ="))
    world.provider.play(say("So far").stall())
    async with world.editor() as editor:
        with pytest.raises(RpcFailure, match=r"stalled.*stall_timeout_ms"):
            await editor.prompt(await editor.new_session(), "Go")


async def test_arguments_nested_past_what_providers_parse_are_refused_and_not_replayed(world):
    async with world.editor() as editor:
        session = await editor.new_session()
        for depth in (100, 900, 100_000):
            world.provider.play(call(("Glob", '{"pattern":' + "[" * depth + "]" * depth + "}")), say("Done."))
            assert await editor.prompt(session, "Go") == "end_turn"
            assert world.provider.requests[-1].results[-1].startswith("The call was not run")


async def test_a_name_and_password_in_the_base_url_are_sent_as_basic_auth(world):
    world.config.write_text(world.config.read_text().replace("http://", "http://me:p%40ss@"))
    assert (await world.run("run", "Go")).stdout == "OK\n"
    assert world.provider.requests[0].headers["authorization"] == "Basic bWU6cEBzcw=="
