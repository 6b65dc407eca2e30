"""A server that refuses a long request, and hangs up before it has read it."""

import socket
import ssl

import anyio
import pytest
import trustme

from acp_adapter.providers.errors import ProviderError
from acp_adapter.system import ssl_context
from tests.harness.calls import calling, user


@pytest.fixture(params=["http", "https"])
def tls(request, monkeypatch, tmp_path):
    """The server's context, whose certificate the adapter trusts, or None."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    ssl_context.cache_clear()
    yield context if request.param == "https" else None
    ssl_context.cache_clear()


async def test_the_refusal_is_read(tls):
    def refuse():
        client, _ = listener.accept()
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with tls.wrap_socket(client, server_side=True) if tls else client as client:
            client.recv(1024)
            client.sendall(b"HTTP/1.1 413 Too Large\r\ncontent-length: 8\r\nconnection: close\r\n\r\nToo long")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        url = f"{'https' if tls else 'http'}://127.0.0.1:{listener.getsockname()[1]}"
        async with calling(strict=False) as model, anyio.create_task_group() as tasks:
            tasks.start_soon(anyio.to_thread.run_sync, refuse)
            with pytest.raises(ProviderError) as caught:
                await model.ask(model.bind("chat", base_url=url), user("long " * 2_000_000))
    assert (caught.value.kind, str(caught.value)) == ("overflow", "HTTP 413: Too long")
