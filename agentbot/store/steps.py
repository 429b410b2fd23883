"""An index into history for people: each response that called tools, and each end of a turn.

A step's place among the transcript's lines is the newest line at its time, so no clocks are compared.
"""

import time
from typing import Any, NamedTuple

from agentbot.store.database import Tx
from agentbot.store.jobs import AGENT_IS_FORGOTTEN


class Step(NamedTuple):
    line: int
    id: int
    agent: str
    turn: str
    at: float
    message: int  # in history, if it has one
    position: str  # tells its response from all others
    ending: str  # empty while the turn goes on


_COLUMNS = ", ".join(Step._fields)


def add(tx: Tx, conversation: int, agent: str, turn: str, message: int, position: str, ending: str) -> None:
    tx.run(
        "INSERT INTO steps (conversation, agent, turn, at, message, position, ending, line) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, (SELECT COALESCE(MAX(id), 0) FROM transcript))",
        *(conversation, agent, turn, time.time(), message, position, ending),
    )


def latest(tx: Tx, conversation: int, agent: str, line: int, id: int, limit: int) -> list[Step]:
    """Newest first, up to that line and id. With the main agent's come the ends of the others' turns."""
    whose = "agent != '' AND agent = ?" if agent else "(agent = ? OR ending != '')"
    condition = f"conversation = ? AND {whose} AND (line, id) <= (?, ?) ORDER BY line DESC, id DESC LIMIT ?"
    return _select(tx, condition, conversation, agent, line, id, limit)


def of_all_agents(tx: Tx, conversation: int, line: int, id: int, limit: int) -> list[Step]:
    """Oldest first, after that line and id."""
    condition = "conversation = ? AND (line, id) > (?, ?) ORDER BY line, id LIMIT ?"
    return _select(tx, condition, conversation, line, id, limit)


def by_id(tx: Tx, conversation: int, id: int) -> Step | None:
    return next(iter(_select(tx, "id = ? AND conversation = ?", id, conversation)), None)


def edge_of_turn(tx: Tx, turn: str, last: bool) -> Step | None:
    found = _select(tx, f"turn = ? ORDER BY id {'DESC' if last else 'ASC'} LIMIT 1", turn) if turn else []
    return next(iter(found), None)


def messages(tx: Tx, step: Step) -> list[str]:
    """Its response, and then the message with the results, as far as the record has them."""
    sql = "SELECT message FROM history WHERE segment = (SELECT segment FROM history WHERE id = ?) AND id >= ?"
    return [message for (message,) in tx.all(f"{sql} ORDER BY id LIMIT 2", step.message, step.message) if message]


def prune(tx: Tx) -> None:
    """An agent's history goes with its job."""
    tx.run(f"DELETE FROM steps WHERE {AGENT_IS_FORGOTTEN}")


def _select(tx: Tx, condition: str, *arguments: Any) -> list[Step]:
    return [Step(*row) for row in tx.all(f"SELECT {_COLUMNS} FROM steps WHERE {condition}", *arguments)]
