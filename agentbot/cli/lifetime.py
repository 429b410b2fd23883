"""The life of a process that serves: its limits, its signals and its end."""

import asyncio
import contextlib
import gc
import os
import resource
import signal
import sys
import threading
from collections.abc import Callable, Coroutine
from typing import Any

import uvloop

from agentbot.app import Daemon
from agentbot.core import allocator


def until_signalled(work: Coroutine[Any, Any, None]) -> None:
    """Run until SIGTERM or SIGINT, and end within five seconds of it."""

    async def main() -> None:
        def end() -> None:
            if not task.cancelling():
                task.cancel()
                # All state is stored as it changes, so a thread or a library that hangs need not be waited for.
                timer = threading.Timer(4.5, os._exit, [0])
                timer.daemon = True
                timer.start()

        task = asyncio.create_task(work)
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, end)
        with contextlib.suppress(asyncio.CancelledError):
            await task

    allocator.return_large_blocks()
    sys.setswitchinterval(0.001)  # a busy thread then delays the event loop, and the database, by no more than this
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):  # each busy chat and each command takes a socket
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65536) if most_files > 0 else 10240, most_files))
    uvloop.run(main())


def run(daemon: Daemon, on_hangup: Callable[[], None] | None = None) -> None:
    async def settle() -> None:
        await daemon.loaded()
        gc.freeze()  # what start-up made lives for ever, so no collection need look at it again
        gc.enable()

    async def serve() -> None:
        if on_hangup:
            asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, on_hangup)
        settling = asyncio.create_task(settle())
        try:
            await daemon.serve()
        finally:
            settling.cancel()

    until_signalled(serve())
