"""The daemon's side of a running command: find it again, stop it and wait for it."""

import asyncio
import os
import re
import socket
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, cast

from agentbot.sandbox import control, kernel
from agentbot.sandbox.supervisor import CONTROL, EXIT

State = Literal["done", "failed", "cancelled", "timed_out", "lost"]


@dataclass(frozen=True)
class Exit:
    state: State
    code: int | None  # 128 + n after signal n; None if it is unknown or nothing ran


class Process:
    """A handle on a command. Dropping it leaves the command running."""

    def __init__(self, folder: Path, supervisor: socket.socket | None, takes: bytes = b"") -> None:
        self.folder = folder
        self._takes = takes + control.STOP
        self._unsent = bytearray()
        self._supervisor = supervisor
        self._record = b""
        self._ended = asyncio.Event()
        if supervisor:
            asyncio.get_running_loop().add_reader(supervisor.fileno(), self._hear, supervisor)
        else:
            self._ended.set()

    def stop(self) -> None:
        """Ask for SIGTERM to the whole tree now and SIGKILL after a second."""
        self._order(control.STOP)

    def type(self, data: bytes) -> bool:
        """Type into the command's terminal. False if it has none, or has ended."""
        return self._order(control.pack(control.TYPE, data))

    def move_deadline(self, seconds_from_now: float) -> bool:
        """False if the command has ended, or was started by a version that cannot do this."""
        return self._order(control.pack(control.DEADLINE, b"%f" % seconds_from_now))

    async def wait(self) -> Exit:
        await self._ended.wait()
        return _parse(self._record) or await asyncio.to_thread(_recorded, self.folder)

    def _order(self, message: bytes) -> bool:
        if not self._supervisor or message[:1] not in self._takes:
            return False
        self._unsent += message
        return self._send(self._supervisor)

    def _send(self, supervisor: socket.socket) -> bool:
        loop, reached = asyncio.get_running_loop(), True
        try:
            del self._unsent[: supervisor.send(self._unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self._unsent, reached = bytearray(), False
        if self._unsent:
            loop.add_writer(supervisor.fileno(), self._send, supervisor)
        else:
            loop.remove_writer(supervisor.fileno())
        return reached

    def _hear(self, supervisor: socket.socket) -> None:
        try:
            self._record = supervisor.recv(64)
        except BlockingIOError:
            return
        except OSError:
            pass
        asyncio.get_running_loop().remove_reader(supervisor.fileno())
        asyncio.get_running_loop().remove_writer(supervisor.fileno())
        supervisor.close()
        self._supervisor = None
        self._ended.set()


async def attach(folder: Path) -> Process | None:
    """Find a command again, finished or not. None if nothing was ever started in `folder`."""
    if not await asyncio.to_thread(folder.exists):
        return None
    takes = await asyncio.to_thread(_takes, folder)
    return Process(folder, await asyncio.to_thread(_connect, folder), takes)


def _takes(folder: Path) -> bytes:
    with suppress(FileNotFoundError):
        return (folder / control.TAKES).read_bytes()
    return b""


def _connect(folder: Path) -> socket.socket | None:
    """Reach a live supervisor on this machine. A socket's path is limited to about 100 bytes, hence the detours."""
    connection = socket.socket(socket.AF_UNIX)
    try:
        if kernel.LINUX:
            with open(folder / CONTROL, "rb", opener=lambda path, _: os.open(path, os.O_PATH)) as handle:
                connection.connect(f"/proc/self/fd/{handle.fileno()}")
        else:
            with tempfile.TemporaryDirectory(dir="/tmp") as short:
                os.symlink(folder.absolute(), f"{short}/job")
                connection.connect(f"{short}/job/{CONTROL}")
    except FileNotFoundError, ConnectionError:
        connection.close()
        return None
    connection.setblocking(False)
    return connection


def _recorded(folder: Path) -> Exit:
    with suppress(FileNotFoundError):
        if found := _parse((folder / EXIT).read_bytes()):
            return found
    return Exit("lost", None)


def _parse(record: bytes) -> Exit | None:
    if match := re.fullmatch(rb"(done|failed|cancelled|timed_out) (?:(\d+)|-)\n", record):
        return Exit(cast(State, match[1].decode()), int(match[2]) if match[2] else None)
    return None
