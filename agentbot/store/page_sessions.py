"""The page's one-time links and its sessions. Only digests are stored, so a backup signs nobody in."""

import secrets
import time

from agentbot.core.ids import Account
from agentbot.core.text import digest
from agentbot.store.database import Tx


def add(tx: Tx, account: Account, seconds: float, *, is_link: bool) -> str:
    """Returns its token."""
    token = secrets.token_hex(16)
    tx.run("INSERT INTO page_sessions VALUES (?, ?, ?, ?)", digest(token), account, int(is_link), time.time() + seconds)
    return token


def account_of(tx: Tx, token: str, *, is_link: bool) -> Account | None:
    sql = "SELECT account FROM page_sessions WHERE digest = ? AND is_link = ? AND expires_at > ?"
    found = tx.value(sql, digest(token), int(is_link), time.time())
    return Account(found) if found else None


def accounts(tx: Tx) -> list[Account]:
    return [Account(account) for (account,) in tx.all("SELECT DISTINCT account FROM page_sessions")]


def remove(tx: Tx, token: str) -> None:
    tx.run("DELETE FROM page_sessions WHERE digest = ?", digest(token))


def remove_all(tx: Tx, account: Account) -> None:
    tx.run("DELETE FROM page_sessions WHERE account = ?", account)


def clear(tx: Tx) -> None:
    tx.run("DELETE FROM page_sessions")


def prune(tx: Tx) -> None:
    tx.run("DELETE FROM page_sessions WHERE expires_at < ?", time.time())
