"""Removes what has outlived its use."""

import asyncio
import contextlib
import itertools
import shutil
import time
from collections.abc import Iterable
from pathlib import Path

from loguru import logger

from agentbot.config.settings import Settings
from agentbot.core import allocator
from agentbot.store import history, history_files, inbox, jobs, marks, outbox, page_sessions, steps
from agentbot.store.database import Database, StoreError

_DAY = 86400
_RECOGNISE_DAYS = 8  # a platform may deliver a message again for a week


async def keep_house(db: Database, settings: Settings) -> None:
    for minute in itertools.count():
        await asyncio.sleep(60)
        await asyncio.to_thread(allocator.trim)
        try:
            if minute % 60 == 0:
                await sweep(db, settings)
        except (StoreError, OSError) as why:
            logger.warning("cleaning up failed: {}", why)


async def sweep(db: Database, settings: Settings) -> None:
    now = time.time()
    expired = now - settings.jobs.keep_days * _DAY
    kept = await db.write(jobs.prune, expired)
    # A command that never became a job has a folder and no record, so the folder's own age counts too.
    unrecorded = min(expired, now - settings.jobs.background_after_s - 60)
    await asyncio.to_thread(_remove, settings.data_dir.glob("jobs/*/*"), kept, unrecorded)
    await db.write(outbox.prune)
    await asyncio.to_thread(_remove, settings.data_dir.glob("spool/*"), await db.read(outbox.files), now - _DAY)
    await _prune_history(db, settings, now)
    for prune in (marks.prune, steps.prune, page_sessions.prune):
        await db.write(prune)
    while await db.write(inbox.prune, now - _RECOGNISE_DAYS * _DAY):
        pass


async def _prune_history(db: Database, settings: Settings, now: float) -> None:
    for batch in await db.write(history.expired, now - settings.history.keep_days * _DAY):
        await db.write(history.remove_segments, batch)
    await db.write(history.remove_unused_heads)
    for folder in await asyncio.to_thread(lambda: list((settings.data_dir / history_files.FOLDER).glob("[0-9]*"))):
        needed = history_files.names_in(await db.read_slow(history.containing, int(folder.name), history_files.MARK))
        copies = history_files.COPIES
        needed.add(copies)
        await asyncio.to_thread(_remove, folder.glob(f"{copies}/*"), set(), now - history_files.COPIES_KEPT_S)
        await asyncio.to_thread(_remove, folder.glob("*"), needed, now - _DAY)  # a new one's message may be on its way


def _remove(paths: Iterable[Path], kept: set[str], before: float) -> None:
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            if path.name not in kept and path.stat().st_mtime < before:
                if path.is_dir():
                    shutil.rmtree(path)
                else:
                    path.unlink()
