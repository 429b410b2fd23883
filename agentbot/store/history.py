"""Each agent's state and its append-only history. Messages are kept as the JSON that goes to the API."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

from agentbot.store.database import Tx
from agentbot.text import to_json


@dataclass(slots=True)
class AgentState:
    segment: int = 0  # 0 before the first message and after /new
    mid_turn: bool = False
    refusals: int = 0  # in a row
    tokens: int = 0  # the size of the context at the last response
    request: list[str] = field(default_factory=list)  # what is being worked on, word for word
    asked_by: str = ""  # the account that spoke last, and pays
    asked_at: float = 0.0
    scheduled: bool = False  # a schedule spoke last, not a person
    results: list[dict[str, Any]] = field(default_factory=list)  # of the last response's calls, as far as they got
    memory: str = ""  # digest of the memory that this segment has been shown


def load(tx: Tx, conversation: int, agent: str) -> AgentState:
    stored = tx.value("SELECT state FROM agents WHERE conversation = ? AND agent = ?", conversation, agent)
    return AgentState(**json.loads(stored or "{}"))


def save(tx: Tx, conversation: int, agent: str, state: AgentState) -> None:
    tx.run(
        "INSERT INTO agents VALUES (?, ?, ?, ?) "
        "ON CONFLICT (conversation, agent) DO UPDATE SET mid_turn = excluded.mid_turn, state = excluded.state",
        *(conversation, agent, int(state.mid_turn), to_json(asdict(state))),
    )


def open_segment(tx: Tx, conversation: int, agent: str, head: str) -> int:
    sql = "INSERT INTO segments (conversation, agent, head) VALUES (?, ?, ?) RETURNING id"
    return int(tx.value(sql, conversation, agent, head))


def append(tx: Tx, segment: int, messages: Iterable[str]) -> None:
    for message in messages:
        tx.run("INSERT INTO history (segment, message) VALUES (?, ?)", segment, message)


def read_segment(tx: Tx, segment: int) -> tuple[str, list[str]]:
    """Its frozen system prompt and tools, and its messages."""
    head = tx.value("SELECT head FROM segments WHERE id = ?", segment) or ""
    return head, [
        message for (message,) in tx.all("SELECT message FROM history WHERE segment = ? ORDER BY id", segment)
    ]
