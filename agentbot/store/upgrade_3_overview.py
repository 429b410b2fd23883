"""Fills the tables behind the owner's page from what format 2 kept."""

from datetime import datetime, time, timedelta, tzinfo

from agentbot.core.ids import Account
from agentbot.store import names
from agentbot.store.database import Tx


def convert(tx: Tx, zone: tzinfo) -> None:
    _name_people(tx)
    _add_up_days(tx, zone)
    _index_commands(tx)


def _name_people(tx: Tx) -> None:
    latest = "SELECT MAX(id) FROM transcript WHERE account != '' GROUP BY account"
    for sql in ("SELECT account, name FROM people", f"SELECT account, speaker FROM transcript WHERE id IN ({latest})"):
        for account, name in tx.all(sql):
            names.put(tx, Account(account), name)


def _add_up_days(tx: Tx, zone: tzinfo) -> None:
    end = 0.0
    while (start := tx.value("SELECT MIN(at) FROM usage WHERE at >= ?", end)) is not None:
        day = datetime.fromtimestamp(start, zone).date()
        end = max(datetime.combine(day + timedelta(1), time(), zone).timestamp(), start + 1)
        tx.run(
            "INSERT INTO daily_usage SELECT ?, conversation, person, model, '', COUNT(*), "
            "SUM(input + output + cache_read + cache_write), COALESCE(SUM(usd), 0), "
            "SUM(CASE WHEN usd IS NULL THEN input + output + cache_read + cache_write ELSE 0 END) "
            "FROM usage WHERE at >= ? AND at < ? GROUP BY conversation, person, model ON CONFLICT DO NOTHING",
            *(day.isoformat(), start, end),
        )


def _index_commands(tx: Tx) -> None:
    """The transcript points at each command's result, and the call is in the message before that."""
    rows = tx.all("SELECT id, at, output FROM transcript WHERE output != '' ORDER BY id")
    for result, (line, at) in {int(output.partition(".")[0]): (line, at) for line, at, output in rows}.items():
        tx.run(
            "INSERT INTO steps (conversation, agent, turn, at, message, position, ending, line) "
            "SELECT conversation, agent, '', ?, COALESCE((SELECT MAX(id) FROM history WHERE segment = h.segment "
            "AND id < h.id), 0), '', '', ? FROM history h JOIN segments s ON s.id = h.segment WHERE h.id = ?",
            *(at, line, result),
        )
