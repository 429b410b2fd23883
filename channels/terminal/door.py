"""Where a terminal finds a daemon: a Unix socket in a private folder, and beside it a key.

The key keeps out whatever can reach the socket but cannot read the folder.
"""

import contextlib
import os
import secrets
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple


class Door(NamedTuple):
    socket: socket.socket
    key: str


@contextlib.contextmanager
def opened(folder: Path, alone: bool) -> Iterator[Door]:
    """Blocks. The nodes of a cluster share the folder; a daemon that is `alone` clears what a crash left in it."""
    folder.mkdir(0o700, exist_ok=True)
    if alone:
        for left in folder.iterdir():
            left.unlink()
    path, key = folder / secrets.token_hex(4), secrets.token_hex(32)
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            with _short(path) as address:
                listener.bind(address)
            listener.listen()
            path.with_suffix(".key").touch(0o600)
            path.with_suffix(".key").write_text(key)
            yield Door(listener, key)
        finally:
            for file in (path.with_suffix(".key"), path):
                file.unlink(missing_ok=True)


def find(folder: Path) -> Door | None:
    """Blocks. A connection to a daemon on this machine. Of several, every terminal picks the same."""
    for file in sorted(folder.glob("*.key")):
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(2)
        with contextlib.suppress(OSError), _short(file.with_suffix("")) as address:
            if key := file.read_text():
                connection.connect(address)
                return Door(connection, key)
        connection.close()
    return None


@contextlib.contextmanager
def _short(path: Path) -> Iterator[str]:
    """A socket's address is limited to about 100 bytes."""
    if len(os.fsencode(path)) < 100:
        yield str(path)
        return
    with tempfile.TemporaryDirectory(dir="/tmp") as short:
        os.symlink(path.parent, f"{short}/in")
        yield f"{short}/in/{path.name}"
