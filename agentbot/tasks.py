import asyncio
from typing import Any


async def cancel(*tasks: asyncio.Task[Any] | None) -> None:
    """Cancel those that still run, and wait until they have ended."""
    if running := [task for task in tasks if task and task.cancel()]:
        await asyncio.wait(running)
