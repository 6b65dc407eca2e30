"""Importing the package changes nothing for the program that imports it."""

import ast
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

import acp_adapter

PACKAGE = Path(acp_adapter.__file__).parent
IMPORT_EVERYTHING = """
import gc, importlib, logging, os, pkgutil, sys
import acp_adapter

environment = dict(os.environ)
for module in pkgutil.walk_packages(acp_adapter.__path__, "acp_adapter."):
    importlib.import_module(module.name)

from jsonrpcserver import method
assert [name for name, module in sys.modules.items() if module is None] == []
assert (logging.getLogger("mcp").level, logging.root.handlers) == (logging.NOTSET, [])
assert gc.isenabled() and dict(os.environ) == environment
"""


def test_libraries_and_logging_stay_as_they_were(tmp_path):
    subprocess.run([sys.executable, "-c", IMPORT_EVERYTHING], env={"HOME": str(tmp_path)}, check=True)
    assert list(tmp_path.iterdir()) == []


@pytest.fixture(scope="module")
def imported():
    """The dotted name of everything that the source imports."""
    names = set()
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names |= {f"{getattr(node, 'module', '')}.{alias.name}" for alias in node.names}
    return names


def test_nothing_private_is_imported_from_a_library(imported):
    assert [name for name in imported if "._" in name.replace(".__", ".")] == []


def test_the_command_names_no_private_module_and_what_it_defers_still_works():
    code = """
import sys
from acp_adapter import cli
cli._skip_unused_imports()
assert not [name for name, module in sys.modules.items() if module is None and "._" in name]
import httpx
assert "click.core" not in sys.modules
from click import Command
from jsonrpcserver import method
"""
    subprocess.run([sys.executable, "-c", code], env={}, check=True)


def test_every_imported_library_is_declared(imported):
    def normal(requirement):
        return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")

    project = tomllib.loads((PACKAGE.parent / "pyproject.toml").read_text())["project"]
    declared, installed = set(map(normal, project["dependencies"])), packages_distributions()
    modules = {name.lstrip(".").partition(".")[0] for name in imported}
    libraries = modules - sys.stdlib_module_names - {"acp_adapter", "protocol_schemas"}
    assert [name for name in libraries if declared.isdisjoint(map(normal, installed.get(name, [name])))] == []


async def test_the_command_skips_the_slow_parts_of_libraries(world):
    world.env["PYTHONPROFILEIMPORTTIME"] = "1"
    for args, needed in (((), "jsonrpcserver.async_dispatcher"), (("run", "Go"), "httpx")):
        loaded = {line.rpartition("|")[2].strip() for line in (await world.run(*args)).stderr.splitlines()}
        assert needed in loaded
        assert not loaded & {"jsonschema", "click.core", "idna.core", "rich", "pygments.util", "_bz2", "_lzma"}
