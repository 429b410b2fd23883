"""Imported schedules and notes that wait for their chat to have a conversation."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

from agentbot.core import records
from agentbot.core.ids import Account, Address
from agentbot.store import conversations, marks, schedules, transcript
from agentbot.store.database import Tx
from agentbot.store.schedules import Schedule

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
    marks.put(tx, _SCOPE, chat, records.dump(new))


def find(tx: Tx, chat: str) -> int | None:
    """A peer may name a private chat by the chat's own id, and not by the person's."""
    platform, _, id = chat.partition(":")
    return conversations.find(tx, Address(platform, id)) or conversations.named(tx, chat)


def without_chat(tx: Tx, platform: str) -> set[Account]:
    """Those for whom something waits, and who have no private chat yet."""
    accounts = {waiting.account for waiting in _by_chat(tx).values()}
    return {each for each in accounts if each.platform == platform and not conversations.named(tx, each)}


def settle(tx: Tx) -> None:
    """Hand over whatever has a conversation by now."""
    for chat, waiting in _by_chat(tx).items():
        if conversation := find(tx, chat):
            for schedule in waiting.schedules:
                schedules.add(tx, replace(schedule, conversation=conversation))
            for passage in waiting.passages:
                transcript.add(tx, conversation, "", "bot", passage.at, passage.text)
            marks.remove(tx, _SCOPE, chat)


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
        if chat in names or not (kept or waiting.passages):
            marks.remove(tx, _SCOPE, chat)
        elif kept != waiting.schedules:
            account = kept[-1].account if kept else waiting.account
            marks.put(tx, _SCOPE, chat, records.dump(Awaited(account, kept, waiting.passages)))


def _by_chat(tx: Tx) -> dict[str, Awaited]:
    return {chat: records.load(Awaited, stored) for chat, stored in marks.in_scope(tx, _SCOPE).items()}
