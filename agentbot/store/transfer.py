"""Moves an installation from SQLite to PostgreSQL."""

import asyncio
import contextlib
from collections.abc import Iterable
from datetime import tzinfo
from pathlib import Path

from agentbot.config.settings import Settings
from agentbot.core.errors import OperatorError
from agentbot.store import schema
from agentbot.store.database import Row, Tx
from agentbot.store.opening import open_database, sole_use
from agentbot.store.sqlite import FILE_NAME, SqliteConnection

_TABLES = (
    "SELECT name FROM sqlite_master WHERE type = 'table' AND name != 'migrations' "
    "AND name NOT LIKE 'sqlite%' AND name NOT LIKE 'transcript_index_%'"
)


async def to_postgres(settings: Settings) -> int:
    """Returns the number of rows. It copies all or nothing, and keeps the old file under another name."""
    file = settings.data_dir / FILE_NAME
    if not (url := settings.database_url):
        raise OperatorError("set database_url to the PostgreSQL database to move to")
    if not await asyncio.to_thread(file.exists):
        raise OperatorError(f"there is no SQLite database in {settings.data_dir} to move")
    with contextlib.ExitStack() as stack:
        await asyncio.to_thread(stack.enter_context, sole_use(settings.data_dir))
        async with open_database(settings, moving=True):
            pass  # that made the tables and marked the volume
        return await asyncio.to_thread(lambda: _copy(file, url.get_secret_value(), settings.zone))


def _copy(file: Path, url: str, zone: tzinfo) -> int:
    from agentbot.store.postgres import PostgresConnection

    rows = 0
    with contextlib.closing(SqliteConnection(file)) as source, contextlib.closing(PostgresConnection(url)) as target:
        old, new = Tx(source), Tx(target)
        source.begin()
        schema.migrate(old, zone)
        source.commit([])
        new.run("SET idle_in_transaction_session_timeout = 0")
        target.begin()
        if new.value("SELECT (SELECT COUNT(*) FROM conversations) + (SELECT COUNT(*) FROM people)"):
            raise OperatorError("the PostgreSQL database is already in use; move to an empty one")
        for (table,) in old.all(_TABLES):
            with target.raw.cursor().copy(f"COPY {table} FROM STDIN") as copy:
                for row in _rows(source, table):
                    copy.write_row(
                        [value.replace("\0", "\ufffd") if isinstance(value, str) else value for value in row]
                    )
                    rows += 1
        for table, last in old.all("SELECT name, seq FROM sqlite_sequence WHERE seq > 0"):
            new.value("SELECT setval(pg_get_serial_sequence(?, 'id'), ?::bigint)", table, last)
        new.run("ANALYZE")  # or queries are slow until the server gets round to it
        target.commit([])
    file.rename(file.with_name(f"{FILE_NAME}.moved"))
    return rows


def _rows(source: SqliteConnection, table: str) -> Iterable[Row]:
    """The search index has its terms in quotes on PostgreSQL."""
    if table != "transcript_index":
        return source.raw.execute(f"SELECT * FROM {table}")
    indexed = source.raw.execute("SELECT rowid, terms FROM transcript_index")
    return ((id, " ".join(f"'{term}'" for term in terms.split(" "))) for id, terms in indexed)
