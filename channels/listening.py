"""What every platform needs while it listens."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence
from typing import Any

from loguru import logger

from channels import faults
from channels.base import ChannelError, RetryLater, Sink, Unavailable
from channels.messages import Update

ATTEMPTS = 8  # of `patiently`, in about a minute


def pauses(patience: float) -> Iterator[float]:
    """Seconds between attempts. With a patience of 60 they double from 0.5 to 15."""
    yield from (patience / share for share in (120, 60, 30, 15, 8))
    while True:
        yield patience / 4


async def patiently[V](request: Callable[[], Awaitable[V]], patience: float) -> V:
    """For a request that nobody else would repeat, such as one for missed messages."""
    for pause in itertools.islice(pauses(patience), ATTEMPTS - 1):
        try:
            return await request()
        except RetryLater as limit:
            await asyncio.sleep(min(limit.seconds, patience))
        except Unavailable:
            await asyncio.sleep(pause)
    return await request()


async def run_together(*parts: Coroutine[Any, Any, None]) -> None:
    """If one fails, or this is cancelled, all have ended by the time that it raises."""
    tasks = [asyncio.create_task(part) for part in parts]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


async def offer(sink: Sink, updates: Sequence[Update], marks: Mapping[str, str] | None, patience: float) -> bool:
    """False, after a pause, if they could not be stored. The pause never grows, since the next offer may hold /stop."""
    try:
        await sink.accept(updates, marks)
    except Exception:  # the sink has logged why
        await asyncio.sleep(patience / 60)
        return False
    return True


class Recent[K, V](dict[K, V]):
    """Forgets its oldest entries."""

    def __setitem__(self, key: K, value: V) -> None:
        super().__setitem__(key, value)
        if len(self) > 2000:
            del self[next(iter(self))]


class Background:
    """Work that nothing waits for. A failure is logged and ends nothing else."""

    def __init__(self) -> None:
        self._tasks: dict[asyncio.Task[Any], str] = {}

    def start(self, purpose: str, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self._tasks[task] = purpose
        task.add_done_callback(self._ended)
        return task

    @property
    def busy(self) -> bool:
        return bool(self._tasks)

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    def _ended(self, task: asyncio.Task[Any]) -> None:
        purpose = self._tasks.pop(task)
        error = None if task.cancelled() else task.exception()
        if isinstance(error, ChannelError):
            logger.warning("Could not {}: {}", purpose, error)
        elif error:
            faults.report(purpose, error)
