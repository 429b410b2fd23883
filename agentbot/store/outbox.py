"""What must still be sent, in order for each chat."""

import hashlib
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from agentbot.core import records
from agentbot.core.ids import Address
from agentbot.core.text import redact
from agentbot.core.triggers import Origin
from agentbot.store import marks
from agentbot.store.database import Tx
from channels.messages import BUTTON_DATA_LIMIT, Button

TOPIC, DROPPED_TOPIC = "outbox", "dropped"
KEPT_DAYS = 30  # what was given up
_LONG_BUTTON_S = 30 * 86400

# Whether a message ends the status message: by becoming it, or as a new message, which notifies.
Replaces = Literal["", "in_place", "anew"]
# The daemon's own words; a reply, a finding or a reminder; or what goes along with work, which a stop drops.
Kind = Literal["notice", "answer", "aside"]


@dataclass(frozen=True, slots=True)
class Card:
    """A job's one message, which each later one with the same job rewrites. All but the last may be dropped."""

    job: str
    is_last: bool = False


@dataclass(frozen=True, slots=True)
class Outgoing:
    text: str
    nonce: str
    buttons: tuple[Button, ...] = ()
    file: str = ""  # its name in the spool folder; `text` is then the name to show
    edits: str = ""  # the id of the message that it rewrites
    replaces: Replaces = ""
    question: str = ""  # the token of the question that a reply to it answers
    kind: Kind = "notice"
    origin: Origin = field(default_factory=Origin)  # of an aside
    card: Card | None = None


@dataclass(frozen=True, slots=True)
class Queued:
    id: int
    parts_sent: int
    failures: int
    message: Outgoing


@dataclass(frozen=True, slots=True)
class Dropped:
    address: Address
    ids: list[int]


def add(
    tx: Tx,
    to: Address,
    text: str,
    buttons: Sequence[Button] = (),
    *,
    file: str = "",
    edits: str = "",
    replaces: Replaces = "",
    question: str = "",
    kind: Kind = "notice",
    origin: Origin | None = None,
    card: Card | None = None,
) -> None:
    fitting = tuple(_fitting(tx, button) for button in buttons)
    message = Outgoing(
        redact(text), secrets.token_hex(10), fitting, file, edits, replaces, question, kind, origin or Origin(), card
    )
    tx.run(
        "INSERT INTO outbox (channel, chat, to_person, body) VALUES (?, ?, ?, ?)",
        *(to.platform, to.chat, int(to.to_person), records.dump(message)),
    )
    tx.signal(f"{TOPIC}.{to.platform}", records.dump(to))


def _fitting(tx: Tx, button: Button) -> Button:
    """Data with a long id in it stays here, and the button carries its digest."""
    if button.data.isascii() and len(button.data) <= BUTTON_DATA_LIMIT:
        return button
    digest = hashlib.sha256(button.data.encode(errors="replace")).hexdigest()[:32]
    marks.put(tx, "button", digest, button.data, _LONG_BUTTON_S)
    return replace(button, data=digest)


def button_data(tx: Tx, pressed: str) -> str:
    """As it was given to `add`."""
    return marks.get(tx, "button", pressed) or pressed


def pending(tx: Tx, to: Address) -> list[Queued]:
    rows = tx.all(
        "SELECT id, parts_sent, failures, body FROM outbox "
        "WHERE channel = ? AND chat = ? AND to_person = ? AND given_up_at IS NULL ORDER BY id",
        *(to.platform, to.chat, int(to.to_person)),
    )
    return [Queued(id, sent, failures, records.load(Outgoing, body)) for id, sent, failures, body in rows]


def addresses(tx: Tx, platform: str) -> list[Address]:
    rows = tx.all("SELECT DISTINCT chat, to_person FROM outbox WHERE channel = ? AND given_up_at IS NULL", platform)
    return [Address(platform, chat, bool(to_person)) for chat, to_person in rows]


def nonces(tx: Tx, platform: str) -> list[str]:
    rows = tx.all("SELECT body FROM outbox WHERE channel = ?", platform)
    return [records.load(Outgoing, body).nonce for (body,) in rows]


def files(tx: Tx) -> set[str]:
    return {records.load(Outgoing, body).file for (body,) in tx.all("SELECT body FROM outbox")}


def advance(tx: Tx, id: int, parts_sent: int) -> None:
    tx.run("UPDATE outbox SET parts_sent = ? WHERE id = ?", parts_sent, id)


def count_failures(tx: Tx, id: int, failures: int) -> None:
    tx.run("UPDATE outbox SET failures = ? WHERE id = ?", failures, id)


def give_up(tx: Tx, id: int) -> None:
    tx.run("UPDATE outbox SET given_up_at = ? WHERE id = ?", time.time(), id)


def resend(tx: Tx) -> int:
    """Queue all that was given up again, and return its number."""
    rows = tx.all("SELECT DISTINCT channel, chat, to_person FROM outbox WHERE given_up_at IS NOT NULL")
    for platform, chat, to_person in rows:
        tx.signal(f"{TOPIC}.{platform}", records.dump(Address(platform, chat, bool(to_person))))
    return tx.run("UPDATE outbox SET given_up_at = NULL, failures = 0 WHERE given_up_at IS NOT NULL")


def drop_asides(tx: Tx, to: Address, covers: Callable[[Origin], bool]) -> int:
    ids = [each.id for each in pending(tx, to) if each.message.kind == "aside" and covers(each.message.origin)]
    for id in ids:
        remove(tx, id)
    if ids:
        tx.signal(f"{DROPPED_TOPIC}.{to.platform}", records.dump(Dropped(to, ids)))
    return len(ids)


def prune(tx: Tx) -> None:
    tx.run("DELETE FROM outbox WHERE given_up_at < ?", time.time() - KEPT_DAYS * 86400)


def remove(tx: Tx, id: int) -> None:
    tx.run("DELETE FROM outbox WHERE id = ?", id)
