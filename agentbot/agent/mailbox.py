"""A conversation's view of its inbox, which its agents, jobs and commands all wait on."""

import asyncio
import time
from collections.abc import Iterable

from agentbot.store import inbox
from agentbot.store.database import Database
from agentbot.store.inbox import Entry


class Mailbox:
    def __init__(self, db: Database, conversation: int) -> None:
        self._db, self._conversation = db, conversation
        self.entries: list[Entry] = []
        self.stale = False
        self._reading = asyncio.Lock()
        self._change: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def next_change(self) -> asyncio.Future[None]:
        """Take it before looking, and wait for it with `asyncio.wait`, since others share it."""
        return self._change

    def stir(self) -> None:
        """Have everyone who waits look again."""
        self._change.set_result(None)
        self._change = asyncio.get_running_loop().create_future()

    def touch(self) -> None:
        """The stored inbox has changed."""
        self.stale = True
        self.stir()

    async def refresh(self) -> None:
        async with self._reading:
            if self.stale:
                self.stale = False
                try:
                    self.fill(await self._db.read(inbox.pending, self._conversation))
                except BaseException:
                    self.touch()
                    raise

    def fill(self, entries: list[Entry]) -> None:
        self.entries = entries
        if (held := max(map(_held_until, entries), default=0) - time.time()) > 0:
            asyncio.get_running_loop().call_later(held + 0.005, self.stir)

    def drop(self, entries: Iterable[Entry]) -> None:
        done = {entry.id for entry in entries}
        self.entries = [entry for entry in self.entries if entry.id not in done]
        self.stir()

    def next_order(self) -> Entry | None:
        return next((entry for entry in self.entries if entry.kind in ("command", "press")), None)

    def ready(self, agent: str) -> list[Entry]:
        """What may go in this agent's next request.

        Nothing overtakes a command, which may be /stop. The parts of an album or a paste wait for each other.
        """
        order = self.next_order()
        entries = [e for e in self.entries if e.agent == agent and (not order or e.id < order.id)]
        moment, end = time.time(), len(entries)
        for index in reversed(range(len(entries))):
            if entries[index].kind == "message":
                if _held_until(entries[index]) <= moment:
                    break
                moment, end = entries[index].at, index
        return entries[:end]

    def wakes(self, agent: str) -> bool:
        return any(entry.wakes for entry in self.ready(agent))

    def interrupts(self, agent: str) -> bool:
        """Whether a person's message, or a schedule, is waiting."""
        return any(entry.wakes and entry.kind in ("message", "schedule") for entry in self.ready(agent))


def _held_until(entry: Entry) -> float:
    hold: float = entry.body.get("more_within", 0)
    return entry.at + hold if hold and entry.kind == "message" else 0
