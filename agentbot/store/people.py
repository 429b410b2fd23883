"""People who were admitted, or turned away, other than by the config; and one-time codes."""

import hashlib
import secrets
import time
from typing import Literal

from agentbot.store import marks
from agentbot.store.database import Tx

Standing = Literal["owner", "allowed", "asked", "denied"]
CODE_SECONDS = 900


def standing(tx: Tx, account: str) -> Standing | None:
    found: Standing | None = tx.value("SELECT standing FROM people WHERE account = ?", account)
    return found


def put(tx: Tx, account: str, standing: Standing, name: str = "") -> None:
    tx.run(
        "INSERT INTO people VALUES (?, ?, ?, ?) "
        "ON CONFLICT (account) DO UPDATE SET standing = excluded.standing, at = excluded.at",
        *(account, name, standing, time.time()),
    )


def everyone(tx: Tx) -> list[tuple[str, str, Standing]]:
    """Account, name and standing, oldest first."""
    return tx.all("SELECT account, name, standing FROM people ORDER BY at")


def paired_owner(tx: Tx, channel: str) -> str | None:
    account = tx.value("SELECT account FROM people WHERE standing = 'owner' AND account LIKE ?", f"{channel}:%")
    return account and str(account).partition(":")[2]


def issue_code(tx: Tx, purpose: str, value: str) -> str:
    code = "".join(secrets.choice("ABCDEFGHJKLMNPQRSTUVWXYZ23456789") for _ in range(10))
    marks.put(tx, f"code:{purpose}", _digest(code), value, CODE_SECONDS)
    return code


def redeem_code(tx: Tx, purpose: str, code: str, account: str) -> str | None:
    """The value that the code was issued with. A code works once, and an account has five tries at a time."""
    if not marks.allow(tx, f"code:{account}", 5, CODE_SECONDS):
        return None
    value = marks.get(tx, f"code:{purpose}", _digest(code))
    marks.remove(tx, f"code:{purpose}", _digest(code))
    return value


def _digest(code: str) -> str:
    return hashlib.sha256(code.strip(" `\n").upper().encode(errors="replace")).hexdigest()
