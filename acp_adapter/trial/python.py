"""Without a sandbox, gives a copy Python environments of its own, whose editable installs lead to the copy.

Variables alone would not do. A test that starts a program with none of them would run the user's finished code.
"""

import os
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from acp_adapter.errors import Failure
from acp_adapter.subagents.checks.command import words_of
from acp_adapter.subagents.checks.original_tree import editable_sources, first_python, in_copy, redirected
from acp_adapter.workspace.interfaces import Workspace

_SITE = "lib/python*/site-packages"


def with_own_environments(copy: Workspace, original: Path, ignored: Iterable[Path], check: str) -> Workspace:
    """Mirror the virtual environments among `ignored`, the user's ignored folders, and the one that is active.

    Raises `Failure` if the check could still use a Python that imports from the user's tree.
    """
    top = copy.roots[0]
    mirrors = {each: top / each.relative_to(original) for each in ignored if _is_venv(each)}
    active = first_python(os.environ)
    prefixes = [Path(word).parents[1] for word in words_of(check) if os.path.isabs(word) and "/bin/" in word]
    variables = {}
    if active and _is_venv(venv := active.parents[1]):
        mirror = mirrors.setdefault(venv, top.with_name("venv-" + top.name))
        variables = {"PATH": os.pathsep.join([str(mirror / "bin"), *os.get_exec_path()]), "VIRTUAL_ENV": str(mirror)}
    elif active:
        prefixes += [active.parents[1], Path.home() / ".local"]
    for prefix in prefixes:
        if any(in_copy(source, copy) for source in editable_sources(prefix)):
            raise Failure(
                f"The Python in {prefix} imports this project from {original}, so the check would not test the copy. "
                "Install a sandbox, or activate a virtual environment and name its programs without a path."
            )
    for venv, mirror in mirrors.items():
        if not os.path.lexists(mirror):  # Otherwise the setup command has made one.
            _mirror(venv, mirror, {venv: mirror, original: top})
    return redirected(copy, **variables)


def _is_venv(folder: Path) -> bool:
    return (folder / "pyvenv.cfg").is_file()


def _mirror(venv: Path, mirror: Path, moved: Mapping[Path, Path]) -> None:
    """Only the files that hold paths are written anew. The packages are imported from where they are."""
    (mirror / "bin").mkdir(parents=True)
    (mirror / ".gitignore").write_text("*\n")
    shutil.copy(venv / "pyvenv.cfg", mirror)
    for program in (venv / "bin").iterdir():
        if program.is_file() and not program.is_symlink() and _is_script(program):
            _rewrite(program, mirror / "bin" / program.name, moved)
        else:
            (mirror / "bin" / program.name).symlink_to(program.resolve())
    for site in venv.glob(_SITE):
        (new_site := mirror / site.relative_to(venv)).mkdir(parents=True)
        # Its name makes Python read it first. Bytecode would be written among the user's packages.
        (new_site / "00-packages.pth").write_text(f"{site}\nimport sys; sys.dont_write_bytecode = True\n")
        for file in (*site.glob("*.pth"), *site.glob("_*editable*.py")):
            _rewrite(file, new_site / file.name, {site: site, **moved})
    if (venv / "lib64").is_symlink():
        (mirror / "lib64").symlink_to("lib")


def _is_script(program: Path) -> bool:
    with program.open("rb") as file:
        return file.read(1) == b"#"


def _rewrite(source: Path, target: Path, moved: Mapping[Path, Path]) -> None:
    """Copy a file, and replace the paths in it. Where one folder holds another, the first in `moved` counts."""
    new = {os.fsencode(old): os.fsencode(path) for old, path in moved.items()}
    folders = re.compile(rb"(%s)(?=[/'\"\r\n]|$)" % b"|".join(map(re.escape, new)))
    target.write_bytes(folders.sub(lambda found: new[found[1]], source.read_bytes()))
    shutil.copymode(source, target)
