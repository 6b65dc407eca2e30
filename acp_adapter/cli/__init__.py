"""The command line: parse the arguments, and start one front end."""

import gc
import os
import sys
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
    # shutil and zipfile load these for archives, which we never open.
    _hide("bz2")
    _hide("lzma")
    # httpcore imports its SOCKS client whether or not there is such a proxy.
    if not any("socks" in value.lower() for name, value in os.environ.items() if name.lower().endswith("_proxy")):
        _hide("socksio")


def _defer(name: str) -> None:
    """Run a package's __init__ only when one of its names is used. Its modules can be imported before that."""
    if name in sys.modules or not (spec := find_spec(name)) or not (loader := spec.loader):
        return
    package = sys.modules[name] = module_from_spec(spec)

    def load_and_get(attribute: str) -> object:
        vars(package).pop("__getattr__", None)
        loader.exec_module(package)
        return getattr(package, attribute)

    vars(package)["__getattr__"] = load_and_get


def _hide(name: str) -> None:
    """Make an optional module look as if it were not installed."""
    sys.modules.setdefault(name, None)  # type: ignore[arg-type]
