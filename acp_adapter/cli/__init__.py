"""The command line: parse the arguments, and start one front end."""

import gc
import os
import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec


def main() -> None:
    gc.disable()  # until `start_collecting`
    _skip_unused_imports()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]

    from acp_adapter.cli.commands import run

    status = run(sys.argv[1:])
    os._exit(status)  # everything is stored by now, and an abandoned thread must not hold up the exit


def _skip_unused_imports() -> None:
    """Keep libraries from loading slow parts that we never use.

    This changes them for the whole process, so only the command may do it. The package works without it.
    """
    # jsonrpcserver's __init__ builds a schema validator and an HTTP server, which would double our start-up.
    # It needs one module of oslash, whose __init__ imports them all.
    _defer("jsonrpcserver")
    _defer("oslash")
    # httpx imports click for its own command line, and then gives that up if pygments is missing.
    _defer("click")
    _hide("pygments")
    # httpx needs idna only for a host name outside ASCII, and httpcore never asks certifi, since we give it a context.
    _defer("idna")
    _defer("certifi")
    # shutil and zipfile load these for archives, which we never open.
    _hide("bz2")
    _hide("lzma")
    # httpcore imports its SOCKS client whether or not there is such a proxy.
    if not any("socks" in value.lower() for name, value in os.environ.items() if name.lower().endswith("_proxy")):
        _hide("socksio")


def _defer(name: str) -> None:
    """Put an empty stand-in in a package's place, until one of its names is used. Its modules can still be imported."""
    if name in sys.modules or not (spec := find_spec(name)):
        return
    stand_in = sys.modules[name] = module_from_spec(spec)

    def from_the_package(attribute: str) -> object:
        if sys.modules.get(name) is stand_in:
            del sys.modules[name]
        return getattr(import_module(name), attribute)

    vars(stand_in)["__getattr__"] = from_the_package


def _hide(name: str) -> None:
    """Make an optional module look as if it were not installed."""
    sys.modules.setdefault(name, None)  # type: ignore[arg-type]
