"""Makes one attempt at a model call over HTTP. Waiting and retrying are the gateway's job."""

import re
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from functools import lru_cache
from typing import Any, Protocol, TypeVar
from weakref import WeakKeyDictionary

import httpx
from msgspec.structs import replace

from acp_adapter import __version__
from acp_adapter.events import TextDelta, ThoughtDelta
from acp_adapter.jsontext import Json, dumps, loads
from acp_adapter.messages import AssistantMessage, Author, Prompt, Usage
from acp_adapter.providers import diagnosis
from acp_adapter.providers.behaviour import ServerBehaviour
from acp_adapter.providers.binding import Binding, Endpoint
from acp_adapter.providers.connections import Connections
from acp_adapter.providers.decoder import Decoder
from acp_adapter.providers.encoder import Encoder
from acp_adapter.providers.errors import ProviderError, StreamedError
from acp_adapter.providers.stream import Stream
from acp_adapter.providers.wires import codec_for

T = TypeVar("T")

_HEADERS = {"content-type": "application/json", "user-agent": f"acp-adapter/{__version__}"}
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_CONNECT_TIMEOUT = 15
_MAX_ERROR_BYTES = 1 << 16
_MAX_CORRECTIONS = 6


class Listener(Protocol):
    """Receives an answer's text and usage while it streams."""

    async def relay(self, deltas: list[TextDelta | ThoughtDelta]) -> None:
        """All that has arrived since the last call, with neighbours of one kind joined."""

    def used(self, usage: Usage, billed: float | None) -> None:
        """Called at most once, however the attempt ends, if the server reported any usage.

        `billed` is what the server says that it charged, in USD.
        """

    def generated(self, size: int) -> None:
        """The bytes of text, thinking and tool calls that arrived, however the attempt ends, if there were any."""

    def warn(self, text: str, /) -> None:
        """The request had to be changed in a way that the user should know of."""


class Transport:
    """Holds the process's connections to providers, and what it has learned about each server."""

    def __init__(self) -> None:
        self._connections = Connections()
        self._servers: defaultdict[tuple[Author, str], ServerBehaviour] = defaultdict(ServerBehaviour)
        self._encoders: WeakKeyDictionary[object, Encoder] = WeakKeyDictionary()

    async def aclose(self) -> None:
        await self._connections.aclose()

    async def attempt(
        self, binding: Binding, prompt: Prompt, listener: Listener, conversation: object = None
    ) -> AssistantMessage:
        """Send the prompt and return the answer. The encoded history is kept while `conversation` lives.

        A request that is refused for a parameter or a tool that we can correct is sent again at once.
        """
        owner, server = conversation or listener, self._servers[binding.author, binding.endpoint.base_url]
        encoder, binding = self._encoders.pop(owner, None) or Encoder(), server.adjust(binding)
        corrections = 0
        while True:
            sent = server.refused_tools.adjust(prompt)
            body = encoder.encode(binding, sent, server.refused_images)
            if lowered := server.output_limit.within_allowance(binding, len(body)):
                binding, body = lowered, encoder.encode(lowered, sent, server.refused_images)
            try:
                decoder = await self._stream(binding, body, listener, server)
                break
            except ProviderError as error:
                if server.refused_tools.correct(sent, error):  # This ends, since each time there is a tool less.
                    continue
                corrections += 1
                if corrections > _MAX_CORRECTIONS or not (corrected := server.correct(binding, error, len(body))):
                    raise server.after_failure(binding, prompt, error) from None
                binding = corrected
        for warning in server.refused_tools.take_warnings(binding.name, prompt):
            listener.warn(warning)
        if decoder.stop == "max_tokens":
            server.output_limit.forget()
        message = decoder.message(binding.author)
        server.check_ending(decoder, message, body)
        self._encoders[owner] = encoder
        return encoder.tools.restored(message)

    async def _stream(self, binding: Binding, body: bytes, listener: Listener, server: ServerBehaviour) -> Decoder:
        codec = codec_for(binding.endpoint.wire)
        path, decoder = codec.path_for(binding), codec.decoder()
        decoder.opens_in_thought = server.opens_in_thought
        stream = Stream(decoder, listener.relay)
        try:
            await self._exchange(binding.endpoint, path, body, stream.read, before_read=stream.relay_arrived)
        finally:
            if decoder.parts:
                listener.generated(sum(len(part.text.encode(errors="replace")) for part in decoder.parts))
            if decoder.usage:
                listener.used(decoder.usage, decoder.billed)
        server.opens_in_thought = decoder.opens_in_thought
        return decoder

    async def fetch_json(self, endpoint: Endpoint, path: str, body: Json | None = None) -> Any:
        """The answer to a GET, or to a POST of `body`. None if it is not JSON."""
        content = await self._exchange(endpoint, path, dumps(body) if body else None, httpx.Response.aread)
        with suppress(ValueError, RecursionError):
            return loads(content)
        return None

    async def _exchange(
        self,
        endpoint: Endpoint,
        path: str,
        body: bytes | None,
        read: Callable[[httpx.Response], Awaitable[T]],
        **extensions: object,
    ) -> T:
        """What `read` makes of a response of status 200. Whatever goes wrong leaves as a ProviderError."""
        send = self._connections.handle_async_request
        try:
            if command := endpoint.key_command:
                endpoint = replace(endpoint, api_key=await command.key())
            response = await send(_request(endpoint, path, body, extensions))
            if command and response.status_code == 401:  # The key may have expired.
                await response.aclose()
                endpoint = replace(endpoint, api_key=await command.key(refused=endpoint.api_key))
                response = await send(_request(endpoint, path, body, extensions))
            async with aclosing(response):
                if not response.is_success:
                    said = await _error_body(response)
                    raise diagnosis.from_response(response.status_code, response.headers, said, body or b"")
                return await read(response)
        except (httpx.RequestError, OSError) as error:
            raise diagnosis.fit_to_show(_network_failure(error, endpoint), endpoint) from None
        except StreamedError as error:
            raise diagnosis.fit_to_show(diagnosis.from_event(error.args[0], body or b""), endpoint) from None
        except ProviderError as error:
            raise diagnosis.fit_to_show(error, endpoint) from None


def _request(endpoint: Endpoint, path: str, body: bytes | None, extensions: dict[str, object]) -> httpx.Request:
    codec = codec_for(endpoint.wire)
    url = _url(endpoint.base_url, "" if endpoint.is_vertex else codec.version, path)
    # httpx would add the host and the length too, but it builds all the headers three times to do so.
    headers = {"host": url.netloc.decode(), **_HEADERS, **codec.headers_for(endpoint)}
    if body:
        headers["content-length"] = str(len(body))
    for name, value in headers.items():
        if not (value.isascii() and value.isprintable() and _HEADER_NAME.fullmatch(name)):
            raise ProviderError("rejected", f"the key or header for {name!r} holds a character that HTTP cannot carry")
    stall = endpoint.stall_timeout or None
    extensions = extensions | {"timeout": {"connect": _CONNECT_TIMEOUT, "read": stall, "write": stall}}
    content = httpx.ByteStream(body or b"")
    request = httpx.Request("POST" if body else "GET", url, headers=headers, stream=content, extensions=extensions)
    return next(httpx.BasicAuth(url.username, url.password).auth_flow(request)) if url.userinfo else request


@lru_cache(maxsize=256)
def _url(base_url: str, version: str, path: str) -> httpx.URL:
    base, _, base_query = base_url.strip().partition("?")
    path, _, query = path.partition("?")
    base = base.rstrip("/").removesuffix(path)  # People paste the whole address.
    if not re.search(r"/v\d\w*$", base):
        base += version
    query = "&".join(filter(None, (base_query, query)))
    try:
        url = httpx.URL(base + path + (query and f"?{query}"))
        if url.scheme in ("http", "https") and url.host and "%" not in url.host and (url.port or 0) < 1 << 16:
            return url
    except (httpx.InvalidURL, ValueError):
        pass
    raise ProviderError("rejected", "the provider's base_url is not an http or https address")


async def _error_body(response: httpx.Response) -> bytes:
    """As much of the body as arrives. The status is worth reporting even if the body breaks off."""
    body = b""
    try:
        async for chunk in response.aiter_bytes():
            if len(body := body + chunk) > _MAX_ERROR_BYTES:
                break
    except httpx.RequestError:
        pass
    return body


def _network_failure(error: Exception, endpoint: Endpoint) -> ProviderError:
    host, cause = httpx.URL(endpoint.base_url.strip()).netloc.decode(), str(error) or type(error).__name__
    if isinstance(error, httpx.ReadTimeout | httpx.WriteTimeout):
        wait = f"{endpoint.stall_timeout:g} s"
        return ProviderError("outage", f"{host} stalled: nothing came for {wait} (the provider's stall_timeout_ms)")
    if isinstance(error, httpx.ProxyError):
        return ProviderError("outage", f"the proxy would not connect to {host}: {cause}")
    if "certificate" in cause.lower():
        advice = "add its authority to the system's certificates"
        return ProviderError("rejected", f"the certificate of {host} is not trusted ({advice}): {cause}")
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
        return ProviderError("outage", f"cannot connect to {host}: {cause}")
    return ProviderError("outage", f"the connection to {host} broke: {cause}")
