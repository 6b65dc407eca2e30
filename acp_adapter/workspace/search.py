"""Finds files and lines with git, in a repository or not.

Git is given an empty git directory of ours. So it walks the disk rather than an index, treats a plain folder like a
repository, and reads nothing of the repository's but its ignore files.
"""

import os
import re
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio
from msgspec import Struct

from acp_adapter.errors import Failure
from acp_adapter.patterns import lazy_pattern
from acp_adapter.workspace.disk import is_utf8
from acp_adapter.workspace.git.command import Git, GitFailed, collect, make_git_dir
from acp_adapter.workspace.posix_regex import TOKEN, posix_options
from acp_adapter.workspace.project import repository_of

_RECORD_BYTES = 8192  # a path and the start of a line
_NEGATED_CLASSES = {r"\S": r"[^\s]", r"\W": r"[^\w]", r"\D": r"[^\d]"}
_NOT_UTF8_LINE = (
    r"^(?!(?:[\x00-\x09\x0b-\x7f]++|[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3})*+$)"
)
_PIECE = lazy_pattern(rf"{TOKEN.pattern}|.")


class Match(Struct, frozen=True):
    path: str
    line: int
    text: str
    is_context: bool = False  # The line is only near one that matches.


class Tree(Struct, frozen=True):
    """A folder to search, with the git options that say which files to ignore."""

    git: Git
    options: tuple[str, ...]

    async def stream(
        self, command: Sequence[str], globs: Sequence[str], end: bytes, take: Callable[[bytes], bool]
    ) -> None:
        """Hand each record of git's output to `take`, and stop git as soon as that returns False."""
        errors, rest = bytearray(), b""
        async with self.git.start(*command, *self.options, "--", *(f":(glob){glob}" for glob in globs)) as process:
            assert process.stdout
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(collect, process.stderr, errors)
                async for chunk in process.stdout:
                    *records, rest = (rest[:_RECORD_BYTES] + chunk).split(end)
                    if not all(map(take, records)):
                        tasks.cancel_scope.cancel()
                        return
            if await process.wait() not in (0, 1):
                raise GitFailed(f"The search failed: {errors[-500:].decode(errors='replace').strip()}")


async def find_files(folder: Path, root: Path | None, globs: Sequence[str], limit: int) -> list[str]:
    """Up to `limit` paths, relative to `folder`. `root` is the workspace's root that holds it, if any."""
    files: list[str] = []
    repositories: list[str] = []

    def take(record: bytes) -> bool:
        (repositories if record.endswith(b"/") else files).append(os.fsdecode(record))
        return len(files) < limit

    async with _tree(folder, root) as tree:
        # ls-files does not enter a nested repository, but "**/" makes it name each.
        await tree.stream(["ls-files", "-z", "--others"], [*globs, "**/"], b"\0", take)
    for name in repositories:
        if len(files) < limit and (inner := _globs_inside(globs, Path(name).parts)):
            files += [name + path for path in await find_files(folder / name, root, inner, limit - len(files))]
    return sorted(files)


class Grep(Struct, frozen=True):
    """A search of a file or a folder. Each method goes on until its `take` returns False.

    The paths that they give are relative to the folder, or to the file's folder.
    """

    path: Path
    root: Path | None  # the workspace's root that holds it, if any
    regex: str
    globs: Sequence[str]

    async def lines(self, take: Callable[[Match], bool], before: int, after: int) -> None:
        """Each line that matches, with this many lines before and after it. A line may be given twice."""

        def parse(name: str, fields: bytes, second_search: bool) -> bool:
            number, _, rest = fields.partition(b"\0")
            column = re.match(rb"\d+\0", rest)  # Only a line that matches has one.
            text = rest[column.end() :] if column else rest
            if column and second_search and is_utf8(text):  # That search is for lines that the first could not decode.
                return True
            return take(Match(name, int(number), text[:_RECORD_BYTES].decode(errors="replace"), not column))

        await self._run(self.regex, ["-n", "--column", f"-B{before}", f"-A{after}"], parse)

    async def counts(self, take: Callable[[str, int], bool]) -> None:
        """Each file that matches, with the number of lines that do."""
        await self._run(self.regex, ["--count"], lambda name, count, _: take(name, int(count)))

    async def undecodable_lines(self, take: Callable[[str, int], bool]) -> None:
        """The file and number of each line that is not UTF-8, and that might match if its encoding were known."""

        def widen(found: re.Match[str]) -> str:
            piece = found[0]
            if not piece.isascii():
                return rf"(?:{piece}|[\x80-\xff][\x40-\xff]?)"  # In some encodings a letter takes two bytes.
            return rf"(?:{piece}|[\x80-\xff])" if r"\w" in piece else piece

        def parse(name: str, fields: bytes, _: bool) -> bool:
            return take(name, int(fields.partition(b"\0")[0]))

        if (widened := _PIECE.sub(widen, self.regex)) != self.regex:
            with suppress(Failure):  # A git without PCRE cannot do this, and the search itself has succeeded.
                await self._run(f"{_NOT_UTF8_LINE}.*?(?:{widened})", ["-n"], parse, ["C"])

    async def _run(
        self, regex: str, options: Sequence[str], take: Callable[[str, bytes, bool], bool], locales: Sequence[str] = ()
    ) -> None:
        """`take` gets a file's name, the rest of git's record, and whether this is the search in a second locale."""
        name_start = b""
        wants_more = True

        def parse(record: bytes) -> bool:
            nonlocal name_start, wants_more
            name, separator, fields = record.partition(b"\0")
            if separator:
                wants_more = take(os.fsdecode(name_start + name), fields, second_search)
                name_start = b""
            elif name_start or record != b"--":  # The name holds a line break. Two dashes only part groups of lines.
                name_start += record + b"\n"
            return wants_more

        locales = locales or _locales_for(regex)
        # In some releases of PCRE, `\S`, `\W` and `\D` match no letter beyond ASCII, though `[^\s]` does.
        regex = TOKEN.sub(lambda token: _NEGATED_CLASSES.get(token[0], token[0]), _allow_bom_and_cr(regex))
        command = ["grep", "--no-index", "-zI", "--no-color", "--no-full-name", *options]
        names = self.globs if self.path.is_dir() else [re.sub(r"[*?[\\]", r"\\\g<0>", self.path.name)]
        async with _tree(self.path, self.root) as tree:
            for locale in locales:
                second_search = locale != locales[0]
                search = Tree(tree.git.with_env(LC_ALL=locale), tree.options).stream
                # Before 2.40, git leaves this out, and `\w` and `\b` then know no letter beyond ASCII.
                unicode = "(*UCP)" if locale != "C" and re.search(r"\\[wbB]|\[:", regex) else ""
                try:
                    await search([*command, "-P", "-e", unicode + regex], names, b"\n", parse)
                except GitFailed as failure:
                    if "USE_LIBPCRE" not in str(failure):
                        raise
                    await search([*command, *posix_options(regex)], names, b"\n", parse)
                if not wants_more:
                    return


def _locales_for(regex: str) -> list[str]:
    """In a UTF-8 locale no wildcard matches a byte of another encoding. In the C locale, one matches single bytes."""
    rest = re.sub(r"\\[^A-Za-z0-9]", "", regex)  # Escaped punctuation stands for itself.
    if not regex.isascii() or not re.search(r"\.|\[\^|\\[SWD]", rest):
        return ["C.UTF-8"]
    # A regex whose only wildcards are `.*` finds the same UTF-8 lines in both locales.
    return ["C.UTF-8", "C"] if re.search(r"\.(?!\*)|[\[\\]", rest) else ["C"]


def _allow_bom_and_cr(regex: str) -> str:
    """To git, a BOM and the CR of a CRLF are part of the line."""
    regex = TOKEN.sub(lambda token: r"\r?$" if token[0] == "$" else token[0], regex)
    return re.sub(r"^(\(\?i\))?\^", "\\g<0>(?:\ufeff)?", regex)


@asynccontextmanager
async def _tree(path: Path, root: Path | None) -> AsyncIterator[Tree]:
    folder = path if path.is_dir() else path.parent
    top = repository_of(folder) or root or folder
    with TemporaryDirectory(prefix="acp-adapter-") as directory:
        _make_empty_repository(Path(directory), top)
        git = Git(folder, {"GIT_DIR": directory, "GIT_WORK_TREE": str(top)})
        # What was asked for by name is searched even if it is ignored. A workspace keeps its own ignore files.
        if path != folder or (folder != top and await _is_ignored(git)):
            Path(directory, "info/exclude").unlink(missing_ok=True)
            yield Tree(git.with_env(GIT_WORK_TREE=str(folder)), ("--exclude-standard",) if path == root else ())
        else:
            yield Tree(git, ("--exclude-standard",))


def _make_empty_repository(directory: Path, top: Path) -> None:
    make_git_dir(directory)
    (directory / "info/attributes").write_text("* !diff\n")  # Otherwise text marked `-diff` would count as binary.
    if os.path.isfile(top / ".git/info/exclude"):
        (directory / "info/exclude").symlink_to(top / ".git/info/exclude")


async def _is_ignored(git: Git) -> bool:
    if ".git" in git.cwd.parts:
        return True
    return (await git.run("check-ignore", "-q", "--no-index", str(git.cwd), check=False)).code == 0


def _globs_inside(globs: Sequence[str], folders: Sequence[str]) -> list[str]:
    """What is left of each glob to match inside a subfolder."""
    for folder in folders:
        globs = sorted({left for glob in globs for left in _after_folder(glob, folder)})
    return list(globs)


def _after_folder(glob: str, folder: str) -> Iterator[str]:
    first, _, rest = glob.partition("/")
    while first == "**":  # It matches this folder, or nothing.
        yield glob
        glob = rest
        first, _, rest = glob.partition("/")
    if rest and fnmatchcase(folder, first):
        yield rest
