"""A chat's one status message. Whatever fails here is skipped, since progress may be dropped."""

import asyncio
import time

from agentbot.core.ids import Address
from agentbot.core.tasks import log_failure
from agentbot.dispatch import progress
from agentbot.dispatch.pacing import Pacer, limits, split
from agentbot.dispatch.progress import Snapshot
from agentbot.store import marks
from agentbot.store.database import Database, Tx
from channels.base import Channel, ChannelError, Rate, RetryLater, Unavailable

_TYPING_EVERY_S = 4.5
_TYPING_RATE = Rate("typing", 15, 1)
_LEAST_PAUSE_S = 0.25
_DELETE_TRIES = 5


def left_over(tx: Tx, platform: str) -> dict[str, str]:
    """By chat, the status messages that a crash left, with their halves of answers."""
    return marks.in_scope(tx, f"status:{platform}")


class StatusMessage:
    def __init__(self, db: Database, channel: Channel, pacer: Pacer, address: Address) -> None:
        self._db, self._channel, self._pacer, self._address = db, channel, pacer, address
        self.id = ""  # of the present one
        self.is_last = False  # nothing has been sent after it
        self.left_over = ""  # the id of one that is to be deleted
        self._snapshot: Snapshot | None = None
        self._turn_began = self._expires = self._edit_due = self._typing_due = self._delete_due = 0.0
        self._delete_tries = 0

    def update(self, snapshot: Snapshot) -> None:
        self._snapshot = None if snapshot.elapsed is None else snapshot
        self._turn_began = time.monotonic() - (snapshot.elapsed or 0)
        self._expires = time.monotonic() + progress.HEARTBEAT_S * 3

    def end(self) -> None:
        """An answer is about to take its place."""
        self._snapshot, self._edit_due = None, 0

    def discard(self) -> None:
        if self.id:
            self.left_over, self.id = self.id, ""

    def record(self, tx: Tx) -> None:
        scope, message_id = f"status:{self._address.platform}", self.id or self.left_over
        if message_id:
            marks.put(tx, scope, self._address.chat, message_id)
        elif not self._address.to_person:  # whose id may be that of a chat with a status message
            marks.remove(tx, scope, self._address.chat)

    async def step(self) -> float | None:
        """Returns the seconds until the next step, or None if there is nothing to show or to delete."""
        is_live = self._snapshot and time.monotonic() < self._expires
        if not (is_live or self.left_over):
            self.discard()
        if self.left_over:
            return await self._delete()
        if not (is_live and self._snapshot):
            return None
        await self._show(snapshot := self._snapshot)
        return max(self._next_due(snapshot) - time.monotonic(), _LEAST_PAUSE_S)

    def _next_due(self, snapshot: Snapshot) -> float:
        """When there may be something to do, unless a new snapshot comes first."""
        moments = [self._expires] if self.id else [self._expires, self._typing_due]
        if not snapshot.typing_only:
            moments.append(max(self._edit_due, 0 if snapshot.text else self._turn_began + progress.STATUS_AFTER_S))
        return min(moments)

    async def _delete(self) -> float:
        if (wait := self._delete_due - time.monotonic()) > 0:
            return wait
        try:
            await self._db.confirm()
            await self._channel.delete(self._address.chat, self.left_over)
        except ChannelError as error:
            self._delete_tries += 1
            if isinstance(error, Unavailable | RetryLater) and self._delete_tries < _DELETE_TRIES:
                wait = error.seconds if isinstance(error, RetryLater) else 2**self._delete_tries
                self._delete_due = time.monotonic() + wait
                return wait
        except Exception as error:
            log_failure("a status message stays", error)
        self.left_over, self._delete_tries = "", 0
        self._db.write_later(self.record)
        return 0

    async def _show(self, snapshot: Snapshot) -> None:
        """One attempt, if there is room to spare. The older the task, the rarer."""
        rates, now = limits(self._channel, self._address.chat, editing=bool(self.id)), time.monotonic()
        age = now - self._turn_began
        wanted = not snapshot.typing_only and (snapshot.text or age >= progress.STATUS_AFTER_S)
        try:
            if (
                wanted
                and now >= self._edit_due
                and self._pacer.take_spare(rates, 0 if self.id else len(snapshot.buttons))
            ):
                spread = (2 * rate.seconds / rate.count for rate in rates if rate.assumed)
                self._edit_due = now + (min(max(age / 10, 1.5, *spread), 30) if rates else 0)
                await self._db.confirm()
                await self._write(snapshot, age)
            elif not self.id and now >= self._typing_due and not self._pacer.is_closed(rates):
                self._typing_due = now + _TYPING_EVERY_S
                if self._pacer.take_spare([_TYPING_RATE]):
                    await self._channel.typing(self._address.chat)
        except RetryLater as error:
            self._pacer.close_for(rates, error.seconds)
        except Exception as error:
            if not isinstance(error, ChannelError):
                log_failure("progress is not shown", error)
            if not (isinstance(error, Unavailable) and self.id):  # a send may have arrived, so it is not soon repeated
                self.discard()
                self._edit_due = now + 30

    async def _write(self, snapshot: Snapshot, age: float) -> None:
        part = (await split(self._channel, snapshot.markdown(age)))[0]
        if self.id:
            await self._channel.edit(self._address.chat, self.id, part, snapshot.buttons)
            return
        self.id, self.is_last = await self._channel.send(self._address.chat, part, snapshot.buttons, silent=True), True
        await asyncio.gather(self._db.write(self.record), return_exceptions=True)  # it shows a full disk too
