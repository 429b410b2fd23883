"""What /undo needs: where each of the latest exchanges began, and what was heard, run and changed since.

An exchange is a person's message, or several that were heard together, and all that follows until the next.
"""

import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from agentbot.core import records
from agentbot.core.agents import AgentState
from agentbot.core.triggers import KINDS, Origin, UserMessage
from agentbot.store.database import Tx
from agentbot.store.inbox import Entry
from agentbot.store.summaries import Summary

KEPT = 10  # exchanges
_PRESENT = "conversation = ? AND past = 0"  # any other belongs to the past conversation with that id


@dataclass(frozen=True, slots=True)
class Start:
    state: AgentState
    summary: Summary
    length: int  # of the state's segment
    message: int  # the id of the one that began the exchange
    results: int  # blocks at the start of that message, which answer earlier calls


@dataclass(frozen=True, slots=True)
class Heard:
    id: int
    kind: str
    body: str
    at: float
    wakes: bool

    @classmethod
    def of(cls, entry: Entry) -> Self:
        return cls(entry.id, entry.trigger.kind, records.dump(entry.trigger), entry.at, entry.wakes)

    @property
    def entry(self) -> Entry:
        return Entry(self.id, "", records.load(KINDS[self.kind], self.body), self.at, self.wakes)


@dataclass(frozen=True, slots=True)
class Effect:
    """A call that may have changed something that /undo cannot change back."""

    label: str  # for people
    failed: bool
    call: str
    result: str


@dataclass(frozen=True, slots=True)
class FileChange:
    path: str
    before: str  # a digest; empty if there was no file
    after: str
    by_main_agent: bool
    origin: Origin


@dataclass(frozen=True, slots=True)
class Step:
    start: Start | None = None
    heard: tuple[Heard, ...] = ()
    effects: tuple[Effect, ...] = ()
    change: FileChange | None = None


class Exchange(NamedTuple):
    id: int
    start: Start
    requests: list[Entry]
    others: list[Entry]  # all else that was heard
    effects: list[Effect]
    changes: list[FileChange]
    steps: list[int]


def add(tx: Tx, conversation: int, step: Step) -> None:
    tx.run(
        "INSERT INTO exchange_steps (conversation, begins, path, at, body) VALUES (?, ?, ?, ?, ?)",
        *(conversation, int(bool(step.start)), step.change.path if step.change else "", time.time()),
        records.dump(step),
    )
    if step.start:
        oldest = f"SELECT id FROM exchange_steps WHERE {_PRESENT} AND begins = 1 ORDER BY id DESC LIMIT 1 OFFSET ?"
        tx.run(f"DELETE FROM exchange_steps WHERE {_PRESENT} AND id < ({oldest})", conversation, conversation, KEPT - 1)


def add_change(tx: Tx, conversation: int, change: FileChange) -> bool:
    """True if it is this exchange's first to that file."""
    sql = f"SELECT 1 FROM exchange_steps WHERE {_PRESENT} AND id > ? AND path = ? LIMIT 1"
    is_first = not tx.value(sql, conversation, _latest_id(tx, conversation), change.path)
    add(tx, conversation, Step(change=change))
    return is_first


def latest(tx: Tx, conversation: int) -> Exchange | None:
    """Without the changes of sub-agents that work for an earlier request."""
    if not (first := _latest_id(tx, conversation)):
        return None
    rows = tx.all(f"SELECT id, body FROM exchange_steps WHERE {_PRESENT} AND id >= ? ORDER BY id", conversation, first)
    steps = {id: records.load(Step, body) for id, body in rows}
    heard = [each.entry for step in steps.values() for each in step.heard]
    requests = [entry for entry in heard if is_request(entry)]
    asked = {(payer.account, payer.sent_at) for entry in requests if (payer := entry.trigger.payer)}

    def belongs(change: FileChange) -> bool:
        return change.by_main_agent or (change.origin.account, change.origin.sent_at) in asked

    steps = {id: step for id, step in steps.items() if not step.change or belongs(step.change)}
    start = steps[first].start
    assert start
    return Exchange(
        *(first, start, requests),
        others=[entry for entry in heard if not is_request(entry)],
        effects=[effect for step in steps.values() for effect in step.effects],
        changes=[step.change for step in steps.values() if step.change],
        steps=list(steps),
    )


def is_request(entry: Entry) -> bool:
    return entry.wakes and isinstance(entry.trigger, UserMessage)


def remove(tx: Tx, steps: Iterable[int]) -> None:
    for id in steps:
        tx.run("DELETE FROM exchange_steps WHERE id = ?", id)


def move(tx: Tx, conversation: int, source: int, target: int) -> None:
    """Each is the id of a past conversation, or 0 for the present one."""
    tx.run("UPDATE exchange_steps SET past = ? WHERE conversation = ? AND past = ?", target, conversation, source)


def move_paths(tx: Tx, conversation: int, old: str, new: str) -> None:
    """When a conversation and its files part ways.

    What was changed under the folder `old` is now under `new`. The workspace itself is ".".
    """
    for id, body in tx.all("SELECT id, body FROM exchange_steps WHERE conversation = ? AND path != ''", conversation):
        step = records.load(Step, body)
        if step.change and step.change.path.startswith(f"{old}/"):
            path = new + step.change.path.removeprefix(old)
            moved = replace(step, change=replace(step.change, path=path))
            tx.run("UPDATE exchange_steps SET path = ?, body = ? WHERE id = ?", path, records.dump(moved), id)


def _latest_id(tx: Tx, conversation: int) -> int:
    return int(tx.value(f"SELECT MAX(id) FROM exchange_steps WHERE {_PRESENT} AND begins = 1", conversation) or 0)
