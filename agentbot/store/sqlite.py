"""The default engine: one file in the data folder."""

import sqlite3
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from agentbot.store.database import Row, StoreError

FILE_NAME = "agentbot.db"


class SqliteConnection:
    dialect = "sqlite"

    def __init__(self, file: Path) -> None:
        self._file = file
        try:
            self.raw = sqlite3.connect(file, timeout=10, isolation_level=None, check_same_thread=False)
        except sqlite3.Error as error:
            raise self._explain(error) from None
        self.execute("PRAGMA synchronous = FULL")
        self._synced = True
        self.execute("PRAGMA secure_delete = ON")

    def execute(self, sql: str, arguments: Sequence[Any] = ()) -> tuple[list[Row], int]:
        try:
            cursor = self.raw.execute(sql, arguments)
            return cursor.fetchall(), cursor.rowcount
        except sqlite3.IntegrityError, sqlite3.ProgrammingError:
            raise  # a bug, which no retry would mend
        except sqlite3.DatabaseError as error:
            raise self._explain(error) from None

    def begin(self, synced: bool = True) -> None:
        if synced != self._synced:  # with a write-ahead log, NORMAL risks the last commits but never the file
            self.execute(f"PRAGMA synchronous = {'FULL' if synced else 'NORMAL'}")
            self._synced = synced
        self.execute("BEGIN IMMEDIATE")

    def commit(self, signals: Sequence[tuple[str, str]]) -> None:
        self.execute("COMMIT")

    def close(self) -> None:
        self.raw.close()

    def _explain(self, error: sqlite3.Error) -> StoreError:
        damaged = error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
        fix = "restore a backup" if damaged else "check that the disk is not full and that the folder is writable"
        return StoreError(f"cannot use {self._file}: {error}; {fix}")
