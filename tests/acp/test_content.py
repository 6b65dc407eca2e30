"""What a prompt may hold, and what a turn shows."""

from base64 import b64decode, b64encode
from pathlib import Path

import pytest

from tests.harness.editor import RpcFailure
from tests.harness.provider import call, fail, say

PNG, JPEG = b"\x89PNG\r\n\x1a\n" + bytes(20), b"\xff\xd8\xff\xe0" + bytes(20)


def image(data, media_type="image/png"):
    return {"type": "image", "mimeType": media_type, "data": b64encode(data).decode()}


def embedded(uri, **contents):
    return {"type": "resource", "resource": {"uri": uri, **contents}}


def saved_copy(request):
    return Path(request.user_texts[-1].rpartition("saved at ")[2].removesuffix(")"))


async def test_a_5_mb_image_reaches_the_model_with_a_path_and_is_replayed(world):
    picture = image(data := PNG + bytes(5 * 2**20))
    async with world.editor() as editor:
        await editor.prompt(session := await editor.new_session(), "What is this?", picture)
        await editor.open("load", session)
    [request] = world.provider.requests
    assert list(map(b64decode, request.images)) == [data]
    assert saved_copy(request).read_bytes() == data
    assert editor.updates("user_message_chunk")[1]["content"] == picture


async def test_an_image_is_sent_as_what_its_bytes_say(world):
    encoded = b64encode(JPEG).decode()
    disguises = [
        image(JPEG, "image/png"),
        image(JPEG, "image/jpg"),
        image(JPEG, ""),
        image(JPEG, "image/jpeg") | {"data": f"{encoded[:8]}\r\n{encoded[8:]}\n"},
        embedded("file:///photo.png", mimeType="image/png", blob=encoded),
    ]
    async with world.editor() as editor:
        await editor.prompt(await editor.new_session(), *disguises)
    [request] = world.provider.requests
    assert request.raw.count(f"data:image/jpeg;base64,{encoded}".encode()) == len(disguises)


async def test_a_format_that_no_model_reads_is_left_out_but_saved(world):
    async with world.editor() as editor:
        assert await editor.prompt(await editor.new_session(), image(b"<svg/>", "image/svg+xml")) == "end_turn"
    [request] = world.provider.requests
    assert request.images == []
    assert request.asked("cannot read its format")
    assert saved_copy(request).read_bytes() == b"<svg/>"


async def test_a_broken_or_huge_image_is_refused_before_anything_is_stored(world):
    cases = [
        (image(b""), "not base64"),
        (image(PNG) | {"data": "data:image/png;base64,AAAA"}, "not base64"),
        (image(PNG) | {"data": "é"}, "not base64"),
        (image(PNG + bytes(20 * 2**20)), "over the limit of 20 MiB"),
    ]
    async with world.editor() as editor:
        session = await editor.new_session()
        for picture, cause in cases:
            with pytest.raises(RpcFailure, match=cause) as caught:
                await editor.prompt(session, "Look", picture)
            assert caught.value.code == -32602
        await editor.prompt(session, "Hello")
    assert [request.user_texts for request in world.provider.requests] == [["Hello"]]


@pytest.mark.parametrize("refusal", [fail(400, "Could not process image"), fail(413, "Too large")], ids=["400", "413"])
async def test_an_image_that_the_provider_refuses_does_not_block_later_turns(world, refusal):
    world.provider.script = lambda request: refusal if request.images else say("Fine.")
    async with world.editor() as editor:
        turn = await editor.begin_prompt(session := await editor.new_session(), "Look", image(b"BM not a PNG"))
        await editor.wait_for(lambda: any(message.get("id") == turn for message in editor.wire))
        assert await editor.prompt(session, "Go on") == "end_turn"
    assert world.provider.requests[-1].asked("Look")


async def test_links_and_embedded_context_reach_the_model_in_order_and_are_replayed(world):
    blocks = [
        {"type": "text", "text": "Compare"},
        {"type": "resource_link", "uri": "file:///src/a.py", "name": "a.py"},
        embedded("file:///src/b.py#L3:4", text="unsaved = True"),
    ]
    async with world.editor() as editor:
        binary = embedded("file:///src/c.pdf", mimeType="application/pdf", blob="JVBERi0=")
        await editor.prompt(session := await editor.new_session(), *blocks, binary)
        await editor.open("load", session)
    sent = "".join(world.provider.requests[0].user_texts)
    places = [sent.index(part) for part in ("Compare", "/src/a.py", "b.py#L3:4", "unsaved = True", "/src/c.pdf")]
    assert places == sorted(places)
    assert [update["content"] for update in editor.updates("user_message_chunk")][:3] == blocks


async def test_odd_characters_survive_and_lone_surrogates_are_replaced(world):
    kept = "a\u2028b\x85c\0d 😀 \\ud800"
    world.provider.play(say(kept))
    async with world.editor() as editor:
        await editor.prompt(session := await editor.new_session(), f"\ud83d{kept}\ude00")
        assert (await editor.request("session/set_title", sessionId=session, title="\udc00")) == {"title": "\ufffd"}
        line = b'{"jsonrpc":"2.0","id":"latin","method":"session/set_title","params":{"sessionId":"%b","title":"\xe9"}}'
        await editor.write(line % session.encode() + b"\n")
        assert await editor.result("latin") == {"title": "\ufffd"}
    assert world.provider.requests[0].user_texts == [f"\ufffd{kept}\ufffd"]
    assert editor.said() == kept


async def test_a_turn_shows_thoughts_text_a_plan_and_usage_before_its_result(world):
    todos = [{"content": "Read", "status": "completed"}, {"content": "Write", "status": "in_progress"}]
    world.provider.play(call(("TodoList", {"todos": todos}), thinking="Two steps.", text="Planning."), say("Done."))
    async with world.editor() as editor:
        turn = await editor.begin_prompt(session := await editor.new_session(), "Go")
        await editor.result(turn)
        before = editor.wire[: [message.get("id") for message in editor.wire].index(turn)]

    shown = [message["params"] for message in before if "method" in message]
    assert {params["sessionId"] for params in shown} == {session}
    last = {params["update"]["sessionUpdate"]: params["update"] for params in shown}
    assert last["agent_thought_chunk"]["content"]["text"] == "Two steps."
    assert last["agent_message_chunk"]["content"]["text"] == "Done."
    assert last["plan"]["entries"] == [todo | {"priority": "medium"} for todo in todos]
    assert 0 < last["usage_update"]["used"] < last["usage_update"]["size"] == 200_000
    assert last["usage_update"]["cost"]["amount"] > 0


async def test_the_models_reason_for_stopping_is_passed_on(world):
    async with world.editor() as editor:
        session = await editor.new_session()
        for stop in ("max_tokens", "refusal", "end_turn"):
            world.provider.play(say("Words", stop=stop))
            assert await editor.prompt(session, "Go") == stop
