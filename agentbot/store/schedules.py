"""Reminders and checks that are still to fire."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from agentbot.core import records
from agentbot.core.ids import Account
from agentbot.core.triggers import SCHEDULE_SOURCE
from agentbot.store.database import Tx
from agentbot.store.sql import listed

TOPIC = "schedules"


@dataclass(frozen=True, slots=True)
class Schedule:
    when: str  # as `timing` reads it
    zone: str
    start: float  # its first firing
    text: str
    check: bool  # the text is a task for the model, not a message for the chat
    account: Account  # who made it
    model: str = ""  # a check's own
    gate: str = ""  # a command; the check wakes the model only when its output changes
    last_reading: str = ""  # the digest of the gate's output that the model last dealt with
    last_result: str = ""  # what the check last said, silence included
    id: int = 0
    conversation: int = 0
    next_at: float = 0
    paused: bool = False  # by an owner

    @property
    def source(self) -> str:
        return f"{SCHEDULE_SOURCE}{self.id}"


def add(tx: Tx, schedule: Schedule) -> Schedule:
    """Returns it with its id."""
    sql = "INSERT INTO schedules (conversation, body, next_at) VALUES (?, ?, ?) RETURNING id"
    tx.signal(TOPIC, "")
    return replace(schedule, id=tx.value(sql, schedule.conversation, records.dump(schedule), schedule.next_at))


def everywhere(tx: Tx) -> list[Schedule]:
    return _select(tx, "TRUE ORDER BY next_at, id")


def page(tx: Tx, limit: int, offset: int) -> list[Schedule]:
    return _select(tx, "TRUE ORDER BY id LIMIT ? OFFSET ?", limit, offset)


def of_conversation(tx: Tx, conversation: int) -> list[Schedule]:
    return _select(tx, "conversation = ? ORDER BY next_at, id", conversation)


def by_id(tx: Tx, id: int) -> Schedule | None:
    return next(iter(_select(tx, "id = ?", id)), None)


def by_ids(tx: Tx, ids: Collection[int]) -> list[Schedule]:
    return _select(tx, f"id IN {listed(ids)}")


def soonest(tx: Tx, channels: Collection[str], limit: int) -> list[Schedule]:
    """Those of other channels wait for a daemon that has them."""
    channel = "(SELECT channel FROM conversations WHERE conversations.id = conversation)"
    return _select(tx, f"{channel} IN {listed(channels)} AND paused = 0 ORDER BY next_at, id LIMIT ?", *channels, limit)


def advance(tx: Tx, id: int, next_at: float) -> None:
    tx.run("UPDATE schedules SET next_at = ? WHERE id = ?", next_at, id)


def set_paused(tx: Tx, id: int, paused: bool) -> None:
    tx.run("UPDATE schedules SET paused = ? WHERE id = ?", int(paused), id)
    tx.signal(TOPIC, "")


def note_result(tx: Tx, id: int, result: str, reading: str) -> None:
    if schedule := by_id(tx, id):
        body = records.dump(replace(schedule, last_result=result, last_reading=reading))
        tx.run("UPDATE schedules SET body = ? WHERE id = ?", body, id)


def remove(tx: Tx, id: int) -> None:
    tx.run("DELETE FROM schedules WHERE id = ?", id)


def _select(tx: Tx, condition: str, *arguments: Any) -> list[Schedule]:
    rows = tx.all(f"SELECT id, conversation, next_at, paused, body FROM schedules WHERE {condition}", *arguments)
    return [
        replace(records.load(Schedule, body), id=id, conversation=conversation, next_at=next_at, paused=bool(paused))
        for id, conversation, next_at, paused, body in rows
    ]
