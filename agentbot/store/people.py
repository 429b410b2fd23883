"""People who were admitted, or turned away, other than by the config; and one-time codes."""

import secrets
import time
from typing import Literal, NamedTuple

from agentbot.core.ids import Account
from agentbot.core.text import digest
from agentbot.store import marks
from agentbot.store.database import Tx

Standing = Literal["owner", "allowed", "asked", "denied"]
CODE_SECONDS = 900


class Known(NamedTuple):
    account: Account
    standing: Standing


class RoleHolder(NamedTuple):
    """Somebody whom only a role admitted to a conversation. It holds until the platform says otherwise."""

    conversation: int
    account: Account


def standing(tx: Tx, account: Account) -> Standing | None:
    found: Standing | None = tx.value("SELECT standing FROM people WHERE account = ?", account)
    return found


def put(tx: Tx, account: Account, standing: Standing) -> None:
    """`names` has what they are called. The column here is left from format 2."""
    tx.run(
        "INSERT INTO people VALUES (?, '', ?, ?) "
        "ON CONFLICT (account) DO UPDATE SET standing = excluded.standing, at = excluded.at",
        *(account, standing, time.time()),
    )


def everyone(tx: Tx) -> list[Known]:
    """Oldest first."""
    rows = tx.all("SELECT account, standing FROM people ORDER BY at")
    return [Known(Account(account), standing) for account, standing in rows]


def paired_owner(tx: Tx, platform: str) -> Account | None:
    owners = (Account(account) for (account,) in tx.all("SELECT account FROM people WHERE standing = 'owner'"))
    return next((owner for owner in owners if owner.platform == platform), None)


def holds_role(tx: Tx, holder: RoleHolder) -> bool:
    return bool(tx.value("SELECT 1 FROM role_holders WHERE conversation = ? AND account = ?", *holder))


def add_role_holder(tx: Tx, holder: RoleHolder) -> bool:
    return bool(tx.run("INSERT INTO role_holders VALUES (?, ?) ON CONFLICT DO NOTHING", *holder))


def remove_role_holder(tx: Tx, holder: RoleHolder) -> bool:
    return bool(tx.run("DELETE FROM role_holders WHERE conversation = ? AND account = ?", *holder))


def issue_code(tx: Tx, purpose: str, value: str) -> str:
    code = "".join(secrets.choice("ABCDEFGHJKLMNPQRSTUVWXYZ23456789") for _ in range(10))
    marks.put(tx, f"code:{purpose}", _digest(code), value, CODE_SECONDS)
    return code


def redeem_code(tx: Tx, purpose: str, code: str, account: Account) -> str | None:
    """The value that the code was issued with. A code works once, and an account has five tries at a time."""
    if not marks.allow(tx, f"code:{account}", 5, CODE_SECONDS):
        return None
    value = marks.get(tx, f"code:{purpose}", _digest(code))
    marks.remove(tx, f"code:{purpose}", _digest(code))
    return value


def _digest(code: str) -> str:
    return digest(code.strip(" `\n").upper())
