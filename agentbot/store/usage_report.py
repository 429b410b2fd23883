"""Usage added up: by day from the running totals, and by turn from the requests."""

from collections.abc import Collection
from typing import Literal, NamedTuple

from agentbot.store.database import Tx
from agentbot.store.sql import listed

Split = Literal["chat", "person", "model", "schedule"]
_COLUMNS: dict[Split, str] = {"chat": "conversation", "person": "person", "model": "model", "schedule": "source"}
_TOKENS = "input + output + cache_read + cache_write"
_OF_DAYS = "SUM(usd), SUM(requests), SUM(tokens), SUM(unpriced_tokens)"
_OF_REQUESTS = f"COALESCE(SUM(usd), 0), COUNT(*), SUM({_TOKENS}), SUM(CASE WHEN usd IS NULL THEN {_TOKENS} ELSE 0 END)"


class Sum(NamedTuple):
    usd: float = 0
    requests: int = 0
    tokens: int = 0
    unpriced_tokens: int = 0


class Part(NamedTuple):
    """One chat, person, model or schedule."""

    split: Split
    key: str


class TurnUsage(NamedTuple):
    conversation: int
    turn: str  # empty for all that an older release recorded
    at: float
    person: str
    model: str
    source: str
    sum: Sum


def by_key(tx: Tx, split: Split, first: str, last: str) -> dict[str, Sum]:
    """Dearest first."""
    column = _COLUMNS[split]
    sql = f"SELECT {column}, {_OF_DAYS} FROM daily_usage WHERE day >= ? AND day <= ? GROUP BY 1 ORDER BY 2 DESC, 4 DESC"
    return {str(key): _sum(*sums) for key, *sums in tx.all(sql, first, last)}


def by_day(tx: Tx, split: Split, keys: Collection[str], first: str, last: str) -> dict[str, dict[str | None, float]]:
    """Dollars for each of these keys, and under None for all others."""
    key = f"CAST({_COLUMNS[split]} AS TEXT)"
    rows = tx.all(
        f"SELECT day, CASE WHEN {key} IN {listed(keys)} THEN {key} END, SUM(usd) "
        "FROM daily_usage WHERE day >= ? AND day <= ? GROUP BY 1, 2",
        *(*keys, first, last),
    )
    days: dict[str, dict[str | None, float]] = {}
    for day, found, usd in rows:
        days.setdefault(day, {})[found] = usd
    return days


def dearest_turns(tx: Tx, start: float, end: float, part: Part | None, limit: int, offset: int) -> list[TurnUsage]:
    only, key = (f"AND CAST({_COLUMNS[part.split]} AS TEXT) = ?", [part.key]) if part else ("", [])
    rest = f"at >= ? AND at < ? {only} GROUP BY 1, 2 ORDER BY 7 DESC, 9 DESC, 3 LIMIT ? OFFSET ?"
    return _turns(tx, rest, start, end, *key, limit, offset)


def of_turn(tx: Tx, turn: str) -> TurnUsage | None:
    return of_turns(tx, [turn]).get(turn)


def of_turns(tx: Tx, turns: Collection[str]) -> dict[str, TurnUsage]:
    return {each.turn: each for each in _turns(tx, f"turn != '' AND turn IN {listed(turns)} GROUP BY 1, 2", *turns)}


def _turns(tx: Tx, rest: str, *arguments: object) -> list[TurnUsage]:
    sql = f"SELECT conversation, turn, MIN(at), MAX(person), MAX(model), MAX(source), {_OF_REQUESTS} FROM usage"
    return [TurnUsage._make((*row[:6], _sum(*row[6:]))) for row in tx.all(f"{sql} WHERE {rest}", *arguments)]


def _sum(usd: float, *counts: int) -> Sum:
    return Sum(usd, *map(int, counts))  # PostgreSQL adds whole numbers up to a Decimal
