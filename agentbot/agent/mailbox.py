"""A conversation's view of its inbox, which its agents, jobs and commands all wait on."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Iterable

from agentbot.core.ids import MAIN
from agentbot.core.tasks import Changes
from agentbot.core.triggers import Immediate, UserMessage
from agentbot.store import inbox
from agentbot.store.database import Database
from agentbot.store.inbox import Entry

FOLLOW_UP_S = 1


class Mailbox:
    def __init__(self, db: Database, conversation: int) -> None:
        self._db, self._conversation = db, conversation
        self.entries: list[Entry] = []
        self.stale = False
        self.only: set[int] | None = None  # the ids that the main agent may hear, while it tries them one by one
        self.changes = Changes()
        self._reading = asyncio.Lock()
        self._seen_at: dict[int, float] = {}  # by this node's clock, since another may have stored the entry
        self._on_fill: Callable[[], None] | None = None

    def invalidate(self) -> None:
        """The stored inbox has changed."""
        self.stale = True
        self.changes.notify()

    async def refresh(self) -> None:
        async with self._reading:
            if self.stale:
                self.stale = False
                try:
                    self.fill(await self._db.read(inbox.pending, self._conversation))
                except BaseException:
                    self.invalidate()
                    raise

    def fill(self, entries: list[Entry]) -> None:
        now = time.monotonic()
        self.entries, self._seen_at = entries, {entry.id: self._seen_at.get(entry.id, now) for entry in entries}
        for moment in {moment for moment in map(self._held_until, entries) if moment > now}:
            asyncio.get_running_loop().call_later(moment - now + 0.005, self.changes.notify)
        if self._on_fill:
            self._on_fill()

    def drop(self, entries: Iterable[Entry]) -> None:
        done = {entry.id for entry in entries}
        self.entries = [entry for entry in self.entries if entry.id not in done]
        self.changes.notify()

    def next_immediate(self) -> Entry | None:
        return next((entry for entry in self.entries if isinstance(entry.trigger, Immediate)), None)

    def waiting(self, agent: str) -> list[Entry]:
        """All that is meant for this agent, ready or not."""
        return [entry for entry in self.entries if entry.agent == agent and not isinstance(entry.trigger, Immediate)]

    def admitted(self, agent: str) -> list[Entry]:
        return [entry for entry in self.waiting(agent) if self.only is None or agent != MAIN or entry.id in self.only]

    def ready(self, agent: str) -> list[Entry]:
        """What may go in this agent's next request.

        Nothing overtakes a command, which may be /stop. The parts of an album or a paste wait for each other.
        """
        first = self.next_immediate()
        entries = [entry for entry in self.admitted(agent) if not first or entry.id < first.id]
        moment, end = time.monotonic(), len(entries)
        for index, entry in reversed(list(enumerate(entries))):
            if isinstance(entry.trigger, UserMessage):
                if self._held_until(entry) <= moment:
                    break
                moment, end = self._seen_at[entry.id], index
        return entries[:end]

    def wakes(self, agent: str) -> bool:
        return any(entry.wakes for entry in self.ready(agent))

    def interrupts(self, agent: str) -> bool:
        return any(entry.wakes and entry.trigger.interrupts for entry in self.ready(agent))

    @contextlib.asynccontextmanager
    async def unless_followed_up(self, heard: list[Entry]) -> AsyncIterator[None]:
        """Raises TimeoutError if a forward or a file comes right after the message that it belongs to.

        Clients send "translate this" first and the forward after it. Breaking off lets no other message wait for one.
        """
        last = next((entry for entry in reversed(heard) if isinstance(entry.trigger, UserMessage)), None)
        if not last:
            yield
            return

        def look() -> None:
            if any(_follows(last, entry) for entry in self.admitted(last.agent)) and not deadline.expired():
                deadline.reschedule(0)

        try:
            async with asyncio.timeout(None) as deadline:
                self._on_fill = look
                look()
                yield
        except TimeoutError:
            self._on_fill = None
            while not self.wakes(last.agent) and any(entry.wakes for entry in self.admitted(last.agent)):  # an album
                await asyncio.wait([self.changes.next()])
            raise
        finally:
            self._on_fill = None

    def _held_until(self, entry: Entry) -> float:
        hold = entry.trigger.more_within if isinstance(entry.trigger, UserMessage) else 0
        return self._seen_at[entry.id] + hold if hold else 0


def _follows(heard: Entry, entry: Entry) -> bool:
    first, second = heard.trigger, entry.trigger
    if not (isinstance(first, UserMessage) and isinstance(second, UserMessage) and first.account == second.account):
        return False
    return entry.wakes and entry.at - heard.at <= FOLLOW_UP_S and bool(second.forwarded_from or second.attachments)
