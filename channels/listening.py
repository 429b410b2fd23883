"""What every platform needs while it listens."""

import asyncio
import zlib
from collections.abc import Coroutine, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from loguru import logger

from channels.base import ChannelError, Sink
from channels.messages import Update

PASTE_WAIT = 1.5
K = TypeVar("K")
V = TypeVar("V")


def pauses(patience: float) -> Iterator[float]:
    """Seconds between attempts. With a patience of 60 they double from 0.5 to 15."""
    yield from (patience / share for share in (120, 60, 30, 15, 8))
    while True:
        yield patience / 4


async def hand_over(sink: Sink, updates: Sequence[Update], marks: Mapping[str, str] | None, patience: float) -> None:
    """Offer the updates until they are stored."""
    for pause in pauses(patience):
        try:
            await sink.accept(updates, marks)
            return
        except Exception as error:
            logger.error("Cannot store what has arrived ({}); trying again in {:.2g} s", error, pause)
            await asyncio.sleep(pause)


def encodable(text: str) -> str:
    """JSON can carry half a surrogate pair, which nothing else can."""
    return text.encode(errors="replace").decode()


class Recent(dict[K, V]):
    """Forgets its oldest entries."""

    def __setitem__(self, key: K, value: V) -> None:
        super().__setitem__(key, value)
        if len(self) > 2000:
            del self[next(iter(self))]


class Versions:
    """Tells a change of text from the other events that platforms report as edits: previews, pins and reactions."""

    def __init__(self) -> None:
        self._latest: Recent[str, tuple[int, str]] = Recent()

    def id_of(self, message_id: str, text: str, edited_at: float | None) -> str | None:
        """An id for this version, the same each time that it is delivered. None if the text has not changed."""
        digest = zlib.crc32(text.encode(errors="replace"))
        version = f"{message_id}:{edited_at:.3f}:{digest:x}" if edited_at else message_id
        latest = self._latest.get(message_id)
        if edited_at and latest and latest[0] == digest and latest[1] != version:
            return None
        self._latest[message_id] = digest, version
        return version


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
        if not task.cancelled() and (error := task.exception()):
            logger.warning(
                "Could not {}: {}", purpose, error if isinstance(error, ChannelError) else type(error).__name__
            )
