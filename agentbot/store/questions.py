"""Approvals and tools' questions that wait for an answer."""

from dataclasses import dataclass, replace

from agentbot.core import records
from agentbot.store.database import Tx


@dataclass(frozen=True, slots=True)
class Question:
    token: str
    conversation: int
    text: str
    choices: tuple[str, ...]
    for_owner: bool  # an approval
    message_ids: tuple[str, ...] = ()  # of what showed it, so that a reply is recognised
    what: str = ""  # an approval's request and its detail, as plain text
    detail: str = ""
    asked_by: str = ""  # an account


def add(tx: Tx, question: Question) -> None:
    sql = "INSERT INTO questions (token, conversation, body) VALUES (?, ?, ?)"
    tx.run(sql, question.token, question.conversation, records.dump(question))


def by_token(tx: Tx, token: str) -> Question | None:
    body = tx.value("SELECT body FROM questions WHERE token = ?", token)
    return records.load(Question, body) if body else None


def waiting(tx: Tx, conversation: int | None = None) -> list[Question]:
    """Oldest first."""
    found = (records.load(Question, body) for (body,) in tx.all("SELECT body FROM questions ORDER BY id"))
    return [question for question in found if conversation in (None, question.conversation)]


def shown_as(tx: Tx, token: str, message_id: str) -> None:
    if question := by_token(tx, token):
        shown = replace(question, message_ids=(*question.message_ids, message_id))
        tx.run("UPDATE questions SET body = ? WHERE token = ?", records.dump(shown), token)


def remove(tx: Tx, token: str) -> None:
    tx.run("DELETE FROM questions WHERE token = ?", token)


def remove_all(tx: Tx, conversation: int) -> None:
    tx.run("DELETE FROM questions WHERE conversation = ?", conversation)
