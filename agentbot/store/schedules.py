"""Reminders and checks that are still to fire."""

import json
from collections.abc import Collection
from dataclasses import asdict, dataclass
from typing import Any

from agentbot.store.database import Tx
from agentbot.text import to_json

TOPIC = "schedules"


@dataclass(frozen=True, slots=True)
class Schedule:
    id: int
    conversation: int
    next_at: float
    when: str  # as `timing` reads it
    zone: str
    start: float  # its first firing
    text: str
    check: bool  # the text is a task for the model, not a message for the chat
    account: str  # who made it
    by_role: bool = False  # only a Discord role admitted them


def add(tx: Tx, schedule: Schedule) -> int:
    """Returns its id; the one that it has is ignored."""
    body = {name: value for name, value in asdict(schedule).items() if name not in ("id", "conversation", "next_at")}
    sql = "INSERT INTO schedules (conversation, body, next_at) VALUES (?, ?, ?) RETURNING id"
    tx.signal(TOPIC, "")
    return int(tx.value(sql, schedule.conversation, to_json(body), schedule.next_at))


def of_conversation(tx: Tx, conversation: int) -> list[Schedule]:
    return _select(tx, "conversation = ? ORDER BY next_at, id", conversation)


def by_id(tx: Tx, id: int) -> Schedule | None:
    return next(iter(_select(tx, "id = ?", id)), None)


def soonest(tx: Tx, channels: Collection[str], limit: int) -> list[Schedule]:
    """Those of other channels wait for a daemon that has them."""
    channel = "(SELECT channel FROM conversations WHERE conversations.id = conversation)"
    among = ", ".join("?" * len(channels)) or "NULL"
    return _select(tx, f"{channel} IN ({among}) ORDER BY next_at, id LIMIT ?", *channels, limit)


def advance(tx: Tx, id: int, next_at: float) -> None:
    tx.run("UPDATE schedules SET next_at = ? WHERE id = ?", next_at, id)


def remove(tx: Tx, id: int) -> None:
    tx.run("DELETE FROM schedules WHERE id = ?", id)


def _select(tx: Tx, condition: str, *arguments: Any) -> list[Schedule]:
    rows = tx.all(f"SELECT id, conversation, next_at, body FROM schedules WHERE {condition}", *arguments)
    return [Schedule(id, conversation, next_at, **json.loads(body)) for id, conversation, next_at, body in rows]
