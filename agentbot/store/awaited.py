"""Imported schedules and notes that wait for their chat to have a conversation."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from itertools import batched

from agentbot.core import records
from agentbot.core.ids import Account, Address
from agentbot.store import conversations, marks, schedules, transcript
from agentbot.store.database import Tx
from agentbot.store.schedules import Schedule

TOPIC = "awaited"  # `settle` has more to do
BATCH = 100  # passages that are indexed in one write, during which all other writes wait

_SCOPE = "awaited"


@dataclass(frozen=True, slots=True)
class Passage:
    text: str
    at: float


@dataclass(frozen=True, slots=True)
class Awaited:
    account: Account  # whose private chat it may be
    schedules: list[Schedule] = field(default_factory=list)
    passages: list[Passage] = field(default_factory=list)


def add(tx: Tx, chat: str, new: Awaited) -> None:
    if stored := marks.get(tx, _SCOPE, chat):
        old = records.load(Awaited, stored)
        new = Awaited(new.account, old.schedules + new.schedules, old.passages + new.passages)
    _store(tx, chat, new)


def find(tx: Tx, chat: str) -> int | None:
    """A peer may name a private chat by the chat's own id, and not by the person's."""
    platform, _, id = chat.partition(":")
    return conversations.find(tx, Address(platform, id)) or conversations.named(tx, chat)


def without_chat(tx: Tx, platform: str) -> set[Account]:
    """Those for whom something waits, and who have no private chat yet."""
    accounts = {waiting.account for waiting in _by_chat(tx).values()}
    return {each for each in accounts if each.platform == platform and not conversations.named(tx, each)}


def is_due(tx: Tx) -> bool:
    return any(find(tx, chat) for chat in _by_chat(tx))


def settle(tx: Tx) -> bool:
    """Hand over what has a conversation by now: all schedules, and one batch of passages. True if more is due."""
    has_indexed = more = False
    for chat, waiting in _by_chat(tx).items():
        if not (conversation := find(tx, chat)):
            continue
        for schedule in waiting.schedules:
            schedules.add(tx, replace(schedule, conversation=conversation))
        _store(tx, chat, replace(waiting, schedules=[]))
        has_indexed = has_indexed or _index_batch(tx, chat, conversation)
        if _batch_names(tx, chat):
            more = True
        else:
            marks.remove(tx, _SCOPE, chat)
    if more:
        tx.signal(TOPIC, "")
    return more


def holds_any_of(tx: Tx, names: Collection[str]) -> bool:
    """Whether anything waits for one of these chats, or was made by one of these people."""
    return any(
        chat in names or any(schedule.account in names for schedule in waiting.schedules)
        for chat, waiting in _by_chat(tx).items()
    )


def forget(tx: Tx, names: Collection[str]) -> None:
    """Passages wait only for their own person's chat."""
    for chat, waiting in _by_chat(tx).items():
        kept = [schedule for schedule in waiting.schedules if schedule.account not in names]
        if chat in names or not (kept or waiting.passages or _batch_names(tx, chat)):
            marks.remove(tx, _SCOPE, chat)
            tx.run("DELETE FROM marks WHERE scope = ?", _batches(chat))
        elif kept != waiting.schedules:
            _store(tx, chat, Awaited(kept[-1].account if kept else waiting.account, kept, waiting.passages))


def _store(tx: Tx, chat: str, waiting: Awaited) -> None:
    """Passages are kept apart, in numbered batches, so that a look at who waits need not read them."""
    first = max(map(int, _batch_names(tx, chat)), default=0) + 1
    for number, passages in enumerate(batched(waiting.passages, BATCH, strict=False), first):
        batch = Awaited(waiting.account, passages=list(passages))
        marks.put(tx, _batches(chat), str(number), records.dump(batch))
    marks.put(tx, _SCOPE, chat, records.dump(replace(waiting, passages=[])))


def _index_batch(tx: Tx, chat: str, conversation: int) -> bool:
    """False if there is none."""
    name = min(_batch_names(tx, chat), key=int, default="")
    if stored := marks.get(tx, _batches(chat), name):
        for passage in records.load(Awaited, stored).passages:
            transcript.add(tx, conversation, "", "bot", passage.at, passage.text)
        marks.remove(tx, _batches(chat), name)
    return bool(stored)


def _batches(chat: str) -> str:
    return f"{_SCOPE}:{chat}"


def _batch_names(tx: Tx, chat: str) -> list[str]:
    return [name for (name,) in tx.all("SELECT name FROM marks WHERE scope = ?", _batches(chat))]


def _by_chat(tx: Tx) -> dict[str, Awaited]:
    return {chat: records.load(Awaited, stored) for chat, stored in marks.in_scope(tx, _SCOPE).items()}
