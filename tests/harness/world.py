"""A home, a project folder and a fake provider: all that the adapter can reach in a test or a benchmark."""

import os
import sqlite3
import sys
from contextlib import asynccontextmanager, closing
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio

from tests.harness.editor import launch
from tests.harness.provider import FakeProvider

ADAPTER = str(Path(sys.executable).with_name("acp-adapter"))
KEY = "sk-test-0123456789"
POOL = '[subagent]\ndefault_model = "cheap"\n'

_MODELS = """\
default_model = "main"
{top}
[providers.fake]
type = "{type}"
base_url = "{url}"
api_key = "{key}"

[models.main]
provider = "fake"
model = "main-model"
max_context_size = {window}
capabilities = ["image_in"]
price = {{ input = 10.0, output = 50.0 }}

[models.cheap]
provider = "fake"
model = "cheap-model"
max_context_size = {window}
price = {{ input = 1.0, output = 5.0 }}

"""


class World:
    def __init__(self, root, provider, strict):
        self.root, self.provider, self._strict = root, provider, strict
        self.home, self.cwd = root / "home" / ".acp-adapter", root / "project"
        self.config = self.home / "config.toml"
        self.home.mkdir(parents=True)
        self.cwd.mkdir()
        path = os.environ.get("PATH", os.defpath)
        self.env = {"HOME": str(self.home.parent), "PATH": path, "LANG": "C.UTF-8", "GIT_CONFIG_NOSYSTEM": "1"}
        # A test may name a preset, and must never reach its real host. Tests of listings remove this.
        self.env["ACP_ADAPTER_NO_LISTINGS"] = "1"
        self.configure()

    def configure(self, tables=POOL, *, top="", type="openai", window=200_000):
        """The models `main` and `cheap` on the fake provider, with `top` as top-level keys and `tables` after."""
        models = _MODELS.format(top=top, type=type, url=self.provider.url, key=KEY, window=window)
        self.config.write_text(models + tables)

    def write(self, name, content):
        path = self.cwd / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    @property
    def log(self):
        path = self.home / "acp-adapter.log"
        return path.read_text() if path.exists() else ""

    def stored_sessions(self):
        """Every id in the database, including those of sessions that are not listed."""
        with closing(sqlite3.connect(self.home / "sessions.db")) as database:
            return [session for (session,) in database.execute("SELECT id FROM sessions")]

    @asynccontextmanager
    async def editor(self, capabilities=None, *, args=(), initialize=True, command=(ADAPTER,)):
        async with launch([*command, *args], self.env, self.cwd) as editor:
            if initialize:
                editor.initialized = await editor.request(
                    "initialize", protocolVersion=1, clientCapabilities=capabilities or {}
                )
            yield editor
        if self._strict:
            from tests.harness.conformance import check_wire

            check_wire(editor)

    async def run(self, *args, input=b""):
        """A finished command, with `stdout` and `stderr` as text."""
        done = await anyio.run_process([ADAPTER, *args], input=input or b"\n", env=self.env, cwd=self.cwd, check=False)
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        return done


@asynccontextmanager
async def open_world(*, strict=True):
    with TemporaryDirectory() as root:
        async with FakeProvider(strict=strict) as provider:
            yield World(Path(root).resolve(), provider, strict)
