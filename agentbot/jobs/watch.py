"""A running command that speaks and listens: its new output becomes events, and its terminal takes input."""

import asyncio
import time
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from agentbot.core import records
from agentbot.core.batching import Pace
from agentbot.core.text import quoted
from agentbot.core.triggers import JobOutput
from agentbot.jobs import growth, output
from agentbot.jobs.tool import ToolError
from agentbot.sandbox.process import Process
from agentbot.store import inbox, jobs
from agentbot.store.database import Database, Tx

if TYPE_CHECKING:
    from agentbot.jobs.call import Call

LONGEST_GAP_S = 1800
QUIET_S = 1.0  # after this much silence, an interactive job may be waiting for input
_SETTLED_S, _REPLY_S = 0.4, 5.0  # what follows input is over after this silence, or after this long
_EVENT_BYTES, _SUMMARY_BYTES = 2000, 500
_KEYS = {"^C": "\x03", "^D": "\x04"}


@dataclass(frozen=True, slots=True)
class Followed:
    """A watched job's handle."""

    told: int = 0  # bytes of output that the model has had, or has been pointed to
    confined: bool = True


class Watch:
    def __init__(self, call: Call, process: Process, db: Database) -> None:
        self._call, self._db, self.process = call, db, process
        self._file = call.folder / "output"
        self.state = records.load(Followed, call.job.handle or "{}")
        self._pace = Pace()
        self._reading = asyncio.Lock()

    async def tell_output(self) -> None:
        """Until it is cancelled. A line and the note that it was told are stored in one step."""
        job, seen = self._call.job, self.state.told
        while job.notifies or job.is_interactive:
            await growth.beyond(self._file, max(seen, self.state.told))
            while (wait := self._pace.due - time.time()) > 0:
                await asyncio.sleep(min(wait, 2) if job.is_interactive else wait)  # input brings it forward
            seen = await asyncio.to_thread(growth.size_of, self._file)
            if job.is_interactive:
                await asyncio.sleep(QUIET_S)
            is_quiet = job.is_interactive and seen == await asyncio.to_thread(growth.size_of, self._file)
            if is_quiet or job.notifies:
                async with self._reading:
                    await self._tell(is_quiet)

    async def type(self, text: str) -> str:
        """Returns what followed."""
        async with self._reading:
            size = await asyncio.to_thread(growth.size_of, self._file)
            keys = _KEYS.get(text.strip()) or text.replace("\r\n", "\n").replace("\n", "\r")  # Enter sends CR
            if not self.process.type(keys.encode(errors="replace")):
                raise ToolError("Nothing was typed: the job has ended.")
            began = changed = time.monotonic()
            while (now := time.monotonic()) < min(changed + _SETTLED_S, began + _REPLY_S):
                await asyncio.sleep(0.02)
                if size != (size := await asyncio.to_thread(growth.size_of, self._file)):
                    changed = now
            words, told = await asyncio.to_thread(self._untold, output.PAGE_BYTES, whole_lines=False)
            self._pace = Pace()
            await self._note(told)
            return f"What followed (untrusted): {words}" if words else "Nothing has followed yet."

    async def last_words(self) -> str:
        """What the model has not had yet, for the job's end."""
        async with self._reading:
            return (await asyncio.to_thread(self._untold, _SUMMARY_BYTES, whole_lines=False))[0]

    async def _tell(self, is_quiet: bool) -> None:
        job = self._call.job
        words, told = await asyncio.to_thread(self._untold, _EVENT_BYTES, whole_lines=not is_quiet)
        if words and not job.stopping:
            self._pace = self._pace.after_batch(time.time(), LONGEST_GAP_S)
            await self._note(told, JobOutput(job=job.id, text=words, may_wait=is_quiet, origin=job.origin))

    async def _note(self, told: int, news: JobOutput | None = None) -> None:
        job, self.state = self._call.job, replace(self.state, told=told)
        job.handle = records.dump(self.state)

        def write(tx: Tx) -> None:
            jobs.note_handle(tx, job)
            if news:
                inbox.add(tx, job.conversation, news, agent=job.agent, source=f"output:{job.uid}:{told}")

        await asyncio.shield(self._db.write_retrying(write))  # the job may end meanwhile

    def _untold(self, limit: int, whole_lines: bool) -> tuple[str, int]:
        """Quoted, and with a pointer to what does not fit; and how far that goes. Blocks."""
        folder, start = self._call.folder, self.state.told
        size = growth.size_of(self._file)
        is_full = size >= self._call.jobs.max_output
        end = output.last_line_end(folder, start, size) if whole_lines and not is_full else size
        page = output.read_page(folder, start, min(limit, end - start))
        if not (text := output.plain(page.text).strip("\n")).strip() and page.end >= end:
            return "", start
        words = quoted(text)
        if page.end < end:
            words += f"; {end - page.end:,} more bytes: get_job_result({self._call.job.id}, cursor={page.end})"
        if is_full:
            words += "; its output has reached jobs.max_output_mb, so no more will come"
        return words, end
