"""Errors, connections, proxies and certificates."""

import ssl
import time
from contextlib import asynccontextmanager, suppress
from email.utils import formatdate

import anyio
import pytest
import trustme
from anyio.abc import SocketAttribute
from anyio.streams.tls import TLSStream

from acp_adapter.jsontext import dumps
from acp_adapter.messages import Usage
from acp_adapter.providers.connections import proxy_for
from acp_adapter.providers.errors import ProviderError
from acp_adapter.providers.listing import model_names
from acp_adapter.system import ssl_context
from tests.harness.calls import KEY, WIRES, calling, user
from tests.harness.provider import RESET, FakeProvider, fail, hang, raw, reset, say


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
async def model():
    async with calling(strict=False) as caller:
        yield caller


async def failure(model, reply=None, **fields):
    with pytest.raises(ProviderError) as caught:
        await model.ask(model.bind("chat", **fields), reply=reply)
    return caught.value


def google(quota_id):
    details = [{"violations": [{"quotaId": quota_id}]}, {"retryDelay": "37s"}]
    error = {"code": 429, "message": "You exceeded your current quota, please check your plan and billing details."}
    return raw(dumps([{"error": error | {"details": details}}]), status=429)


@pytest.mark.parametrize(
    ("reply", "kind", "wait"),
    [
        (fail(429, "Slow down", {"retry-after": "7"}), "rate_limit", 7),
        (fail(429, "Slow down", {"retry-after": "7", "retry-after-ms": "1500"}), "rate_limit", 1.5),
        (fail(429, "Slow down", {"retry-after": "86400"}), "rate_limit", 86400),
        (fail(429, "Slow down", {"retry-after": "nan"}), "rate_limit", None),
        (fail(429, "Rate limit reached. Please try again in 1m2.5s."), "rate_limit", 62.5),
        (fail(429, "Reduce the length of your prompt, or try again in 250ms"), "rate_limit", 0.25),
        (google("GenerateRequestsPerMinutePerProject"), "rate_limit", 37),
        (google("GenerateRequestsPerDayPerProject"), "quota", 37),
        (fail(429, "You exceeded your current quota", code="insufficient_quota"), "quota", None),
        (fail(429, "Your account is suspended", type="exceeded_current_quota_error"), "quota", None),
        (fail(400, "Your credit balance is too low"), "quota", None),
        (fail(402, "Insufficient Balance"), "quota", None),
        (fail(402, "Later", {"retry-after": "9"}, metadata={"reason": "in_flight_budget_exhausted"}), "rate_limit", 9),
        (fail(429, "Request too large for gpt-5 on tokens per min (TPM): Limit 30000"), "overflow", None),
        (fail(400, "Tool call validation failed", code="tool_use_failed"), "outage", None),
        (fail(400, "Parsing failed", code="output_parse_failed", failed_generation="usage limit"), "outage", None),
        (fail(500, "error parsing tool call: raw='context_length = 8'"), "outage", None),
        (fail(500, "Failed to parse input at pos 9: raise UsageLimitError"), "outage", None),
        (fail(529, "Overloaded", {"retry-after": "2"}), "outage", 2),
        (fail(408), "outage", None),
        (fail(500, "Jinja Exception: Conversation roles must alternate"), "rejected", None),
        (fail(400, "Busy", {"x-should-retry": "true"}), "outage", None),
        (raw(b"<html><h1>Bad Gateway</h1></html>", status=502), "outage", None),
        (raw(b'{"error": {"mess', RESET, status=401), "rejected", None),
        (fail(400, "Too big", code="context_length_exceeded"), "overflow", None),
        (fail(400, "prompt is too long: 210000 tokens > 200000 maximum"), "overflow", None),
        (fail(400, "The input token count (9) exceeds the maximum number of tokens allowed (8)"), "overflow", None),
        (fail(400, "Your request exceeded model token limit: 262144"), "overflow", None),
        (fail(500, "the request exceeds the available context size"), "overflow", None),
        (fail(413), "overflow", None),
        (fail(400, "Invalid `signature` in `thinking` block"), "stale_thinking", None),
        (fail(400, "messages.1.content.0: The block is bound to a different conversation"), "stale_thinking", None),
        (fail(400, "Could not verify", code="invalid_encrypted_content"), "stale_thinking", None),
        (fail(400, "Corrupted thought signature."), "stale_thinking", None),
        (fail(500, "image input is not supported"), "rejected", None),
        (fail(401, "Invalid signature on the token"), "rejected", None),
        (fail(404, "No such model"), "rejected", None),
    ],
)
async def test_an_error_is_sorted_and_its_wait_is_read(model, reply, kind, wait):
    error = await failure(model, reply)
    assert (error.kind, error.retry_after) == (kind, wait)


async def test_a_wait_may_be_a_date(model):
    error = await failure(model, fail(429, headers={"retry-after": formatdate(time.time() + 3600, usegmt=True)}))
    assert error.retry_after == pytest.approx(3600, abs=60)


async def test_an_error_is_one_short_line_with_no_secret(model):
    said = f"Bad key {KEY}\n\x1b[31m and token-of-the-team {'x' * 350}{KEY}" + "y" * 9000
    text = str(await failure(model, fail(401, said), headers={"X-Auth": "Bearer token-of-the-team"}))
    assert text.startswith("HTTP 401 (check the provider's key): Bad key *** [31m and *** xxx")
    assert len(text) <= 400
    assert KEY[:6] not in text


async def test_a_router_passes_on_the_real_cause(model):
    error = await failure(model, fail(400, "Provider returned error", metadata={"raw": "tools are not supported"}))
    assert str(error) == "HTTP 400: Provider returned error: tools are not supported"


async def test_a_redirect_is_not_followed(model):
    async with FakeProvider() as elsewhere:
        error = await failure(model, raw(status=307, headers={"location": f"{elsewhere.url}/chat/completions"}))
        assert (error.kind, elsewhere.connections) == ("rejected", 0)
        assert "correct the provider's base_url" in str(error)


@pytest.mark.parametrize("key", ["sk-secret\r\nX-Evil: 1", "sk-secret\u200b"])
async def test_a_key_that_no_header_can_hold_is_refused_unsent(model, key):
    error = await failure(model, api_key=key)
    assert (error.kind, model.provider.connections) == ("rejected", 0)
    assert "sk-secret" not in str(error)


@pytest.mark.parametrize(
    "url", ["", "localhost:1/v1", "ftp://127.0.0.1", "http://", "http://[", "http://127.0.0.1:99999"]
)
async def test_a_bad_address_is_named(model, url):
    assert "base_url" in str(await failure(model, base_url=url))


@pytest.mark.parametrize(
    ("wire", "base", "path"),
    [
        ("chat", "/v1/", "/v1/chat/completions"),
        ("chat", "/v1/chat/completions", "/v1/chat/completions"),
        ("responses", "/openai?api-version=1", "/openai/responses?api-version=1"),
        ("messages", "", "/v1/messages"),
        ("messages", "/v1", "/v1/messages"),
        ("messages", "/anthropic/", "/anthropic/v1/messages"),
        ("gemini", "", "/v1beta/models/gemini-3.5-flash:streamGenerateContent?alt=sse"),
        ("gemini", "/v1alpha", "/v1alpha/models/gemini-3.5-flash:streamGenerateContent?alt=sse"),
    ],
)
async def test_a_base_url_works_as_people_write_it(model, wire, base, path):
    await model.ask(model.bind(wire, base_url=model.provider.url.removesuffix("/v1") + base))
    assert model.sent.path == path


@pytest.mark.parametrize("wire", WIRES)
async def test_models_are_listed(model, wire):
    assert await model_names(model.bind(wire).endpoint) == model.provider.models
    assert any(KEY in value for value in model.provider.listings[0].values())


@pytest.mark.parametrize("wire", WIRES)
async def test_a_connection_is_kept(model, wire):
    for _ in range(3):
        await model.ask(wire)
    assert model.provider.connections == 1


async def test_a_kept_connection_that_was_closed_is_told_from_an_outage(model):
    await model.ask("chat")
    assert [(await failure(model, reset())).kind for _ in range(2)] == ["stale_connection", "outage"]


async def test_a_server_that_is_down_is_named(model):
    async with FakeProvider() as gone:
        pass
    error = await failure(model, base_url=gone.url)
    assert error.kind == "outage"
    assert f"cannot connect to 127.0.0.1:{gone.port}" in str(error)


async def test_a_server_that_never_answers_is_noticed(model):
    assert "stall_timeout_ms" in str(await failure(model, hang(), stall_timeout=0.05))


async def test_cancelling_drops_the_connection_and_still_reports_usage(model):
    with anyio.CancelScope() as scope:

        async def relay(deltas):
            scope.cancel()

        model.relay = relay
        await model.ask("messages", reply=say("So", usage=Usage(input=70)).stall())
    await model.sent.abandoned.wait()
    assert model.usages == [Usage(input=70, output=1)]
    assert (await model.ask("messages", reply=say("Next"))).text == "Next"


async def test_a_listeners_own_error_comes_out_as_it_is(model):
    async def relay(deltas):
        raise KeyError("mine")

    model.relay = relay
    with pytest.raises(KeyError, match="mine"):
        await model.ask("chat", reply=say("So").stall())


@pytest.fixture
def authority():
    ssl_context.cache_clear()
    yield trustme.CA()
    ssl_context.cache_clear()


def certified(authority, host):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(host).configure_cert(context)
    return context


async def test_an_unknown_certificate_is_refused(authority):
    async with calling(strict=False, tls=certified(authority, "127.0.0.1")) as model:
        error = await failure(model)
        assert (error.kind, model.provider.requests) == ("rejected", [])
        assert "certificate" in str(error)


async def pipe(source, sink):
    with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
        async for data in source:
            await sink.send(data)


async def connect(client):
    head = await client.receive()
    await client.send(b"HTTP/1.1 200 OK\r\n\r\n")
    return head


async def socks5(client):
    said = b""
    for answer in (b"\5\2", b"\1\0", b"\5\0\0\1" + bytes(6)):  # use a password; it is right; connected
        said += await client.receive()
        await client.send(answer)
    return said


@asynccontextmanager
async def listening(handler):
    async with await anyio.create_tcp_listener(local_host="127.0.0.1") as listener, anyio.create_task_group() as tasks:
        tasks.start_soon(listener.serve, handler)
        yield f"127.0.0.1:{listener.extra(SocketAttribute.local_port)}"
        tasks.cancel_scope.cancel()


@pytest.mark.parametrize(
    ("scheme", "greet", "expected"),
    [
        ("", connect, (b"CONNECT models.invalid:443 ", b"Basic bWU6cEBzcw==")),
        ("https://", connect, (b"CONNECT models.invalid:443 ", b"Basic bWU6cEBzcw==")),
        ("socks5://", socks5, (b"models.invalid\1\xbb", b"\2me\4p@ss")),
    ],
)
async def test_https_goes_through_the_proxy_under_the_systems_certificates(
    authority, monkeypatch, tmp_path, scheme, greet, expected
):
    heads = []

    async def tunnel(client):
        if scheme == "https://":
            context = certified(authority, "127.0.0.1")
            client = await TLSStream.wrap(client, server_side=True, ssl_context=context, standard_compatible=False)
        async with client, await anyio.connect_tcp("127.0.0.1", model.provider.port) as server:
            heads.append(await greet(client))
            async with anyio.create_task_group() as pipes:
                pipes.start_soon(pipe, server, client)
                await pipe(client, server)

    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    async with calling(strict=False, tls=certified(authority, "models.invalid")) as model, listening(tunnel) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"{scheme}me:p%40ss@{proxy}")
        for prompt in ("Hi", "long " * 100_000):
            message = await model.ask(model.bind("chat", base_url="https://models.invalid/v1"), user(prompt))
            assert (message.text, model.sent.body["messages"][-1]["content"]) == ("OK", prompt)
    [head] = heads
    assert all(part in head for part in expected)
    assert KEY.encode() not in head


async def test_plain_http_is_sent_to_the_proxy_in_one_piece(model, monkeypatch):
    pieces = []

    async def refuse(client):
        async with client:
            pieces.append(await client.receive())
            await client.send(b"HTTP/1.1 403 No\r\ncontent-length: 0\r\n\r\n")

    async with listening(refuse) as proxy:
        monkeypatch.setenv("ALL_PROXY", proxy)
        assert (await failure(model, base_url="http://models.invalid")).status == 403
        assert "proxy would not connect" in str(await failure(model, base_url="https://models.invalid"))
    assert pieces[0].startswith(b"POST http://models.invalid/chat/completions ")
    assert pieces[0].endswith(b"}")


async def test_a_connection_that_the_server_closed_while_idle_is_replaced(model):
    answered, closed = anyio.Event(), anyio.Event()

    async def answer_once(client):
        async with client:
            await client.receive()
            await client.send(b"HTTP/1.1 403 No\r\ncontent-length: 0\r\n\r\n")
            await answered.wait()
        await anyio.lowlevel.checkpoint()
        closed.set()

    async with listening(answer_once) as address:
        for _ in range(2):
            assert (await failure(model, base_url=f"http://{address}")).status == 403
            answered.set()
            await closed.wait()


def test_the_proxy_is_skipped_for_this_machine_and_for_no_proxy(monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks5://127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", "::1/128, .corp.invalid")
    direct = ("http://localhost:11434", "http://127.0.0.1", "http://[::1]:80", "https://llm.corp.invalid:8443")
    assert [proxy_for(url) for url in direct] == [None] * 4
    assert proxy_for("https://models.invalid") == "socks5://127.0.0.1:1"


async def test_a_proxy_that_cannot_be_used_is_named_without_its_password(model, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "gopher://me:hunter2@127.0.0.1:1")
    text = str(await failure(model, base_url="https://models.invalid"))
    assert "HTTPS_PROXY" in text
    assert "hunter2" not in text
