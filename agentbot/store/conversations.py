"""Conversations, and the workspace that each belongs to."""

import json
from dataclasses import dataclass
from typing import Literal

from agentbot.core.ids import Account, Address
from agentbot.core.text import to_json
from agentbot.store import workspaces
from agentbot.store.database import Tx
from channels.messages import Place

Verbosity = Literal["quiet", "normal", "full"]


@dataclass(frozen=True, slots=True)
class ConversationRecord:
    id: int
    platform: str
    place: Place
    person: Account | None  # whose private chat it is
    model: str | None
    verbosity: Verbosity
    workspace: str
    parent_workspace: str = ""  # the one that a topic with its own has left


def find(tx: Tx, address: Address) -> int | None:
    sql = "SELECT id FROM conversations WHERE channel = ? AND chat = ?"
    found: int | None = tx.value(sql, address.platform, address.chat)
    return found


def named(tx: Tx, name: str) -> int | None:
    """By what the config calls it: a person, a group, a channel or a thread. A group that moved keeps its old name."""
    for each in (name, *(workspaces.names(tx, workspaces.of(tx, name)))):
        platform, _, id = each.partition(":")
        first = to_json([id])[:-1]  # of the ids that it lies within
        found: int | None = tx.value(
            "SELECT MIN(id) FROM conversations WHERE channel = ? AND "
            "((person != '' AND person = ?) OR (person = '' AND (chat = ? OR SUBSTR(within, 1, ?) = ?)))",
            *(platform, id if each == name else "", id, len(first), first),
        )
        if found:
            return found
    return None


def create(tx: Tx, platform: str, place: Place, sender: str) -> int:
    return int(
        tx.value(
            "INSERT INTO conversations (channel, chat, space, within, person) VALUES (?, ?, ?, ?, ?) RETURNING id",
            *(platform, place.chat, place.space, to_json(place.within), sender if place.private else ""),
        )
    )


def load(tx: Tx, id: int) -> ConversationRecord | None:
    columns = "channel, chat, space, within, person, model, verbosity, own_workspace"
    rows = tx.all(f"SELECT {columns} FROM conversations WHERE id = ?", id)
    if not rows:
        return None
    platform, chat, space, within, person, model, verbosity, has_own = rows[0]
    place, account = Place(chat, space, tuple(json.loads(within))), Account.of(platform, person) if person else None
    workspace = workspaces.of(tx, f"{platform}:{space or person}")
    workspace, parent = (f"{platform}:{chat}", workspace) if has_own else (workspace, "")
    return ConversationRecord(id, platform, place, account, model, verbosity, workspace, parent)


def choose(tx: Tx, id: int, setting: Literal["model", "verbosity"], value: str | None) -> None:
    tx.run(f"UPDATE conversations SET {setting} = ? WHERE id = ?", value, id)


def move(tx: Tx, platform: str, old: str, new: str) -> None:
    workspaces.link(tx, f"{platform}:{new}", workspaces.of(tx, f"{platform}:{old}"))
    if find(tx, Address(platform, new)) is None:
        tx.run(
            "UPDATE conversations SET chat = ?, space = ?, within = ? WHERE channel = ? AND chat = ?",
            *(new, new, to_json([new]), platform, old),
        )


def with_work(tx: Tx) -> list[int]:
    """Those that have something waiting, a turn under way or an unfinished job."""
    rows = tx.all(
        "SELECT conversation FROM inbox WHERE done = 0 AND wakes = 1 "
        "UNION SELECT conversation FROM agents WHERE mid_turn = 1 AND agent = '' "
        "UNION SELECT conversation FROM jobs WHERE ended_at IS NULL"
    )
    return [id for (id,) in rows]


def mid_turn(tx: Tx) -> list[int]:
    return [id for (id,) in tx.all("SELECT conversation FROM agents WHERE mid_turn = 1 AND agent = '' ORDER BY 1")]
