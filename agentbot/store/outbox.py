"""What must still be sent, in order for each chat."""

import json
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from agentbot.store.database import Tx
from agentbot.text import redact, to_json
from channels.messages import Button

TOPIC = "outbox"

# Whether a letter ends the status message: by becoming it, or as a new message, which notifies.
Replaces = Literal["", "in_place", "anew"]


@dataclass(frozen=True, slots=True)
class Letter:
    id: int
    parts_sent: int
    buttons: list[Button]
    text: str
    nonce: str
    file: str  # its name in the spool folder; `text` is then the name to show
    edits: str  # the id of the message that it rewrites
    replaces: Replaces


def private_chat(person_id: str) -> str:
    """An address that is looked up only when something is sent to it."""
    return f"@{person_id}"


def add(
    tx: Tx,
    channel: str,
    chat: str,
    text: str,
    buttons: Sequence[Button] = (),
    *,
    file: str = "",
    edits: str = "",
    replaces: Replaces = "",
) -> None:
    body = {
        "buttons": [(button.label, button.data) for button in buttons],
        "text": redact(text),
        "nonce": secrets.token_hex(10),
        "file": file,
        "edits": edits,
        "replaces": replaces,
    }
    tx.run("INSERT INTO outbox (channel, chat, body) VALUES (?, ?, ?)", channel, chat, to_json(body))
    tx.signal(f"{TOPIC}.{channel}", chat)


def pending(tx: Tx, channel: str, chat: str) -> list[Letter]:
    letters = []
    for id, sent, stored in tx.all(
        "SELECT id, parts_sent, body FROM outbox WHERE channel = ? AND chat = ? ORDER BY id", channel, chat
    ):
        body = json.loads(stored)
        letters.append(Letter(id, sent, [Button(*pair) for pair in body.pop("buttons")], **body))
    return letters


def chats(tx: Tx, channel: str) -> list[str]:
    return [chat for (chat,) in tx.all("SELECT DISTINCT chat FROM outbox WHERE channel = ?", channel)]


def files(tx: Tx) -> set[str]:
    return {json.loads(body)["file"] for (body,) in tx.all("SELECT body FROM outbox")}


def advance(tx: Tx, id: int, parts_sent: int) -> None:
    tx.run("UPDATE outbox SET parts_sent = ? WHERE id = ?", parts_sent, id)


def remove(tx: Tx, id: int) -> None:
    tx.run("DELETE FROM outbox WHERE id = ?", id)
