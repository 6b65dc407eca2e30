"""What depends on the operating system: its file times, and the calls that differ between Linux and macOS."""

import os
import ssl
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

# Some file systems round times down by this much, so a file that changed more recently can change and keep its times.
FILE_TIME_STEP_SECONDS = 2
FILE_CLOCK_LAG_SECONDS = 0.02  # The clock that stamps files lags behind the system's by up to this much.
FILE_TIME_STEP_NS, FILE_CLOCK_LAG_NS = FILE_TIME_STEP_SECONDS * 10**9, round(FILE_CLOCK_LAG_SECONDS * 1e9)
POSIX_WORD_BOUNDARY = "([[:<:]]|[[:>:]])" if sys.platform == "darwin" else r"\b"


def file_key(path: Path) -> str:
    """A key that is equal for all spellings of a resolved path. macOS ignores case."""
    return str(path).casefold() if sys.platform == "darwin" else str(path)


def is_on_plain_disk(folder: Path) -> bool:
    """On Linux, this is false for a network drive and for any other file system that has no device of its own."""
    with suppress(OSError):
        return os.major(folder.stat().st_dev) != 0
    return False


def copy_attributes(source: Path, descriptor: int) -> None:
    """Gives an open file the ACL and the extended attributes of `source`. Raises `OSError` if the ACL would be lost."""
    if sys.platform == "darwin":
        import ctypes

        acl_and_xattrs = 0b101
        with source.open("rb") as file:
            if ctypes.CDLL(None, use_errno=True).fcopyfile(file.fileno(), descriptor, None, acl_and_xattrs) < 0:
                raise OSError(code := ctypes.get_errno(), os.strerror(code))
    else:
        acl, names = "system.posix_acl_access", []
        with suppress(OSError):  # Some file systems have no attributes.
            names = os.listxattr(source)
            os.removexattr(descriptor, acl)  # A new file takes on its folder's default ACL.
        for name in names:
            try:
                os.setxattr(descriptor, name, os.getxattr(source, name))
            except OSError:  # Only root may set some of them.
                if "acl" in name:
                    raise


@cache
def ssl_context() -> ssl.SSLContext:
    """Trusts the system's certificates. Loading them takes 20 ms, so it is done once, and only for HTTPS."""
    if sys.platform == "darwin":  # Python cannot read the keychain by itself
        import truststore

        return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return ssl.create_default_context()  # truststore would parse the whole bundle again for each connection
