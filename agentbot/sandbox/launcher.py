"""The daemon's side of starting a command."""

import asyncio
import copy
import errno
import importlib.util
import marshal
import os
import socket
import subprocess
import sys
import threading
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from loguru import logger

from agentbot.sandbox import SandboxError, control
from agentbot.sandbox.boundary import Boundary
from agentbot.sandbox.detect import Sandbox
from agentbot.sandbox.process import Process
from agentbot.sandbox.supervisor import GO, HELLO, READY
from agentbot.sandbox.system import inherited

MAX_COMMAND_BYTES = 500_000
_SERVER = """
import sys
sys.path += sys.argv[1:]
from agentbot.sandbox.fork_server import ForkServer
ForkServer().serve()
"""


class Launcher:
    """Starts commands through a fork server, which is itself started on first use."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self.closing = AsyncExitStack()  # for ending linked commands
        self._server: socket.socket | None = None
        self._spare: socket.socket | None = None  # a supervisor forked ahead of need
        self._prepared: dict[str, object] | None = None  # the set-up that the spare has built, if any
        self._last: dict[str, object] | None = None

    async def start(
        self,
        folder: Path,
        command: str,
        boundary: Boundary,
        *,
        timeout_s: float,
        max_output: int,
        confined: bool = True,
        terminal: bool = False,
        link: socket.socket | None = None,
    ) -> Process:
        """Raises FileExistsError if `folder` was used before, and SandboxError if nothing can be started.

        A command that is given a `link` serves the daemon over it, and ends with the daemon. It can listen on Unix
        sockets in any sandbox, as Chromium must, and connect to none.
        """
        _check(command, boundary)
        kind = self.sandbox.kind if confined else "none"
        boundary, certificate = await _with_trust(boundary) if kind != "none" else (boundary, "")
        setup = {
            "paths": boundary.paths(),
            "env": dict(boundary.env),
            "reach": tuple(copy.deepcopy(boundary.reach)),
            "secrets": [tuple(secret) for secret in boundary.secrets if certificate],
            "certificate": certificate,
            "offline": self.sandbox.offline,
            "limits": tuple(boundary.limits),
            "confined": confined,
            "terminal": terminal,
            "linked": bool(link),
            "kind": kind,
            "abi": self.sandbox.abi,
            "daemon": os.getpid(),
        }
        job = _pack(folder=str(folder.absolute()), command=command, timeout_s=timeout_s, max_output=max_output)
        loop = asyncio.get_running_loop()
        for _ in range(4):  # the spare may be out of date, or it or the server killed; nothing runs before GO
            supervisor, self._spare = self._spare, None
            prepared, self._prepared = self._prepared, None
            if supervisor and prepared not in (None, setup):
                supervisor.close()
                supervisor = None
            while not (supervisor := supervisor or self._fork()):
                await asyncio.sleep(0.01)
            try:
                with suppress(ConnectionError):
                    if prepared != setup:
                        socket.send_fds(supervisor, [HELLO], [link.fileno()] if link else [])
                    await loop.sock_sendall(supervisor, job if prepared == setup else _pack(**setup, ahead=False) + job)
                    reply = await loop.sock_recv(supervisor, 64)
                    if reply == READY:
                        supervisor.send(GO)
                        takes = control.DEADLINE + control.TYPE * terminal
                        process, supervisor = Process(folder, supervisor, takes), None
                        if not link:
                            with suppress(OSError):  # it only saves time
                                self._prepare(setup)
                        return process
                    if reply and int(reply) == errno.EEXIST:
                        raise FileExistsError(errno.EEXIST, "A command was already started there", str(folder))
                    if reply:
                        raise SandboxError(f"Cannot make the folder {folder}: {os.strerror(int(reply))}")
            finally:
                if supervisor:
                    supervisor.close()
        raise SandboxError("Cannot start a supervisor for the command: the machine may be out of memory or processes")

    async def close(self) -> None:
        """Let the fork server go. Running commands live on, unless they are linked."""
        await self.closing.aclose()
        for connection in (self._spare, self._server):
            if connection:
                connection.close()
        self._spare = self._server = self._prepared = self._last = None

    def _prepare(self, setup: dict[str, object]) -> None:
        """Fork the next supervisor. In a run of commands in one boundary, it builds the sandbox ahead too."""
        repeated, self._last = setup == self._last, setup
        if self._spare or not self._server or not (spare := self._fork()):
            return
        self._spare = spare
        if repeated and setup["kind"] != "none" and len(message := _pack(**setup, ahead=True)) < 65_536:
            spare.sendall(HELLO + message)  # small enough for the socket's buffer
            self._prepared = setup

    def _fork(self) -> socket.socket | None:
        """A connection to a new supervisor, or None if the server is busy."""
        if not self._server:
            self._server, inlet = socket.socketpair()
            self._server.setblocking(False)
            asyncio.get_running_loop().run_in_executor(None, _start_server, inlet)
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        with theirs:
            try:
                socket.send_fds(self._server, [b"f"], [theirs.fileno()])
            except ConnectionError:  # the server died; the caller finds `ours` closed and tries again
                self._server.close()
                self._server = None
            except OSError:  # its queue is full
                ours.close()
                return None
        return ours


async def _with_trust(boundary: Boundary) -> tuple[Boundary, str]:
    """The boundary, trusting the supervisor for its secrets' hosts, and the certificate that the supervisor shows."""
    if not boundary.secrets:
        return boundary, ""

    def prepare() -> tuple[Boundary, str]:
        from agentbot.sandbox.secrets.certificates import trust_for  # slow to load

        hosts = frozenset(host for secret in boundary.secrets for host in secret.hosts)
        trust = trust_for(hosts, boundary.workspace.resolve().parent)
        trusting = replace(boundary, readable=(*boundary.readable, trust.shown), env={**trust.env, **boundary.env})
        return trusting, str(trust.certificate)

    try:
        return await asyncio.to_thread(prepare)
    except OSError as error:  # the disk is full, and a command is needed to clear it
        logger.error("Cannot write the certificate for secrets, so this command cannot use them: {}", error)
        return replace(boundary, secrets=()), ""


def _pack(**fields: Any) -> bytes:
    message = marshal.dumps(fields)
    return len(message).to_bytes(4) + message


def _check(command: str, boundary: Boundary) -> None:
    try:
        size = len(command.encode())
    except UnicodeEncodeError:
        raise SandboxError("The command is not valid Unicode text") from None
    if size > MAX_COMMAND_BYTES:
        raise SandboxError(f"The command is over {MAX_COMMAND_BYTES:,} bytes: write it to a file and run that")
    if "\0" in command:
        raise SandboxError("The command holds a NUL character")
    for name, value in boundary.env.items():
        if not name or "=" in name or "\0" in name + value:  # a NUL would also start a new option for bubblewrap
            raise SandboxError(f"The variable {name!r} has an invalid name or holds a NUL character")


def _start_server(inlet: socket.socket) -> None:
    with inlet:
        try:
            server = subprocess.Popen(
                [sys.executable, "-IS", "-Xutf8", "-c", _SERVER, str(Path(__file__).parents[2]), *_libraries()],
                stdin=inlet.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env=inherited(),
                start_new_session=True,
            )
        except OSError as error:
            logger.error("Cannot start the fork server: {}", error)
            return
    threading.Thread(target=server.wait, name="fork server", daemon=True).start()


def _libraries() -> list[str]:
    """Where the gateway finds h11."""
    found = importlib.util.find_spec("h11")
    return [str(Path(found.origin).parents[1])] if found and found.origin else []
