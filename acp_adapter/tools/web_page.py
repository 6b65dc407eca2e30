"""Fetches one web page as text, with limits on its size, the time and redirects."""

import re
from collections.abc import Callable
from contextlib import aclosing

import anyio
import httpx

from acp_adapter import __version__
from acp_adapter.providers.connections import Connections
from acp_adapter.tools.base import ToolError

_SECONDS = 30
_MAX_BYTES = 2_000_000
_MAX_REDIRECTS = 5
_HOST = re.compile(rb"[\w.:-]+")
_TEXT = re.compile(r"^text/|json|xml|javascript|yaml|toml|x-sh|octet-stream|^$")
_HEADERS = {
    "User-Agent": f"acp-adapter/{__version__}",
    "Accept": "text/markdown, text/html;q=0.9, */*;q=0.8",
    "Accept-Encoding": "gzip",
}


def web_url(text: str) -> httpx.URL:
    """A URL is parsed only here, so that what the user allows is what is fetched."""
    try:
        url = httpx.URL(text.strip())
        valid = url.scheme in ("http", "https") and _HOST.fullmatch(url.raw_host) and 0 < (url.port or 1) < 65536
    except (httpx.InvalidURL, ValueError):
        valid = False
    if not valid:
        raise ToolError("Only a whole http:// or https:// URL can be fetched. For a file, use Read.")
    if url.userinfo:
        raise ToolError("A URL with a user name or password cannot be fetched. Leave them out.")
    return url.copy_with(fragment=None)


async def fetch_text(url: httpx.URL, check_redirect: Callable[[str], None]) -> str:
    """`check_redirect` is given each redirect's URL, and may raise to refuse it."""
    try:
        with anyio.fail_after(_SECONDS):
            for _ in range(_MAX_REDIRECTS + 1):
                response, body = await _get(url)
                if not response.has_redirect_location:
                    return await _text(response, body)
                url = _follow(url, web_url(str(url.join(response.headers["location"]))))
                check_redirect(str(url))
    except TimeoutError:
        raise ToolError(f"{url.host} did not deliver the page in {_SECONDS} s. Try another source.") from None
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise ToolError(
            f"Cannot fetch from {url.host}: {str(error) or 'the connection broke'}. Check the URL."
        ) from None
    raise ToolError(f"The page redirects more than {_MAX_REDIRECTS} times. Try another source.")


async def _get(url: httpx.URL) -> tuple[httpx.Response, bytes]:
    request = httpx.Request("GET", url, headers=_HEADERS, extensions={"timeout": httpx.Timeout(None).as_dict()})
    async with Connections() as connections, aclosing(await connections.handle_async_request(request)) as response:
        return response, b"" if response.has_redirect_location else await _body(response)


async def _body(response: httpx.Response) -> bytes:
    if not response.is_success:
        raise ToolError(f"{response.url.host} answered HTTP {response.status_code}. Check the URL, or try another.")
    # Layered or stronger compression could swell one chunk past any bound.
    packed = response.headers.get("content-encoding", "").lower() not in ("", "identity", "gzip", "deflate")
    if packed or not _TEXT.search(_media_type(response)):
        raise _not_text(response)
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk[: _MAX_BYTES + 1 - len(body)]
        if len(body) > _MAX_BYTES:
            break
    return bytes(body)


def _follow(url: httpx.URL, to: httpx.URL) -> httpx.URL:
    if to.netloc == url.netloc and to.scheme in (url.scheme, "https"):
        return to
    raise ToolError(f"The page redirects to another site, which needs its own permission. To follow, fetch {to}")


async def _text(response: httpx.Response, body: bytes) -> str:
    if "html" in _media_type(response):
        text = await anyio.to_thread.run_sync(_markdown, body, response.charset_encoding, abandon_on_cancel=True)
    else:
        text = httpx.Response(
            200, headers={"content-type": response.headers.get("content-type", "")}, content=body
        ).text
    if "\0" in text:
        raise _not_text(response)
    note = f"[Only the first {_MAX_BYTES:,} bytes were fetched.]\n" if len(body) > _MAX_BYTES else ""
    return note + (text.strip() or "[The page has no text. It may need JavaScript.]")


def _markdown(html: bytes, encoding: str | None) -> str:
    from acp_adapter.tools.html_text import markdown

    return markdown(html, encoding)


def _media_type(response: httpx.Response) -> str:
    return str(response.headers.get("content-type", "")).partition(";")[0].lower()


def _not_text(response: httpx.Response) -> ToolError:
    return ToolError(f"This is not text that can be shown ({_media_type(response)[:80]}). Download it with a command.")
