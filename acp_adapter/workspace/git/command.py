"""The one way we call git. It runs no program that a repository names: no hook, filter, pager or monitor."""

import os
from collections.abc import Iterable, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Self

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream, Process
from msgspec import Struct, structs

from acp_adapter.errors import Failure
from acp_adapter.workspace.processes import spawn
from acp_adapter.workspace.project import system_program

# Nothing else is passed on: no key, and no GIT_DIR or GIT_INDEX_FILE of whoever launched us.
_INHERITED = (
    *("PATH", "HOME", "TMPDIR", "XDG_CONFIG_HOME", "DEVELOPER_DIR", "LD_LIBRARY_PATH"),
    *("GIT_EXEC_PATH", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"),
)
_ENVIRONMENT = {"LC_ALL": "C.UTF-8", "GIT_OPTIONAL_LOCKS": "0", "GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1"}
_SETTINGS = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "",
    "commit.gpgSign": "false",
    "log.showSignature": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
    "submodule.recurse": "false",
    "diff.ignoreSubmodules": "all",
}
# Programs that are configured under a name of the repository's choice, and what takes their place.
_NAMED_PROGRAMS = {
    "filter": {"clean": "", "smudge": "", "process": "", "required": "false"},
    "merge": {"driver": "git merge-file %A %O %B"},
    "diff": {"textconv": "cat"},
    "hook": {"enabled": "false"},
}


class GitFailed(Failure):
    """Git exited with an error."""


class GitResult(Struct, frozen=True):
    code: int
    stdout: bytes
    stderr: str


class Git(Struct, frozen=True):
    """Runs git in one folder. Get one from `Git.open`, unless `env` names a git directory of our own.

    Use plumbing commands: the porcelain `diff`, `log` and `show` also need `--no-ext-diff`.
    """

    cwd: Path
    env: Mapping[str, str] = {}
    settings: Mapping[str, str] = {}

    @classmethod
    async def open(cls, cwd: Path) -> Self:
        return cls.for_config(cwd, await cls(cwd).records("config", "--list", "--name-only", "-z", check=False))

    @classmethod
    def for_config(cls, cwd: Path, names: Iterable[str]) -> Self:
        """Like `open`, for a caller that has listed the names of all the settings there."""
        subsections = {name.rpartition(".")[0] for name in names if name.count(".") > 1}
        settings = {
            f"{subsection}.{key}": value
            for subsection in subsections
            for key, value in _NAMED_PROGRAMS.get(subsection.partition(".")[0], {}).items()
        }
        return cls(cwd, settings=settings)

    def with_env(self, **variables: str) -> Self:
        return structs.replace(self, env={**self.env, **variables})

    def with_settings(self, settings: Mapping[str, str]) -> Self:
        return structs.replace(self, settings={**self.settings, **settings})

    def start(self, *arguments: str, stdin: int = DEVNULL) -> AbstractAsyncContextManager[Process]:
        """For output that is read as it comes."""
        program = system_program("git", os.environ.get("PATH", os.defpath)) or "git"
        return spawn([program, "--no-pager", *arguments], self.cwd, self._environment(), stdin=stdin, sweep="never")

    async def run(self, *arguments: str, stdin: bytes | None = None, check: bool = True) -> GitResult:
        stdout, stderr = bytearray(), bytearray()
        async with self.start(*arguments, stdin=DEVNULL if stdin is None else PIPE) as process:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(collect, process.stderr, stderr)
                if process.stdin and stdin is not None:
                    tasks.start_soon(_feed, process.stdin, stdin)
                await collect(process.stdout, stdout)
            result = GitResult(await process.wait(), bytes(stdout), stderr.decode(errors="replace").strip())
        if check and result.code:
            raise GitFailed(f"git {arguments[0]} failed: {result.stderr[-2000:] or f'exit code {result.code}'}")
        return result

    async def line(self, *arguments: str, check: bool = True) -> str:
        return os.fsdecode((await self.run(*arguments, check=check)).stdout).removesuffix("\n")

    async def records(self, *arguments: str, check: bool = True) -> list[str]:
        """The output of a command that was given `-z`."""
        return os.fsdecode((await self.run(*arguments, check=check)).stdout).split("\0")[:-1]

    async def feed(self, records: Iterable[str], *arguments: str) -> None:
        """Give records to a command that reads them with `-z`. It is not run if there are none."""
        if listed := os.fsencode("".join(f"{record}\0" for record in records)):
            await self.run(*arguments, stdin=listed)

    async def update_index(self, names: Iterable[str], *options: str) -> None:
        await self.feed(sorted(names), "update-index", *options, "-z", "--stdin")

    def _environment(self) -> dict[str, str]:
        env = {name: os.environ[name] for name in _INHERITED if name in os.environ} | _ENVIRONMENT
        settings = {**_SETTINGS, **self.settings}
        # Not `-c`, which cannot spell a name that holds "=".
        for index, (key, value) in enumerate(settings.items()):
            env |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
        return {**env, "GIT_CONFIG_COUNT": str(len(settings)), **self.env}


def make_git_dir(path: Path) -> None:
    """Make an empty git directory. `git init` would follow the user's templates and default formats."""
    for folder in ("objects/info", "objects/pack", "refs", "info"):
        (path / folder).mkdir(parents=True)
    (path / "HEAD").write_text("ref: refs/heads/main\n")


async def collect(stream: ByteReceiveStream | None, into: bytearray) -> None:
    assert stream
    async for chunk in stream:
        into += chunk


async def _feed(stream: ByteSendStream, data: bytes) -> None:
    with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError, ConnectionError):  # its exit code says why
        async with stream:
            await stream.send(data)
