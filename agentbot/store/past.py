"""The conversations that /new and /resume have ended in a chat. Each lasts as long as its last segment."""

from dataclasses import dataclass

from agentbot.core import records
from agentbot.core.agents import AgentState
from agentbot.store import exchanges
from agentbot.store.database import Tx
from agentbot.store.summaries import Summary


@dataclass(frozen=True, slots=True)
class Past:
    state: AgentState
    date: str  # of its last turn, in the chat's time zone
    summary: Summary = Summary()  # noqa: RUF009 - it is frozen
    unheard: tuple[exchanges.Heard, ...] = ()  # notes and news of jobs that waited for its next request
    jobs: tuple[str, ...] = ()  # the uids of those whose end it has not heard of


def add(tx: Tx, conversation: int, past: Past) -> None:
    sql = "INSERT INTO past_conversations (conversation, segment, body) VALUES (?, ?, ?) RETURNING id"
    exchanges.move(tx, conversation, 0, tx.value(sql, conversation, past.state.segment, records.dump(past)))


def listing(tx: Tx, conversation: int) -> dict[int, Past]:
    """By their ids, the latest first."""
    rows = tx.all("SELECT id, body FROM past_conversations WHERE conversation = ? ORDER BY id DESC", conversation)
    return {id: records.load(Past, body) for id, body in rows}


def take(tx: Tx, conversation: int, id: int) -> None:
    """It is the present one again."""
    tx.run("DELETE FROM past_conversations WHERE id = ?", id)
    exchanges.move(tx, conversation, id, 0)
