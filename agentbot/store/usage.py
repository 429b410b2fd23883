"""What each request cost, and the day's running totals."""

import time
from dataclasses import dataclass
from typing import Self

from agentbot.core.ids import Account
from agentbot.core.triggers import Origin
from agentbot.store.database import Tx

EVERYONE = ""
_SPEND = "usd, unpriced_tokens, usd_waived, tokens_waived"
_DAY_KEY = ("day", "conversation", "person", "model", "source")
_DAY_SUMS = ("requests", "tokens", "usd", "unpriced_tokens")
_ADD_TO_DAY = f"ON CONFLICT ({', '.join(_DAY_KEY)}) DO UPDATE SET " + ", ".join(
    f"{name} = daily_usage.{name} + excluded.{name}" for name in _DAY_SUMS
)


@dataclass(frozen=True, slots=True)
class Payer:
    conversation: int
    account: Account | None
    turn: str = ""
    source: str = ""

    @classmethod
    def of(cls, conversation: int, origin: Origin) -> Self:
        return cls(conversation, origin.account, origin.turn, origin.source)


@dataclass(frozen=True, slots=True)
class Tokens:
    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    long_cache_write: int = 0  # the part of those that lasts an hour

    @property
    def total(self) -> int:
        return self.input + self.output + self.cache_read + self.cache_write


@dataclass(frozen=True, slots=True)
class Cost:
    usd: float = 0.0
    cache_saved: float = 0.0
    folding_saved: float = 0.0


@dataclass(frozen=True, slots=True)
class Total:
    tokens: Tokens
    cost: Cost
    unpriced_tokens: int


@dataclass(frozen=True, slots=True)
class Spend:
    usd: float = 0.0
    unpriced_tokens: int = 0
    usd_waived: float = 0.0  # what had been spent when an owner last said to go on
    tokens_waived: int = 0


def record(tx: Tx, day: str, payer: Payer, model: str, tokens: Tokens, cost: Cost | None) -> dict[str, Spend]:
    """Returns the day's new totals, of the payer and of EVERYONE. `cost` is None if the price is not known."""
    usd, saved = cost.usd if cost else None, cost or Cost()
    conversation, person, unpriced = payer.conversation, payer.account or EVERYONE, 0 if cost else tokens.total
    tx.run(
        "INSERT INTO usage (conversation, person, model, at, input, output, cache_read, cache_write, usd, "
        "cache_saved, folding_saved, turn, source) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        *(conversation, person, model, time.time(), tokens.input, tokens.output, tokens.cache_read, tokens.cache_write),
        *(usd, saved.cache_saved, saved.folding_saved, payer.turn, payer.source),
    )
    tx.run(
        f"INSERT INTO daily_usage VALUES (?, ?, ?, ?, ?, 1, ?, ?, ?) {_ADD_TO_DAY}",
        *(day, conversation, person, model, payer.source, tokens.total, usd or 0.0, unpriced),
    )
    return {whose: _add_spend(tx, day, whose, usd or 0.0, unpriced) for whose in {EVERYONE, person}}


def _add_spend(tx: Tx, day: str, person: str, usd: float, unpriced_tokens: int) -> Spend:
    (row,) = tx.all(
        "INSERT INTO spend (day, person, usd, unpriced_tokens) VALUES (?, ?, ?, ?) ON CONFLICT (day, person) "
        "DO UPDATE SET usd = spend.usd + excluded.usd, "
        f"unpriced_tokens = spend.unpriced_tokens + excluded.unpriced_tokens RETURNING {_SPEND}",
        *(day, person, usd, unpriced_tokens),
    )
    return Spend(*row)


def spent(tx: Tx, day: str, person: str) -> Spend:
    rows = tx.all(f"SELECT {_SPEND} FROM spend WHERE day = ? AND person = ?", day, person)
    return Spend(*rows[0]) if rows else Spend()


def waive(tx: Tx, day: str, person: str) -> None:
    tx.run(
        "UPDATE spend SET usd_waived = usd, tokens_waived = unpriced_tokens WHERE day = ? AND person = ?", day, person
    )


def of_conversation(tx: Tx, conversation: int) -> Total:
    """Since it last started afresh."""
    row = tx.all(
        "SELECT SUM(input), SUM(output), SUM(cache_read), SUM(cache_write), SUM(usd), SUM(cache_saved), "
        "SUM(folding_saved), SUM(CASE WHEN usd IS NULL THEN input + output + cache_read + cache_write END) "
        "FROM usage WHERE conversation = ? AND id > (SELECT usage_after FROM conversations WHERE id = ?)",
        *(conversation, conversation),
    )[0]
    sums = [value or 0 for value in row]
    return Total(Tokens(*map(int, sums[:4])), Cost(*sums[4:7]), int(sums[7]))


def start_afresh(tx: Tx, conversation: int) -> None:
    latest = "(SELECT COALESCE(MAX(id), 0) FROM usage)"
    tx.run(f"UPDATE conversations SET usage_after = {latest} WHERE id = ?", conversation)


def disown(tx: Tx, whose: int | Account) -> None:
    """The days' totals keep what a conversation or a person spent, under nobody's name."""
    column, nobody = ("conversation", "0") if isinstance(whose, int) else ("person", "''")
    key = ", ".join(nobody if name == column else name for name in _DAY_KEY)
    sql = f"INSERT INTO daily_usage SELECT {key}, {', '.join(_DAY_SUMS)} FROM daily_usage WHERE {column} = ?"
    tx.run(f"{sql} {_ADD_TO_DAY}", whose)
    tx.run(f"DELETE FROM daily_usage WHERE {column} = ?", whose)
