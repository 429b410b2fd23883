"""Runs queries on one thread, in order, and commits the writes that wait together in one step."""

import asyncio
import contextlib
import queue
import threading
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Concatenate, Protocol

from loguru import logger

from agentbot.core.errors import OperatorError
from agentbot.core.tasks import Changes

type Row = tuple[Any, ...]

WATCH_EVERY_S = 1


class StoreError(OperatorError):
    """The database could not do it, and changed nothing: a full disk, a lost connection."""


class Connection(Protocol):
    dialect: str

    def execute(self, sql: str, arguments: Sequence[Any] = ()) -> tuple[list[Row], int]:
        """Run SQL with `?` placeholders; return its rows and the count that it changed. Raises StoreError."""

    def begin(self, synced: bool = True) -> None:
        """Start a transaction that excludes all other writers. Unless `synced`, it need not wait for the disk."""

    def commit(self, signals: Sequence[tuple[str, str]]) -> None: ...

    def close(self) -> None: ...


class Tx:
    """What a query function gets. It may be run again after a rollback, so it must do nothing but query."""

    def __init__(self, connection: Connection) -> None:
        self.dialect = connection.dialect
        self.signals: list[tuple[str, str]] = []
        self.log: list[str] = []  # lines that are logged once this has been committed
        self._execute = connection.execute

    def run(self, sql: str, *arguments: Any) -> int:
        return self._execute(sql, arguments)[1]

    def all(self, sql: str, *arguments: Any) -> list[Row]:
        return self._execute(sql, arguments)[0]

    def value(self, sql: str, *arguments: Any) -> Any:
        """The first column of the first row, or None."""
        rows = self.all(sql, *arguments)
        return rows[0][0] if rows else None

    def signal(self, topic: str, payload: str) -> None:
        """Tell the topic's subscribers on every node, once this has been committed."""
        self.signals.append((topic, payload))


type Write = Callable[[Tx], object]  # to be stored in one step with something else


@dataclass(slots=True)
class _Request:
    query: Callable[[Tx], Any]
    writes: bool
    synced: bool
    future: asyncio.Future[Any]
    result: Any = None
    error: Exception | None = None


class Database:
    """A request is queued when it is made, so it runs in order even if its caller is cancelled.

    This class alone is the single-node case, in which this process owns everything.
    """

    is_shared = False  # whether other nodes may be writing to it

    def __init__(self, connect: Callable[[], Connection]) -> None:
        self._connect = connect
        self._queue: queue.SimpleQueue[_Request | None] = queue.SimpleQueue()
        self._subscribers: dict[str, list[Callable[[str], None]]] = {}
        self._thread: threading.Thread | None = None
        self.writable = True  # as far as the last write showed
        self.sweeps = Changes()  # it is time to look for work whose signal may have been missed

    @property
    def is_open(self) -> bool:
        return self._thread is not None

    async def open(self) -> None:
        """It can be opened again after `close`."""
        connection = await asyncio.to_thread(self._connect)
        self._loop, self._queue, self.writable = asyncio.get_running_loop(), queue.SimpleQueue(), True
        self._thread = threading.Thread(None, self._serve, "database", (connection, self._queue), daemon=True)
        await asyncio.to_thread(self._thread.start)

    async def close(self) -> None:
        thread, self._thread = self._thread, None
        if thread:
            self._queue.put(None)
            await asyncio.to_thread(thread.join, 3)

    def read[**P, T](
        self, query: Callable[Concatenate[Tx, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> asyncio.Future[T]:
        return self._request(lambda tx: query(tx, *args, **kwargs))

    def write[**P, T](
        self, query: Callable[Concatenate[Tx, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> asyncio.Future[T]:
        return self._request(lambda tx: query(tx, *args, **kwargs), writes=True, synced=True)

    def write_later[**P](self, query: Callable[Concatenate[Tx, P], object], *args: P.args, **kwargs: P.kwargs) -> None:
        """A write that nobody waits for, and that may fail."""
        if self._thread:
            self.write(query, *args, **kwargs).cancel()

    async def write_retrying[**P, T](
        self, query: Callable[Concatenate[Tx, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Write, and keep trying: for work that has been done and must not be forgotten."""
        return await _retrying(lambda: self.write(query, *args, **kwargs))

    async def write_unsynced[**P, T](
        self, query: Callable[Concatenate[Tx, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """As `write_retrying`, without waiting for the disk: for a write on which no promise rests.

        It outlasts a killed process. A power cut can undo it, but only until the next synced write, and only whole.
        """
        return await _retrying(lambda: self._request(lambda tx: query(tx, *args, **kwargs), writes=True))

    async def read_slow[**P, T](self, query: Callable[Concatenate[Tx, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """A read that may be slow, on a connection of its own so that nothing waits behind it."""

        def alone() -> T:
            with contextlib.closing(self._connect()) as connection:
                return query(Tx(connection), *args, **kwargs)

        return await asyncio.to_thread(alone)

    async def flush_log(self) -> None:
        """After a deletion that matters: SQLite's log would otherwise keep a copy for a while."""
        with contextlib.suppress(StoreError):
            await self.read_slow(Tx.all, "PRAGMA wal_checkpoint(TRUNCATE)")

    def subscribe(self, topic: str, callback: Callable[[str], None]) -> Callable[[], None]:
        """Returns the function that unsubscribes."""
        self._subscribers.setdefault(topic, []).append(callback)
        return lambda: self._subscribers[topic].remove(callback)

    def publish(self, topic: str, payload: str) -> None:
        """A signal that is tied to no write, and may be dropped."""
        self._deliver(topic, payload)

    async def claim(self, name: str) -> bool:
        """Become the one node that owns `name`, if no other is."""
        return True

    def release(self, name: str) -> None:
        """Give up a claim."""

    @property
    def node_count(self) -> int:
        return 1

    def is_first_choice(self, name: str) -> bool:
        """All nodes pick the same one for a name, which spreads the work. The others only step in for it."""
        return True

    def is_claimed(self, name: str) -> bool:
        """A hint, as of the last sweep, that trying to claim it is of no use."""
        return False

    async def confirm(self) -> None:
        """Call before acting on the world: raises StoreError if this node has lost its claims."""

    async def watch(self) -> None:
        """Calls for sweeps as long as this node's claims hold, then raises StoreError."""
        seen = None
        while True:  # the command line writes from a process of its own, and its signals do not arrive here
            with contextlib.suppress(StoreError):
                if seen != (seen := await self.read(Tx.value, "PRAGMA data_version")):
                    self.sweeps.notify()
            await asyncio.sleep(WATCH_EVERY_S)

    def evict_other_nodes(self, tx: Tx) -> None:
        """Before a migration, in its transaction. They then find a format that they do not know, and exit."""

    def _deliver(self, topic: str, payload: str) -> None:
        for callback in self._subscribers.get(topic, ()):
            callback(payload)

    def _request[T](self, query: Callable[[Tx], T], writes: bool = False, synced: bool = False) -> asyncio.Future[T]:
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        if self._thread:
            self._queue.put(_Request(query, writes, synced, future))
        else:
            future.set_exception(StoreError("the database is closed"))
        return future

    def _serve(self, connection: Connection, requests: queue.SimpleQueue[_Request | None]) -> None:
        with contextlib.closing(connection):
            while True:
                taken = [requests.get()]
                while len(taken) < 32 and not requests.empty():
                    taken.append(requests.get())
                self._run(connection, [request for request in taken if request])
                if None in taken:
                    return

    def _run(self, connection: Connection, batch: list[_Request]) -> None:
        tx, writes = Tx(connection), any(request.writes for request in batch)
        try:
            if writes:
                connection.begin(synced=any(request.synced for request in batch))
            for request in batch:
                request.result = request.query(tx)
            if writes:
                connection.commit(tx.signals)
                self.writable = True
        except Exception as error:
            with contextlib.suppress(StoreError):
                connection.execute("ROLLBACK")
            if len(batch) > 1:  # one request's failure must not fail the others
                for request in batch:
                    self._run(connection, [request])
                return
            batch[0].error, tx = error, Tx(connection)
            self.writable &= not isinstance(error, StoreError)
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._answer, batch, tx)

    def _answer(self, batch: list[_Request], tx: Tx) -> None:
        for line in tx.log:
            logger.info("{}", line)
        for topic, payload in tx.signals:
            self._deliver(topic, payload)
        for request in batch:
            if request.future.cancelled():
                continue
            if request.error:
                request.future.set_exception(request.error)
            else:
                request.future.set_result(request.result)


async def _retrying[T](write: Callable[[], Awaitable[T]]) -> T:
    pause = 0.25
    while True:
        try:
            return await write()
        except StoreError as error:
            logger.error("{}; trying again", error)
            await asyncio.sleep(pause := min(pause * 2, 10))
