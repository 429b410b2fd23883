"""What each request cost, and the day's running totals."""

import time
from dataclasses import astuple, dataclass

from agentbot.store.database import Tx

EVERYONE = ""


@dataclass(frozen=True, slots=True)
class Tokens:
    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0

    @property
    def total(self) -> int:
        return self.input + self.output + self.cache_read + self.cache_write


@dataclass(frozen=True, slots=True)
class Spend:
    usd: float = 0.0
    unpriced_tokens: int = 0
    usd_waived: float = 0.0  # what had been spent when an owner last said to go on
    tokens_waived: int = 0


def record(tx: Tx, day: str, conversation: int, person: str, model: str, tokens: Tokens, usd: float | None) -> None:
    tx.run(
        "INSERT INTO usage (conversation, person, model, at, input, output, cache_read, cache_write, usd) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        *(conversation, person, model, time.time(), *astuple(tokens), usd),
    )
    for payer in {EVERYONE, person}:
        tx.run(
            "INSERT INTO spend (day, person, usd, unpriced_tokens) VALUES (?, ?, ?, ?) ON CONFLICT (day, person) "
            "DO UPDATE SET usd = spend.usd + excluded.usd, "
            "unpriced_tokens = spend.unpriced_tokens + excluded.unpriced_tokens",
            *(day, payer, usd or 0.0, tokens.total if usd is None else 0),
        )


def spent(tx: Tx, day: str, person: str) -> Spend:
    sql = "SELECT usd, unpriced_tokens, usd_waived, tokens_waived FROM spend WHERE day = ? AND person = ?"
    rows = tx.all(sql, day, person)
    return Spend(*rows[0]) if rows else Spend()


def waive(tx: Tx, day: str, person: str) -> None:
    tx.run(
        "UPDATE spend SET usd_waived = usd, tokens_waived = unpriced_tokens WHERE day = ? AND person = ?", day, person
    )


def of_conversation(tx: Tx, conversation: int) -> tuple[Tokens, Spend]:
    *tokens, usd, unpriced = tx.all(
        "SELECT SUM(input), SUM(output), SUM(cache_read), SUM(cache_write), SUM(usd), "
        "SUM(CASE WHEN usd IS NULL THEN input + output + cache_read + cache_write END) "
        "FROM usage WHERE conversation = ?",
        conversation,
    )[0]
    return Tokens(*(int(count or 0) for count in tokens)), Spend(usd or 0.0, int(unpriced or 0))
