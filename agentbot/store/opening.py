"""Opens the configured database, up to date."""

import asyncio
import contextlib
import fcntl
import os
from collections.abc import AsyncIterator, Iterator
from functools import partial
from pathlib import Path

from agentbot.config.settings import Settings
from agentbot.errors import Fault
from agentbot.store import schema
from agentbot.store.database import Database, Tx
from agentbot.store.sqlite import FILE_NAME, SqliteConnection


def make_data_dir(data_dir: Path) -> None:
    try:
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise Fault(f"cannot make {data_dir}: {error.strerror}; set data_dir to a writable folder") from None


@contextlib.contextmanager
def sole_use(data_dir: Path, shared: bool = False) -> Iterator[None]:
    """Keep other daemons off the data folder. The nodes of a cluster share it."""
    make_data_dir(data_dir)
    try:
        lock = os.open(data_dir / "lock", os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise Fault(f"cannot write to {data_dir}: {error.strerror}; set data_dir to a writable folder") from None
    try:
        try:
            fcntl.flock(lock, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Fault(f"another agentbot is using {data_dir}; stop it first, or set another data_dir") from None
        yield
    finally:
        os.close(lock)


@contextlib.asynccontextmanager
async def open_database(settings: Settings) -> AsyncIterator[Database]:
    await asyncio.to_thread(make_data_dir, settings.data_dir)
    db = Database(partial(SqliteConnection, settings.data_dir / FILE_NAME))
    await asyncio.to_thread(_create, settings.data_dir / FILE_NAME)
    await db.open()
    try:
        version = await db.read(schema.version)
        await db.read(_use_wal)
        if version < len(schema.MIGRATIONS):
            await db.write(schema.migrate)
        yield db
    finally:
        await db.close()


def _create(file: Path) -> None:
    """Readable by its owner alone, even in a folder that others can list."""
    with contextlib.suppress(OSError):  # it exists, or SQLite will name the fault
        file.touch(0o600, exist_ok=False)


def _use_wal(tx: Tx) -> None:
    if tx.dialect == "sqlite":
        tx.run("PRAGMA journal_mode = WAL")
