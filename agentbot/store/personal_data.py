"""What is stored of a person or a group, and its deletion."""

from dataclasses import dataclass

from agentbot.core import records
from agentbot.core.ids import Account
from agentbot.core.triggers import Command, Speech
from agentbot.store import (
    awaited,
    conversations,
    held_work,
    history,
    inbox,
    outbox,
    quotations,
    schedules,
    transcript,
    usage,
    workspaces,
)
from agentbot.store.database import Tx
from agentbot.store.inbox import Entry
from agentbot.store.outbox import Outgoing


@dataclass(frozen=True, slots=True)
class PersonalData:
    names: list[str]  # all that share the workspace: linked accounts, or a group before and after it moved
    conversations: list[int]
    traces: bool  # known as a person, heard in a group, or named by an import


@dataclass(frozen=True, slots=True)
class Erased:
    conversations: list[int]
    busy: int  # the number of those that kept their record
    spooled: list[str]  # the files that nothing needs any more


def of(tx: Tx, name: str) -> PersonalData:
    workspace = workspaces.of(tx, name)
    ids = workspaces.readers(tx, workspace)
    names = workspaces.names(tx, workspace) + workspaces.topics(tx, workspace)
    tables = ("people", "names", "transcript")
    is_known = any(tx.value(f"SELECT 1 FROM {table} WHERE account = ? LIMIT 1", name) for table in tables)
    return PersonalData(names, ids, is_known or awaited.holds_any_of(tx, names))


def erase(tx: Tx, data: PersonalData) -> set[str]:
    """Returns the spooled files that others still need."""
    for id in data.conversations:
        _erase_conversation(tx, id)
    quotations.erase(tx, data.names)
    for name in data.names:
        _erase_account(tx, Account(name))
    for (conversation,) in tx.all("SELECT DISTINCT conversation FROM inbox WHERE done = 0"):  # in groups
        for entry in inbox.pending(tx, conversation):
            trigger = entry.trigger
            author = trigger.account if isinstance(trigger, Speech | Command) else None
            if author in data.names or (trigger.is_request and trigger.payer and trigger.payer.account in data.names):
                tx.run("DELETE FROM inbox WHERE id = ?", entry.id)
    for schedule in schedules.everywhere(tx):
        if schedule.account in data.names:
            schedules.remove(tx, schedule.id)
    awaited.forget(tx, data.names)
    for held in held_work.waiting(tx):
        if held.accounts.intersection(data.names):
            held_work.erase(tx, held)
    return outbox.files(tx)


def erase_history(tx: Tx, workspace: str, own: int, waiting: list[Entry]) -> Erased:
    """All that was said and run, and what is `waiting` in `own`. Any other keeps its record while it has work."""
    inbox.finish(tx, waiting)
    transcript.clear(tx, workspace)
    busy = set(conversations.with_work(tx)) - {own}
    ids = workspaces.conversations(tx, workspace)
    erased = [id for id in ids if id not in busy]
    for id in erased:
        history.erase(tx, id)
        tx.run("DELETE FROM steps WHERE conversation = ?", id)
        tx.run("DELETE FROM jobs WHERE conversation = ? AND ended_at IS NOT NULL", id)
        inbox.finish(tx, [entry for entry in inbox.pending(tx, id) if not entry.wakes])
        for schedule in schedules.of_conversation(tx, id):
            schedules.note_result(tx, schedule.id, "", schedule.last_reading)
    for held in held_work.waiting(tx):
        if held.conversation in erased:
            held_work.erase(tx, held)
    spooled = [message.file for id in ids for message in _erase_undelivered(tx, id) if message.file]
    return Erased(erased, len(ids) - len(erased), spooled)


def _erase_undelivered(tx: Tx, conversation: int) -> list[Outgoing]:
    """What was given up, whether it was for the chat or for its person."""
    rows = tx.all(
        "DELETE FROM outbox WHERE given_up_at IS NOT NULL AND EXISTS (SELECT 1 FROM conversations c WHERE c.id = ? "
        "AND c.channel = outbox.channel AND outbox.chat = CASE WHEN to_person = 1 THEN c.person ELSE c.chat END) "
        "RETURNING body",
        conversation,
    )
    return [records.load(Outgoing, body) for (body,) in rows]


def _erase_conversation(tx: Tx, id: int) -> None:
    channel, chat = tx.all("SELECT channel, chat FROM conversations WHERE id = ?", id)[0]
    tx.run("DELETE FROM outbox WHERE channel = ? AND chat = ?", channel, chat)
    tx.run("DELETE FROM reports WHERE job IN (SELECT uid FROM jobs WHERE conversation = ?)", id)
    history.erase(tx, id)
    transcript.remove(tx, conversation=id)
    usage.disown(tx, id)
    for table in (
        "inbox",
        "jobs",
        "usage",
        "schedules",
        "questions",
        "role_holders",
        "opened_hosts",
        "held_work",
        "posts",
        "steps",
    ):
        tx.run(f"DELETE FROM {table} WHERE conversation = ?", id)
    tx.run("DELETE FROM conversations WHERE id = ?", id)


def _erase_account(tx: Tx, account: Account) -> None:
    transcript.remove(tx, account=account)
    tx.run("DELETE FROM outbox WHERE channel = ? AND chat = ? AND to_person = 1", account.platform, account.id)
    for table, column in (
        ("marks", "name"),
        ("workspace_links", "name"),
        ("time_zones", "workspace"),
        ("role_holders", "account"),
        ("spend", "person"),
        ("names", "account"),
        ("page_sessions", "account"),
    ):
        tx.run(f"DELETE FROM {table} WHERE {column} = ?", account)
    tx.run("UPDATE usage SET person = '' WHERE person = ?", account)
    usage.disown(tx, account)
    # Someone who was turned away must stay out, and the bot must keep its owner.
    tx.run("DELETE FROM people WHERE account = ? AND standing NOT IN ('denied', 'owner')", account)
    tx.run("UPDATE people SET name = '' WHERE account = ?", account)
