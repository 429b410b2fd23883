"""Opens the configured database, up to date."""

import asyncio
import contextlib
import fcntl
import os
import secrets
import tempfile
from collections.abc import AsyncIterator, Iterator
from functools import partial
from pathlib import Path

from agentbot.config.settings import Settings
from agentbot.core.errors import OperatorError
from agentbot.store import marks, schema
from agentbot.store.database import Database, Tx
from agentbot.store.sqlite import FILE_NAME, SqliteConnection

VOLUME_FILE = "cluster-id"


class InUse(OperatorError):
    pass


def make_data_dir(data_dir: Path) -> None:
    try:
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise OperatorError(f"cannot make {data_dir}: {error.strerror}; set data_dir to a writable folder") from None


def unwritable(path: Path, error: OSError) -> OperatorError:
    return OperatorError(f"cannot write to {path}: {error.strerror}; set data_dir to a writable folder")


@contextlib.contextmanager
def sole_use(data_dir: Path, shared: bool = False) -> Iterator[None]:
    """Keep other daemons off the data folder. The nodes of a cluster share it."""
    make_data_dir(data_dir)
    try:
        lock = os.open(data_dir / "lock", os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise unwritable(data_dir, error) from None
    try:
        try:
            fcntl.flock(lock, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InUse(f"another agentbot is using {data_dir}; stop it first, or set another data_dir") from None
        yield
    finally:
        os.close(lock)


def make_database(settings: Settings) -> Database:
    """Not yet open. Blocks, while a driver is imported."""
    if not settings.database_url:
        return Database(partial(SqliteConnection, settings.data_dir / FILE_NAME))
    try:
        from agentbot.store.postgres import ClusterDatabase
    except ImportError:
        fix = 'install it with `pip install ".[postgres]"`'
        raise OperatorError(f"database_url needs the PostgreSQL driver; {fix}") from None
    return ClusterDatabase(settings.database_url.get_secret_value())


@contextlib.asynccontextmanager
async def open_database(
    settings: Settings, db: Database | None = None, *, moving: bool = False, beside_daemon: bool = False
) -> AsyncIterator[Database]:
    """`moving` is for the move to PostgreSQL, the one time that a data folder may have both engines.

    `beside_daemon` is for a command that holds no lock on the data folder.
    """
    await asyncio.to_thread(_check_engine, settings, moving)
    db = db or await asyncio.to_thread(make_database, settings)
    try:
        await db.open()
        version = await db.read(schema.version)
        await db.read(_use_wal)
        if version < len(schema.MIGRATIONS):
            if version and beside_daemon:
                await asyncio.to_thread(_check_no_daemon, settings.data_dir)
            await db.write(_migrate, db, settings)
        if settings.database_url:
            await _check_volume(db, settings.data_dir)
        yield db
    finally:
        await db.close()


def _check_no_daemon(data_dir: Path) -> None:
    """A daemon that runs on an older format must not have it changed by, say, `agentbot doctor`."""
    try:
        with sole_use(data_dir):
            pass
    except InUse:
        raise OperatorError(f"an older agentbot is running on {data_dir}; restart it with this release first") from None


def _migrate(tx: Tx, db: Database, settings: Settings) -> None:
    if 0 < schema.version(tx) < len(schema.MIGRATIONS):  # another node may have been first
        db.evict_other_nodes(tx)
    schema.migrate(tx, settings.zone)


def _check_engine(settings: Settings, moving: bool) -> None:
    """Starting on the other engine would look as if everything had been lost."""
    make_data_dir(data_dir := settings.data_dir)
    has_sqlite = (data_dir / FILE_NAME).exists()
    if settings.database_url and has_sqlite and not moving:
        raise OperatorError(f"{data_dir} holds a SQLite database; run `agentbot migrate` to move it to PostgreSQL")
    if not (settings.database_url or has_sqlite):
        if (data_dir / VOLUME_FILE).exists():
            raise OperatorError(f"{data_dir} belongs to a cluster; set database_url, or use another data_dir")
        with contextlib.suppress(OSError):  # SQLite will name the fault
            (data_dir / FILE_NAME).touch(0o600)


async def _check_volume(db: Database, data_dir: Path) -> None:
    """The first node leaves the same token in the database and on the volume, and every node must see both."""
    file = data_dir / VOLUME_FILE

    def on_volume(create: bool) -> str:
        if create and not file.exists():
            with tempfile.NamedTemporaryFile("w", dir=data_dir) as draft, contextlib.suppress(FileExistsError):
                print(secrets.token_hex(16), file=draft, flush=True)
                os.link(draft.name, file)  # whole or not at all, since other nodes may be starting too
        return file.read_text().strip() if file.exists() else ""

    def agree(tx: Tx) -> str | None:
        if token and not marks.get(tx, "cluster", "volume"):
            marks.put(tx, "cluster", "volume", token)
        return marks.get(tx, "cluster", "volume")

    token = await asyncio.to_thread(on_volume, not await db.read(marks.get, "cluster", "volume"))
    if await db.write(agree) != token:
        raise OperatorError(
            f"{data_dir} is not the volume that this cluster's other nodes use; mount that one as data_dir"
        )


def _use_wal(tx: Tx) -> None:
    if tx.dialect == "sqlite":
        tx.run("PRAGMA journal_mode = WAL")
