"""Keeps one chat's blocking work from holding up another's.

As the event loop's default executor it serves every `asyncio.to_thread`, so no call can forget to use it.
"""

import functools
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

THREADS_EACH = 2
DAEMON = "daemon"
owner: ContextVar[str] = ContextVar("owner", default=DAEMON)  # for whom a task, and those it starts, work


@dataclass(slots=True)
class _Queue:
    waiting: deque[tuple[Future[Any], Callable[[], Any]]] = field(default_factory=deque)
    threads: int = 0


class FairExecutor(ThreadPoolExecutor):
    """Each owner has a queue and a few threads of its own. A thread is made only when none is idle."""

    def __init__(self) -> None:
        super().__init__(max_workers=4096)
        self._queues: dict[str, _Queue] = {}
        self._guard = threading.Lock()

    def submit[T](self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()
        name = owner.get()
        with self._guard:
            queue = self._queues.setdefault(name, _Queue())
            queue.waiting.append((future, functools.partial(function, *args, **kwargs)))
            if queue.threads >= THREADS_EACH * (4 if name == DAEMON else 1):
                return future
            queue.threads += 1
        super().submit(self._drain, name, queue)
        return future

    def _drain(self, name: str, queue: _Queue) -> None:
        while True:
            with self._guard:
                if not queue.waiting:
                    queue.threads -= 1
                    if not queue.threads:
                        del self._queues[name]
                    return
                future, work = queue.waiting.popleft()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work())
                except BaseException as error:
                    future.set_exception(error)
