"""Each agent's state and its append-only history. Messages are kept as the JSON that goes to the API.

Nothing is stored twice: a segment refers to the earlier messages that it keeps, and to its prompt by a digest.
"""

import hashlib
import time
from collections.abc import Iterable
from itertools import batched
from typing import NamedTuple

from agentbot.core import records
from agentbot.core.agents import AgentState
from agentbot.store.database import Tx
from agentbot.store.jobs import AGENT_IS_FORGOTTEN

_BATCH = 20  # segments in one transaction


class Segment(NamedTuple):
    head: str  # its frozen system prompt and tools
    ids: list[int]
    messages: list[str]


def load(tx: Tx, conversation: int, agent: str) -> AgentState:
    stored = tx.value("SELECT state FROM agents WHERE conversation = ? AND agent = ?", conversation, agent)
    return records.load(AgentState, stored or "{}")


def save(tx: Tx, conversation: int, agent: str, state: AgentState) -> None:
    tx.run(
        "INSERT INTO agents (conversation, agent, mid_turn, state, segment) VALUES (?, ?, ?, ?, ?) "
        "ON CONFLICT (conversation, agent) DO UPDATE SET "
        "mid_turn = excluded.mid_turn, state = excluded.state, segment = excluded.segment",
        *(conversation, agent, int(state.mid_turn), records.dump(state), state.segment),
    )


def open_segment(tx: Tx, conversation: int, agent: str, head: str) -> int:
    digest = hashlib.sha256(head.encode()).hexdigest()
    tx.run("INSERT INTO heads VALUES (?, ?) ON CONFLICT DO NOTHING", digest, head)
    sql = "INSERT INTO segments (conversation, agent, head) VALUES (?, ?, ?) RETURNING id"
    return int(tx.value(sql, conversation, agent, digest))


def append(tx: Tx, segment: int, messages: Iterable[str | int]) -> list[int]:
    """Each is a new message, or the id of a stored one. Returns their ids."""
    ids = []
    for message in messages:
        if isinstance(message, int):
            tx.run("INSERT INTO history (segment, message, same_as) VALUES (?, '', ?)", segment, message)
            ids.append(message)
        else:
            ids.append(tx.value("INSERT INTO history (segment, message) VALUES (?, ?) RETURNING id", segment, message))
    return ids


def branch(tx: Tx, segment: int, length: int = 2**62) -> int:
    """A new segment with this one's head and its first messages. 0 if there are none."""
    rows = tx.all("SELECT COALESCE(same_as, id) FROM history WHERE segment = ? ORDER BY id LIMIT ?", segment, length)
    if not rows:
        return 0
    columns = "conversation, agent, head"
    new = int(
        tx.value(f"INSERT INTO segments ({columns}) SELECT {columns} FROM segments WHERE id = ? RETURNING id", segment)
    )
    append(tx, new, [id for (id,) in rows])
    return new


def read_segment(tx: Tx, segment: int) -> Segment:
    head = tx.value("SELECT text FROM segments JOIN heads ON digest = head WHERE id = ?", segment) or ""
    rows = tx.all(
        "SELECT COALESCE(own.same_as, own.id), COALESCE(first.message, own.message) FROM history own "
        "LEFT JOIN history first ON first.id = own.same_as WHERE own.segment = ? ORDER BY own.id",
        segment,
    )
    return Segment(head, [row[0] for row in rows], [row[1] for row in rows])


def read_message(tx: Tx, conversation: int, id: int) -> str | None:
    sql = "SELECT message FROM history h JOIN segments s ON s.id = segment WHERE h.id = ? AND conversation = ?"
    return tx.value(sql, id, conversation) or None


def containing(tx: Tx, conversation: int, text: str) -> list[str]:
    sql = "SELECT message FROM history h JOIN segments s ON s.id = segment WHERE conversation = ? AND message LIKE ?"
    return [message for (message,) in tx.all(sql, conversation, f"%{text}%")]


def expired(tx: Tx, before: float) -> list[tuple[int, ...]]:
    """In batches, the segments that went out of use before then, and those of agents whose jobs are forgotten.

    The newest come first, since they may refer to the others.
    """
    tx.run(f"DELETE FROM agents WHERE {AGENT_IS_FORGOTTEN}")
    tx.run(f"DELETE FROM summaries WHERE {AGENT_IS_FORGOTTEN}")
    tx.run("DELETE FROM exchange_steps WHERE at < ?", before)  # so none outlasts the segment that it began in
    unused = "id NOT IN (SELECT segment FROM agents)"
    tx.run(f"UPDATE segments SET closed_at = ? WHERE closed_at IS NULL AND {unused}", time.time())
    tx.run("DELETE FROM past_conversations WHERE segment IN (SELECT id FROM segments WHERE closed_at < ?)", before)
    sql = f"SELECT id FROM segments WHERE closed_at < ? OR ({AGENT_IS_FORGOTTEN})"
    ids = [id for (id,) in tx.all(f"{sql} ORDER BY id DESC", before)]
    return list(batched(ids, _BATCH, strict=False))


def remove_segments(tx: Tx, ids: Iterable[int]) -> None:
    """A message that a later segment refers to stays, and its segment with it."""
    for id in ids:
        referred_to = "EXISTS (SELECT 1 FROM history later WHERE later.same_as = history.id)"
        tx.run(f"DELETE FROM history WHERE segment = ? AND NOT {referred_to}", id)
        tx.run("DELETE FROM segments WHERE id = ? AND NOT EXISTS (SELECT 1 FROM history WHERE segment = ?)", id, id)


def remove_unused_heads(tx: Tx) -> None:
    tx.run("DELETE FROM heads WHERE digest NOT IN (SELECT head FROM segments)")


def erase(tx: Tx, conversation: int) -> None:
    tx.run("DELETE FROM history WHERE segment IN (SELECT id FROM segments WHERE conversation = ?)", conversation)
    for table in ("segments", "agents", "summaries", "exchange_steps", "past_conversations"):
        tx.run(f"DELETE FROM {table} WHERE conversation = ?", conversation)
    remove_unused_heads(tx)
