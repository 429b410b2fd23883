"""The audit trail: one line in the log for each command, approval and change of access, with who and where."""

import asyncio
import contextlib
import time
from typing import NamedTuple

from agentbot.core.text import head_and_tail, redact
from agentbot.store import marks, names
from agentbot.store.database import Database, StoreError, Tx

_CHARS = 2000  # of a command; the conversation's record has all of it
_DEFERRED = "audit"


class Actor(NamedTuple):
    account: str | None
    where: int | str  # a conversation, or words such as "on the page"


OPERATOR = Actor("the operator", "on the command line")


def record(tx: Tx, actor: Actor, what: str) -> None:
    """The line is logged only if the transaction commits."""
    place = actor.where
    if isinstance(place, int):
        chat = names.chats(tx, [place]).get(place)  # the job server's database has no chats
        place = f"in {chat.name} (conversation {place})" if chat else "on the job server"
    tx.log.append(f"audit: {person(tx, actor.account or 'the bot')} {place}: {what}")


def record_later(db: Database, actor: Actor, what: str) -> None:
    """For what is not stored in this step. Nothing waits for it."""
    db.read(record, actor, what).cancel()


def person(tx: Tx, account: str) -> str:
    """Anybody can take any name, so the id always comes with it."""
    name = names.person(tx, account)
    return name if name == account or name.endswith(f"({account})") else f"{name} ({account})"


def quote(text: str) -> str:
    """On one line, so that it cannot pass for another entry."""
    return repr(head_and_tail(redact(text), _CHARS))


def defer(tx: Tx) -> None:
    """The command line has no part in the daemon's log, so it leaves its lines for `relay`."""
    for number, line in enumerate(tx.log):
        marks.put(tx, _DEFERRED, f"{time.time_ns()} {number:06}", f"{line} (at {time.strftime('%F %T')})")
    tx.log.clear()


async def relay(db: Database) -> None:
    def take(tx: Tx) -> None:
        for name, line in sorted(marks.in_scope(tx, _DEFERRED).items()):
            marks.remove(tx, _DEFERRED, name)
            tx.log.append(line)

    while True:
        sweep = db.sweeps.next()
        with contextlib.suppress(StoreError):
            if await db.read(marks.in_scope, _DEFERRED):
                await db.write(take)
        await asyncio.wait([sweep])
