"""Keeps what the file tools overwrite, where no command can reach it, and puts it back."""

import asyncio
import contextlib
import hashlib
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from agentbot.core.ids import MAIN
from agentbot.jobs.call import Call
from agentbot.sandbox.boundary import Boundary
from agentbot.store import exchanges, history_files
from agentbot.store.database import Database
from agentbot.store.exchanges import FileChange

TOOLS = ("write_file", "edit_file")
MAX_FILE_BYTES = 4 * 2**20
MAX_BYTES, MAX_COPIES = 50 * 2**20, 1000  # of one conversation; the oldest go first
_TOO_LARGE = "too large"  # in place of a digest
_writing: weakref.WeakValueDictionary[Path, asyncio.Lock] = weakref.WeakValueDictionary()


class Draft(NamedTuple):
    data: bytes
    result: str  # of the call, once that is written


class FileOutcome(NamedTuple):
    path: str
    problem: str  # why it is left as it is


async def change(db: Database, data_dir: Path, call: Call, path: str, make: Callable[[], Draft]) -> str:
    """Write what `make` returns; it may block. The record comes first, in case of a crash."""
    boundary, job = call.boundary, call.job

    def prepare() -> tuple[Draft, bytes | None, FileChange]:
        new, old = make(), _read(boundary, path)
        digests = _digest(old), _digest(new.data)
        return new, old, FileChange(boundary.locate(path), *digests, job.agent == MAIN, job.origin)

    with call.stopped_by(lambda: None):  # a thread cannot be stopped, so a stop waits for it
        async with _writing.setdefault(boundary.workspace, asyncio.Lock()):
            new, old, record = await asyncio.to_thread(prepare)
            is_asked = record.by_main_agent or job.origin.sent_at is not None  # no check or hook is ever undone
            is_first = is_asked and await db.write_retrying(exchanges.add_change, job.conversation, record)
            if is_first and old is not None and record.before != _TOO_LARGE:
                await asyncio.to_thread(_keep, history_files.copies_of(data_dir, job.conversation), old)
            await asyncio.to_thread(boundary.replace, path, new.data)
    return new.result


async def restore(boundary: Boundary, copies: Path, changes: list[FileChange]) -> list[FileOutcome]:
    """Doing it twice changes nothing more."""
    by_path: dict[str, list[FileChange]] = {}
    for each in changes:
        by_path.setdefault(each.path, []).append(each)
    async with _writing.setdefault(boundary.workspace, asyncio.Lock()):
        return [
            FileOutcome(path.removeprefix("./"), await asyncio.to_thread(_restore, boundary, copies, own))
            for path, own in by_path.items()
        ]


def _restore(boundary: Boundary, copies: Path, changes: list[FileChange]) -> str:
    """Returns the problem, if there is one."""
    path, original = changes[0].path, changes[0].before
    if original == _TOO_LARGE:
        return f"it was larger than {MAX_FILE_BYTES // 2**20} MB, so I kept no copy"
    try:
        if (digest := _digest(_read(boundary, path))) == original:
            return ""
        for each in reversed(changes):  # a write that failed has left the file as it was
            digest = each.before if digest == each.after else digest
        if digest != original or boundary.locate(path) != path:
            return "something else has changed it since"
        if not original:
            boundary.remove(path)
        elif (copies / original).exists():
            boundary.replace(path, (copies / original).read_bytes())
        else:
            return "I have no copy of it any more"
    except OSError as error:
        return str(error.strerror)
    return ""


def _read(boundary: Boundary, path: str) -> bytes | None:
    with contextlib.suppress(FileNotFoundError), boundary.open(path, "rb") as file:
        return file.read(MAX_FILE_BYTES + 1)
    return None


def _digest(data: bytes | None) -> str:
    if data is None:
        return ""
    return _TOO_LARGE if len(data) > MAX_FILE_BYTES else hashlib.sha256(data).hexdigest()


def _keep(copies: Path, data: bytes) -> None:
    with contextlib.suppress(OSError):  # on a full disk, the write may be what makes room
        history_files.write(copies, data)
        room = MAX_BYTES
        newest_first = sorted(((path.stat(), path) for path in copies.iterdir()), key=lambda each: -each[0].st_mtime_ns)
        for count, (found, path) in enumerate(newest_first):
            if (room := room - found.st_size) < 0 or count >= MAX_COPIES:
                path.unlink()
