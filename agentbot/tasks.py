"""Helpers for work that runs in the background."""

import asyncio
import contextlib
from typing import Any

from loguru import logger

from agentbot.errors import Fault
from channels.base import ChannelError


def log_failure(what: str, error: BaseException) -> None:
    """A traceback only for the unforeseen."""
    logger.opt(exception=None if isinstance(error, Fault | ChannelError) else error).error("{}: {}", what, error)


async def cancel(*tasks: asyncio.Task[Any] | None) -> None:
    """Cancel those that still run, and wait until they have ended."""
    if running := [task for task in tasks if task and task.cancel()]:
        await asyncio.wait(running)


async def pause(wake: asyncio.Event, seconds: float) -> None:
    """Sleep, unless woken."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await wake.wait()
    wake.clear()
