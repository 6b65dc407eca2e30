"""FetchURL, against servers on loopback."""

import gzip
import socket
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from acp_adapter.errors import Failure
from acp_adapter.jsontext import dumps
from acp_adapter.permissions.rules import matches_url
from acp_adapter.tools import web_page
from acp_adapter.tools.fetch import FETCH_URL
from tests.harness.tool_session import rules, tool_session
from tests.harness.world import KEY, POOL

HTML = {"Content-Type": "text/html"}
PAGE = (
    '<meta charset="windows-1252"><script>spy()</script><h1>Café</h1><p>See <a href="/a_b">a_b</a>.</p><pre>x = 1</pre>'
)


@contextmanager
def site(pages):
    """`pages` maps a path to (status, headers, body). Gives the URL and the requests received."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            received.append((self.path, str(self.headers)))
            status, headers, body = pages.get(self.path, (404, {}, b""))
            self.send_response_only(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            with suppress(OSError):
                self.wfile.writelines([body] if isinstance(body, bytes) else body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", received
        finally:
            server.shutdown()


def redirect(to):
    return 302, {"Location": to, "Set-Cookie": "seen=1"}, b""


def fetch(url):
    return "FetchURL", {"url": url}


async def test_pages_become_text_and_the_rest_a_clear_error(world):
    pages = {
        "/page": (200, HTML, PAGE.encode("cp1252")),
        "/deep": (200, HTML, b"<font>" * 3000 + b"bottom"),
        "/json": (
            200,
            {"Content-Type": "application/json", "Content-Encoding": "gzip"},
            gzip.compress(b'{"a": "<b>"}'),
        ),
        "/latin": (200, {"Content-Type": "text/plain; charset=latin-1"}, b"caf\xe9"),
        "/odd": (200, {"Content-Type": "text/plain; charset=nonsense"}, b"plain"),
        "/endless": (200, {}, iter(lambda: b"line\n" * 10_000, None)),
        "/pdf": (200, {"Content-Type": "application/pdf"}, b"%PDF"),
        "/binary": (200, {}, b"\0\1"),
        "/layers": (200, {"Content-Encoding": "gzip, gzip"}, gzip.compress(gzip.compress(b"a"))),
        "/corrupt": (200, {"Content-Encoding": "gzip"}, b"not gzip"),
    }
    with site(pages) as (url, received):
        async with tool_session(world, "yolo") as session:
            await session.do(*(fetch(url + path) for path in [*pages, "/missing"]))
    page, deep, json, latin, odd, endless, pdf, binary, layers, corrupt, missing = session.results
    assert page == "# Café\n\nSee [a_b](/a_b).\n\n```\nx = 1\n```"
    assert (deep, json, latin, odd) == ("bottom", '{"a": "<b>"}', "café", "plain")
    assert endless.startswith("[Only the first 2,000,000 bytes")
    assert len(endless) < 100_000
    assert all("not text" in result for result in (pdf, binary, layers))
    assert "Cannot fetch" in corrupt
    assert "HTTP 404" in missing
    assert KEY not in str(received)


async def test_only_web_urls_are_taken(world):
    urls = [f"file://{world.config}", "ftp://127.0.0.1/", "127.0.0.1", "http://", "http://[", "http://127.0.0.1:99999"]
    async with tool_session(world) as session:
        await session.do(*map(fetch, urls))
        assert all("http:// or https://" in result for result in session.results)
        assert "password" in await session.do(fetch(world.provider.url.replace("//", "//trusted@")))
    assert session.editor.questions == []


async def test_a_permission_is_for_one_site(world):
    with site({"/": (200, {}, b"elsewhere")}) as (other, reached):
        pages = {
            "/old": redirect("/new"),
            "/new": (200, {}, b"new"),
            "/away": redirect(other),
            "/loop": redirect("/loop"),
        }
        pages |= {"/file": redirect(f"file://{world.config}"), "/side": redirect("/admin/a")}
        with site(pages) as (url, received):
            world.configure(POOL + rules(deny=[f"FetchURL({url}/admin/*)"]))
            async with tool_session(world) as session:
                assert await session.do(fetch(f"{url}/old"), answer="allow_always") == "new"
                assert session.always == f"Always allow fetching from {url} (this session)"
                assert f"fetch {other}" in await session.do(fetch(f"{url}/away"))
                assert "more than 5 times" in await session.do(fetch(f"{url}/loop"))
                assert "http:// or https://" in await session.do(fetch(f"{url}/file"))
                assert "Refused" in await session.do(fetch(f"{url}/side"))
                assert await session.decision("FetchURL", url=other) == "asks"
    assert reached == []
    assert not any(path == "/admin/a" or "seen=1" in headers for path, headers in received)


async def test_a_silent_or_absent_server_is_given_up(monkeypatch):
    monkeypatch.setattr(web_page, "_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = web_page.web_url(f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(Failure, match="did not deliver"):
            await web_page.fetch_text(url, print)
    monkeypatch.undo()
    with pytest.raises(Failure, match="Cannot fetch"):
        await web_page.fetch_text(url, print)


@pytest.mark.parametrize(
    ("glob", "url", "matches"),
    [
        ("*.example.com", "https://docs.example.com/a", True),
        ("domain:Example.com", "http://example.com.:8080", True),
        ("https://example.com/docs/*", "https://example.com/docs/a?b", True),
        ("https://example.com/docs/*", "http://example.com/docs/a", False),
        ("https://example.com/docs/*", "https://example.com/blog", False),
        ("https://*.example.com/*", "https://other.test/.example.com/a", False),
        ("example.com", "https://example.com.other.test/", False),
    ],
)
def test_url_rules(glob, url, matches):
    assert matches_url(glob, url) is matches


def test_the_spec_stays_small():
    assert len(dumps(FETCH_URL.spec)) < 350
