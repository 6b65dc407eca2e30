"""Reads the API's JSON requests, within limits, and writes its responses and errors."""

from collections.abc import Mapping, Sequence

from starlette.requests import Request
from starlette.responses import Response

from acp_adapter.config.problems import Problem
from acp_adapter.errors import Failure
from acp_adapter.jsontext import Json, deeper_than, dumps, loads

MAX_BODY_BYTES = 2**20
MAX_DEPTH = 16


class ApiError(Failure):
    """A refused request, with the HTTP status and the code to answer with."""

    def __init__(self, status: int, code: str, message: str, problems: Sequence[Problem] = ()) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.problems = problems

    def response(self) -> Response:
        error = {"code": self.code, "message": str(self), "problems": self.problems}
        return reply({"error": error}, self.status, {"WWW-Authenticate": "Bearer"} if self.status == 401 else None)


def bad_request(message: str) -> ApiError:
    return ApiError(400, "BAD_REQUEST", message)


def reply(body: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(dumps(body), status, headers, "application/json")


async def json_body(request: Request) -> Json:
    try:
        body = loads(await _limited_body(request))
    except ValueError as error:
        raise bad_request(f"The body is not valid JSON: {error}") from None
    if not isinstance(body, dict):
        raise bad_request("The body should be a JSON object")
    if deeper_than(MAX_DEPTH, body):
        raise bad_request(f"The body is nested too deeply: the limit is {MAX_DEPTH} levels")
    return body


async def _limited_body(request: Request) -> bytes:
    body = bytearray()
    _check_size(int(request.headers.get("content-length", 0)))
    async for chunk in request.stream():
        body += chunk
        _check_size(len(body))
    return bytes(body)


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise ApiError(413, "TOO_LARGE", "The body is over the limit of 1 MiB")
