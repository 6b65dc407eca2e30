"""Keeps the settings up to date with the config file, and saves changes to it."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from acp_adapter.config.home import home, in_full
from acp_adapter.config.problems import AuthRequired
from acp_adapter.config.reading import parse_toml, read_bytes, whole_file_fault
from acp_adapter.config.tables import Rename, merged
from acp_adapter.errors import Failure
from acp_adapter.jsontext import Json
from acp_adapter.providers.key_command import KeyCommand
from acp_adapter.settings.secrets import McpTokens
from acp_adapter.settings.settings import Settings
from acp_adapter.settings.validate import ValidationReport
from acp_adapter.system import FILE_TIME_STEP_SECONDS

_SAVE_SECONDS = 0.05


class ConfigSource:
    """One config file, which is read again whenever it has changed."""

    def __init__(self, path: Path | None = None, *, stand_in: str | None = None) -> None:
        """`stand_in` is the main model where the config has none that can run."""
        self.path = in_full(path) if path else home() / "config.toml"
        self._stand_in = stand_in
        self._must_exist = path is not None
        self._stamp: tuple[int, ...] | None = None
        self._content: bytes | None = None
        self._outcome: Settings | Failure | None = None
        self._was_empty = True
        self._key_commands: dict[str, KeyCommand] = {}  # They outlive an edit, and so do their keys.
        self._mcp_tokens = McpTokens()
        self.last_parsed: Settings | None = None  # from the latest version that was TOML, valid or not

    def current(self) -> Settings:
        """The same object until the file changes. Raises ConfigInvalid or AuthRequired."""
        stamp = self._settled_stamp()
        if self._outcome is None or stamp is None or stamp != self._stamp:
            content = self._read()
            if self._outcome is None or content != self._content:
                self._outcome = self._load(content)
            self._stamp, self._content = stamp, content
        if isinstance(self._outcome, Failure):
            raise self._outcome.with_traceback(None)
        return self._outcome

    def data(self, *, required: bool = False) -> Json:
        """The file as plain data, valid or not. A missing file is empty, unless `required` and named by the user."""
        return parse_toml(self._read() if required else read_bytes(self.path) or b"", self.path)

    def update(self, make_patch: Callable[[Json], Json], *, private: bool = False) -> Json:
        """Do what `replace` does, with a merge patch."""
        return self.replace(lambda data: merged(data, make_patch(data)), private=private)

    def replace(self, change: Callable[[Json], Json], *, private: bool = False, renames: Iterable[Rename] = ()) -> Json:
        """Save and return what `change` makes of the file as it is under the lock, if that is valid. Blocks."""
        from acp_adapter.config.writing import rewrite

        return rewrite(self.path, lambda data: self._validated(change(data)), private=private, renames=renames)

    def _load(self, content: bytes) -> Settings | Failure:
        """A failure is kept too: a swarm asks before each of its requests."""
        try:
            report = ValidationReport(data := parse_toml(content, self.path), self._key_commands)
            if report.sign_in and self._stand_in:
                report = ValidationReport(data | {"default_model": self._stand_in}, self._key_commands)
            report.settings.mcp_tokens = self._mcp_tokens
            self.last_parsed = report.settings
            return report.usable(self.path)
        except Failure as failure:
            return failure

    def _validated(self, data: Json) -> Json:
        with suppress(AuthRequired):  # a config is built up step by step, and the main model may come last
            ValidationReport(data).usable(self.path)
        return data

    def _settled_stamp(self) -> tuple[int, ...] | None:
        """None while the file is so fresh that another write could leave the same times on it."""
        try:
            status = self.path.stat()
        except OSError:
            return None
        if time.time() - status.st_ctime < FILE_TIME_STEP_SECONDS:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def _read(self) -> bytes:
        content = read_bytes(self.path)
        if not (content or self._was_empty):
            # An editor empties or removes a file as it saves it, and no config at all would mean other models.
            time.sleep(_SAVE_SECONDS)
            content = read_bytes(self.path)
        self._was_empty = not content
        if content is None and (self._must_exist or self.path.is_symlink()):
            raise whole_file_fault(self.path, "the config file does not exist")
        return content or b""
