"""Gets a provider's key from the user's `api_key_command`."""

import os
from pathlib import Path
from subprocess import DEVNULL

import anyio

from acp_adapter.providers.errors import ProviderError
from acp_adapter.workspace.processes import CannotStart, not_found_advice, spawn

_TIMEOUT = 60  # A keychain may wait for the user to unlock it.
_MAX_BYTES = 1 << 16
_ADVICE = "run it in a terminal to see why"


class KeyCommand:
    """One command and the keys that it has printed. They stay in memory, and no message quotes its output."""

    def __init__(self, line: str) -> None:
        self._line = line
        self.printed: set[str] = set()  # Old keys may still work, so they are withheld too.
        self._key = ""
        self._failure: ProviderError | None = None
        self._lock = anyio.Lock()

    async def key(self, refused: str = "") -> str:
        """The latest key, or a new one if that was `refused`. Requests that wait together share one run."""
        failure = self._failure
        async with self._lock:
            if self._failure and self._failure is not failure:
                raise self._failure
            if self._key in ("", refused):
                try:
                    self._key = await self._run()
                except ProviderError as error:
                    self._failure = error
                    raise
                self.printed.add(self._key)
            return self._key

    async def _run(self) -> str:
        try:
            with anyio.fail_after(_TIMEOUT):
                status, output = await self._output()
        except TimeoutError:
            raise _failed(f"did not finish in {_TIMEOUT} s; {_ADVICE}") from None
        except CannotStart:
            raise _failed("could not be started") from None
        if status:
            raise _failed(f"exited with {status}; {not_found_advice(status).rstrip('.') or _ADVICE}")
        key = output.strip().partition(b"\n")[0].strip().decode(errors="replace")
        if not (key and key.isascii() and key.isprintable()):
            raise _failed(f"printed no key on its first line; {_ADVICE}")
        return key

    async def _output(self) -> tuple[int, bytes]:
        # It does not run in the project, where a repository could supply the program or its settings.
        async with spawn(["/bin/sh", "-c", self._line], Path("/"), os.environ, stderr=DEVNULL, sweep="never") as child:
            assert child.stdout
            output = b""
            async for chunk in child.stdout:
                if len(output := output + chunk) > _MAX_BYTES:
                    raise _failed("printed far more than a key")
            return await child.wait(), output


def _failed(what: str) -> ProviderError:
    return ProviderError("rejected", f"the provider's api_key_command {what}")
