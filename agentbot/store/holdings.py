"""What is stored of a person or a group, and its deletion."""

import json
from dataclasses import dataclass

from agentbot.store import marks, outbox, transcript
from agentbot.store.conversations import workspace
from agentbot.store.database import Tx

_NAME = "channel || ':' || CASE WHEN space = '' THEN person ELSE space END"


@dataclass(frozen=True, slots=True)
class Holdings:
    names: list[str]  # all that share the workspace: linked accounts, or a group before and after it moved
    conversations: list[int]
    traces: bool  # known as a person, or heard in a group


def conversations(tx: Tx) -> dict[int, tuple[str, int, float | None]]:
    """By id: whose it is, how many messages it has, and when the last came."""
    rows = tx.all(
        f"SELECT c.id, {_NAME}, chat, space, COUNT(t.id), MAX(t.at) FROM conversations c "
        "LEFT JOIN transcript t ON t.conversation = c.id GROUP BY c.id ORDER BY c.id"
    )
    return {
        id: (name if space in ("", chat) else f"{name} ({chat})", count, at)
        for id, name, chat, space, count, at in rows
    }


def of(tx: Tx, name: str) -> Holdings:
    shared = workspace(tx, name)
    names = sorted({name, shared, *(alias for alias, to in marks.in_scope(tx, "workspace").items() if to == shared)})
    ids = [id for id, whose in tx.all(f"SELECT id, {_NAME} FROM conversations") if whose in names]
    traces = "SELECT account FROM people WHERE account = ? UNION SELECT account FROM transcript WHERE account = ?"
    return Holdings(names, ids, bool(tx.all(traces, name, name)))


def erase(tx: Tx, held: Holdings) -> set[str]:
    """Returns the spooled files that others still need."""
    for id in held.conversations:
        channel, chat = tx.all("SELECT channel, chat FROM conversations WHERE id = ?", id)[0]
        tx.run("DELETE FROM outbox WHERE channel = ? AND chat = ?", channel, chat)
        tx.run("DELETE FROM marks WHERE name IN (SELECT uid FROM jobs WHERE conversation = ?)", id)
        tx.run("DELETE FROM history WHERE segment IN (SELECT id FROM segments WHERE conversation = ?)", id)
        transcript.remove(tx, conversation=id)
        for table in ("inbox", "agents", "segments", "jobs", "usage", "schedules"):
            tx.run(f"DELETE FROM {table} WHERE conversation = ?", id)
        tx.run("DELETE FROM conversations WHERE id = ?", id)
    for name in held.names:
        channel, _, person = name.partition(":")
        transcript.remove(tx, account=name)
        tx.run("DELETE FROM outbox WHERE channel = ? AND chat = ?", channel, outbox.private_chat(person))
        tx.run("DELETE FROM marks WHERE name = ?", name)
        tx.run("DELETE FROM spend WHERE person = ?", name)
        tx.run("UPDATE usage SET person = '' WHERE person = ?", name)
        # Someone who was turned away must stay out, and the bot must keep its owner.
        tx.run("DELETE FROM people WHERE account = ? AND standing NOT IN ('denied', 'owner')", name)
        tx.run("UPDATE people SET name = '' WHERE account = ?", name)
    for id, body in tx.all("SELECT id, body FROM inbox WHERE done = 0"):
        if json.loads(body).get("account") in held.names:
            tx.run("DELETE FROM inbox WHERE id = ?", id)
    for id, body in tx.all("SELECT id, body FROM schedules"):  # those that they made in groups
        if json.loads(body)["account"] in held.names:
            tx.run("DELETE FROM schedules WHERE id = ?", id)
    return outbox.files(tx)
