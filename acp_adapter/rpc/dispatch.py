"""Dispatches incoming calls with jsonrpcserver, and turns exceptions into JSON-RPC errors."""

import inspect
import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import anyio
from jsonrpcserver.async_dispatcher import dispatch_deserialized
from jsonrpcserver.response import to_serializable
from jsonrpcserver.result import Error, Success

from acp_adapter.errors import Failure, describe
from acp_adapter.jsontext import Json
from acp_adapter.rpc.errors import INTERNAL_ERROR, INVALID_PARAMS, REQUEST_CANCELLED, RpcError

Handler = Callable[[Json], Awaitable[Any]]
log = logging.getLogger(__name__)


class IncomingCall:
    """One incoming request or notification."""

    def __init__(self, message: Json) -> None:
        self.message = message
        self.scope = anyio.CancelScope()
        self.begun = anyio.Event()


class Dispatcher:
    def __init__(self, handlers: Mapping[str, Handler]) -> None:
        self._methods = dict.fromkeys(handlers, _as_method(handlers))

    async def answer(self, call: IncomingCall) -> Json | None:
        """The response, or None for a notification. Only `call.scope` cancels it."""
        message = {**call.message, "params": call.message.get("params") or {}}
        # An outer cancellation would pass through the library's asyncio.gather and break shielded clean-up.
        with anyio.CancelScope(shield=True):
            response: Any = await dispatch_deserialized(self._methods, call, to_serializable, message)  # type: ignore[arg-type]
        call.begun.set()
        return response  # type: ignore[no-any-return]


def _as_method(handlers: Mapping[str, Handler]) -> Callable[..., Any]:
    """One method in the library's form, which runs the handler that a call names."""

    async def method(call: IncomingCall, /, *by_position: Any, **params: Any) -> Any:
        call.begun.set()
        if by_position:
            return Error(INVALID_PARAMS, "params must be an object")
        try:
            with call.scope:
                return Success(await handlers[call.message["method"]](params))
            return Error(REQUEST_CANCELLED, "Request cancelled")
        except RpcError as error:
            return Error(error.code, _one_line(error), *([] if error.data is None else [error.data]))
        except Failure as failure:
            return Error(INTERNAL_ERROR, _one_line(failure))
        except Exception as error:
            log.exception("%s failed", call.message["method"])
            return Error(INTERNAL_ERROR, describe(error))

    # The library would otherwise work out the signature again for every call.
    method.__signature__ = inspect.signature(method)  # type: ignore[attr-defined]
    return method


def _one_line(failure: Failure) -> str:
    """Editors often show only the first line of an error."""
    return " ".join(str(failure).splitlines())
