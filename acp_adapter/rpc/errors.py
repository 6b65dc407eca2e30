"""JSON-RPC errors, in both directions."""

from typing import Any

from acp_adapter.errors import Failure

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
REQUEST_CANCELLED = -32800
NOT_FOUND = -32002


class RpcError(Failure):
    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.data = data


class Disconnected(RpcError):
    def __init__(self) -> None:
        super().__init__(INTERNAL_ERROR, "the other side closed the connection")
