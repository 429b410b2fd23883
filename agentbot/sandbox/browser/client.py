"""The daemon's side of one browser. A page may have taken the driver over, so nothing that it says is trusted."""

import asyncio
import dataclasses
import importlib.util
import json
import os
import shlex
import shutil
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import Self

from pydantic import TypeAdapter

from agentbot.config.sandbox import SandboxSettings
from agentbot.core.text import shorten
from agentbot.sandbox import SandboxError
from agentbot.sandbox.boundary import Boundary
from agentbot.sandbox.browser.protocol import TRY_OWN_SANDBOX, Report, Step
from agentbot.sandbox.detect import Sandbox
from agentbot.sandbox.launcher import Launcher
from agentbot.sandbox.output import OUTPUT
from agentbot.sandbox.process import Process
from agentbot.sandbox.supervisor import LINK
from agentbot.sandbox.system import inherited, which

SPARE_S = 60  # beyond a step's own deadline: to get the profile, and for Chromium to start on a busy machine
_PROGRAMS = ("chromium", "google-chrome", "chromium-browser")
_START = "import sys; sys.path += sys.argv[1:-2]; from browser.driver import main; main()"
_MOST_REPORT_BYTES = 2**18
_CLOSING_S = 1.5  # then it is stopped as a command is


class Unavailable(Exception):
    """Why there is no browser, and how to get one."""


def find_chromium(settings: SandboxSettings, sandbox: Sandbox) -> str:
    """Raises Unavailable unless all that a browser needs is there."""
    named = settings.chromium
    if not settings.max_browsers:
        raise Unavailable("sandbox.max_browsers is 0")
    if sandbox.kind == "none" or sandbox.offline:
        raise Unavailable("it runs only in a sandbox that has the network rule")
    if not importlib.util.find_spec("playwright"):
        raise Unavailable("install agentbot's `browser` extra")
    if named and not (named.is_file() and os.access(named, os.X_OK)):
        raise Unavailable(f"sandbox.chromium names {named}, which is no program")
    path = inherited()["PATH"]
    if not (program := named or next(filter(None, (which(name, path) for name in _PROGRAMS)), None)):
        raise Unavailable("install Chromium, or name it in sandbox.chromium")
    return str(program)


class Browser:
    def __init__(self, process: Process, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.process, self._reader, self._writer = process, reader, writer

    @classmethod
    async def start(cls, launcher: Launcher, program: str, chat: Boundary, data_dir: Path, timeout_s: float) -> Self:
        """It gets the chat's workspace, hosts and limits. Pages have no business with its folders and secrets."""
        command, readable = await asyncio.to_thread(_command, program)
        env = {TRY_OWN_SANDBOX: "1"} if launcher.sandbox.kind == "bubblewrap" and os.getuid() else {}
        boundary = Boundary(chat.workspace, (), readable, chat.hidden, env, reach=chat.reach, limits=chat.limits)
        folder = data_dir / "jobs" / "browser" / os.urandom(16).hex()
        ours, theirs = socket.socketpair()
        with theirs:
            reader, writer = await asyncio.open_connection(sock=ours, limit=_MOST_REPORT_BYTES)
            try:
                process = await launcher.start(
                    folder, command, boundary, timeout_s=timeout_s, max_output=0, link=theirs
                )
            except BaseException:
                writer.close()
                raise
        return cls(process, reader, writer)

    @property
    def has_ended(self) -> bool:
        return self._reader.at_eof() or self._writer.is_closing()

    async def take(self, step: Step) -> Report:
        """After SandboxError or a cancellation, it must be closed."""
        try:
            async with asyncio.timeout(step.seconds + SPARE_S):
                with suppress(ConnectionError):
                    self._writer.write(json.dumps(dataclasses.asdict(step)).encode() + b"\n")
                    if line := await self._reader.readline():
                        return TypeAdapter(Report).validate_python(json.loads(line))
                await self.process.wait()
        except TimeoutError, ValueError, RecursionError:
            raise SandboxError("The browser gave no proper answer, and was closed.") from None
        raise SandboxError(f"The browser ended: {await asyncio.to_thread(self._last_words)}")

    async def close(self) -> None:
        """Hanging up lets it save its profile."""
        self._writer.transport.abort()
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.process.wait(), _CLOSING_S)
        finally:
            self.process.stop()
        await self.process.wait()
        await asyncio.to_thread(shutil.rmtree, self.process.folder, ignore_errors=True)

    def _last_words(self) -> str:
        with open(self.process.folder / OUTPUT, errors="replace") as output:
            lines = [line for line in output if line.strip() and not line.startswith(("[Refused", "[..."))]
        return shorten(lines[-1], 600) if lines else "it was killed"


def _command(program: str) -> tuple[str, tuple[Path, ...]]:
    """The command that runs the driver, and the folders that it needs."""
    specs = map(importlib.util.find_spec, ("playwright", "greenlet", "pyee", "typing_extensions"))
    files = [Path(spec.origin) for spec in specs if spec and spec.origin]
    modules = [file.parent if file.stem == "__init__" else file for file in files]
    folders = [*dict.fromkeys(module.parent for module in modules), Path(__file__).parents[1]]
    real = Path(program).resolve()
    is_bundle = (real.parent / "icudtl.dat").exists()  # as Playwright unpacks one in the home folder
    words = [
        os.path.realpath(getattr(sys, "_base_executable", sys.executable)),
        "-ISc",
        _START,
        *map(str, folders),
        str(real),
    ]
    return f"exec {shlex.join(words)} ${LINK}", (*folders, real.parent if is_bundle else real)
