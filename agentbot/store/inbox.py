"""Everything that a conversation has yet to act on, in the order of arrival."""

import json
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from agentbot.store.database import Tx
from agentbot.text import to_json

TOPIC = "inbox"
MAIN = ""  # the agent that talks to people; a sub-agent is named by its job's uid

# The conversation acts on a command or a press at once. The other kinds wait for an agent's next request.
Kind = Literal["command", "press", "message", "context", "event", "schedule", "compact"]


@dataclass(frozen=True, slots=True)
class Entry:
    id: int
    agent: str
    kind: Kind
    body: dict[str, Any]
    at: float
    wakes: bool


def add(
    tx: Tx,
    conversation: int,
    kind: Kind,
    body: dict[str, Any],
    *,
    agent: str = MAIN,
    source: str | None = None,
    wakes: bool = True,
) -> bool:
    """False if an entry from this source has been added before."""
    now = time.time()
    added = tx.run(
        "INSERT INTO inbox (conversation, agent, source, kind, body, at, wakes) VALUES (?, ?, ?, ?, ?, ?, ?) "
        "ON CONFLICT (source) DO NOTHING",
        *(conversation, agent, source, kind, to_json(body), now, int(wakes)),
    )
    if added and kind in ("message", "schedule"):
        tx.run("UPDATE conversations SET spoken_at = ? WHERE id = ?", now, conversation)
    if added:
        tx.signal(TOPIC if wakes else f"{TOPIC}.quiet", str(conversation))
    return bool(added)


def pending(tx: Tx, conversation: int) -> list[Entry]:
    rows = tx.all(
        "SELECT id, agent, kind, body, at, wakes FROM inbox WHERE conversation = ? AND done = 0 ORDER BY id",
        conversation,
    )
    return [Entry(id, agent, kind, json.loads(body), at, bool(wakes)) for id, agent, kind, body, at, wakes in rows]


def finish(tx: Tx, entries: Iterable[Entry]) -> None:
    """The row stays for a while without its body, so that a second delivery is still recognised."""
    for entry in entries:
        tx.run("UPDATE inbox SET done = 1, body = '{}' WHERE id = ?", entry.id)


def finish_all(tx: Tx, conversation: int, agent: str) -> None:
    finish(tx, (entry for entry in pending(tx, conversation) if entry.agent == agent))


def silence(tx: Tx, entries: Iterable[Entry]) -> None:
    """They will go with the next request, but cause none. A firing or a wish to compact is dropped."""
    for entry in entries:
        tx.run(
            "UPDATE inbox SET wakes = 0, done = ? WHERE id = ? AND done = 0",
            int(entry.kind in ("compact", "schedule")),
            entry.id,
        )


def load_on(tx: Tx, conversation: int) -> tuple[int, int]:
    """What people sent in the last minute, and how many of their messages wait."""
    return tx.all(
        "SELECT (SELECT COUNT(*) FROM inbox WHERE conversation = ? AND at > ? AND kind IN ('message', 'command')), "
        "(SELECT COUNT(*) FROM inbox WHERE conversation = ? AND done = 0 AND wakes = 1 AND kind = 'message')",
        *(conversation, time.time() - 60, conversation),
    )[0]


def depths(tx: Tx) -> tuple[int, int]:
    """How much waits in the inbox and in the outbox."""
    return tx.all("SELECT (SELECT COUNT(*) FROM inbox WHERE done = 0 AND wakes = 1), (SELECT COUNT(*) FROM outbox)")[0]


def trim_context(tx: Tx, conversation: int, keep: int) -> None:
    finish(tx, [entry for entry in pending(tx, conversation) if entry.kind == "context"][:-keep])


def prune(tx: Tx, before: float) -> int:
    return tx.run("DELETE FROM inbox WHERE id IN (SELECT id FROM inbox WHERE done = 1 AND at < ? LIMIT 1000)", before)
