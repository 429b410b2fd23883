"""Work from a restored backup. It is out of the inbox and the jobs until an owner has decided on it."""

from dataclasses import dataclass, replace

from agentbot.core import records
from agentbot.core.ids import MAIN, Account
from agentbot.core.triggers import KINDS, Command, PostsWaiting, Speech, Trigger
from agentbot.store import inbox, jobs
from agentbot.store.database import Tx
from agentbot.store.jobs import HOOK, Job


@dataclass(frozen=True, slots=True)
class HeldEntry:
    agent: str
    kind: str
    body: str

    @classmethod
    def of(cls, agent: str, trigger: Trigger) -> HeldEntry:
        return cls(agent, trigger.kind, records.dump(trigger))

    @property
    def trigger(self) -> Trigger:
        return records.load(KINDS[self.kind], self.body)


@dataclass(frozen=True, slots=True)
class Held:
    """What is decided on together. Jobs may depend on each other, so a conversation's are one piece."""

    conversation: int
    entries: list[HeldEntry]
    jobs: list[Job]
    id: int = 0
    last_post: int = 2**62  # the id of the newest that the backup had

    @property
    def accounts(self) -> set[Account | None]:
        triggers = [entry.trigger for entry in self.entries]
        origins = [job.origin for job in self.jobs] + [trigger.payer for trigger in triggers]
        writers = {trigger.account for trigger in triggers if isinstance(trigger, Speech | Command)}
        return {origin.account for origin in origins if origin} | writers


def add(tx: Tx, held: Held) -> None:
    for job in held.jobs:
        tx.run("DELETE FROM jobs WHERE uid = ?", job.uid)
    if held.entries or held.jobs:
        tx.run("INSERT INTO held_work (conversation, body) VALUES (?, ?)", held.conversation, records.dump(held))


def waiting(tx: Tx) -> list[Held]:
    rows = tx.all("SELECT id, body FROM held_work ORDER BY id")
    return [replace(records.load(Held, body), id=id) for id, body in rows]


def put_back(tx: Tx, held: Held) -> None:
    for job in held.jobs:
        jobs.save(tx, job)
    for entry in held.entries:
        inbox.add(tx, held.conversation, entry.trigger, agent=entry.agent)
    remove(tx, held.id)


def erase(tx: Tx, held: Held) -> None:
    """Posts from outside stay held, since later ones wait behind them. A hook that had begun starts again."""
    waiting = [entry.trigger for entry in held.entries if isinstance(entry.trigger, PostsWaiting)]
    waiting += [PostsWaiting(source=job.arguments["source"]) for job in held.jobs if job.tool == HOOK]
    remove(tx, held.id)
    add(tx, replace(held, entries=[HeldEntry.of(MAIN, each) for each in waiting], jobs=[]))


def remove(tx: Tx, id: int) -> None:
    tx.run("DELETE FROM held_work WHERE id = ?", id)
