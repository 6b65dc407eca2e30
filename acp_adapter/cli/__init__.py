"""The command line: parse the arguments, and start one front end."""

import gc
import os
import sys
from importlib.util import find_spec, module_from_spec


def main() -> None:
    gc.disable()  # importing makes many objects and no garbage
    _skip_unused_imports()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]

    from acp_adapter.cli.commands import run

    status = run(sys.argv[1:])
    os._exit(status)  # everything is stored by now, and an abandoned thread must not hold up the exit


def _skip_unused_imports() -> None:
    """Keep libraries from loading slow parts that we never use.

    This changes them for the whole process, so only the command may do it. The package works without it.
    """
    # jsonrpcserver's __init__ builds a schema validator and an HTTP server, which takes a quarter of our start-up.
    # It needs one module of oslash, whose __init__ imports them all.
    for name in ("jsonrpcserver", "oslash"):
        if name not in sys.modules and (package := find_spec(name)):
            sys.modules[name] = module_from_spec(package)
    # httpx's command line imports rich, click and pygments, which doubles the wait for the first request.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    # shutil and zipfile load these for archives, which we never open.
    for name in ("bz2", "lzma"):
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]
    # httpcore imports its SOCKS client whether or not there is such a proxy.
    if not any("socks" in value.lower() for name, value in os.environ.items() if name.lower().endswith("_proxy")):
        sys.modules.setdefault("socksio", None)  # type: ignore[arg-type]
