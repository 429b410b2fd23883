"""The cluster's engine. Advisory locks decide what a node owns, and NOTIFY carries its signals.

A node's claims and its writes share one session, so one that has lost its claims cannot write either.
"""

import asyncio
import functools
import hashlib
import itertools
import queue
import re
import time
from collections.abc import Sequence
from typing import Any

import psycopg

from agentbot.core.tasks import cancel
from agentbot.core.text import redact, shorten
from agentbot.store import schema
from agentbot.store.database import Connection, Database, Row, StoreError, Tx

BEAT_S = 0.5
_SILENCE_S = 8  # a node that is silent this long loses its session, and with it its claims
_PATIENCE_S: float = _SILENCE_S - 2  # with a silent server, after which the node lets go by itself
_SESSION = (
    f"SET tcp_user_timeout = '{_SILENCE_S}s'; "
    "SET idle_in_transaction_session_timeout = '4s'"  # it holds up every other writer
)
# Only for a serving node. A command holds no claims, and may wait for a pager or a slow server as long as it likes.
_NODE_SESSION = f"SET idle_session_timeout = '{_SILENCE_S}s'"
_CLIENT: dict[str, Any] = {
    "autocommit": True,
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "tcp_user_timeout": _SILENCE_S * 1000,
    "client_encoding": "utf8",
}
# A claim is a lock with one key. Each serving node also holds the two-key lock (1, its session's id).
_OURS = (
    "locktype = 'advisory' AND granted AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
)
_LOCKS = (
    "SELECT objsubid, (classid::bigint << 32) | objid::bigint FROM pg_locks "
    f"WHERE {_OURS} AND (objsubid = 1 OR classid = 1)"
)
_CHUNK = 1900  # characters; a notification holds 8000 bytes


def _failure(error: Exception) -> StoreError:
    return StoreError(f"PostgreSQL: {shorten(redact(str(error)), 200)}; check the server and database_url")


@functools.lru_cache(maxsize=256)
def _numbered(sql: str) -> bytes:
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql).encode()


def _notify(topic_payloads: Sequence[tuple[str, str]]) -> tuple[str, list[Any]]:
    """Chunks are numbered, since the server folds equal ones. A `+` says that more of the same signal follows."""
    chunks: list[str] = []
    for text in (f"{topic} {payload}" for topic, payload in topic_payloads):
        for start in range(0, len(text), _CHUNK):
            chunks.append(f"{len(chunks)}{'+' if start + _CHUNK < len(text) else ''} {text[start : start + _CHUNK]}")
    return "SELECT pg_notify('agentbot', chunk) FROM unnest(?::text[]) AS chunk", [chunks]


class _StillLocked(StoreError):
    pass


class PostgresConnection:
    dialect = "postgres"

    def __init__(self, url: str) -> None:
        self.answered_at = 0.0
        try:
            self.raw = psycopg.connect(url, cursor_factory=psycopg.RawCursor, **_CLIENT)
        except psycopg.Error as error:
            raise _failure(error) from None
        self.execute(_SESSION)

    def execute(self, sql: str, arguments: Sequence[Any] = ()) -> tuple[list[Row], int]:
        values = [value.replace("\0", "\ufffd") if isinstance(value, str) else value for value in arguments]
        try:
            cursor = self.raw.execute(_numbered(sql), values or None, prepare=None if values else False)
            self.answered_at = time.monotonic()
            return cursor.fetchall() if cursor.description else [], cursor.rowcount
        except psycopg.errors.LockNotAvailable as error:
            raise _StillLocked(*_failure(error).args) from None
        except psycopg.Error as error:
            operational = psycopg.OperationalError | psycopg.InternalError | psycopg.errors.InsufficientPrivilege
            if self.raw.closed or isinstance(error, operational):
                raise _failure(error) from None
            raise

    def begin(self, synced: bool = True) -> None:
        """One writer at a time, as on SQLite, so the same queries are right on both. Every commit is synced."""
        lock = f"SET LOCAL lock_timeout = {_PATIENCE_S * 500:.0f}; SELECT pg_advisory_xact_lock(0, 0)"
        while True:  # it waits in parts, so that another node's long write is not taken for a silent server
            try:
                self.execute(f"BEGIN; {lock}; SET LOCAL lock_timeout = DEFAULT")
                return
            except _StillLocked:
                self.execute("ROLLBACK")

    def commit(self, signals: Sequence[tuple[str, str]]) -> None:
        if signals:
            self.execute(*_notify(signals))
        self.execute("COMMIT")

    def close(self) -> None:
        self.raw.close()


def lock_key(name: str) -> int:
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8]) >> 1


class ClusterDatabase(Database):
    is_shared = True

    def __init__(self, url: str) -> None:
        super().__init__(functools.partial(PostgresConnection, url))
        self._url = url
        self._held: set[int] = set()  # only the database's thread changes it
        self._taken: set[int] = set()  # by any node, at the last beat
        self._nodes: list[int] = []
        self._node = 0
        self._listening: psycopg.AsyncConnection[Any] | None = None

    async def open(self) -> None:
        self._held, self._taken, self._nodes = set(), set(), []
        await super().open()
        try:
            self._listening = await psycopg.AsyncConnection.connect(self._url, **_CLIENT)
            await self._listening.execute("LISTEN agentbot")
        except psycopg.Error as error:
            raise _failure(error) from None

    async def close(self) -> None:
        if self._listening:
            await self._listening.close()
        await super().close()

    def publish(self, topic: str, payload: str) -> None:
        super().publish(topic, payload)
        sql, arguments = _notify([(topic, payload)])
        self.read(Tx.run, sql, *arguments).cancel()  # it is queued all the same

    async def claim(self, name: str) -> bool:
        def lock(tx: Tx) -> bool:
            if key not in self._held and tx.value("SELECT pg_try_advisory_lock(?::bigint)", key):
                self._held.add(key)
            return key in self._held

        key = lock_key(name)
        if not self.is_first_choice(name):
            await asyncio.sleep(BEAT_S / 2)
        return await self.read(lock)

    def release(self, name: str) -> None:
        def unlock(tx: Tx) -> None:
            if key in self._held:
                tx.value("SELECT pg_advisory_unlock(?::bigint)", key)
                self._held.remove(key)

        key = lock_key(name)
        self.read(unlock).cancel()

    @property
    def node_count(self) -> int:
        return len(self._nodes) or 1

    def is_first_choice(self, name: str) -> bool:
        return max(self._nodes, key=lambda node: lock_key(f"{node} {name}"), default=self._node) == self._node

    def is_claimed(self, name: str) -> bool:
        return lock_key(name) in self._taken

    async def flush_log(self) -> None:
        """The server reuses the space in its own time."""

    async def confirm(self) -> None:
        await self.read(Tx.value, "SELECT 1")

    def evict_other_nodes(self, tx: Tx) -> None:
        tx.run("LOCK TABLE migrations")  # so that a node which comes back waits to see the new number
        tx.all(f"SELECT pg_terminate_backend(pid) FROM pg_locks WHERE {_OURS} AND objsubid = 2 AND classid = 1")

    async def watch(self) -> None:
        await self.read(Tx.run, _NODE_SESSION)
        session = await self.read(Tx.value, "SELECT pg_backend_pid(), pg_advisory_lock(1, pg_backend_pid())")
        await self.read(schema.version)  # a migration just before would have missed this node
        self._node, hearing = 1 << 32 | session, asyncio.create_task(self._hear(session))
        try:
            while not hearing.done():
                locks = await self._beat()
                self._taken = {key for keys, key in locks if keys == 1}
                self._nodes = [key for keys, key in locks if keys == 2]
                self.sweeps.notify()
                await asyncio.wait([hearing], timeout=BEAT_S)
            hearing.result()
        except psycopg.Error as error:
            raise _failure(error) from None
        finally:
            await cancel(hearing)

    def _serve(self, connection: Connection, requests: queue.SimpleQueue[Any]) -> None:
        self._connection = connection
        super()._serve(connection, requests)

    async def _beat(self) -> list[Row]:
        """It may wait long behind other queries, as long as the server keeps answering those."""
        assert isinstance(self._connection, PostgresConnection)
        asked, locks = time.monotonic(), self.read(Tx.all, _LOCKS)
        try:
            while not locks.done():
                if (left := max(asked, self._connection.answered_at) + _PATIENCE_S - time.monotonic()) <= 0:
                    raise StoreError("PostgreSQL does not answer")
                await asyncio.wait([locks], timeout=left)
            return locks.result()
        finally:
            locks.cancel()

    async def _hear(self, own_session: int) -> None:
        """This node's own signals have been delivered already. One transaction's arrive together."""
        assert self._listening
        text = ""
        async for notice in self._listening.notifies():
            if notice.pid != own_session:
                number, _, chunk = notice.payload.partition(" ")
                text += chunk
                if not number.endswith("+"):
                    topic, _, payload = text.partition(" ")
                    text = ""
                    self._deliver(topic, payload)
