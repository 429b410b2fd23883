"""Everything that a conversation has yet to act on, in the order of arrival."""

import hashlib
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from agentbot.core import records
from agentbot.core.ids import MAIN
from agentbot.core.triggers import (
    KINDS,
    Command,
    CompactWanted,
    Overheard,
    ScheduleSpoke,
    Trigger,
    UnknownCommand,
    UserMessage,
)
from agentbot.store.database import Tx

TOPIC = "inbox"
QUIET_TOPIC = "inbox.quiet"  # for a change that is no reason to wake a conversation


@dataclass(frozen=True, slots=True)
class Entry:
    id: int
    agent: str
    trigger: Trigger
    at: float
    wakes: bool  # false too once a stop has withdrawn it

    def job_uid(self, conversation: int) -> str:
        """For the job that it starts. It is the same after a crash, so that job starts once."""
        return hashlib.sha256(f"{conversation} {self.id} {self.at}".encode()).hexdigest()[:32]


class Load(NamedTuple):
    last_minute: int  # messages and commands
    waiting: int  # messages


def add(
    tx: Tx, conversation: int, trigger: Trigger, *, agent: str = MAIN, source: str | None = None, quiet: bool = False
) -> bool:
    """False if an entry from this source has been added before."""
    now, wakes = time.time(), trigger.wakes and not quiet
    added = tx.run(
        "INSERT INTO inbox (conversation, agent, source, kind, body, at, wakes) VALUES (?, ?, ?, ?, ?, ?, ?) "
        "ON CONFLICT (source) DO NOTHING",
        *(conversation, agent, source, trigger.kind, records.dump(trigger), now, int(wakes)),
    )
    if added and trigger.is_request:
        tx.run("UPDATE conversations SET spoken_at = ? WHERE id = ?", now, conversation)
    if added:
        tx.signal(TOPIC if wakes else QUIET_TOPIC, str(conversation))
    return bool(added)


def pending(tx: Tx, conversation: int) -> list[Entry]:
    """A kind that only a newer release knows is left for it."""
    rows = tx.all(
        "SELECT id, agent, kind, body, at, wakes FROM inbox WHERE conversation = ? AND done = 0 ORDER BY id",
        conversation,
    )
    return [
        Entry(id, agent, records.load(KINDS[kind], body), at, bool(wakes))
        for id, agent, kind, body, at, wakes in rows
        if kind in KINDS
    ]


def finish(tx: Tx, entries: Iterable[Entry]) -> None:
    """The row stays for a while without its body, so that a second delivery is still recognised."""
    for entry in entries:
        tx.run("UPDATE inbox SET done = 1, body = '{}' WHERE id = ?", entry.id)


def put_back(tx: Tx, conversation: int, entries: Iterable[Entry]) -> None:
    """Each waits again in its old place, before whatever came later. None frees an idempotency key."""
    for entry in entries:
        tx.run(
            "INSERT INTO inbox (id, conversation, agent, kind, body, at, wakes) VALUES (?, ?, ?, ?, ?, ?, ?) "
            "ON CONFLICT (id) DO UPDATE SET "
            "kind = excluded.kind, body = excluded.body, wakes = excluded.wakes, done = 0",
            *(entry.id, conversation, entry.agent, entry.trigger.kind, records.dump(entry.trigger), entry.at),
            int(entry.wakes),
        )


def finish_all(tx: Tx, conversation: int, agent: str) -> None:
    finish(tx, (entry for entry in pending(tx, conversation) if entry.agent == agent))


def withdraw(tx: Tx, entries: Iterable[Entry]) -> None:
    """They will go with the next request, but cause none. A wish to compact is dropped."""
    for entry in entries:
        dropped = isinstance(entry.trigger, CompactWanted)
        tx.run("UPDATE inbox SET wakes = 0, done = ? WHERE id = ? AND done = 0", int(dropped), entry.id)


def note_schedule(tx: Tx, conversation: int, spoke: ScheduleSpoke) -> None:
    """In place of that schedule's earlier note."""
    for entry in pending(tx, conversation):
        if isinstance(entry.trigger, ScheduleSpoke) and entry.trigger.schedule == spoke.schedule:
            finish(tx, [entry])
    add(tx, conversation, spoke)


def load_on(tx: Tx, conversation: int) -> Load:
    rows = tx.all(
        "SELECT (SELECT COUNT(*) FROM inbox WHERE conversation = ? AND at > ? AND kind IN (?, ?, ?)), "
        "(SELECT COUNT(*) FROM inbox WHERE conversation = ? AND done = 0 AND wakes = 1 AND kind = ?)",
        *(conversation, time.time() - 60, UserMessage.kind, Command.kind, UnknownCommand.kind),
        *(conversation, UserMessage.kind),
    )
    return Load(*rows[0])


def depths(tx: Tx) -> tuple[int, int]:
    """How much waits in the inbox and in the outbox."""
    return tx.all(
        "SELECT (SELECT COUNT(*) FROM inbox WHERE done = 0 AND wakes = 1), "
        "(SELECT COUNT(*) FROM outbox WHERE given_up_at IS NULL)"
    )[0]


def overheard(tx: Tx, conversation: int) -> list[Entry]:
    return [entry for entry in pending(tx, conversation) if isinstance(entry.trigger, Overheard)]


def prune(tx: Tx, before: float) -> int:
    return tx.run("DELETE FROM inbox WHERE id IN (SELECT id FROM inbox WHERE done = 1 AND at < ? LIMIT 1000)", before)
