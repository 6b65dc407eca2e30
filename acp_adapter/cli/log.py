"""Writes warnings and tracebacks to a log file of bounded size, without any key."""

import logging
from contextlib import suppress
from functools import cached_property

from acp_adapter.config.home import ensure_home
from acp_adapter.errors import Failure
from acp_adapter.keys import redact_keys
from acp_adapter.settings.source import ConfigSource
from acp_adapter.text import terminal_text


def start_log(source: ConfigSource) -> None:
    logging.basicConfig(handlers=[_Log(source)], format="%(asctime)s %(process)d %(levelname)s %(name)s: %(message)s")
    logging.captureWarnings(True)
    # The MCP client's tracebacks quote URLs, which may hold keys. We report each of its failures ourselves.
    logging.getLogger("mcp").setLevel(logging.CRITICAL)


class _Log(logging.Handler):
    """Opens the file at the first record, since most runs log nothing."""

    def __init__(self, source: ConfigSource) -> None:
        super().__init__()
        self._source = source
        self._secrets: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(Failure):
            self._secrets |= self._source.current().secrets
        text = redact_keys(self.format(record).encode(errors="replace").decode(), self._secrets)
        with suppress(OSError):
            self._file.emit(logging.makeLogRecord({"msg": terminal_text(text)}))

    @cached_property
    def _file(self) -> logging.Handler:
        from logging.handlers import RotatingFileHandler

        return RotatingFileHandler(ensure_home() / "acp-adapter.log", maxBytes=2**20, backupCount=1, encoding="utf-8")
