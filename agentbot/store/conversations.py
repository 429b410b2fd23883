"""Conversations, and the workspace that each belongs to."""

import json
from dataclasses import dataclass
from typing import Literal

from agentbot.store import marks
from agentbot.store.database import Tx
from agentbot.text import to_json
from channels.messages import Place

Verbosity = Literal["quiet", "normal", "full"]


@dataclass(frozen=True, slots=True)
class ConversationRecord:
    id: int
    channel: str
    place: Place
    person: str  # whose private chat it is; empty in a group
    model: str | None
    verbosity: Verbosity
    workspace: str  # "<channel>:<person or group id>" of the account or group that had it first


def find(tx: Tx, channel: str, chat: str) -> int | None:
    found: int | None = tx.value("SELECT id FROM conversations WHERE channel = ? AND chat = ?", channel, chat)
    return found


def create(tx: Tx, channel: str, place: Place, sender: str) -> int:
    return int(
        tx.value(
            "INSERT INTO conversations (channel, chat, space, within, person) VALUES (?, ?, ?, ?, ?) RETURNING id",
            *(channel, place.chat, place.space, to_json(place.within), sender if place.private else ""),
        )
    )


def load(tx: Tx, id: int) -> ConversationRecord | None:
    rows = tx.all("SELECT channel, chat, space, within, person, model, verbosity FROM conversations WHERE id = ?", id)
    if not rows:
        return None
    channel, chat, space, within, person, model, verbosity = rows[0]
    place = Place(chat, space, tuple(json.loads(within)))
    return ConversationRecord(
        id, channel, place, person, model, verbosity, workspace(tx, f"{channel}:{space or person}")
    )


def workspace(tx: Tx, name: str) -> str:
    """Linked accounts, and a group before and after it moved, share one workspace."""
    return marks.get(tx, "workspace", name) or name


def choose(tx: Tx, id: int, setting: Literal["model", "verbosity"], value: str | None) -> None:
    tx.run(f"UPDATE conversations SET {setting} = ? WHERE id = ?", value, id)


def move(tx: Tx, channel: str, old: str, new: str) -> None:
    marks.put(tx, "workspace", f"{channel}:{new}", workspace(tx, f"{channel}:{old}"))
    if find(tx, channel, new) is None:
        tx.run(
            "UPDATE conversations SET chat = ?, space = ?, within = ? WHERE channel = ? AND chat = ?",
            *(new, new, to_json([new]), channel, old),
        )


def with_work(tx: Tx) -> list[int]:
    """Those that have something waiting, a turn under way or an unfinished job."""
    rows = tx.all(
        "SELECT conversation FROM inbox WHERE done = 0 AND wakes = 1 "
        "UNION SELECT conversation FROM agents WHERE mid_turn = 1 AND agent = '' "
        "UNION SELECT conversation FROM jobs WHERE ended_at IS NULL"
    )
    return [id for (id,) in rows]
