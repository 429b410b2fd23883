"""Sends one chat's outbox, in order while that works. It lasts as long as the chat has something to send or show."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field
from functools import partial

from loguru import logger

from agentbot.agent.runtime import Runtime
from agentbot.core import threads
from agentbot.core.ids import Address
from agentbot.core.tasks import log_failure, pause
from agentbot.dispatch import undelivered
from agentbot.dispatch.command_sign import with_command_sign
from agentbot.dispatch.pacing import Pacer, limits, split
from agentbot.dispatch.status_message import StatusMessage
from agentbot.store import marks, outbox, questions
from agentbot.store.database import StoreError, Tx, Write
from agentbot.store.outbox import Card, Outgoing, Queued
from channels.base import Channel, ChannelError, Misconfigured, Rate, Refused, RetryLater, Unavailable, Unconfirmed
from channels.messages import Part

MAX_PARTS = 5  # a longer answer goes as a file
FIRST_WAIT_S, LONGEST_WAIT_S = 1.0, 120
MAX_FAILURES, MAX_FILE_FAILURES = 12, 4  # while the platform is otherwise up
BLOCKING_FAILURES = 3  # after these, later messages go first
LONGEST_OUTAGE_S = 86400
_LEAD_CHARS = 600
_CARD_S = 60 * 86400


@dataclass(slots=True)
class _Retry:
    since: float = field(default_factory=time.monotonic)
    tries: int = 0
    due: float = 0
    blocks: bool = True  # later messages wait behind it


class ChatSender:
    def __init__(
        self, runtime: Runtime, channel: Channel, pacer: Pacer, address: Address, on_end: Callable[[], object]
    ) -> None:
        self._db, self._settings, self._channel, self._pacer = runtime.db, runtime.settings, channel, pacer
        self._address, self._on_end = address, on_end
        self._chat = "" if address.to_person else address.chat  # once it has been looked up
        self.status = StatusMessage(runtime.db, channel, pacer, address)
        self.changed = asyncio.Event()
        self.stale = False  # the stored outbox has changed
        self._queue: list[Queued] = []
        self._retries: dict[int, _Retry] = {}
        self._sending: tuple[int, asyncio.Timeout] | None = None
        self._rates: list[Rate] = []  # that the latest call counted against
        self._in_flight = self._closing = False
        self.task = asyncio.create_task(self._run())

    def close(self) -> None:
        self._closing = True
        if not self._in_flight:
            self.task.cancel()

    def forget(self, ids: Collection[int]) -> None:
        """A stop has dropped these, so even an upload that is under way is broken off."""
        self._queue, self.stale = [queued for queued in self._queue if queued.id not in ids], True
        if self._sending and self._sending[0] in ids and not self._sending[1].expired():
            self._sending[1].reschedule(0)

    async def _run(self) -> None:
        threads.owner.set(f"delivery:{self._address}")
        try:
            while not self._closing:
                try:
                    if not await self._step():
                        return
                except StoreError as error:
                    logger.error("delivery to {} waits: {}", self._address, error)
                    self.stale, self._in_flight = True, False
                    await asyncio.sleep(5)
        except Exception as error:  # the next message for this chat tries again
            log_failure(f"delivery to {self._address} failed", error)
        finally:
            self._on_end()

    async def _step(self) -> bool:
        self.changed.clear()
        if self.stale:
            self.stale = False
            self._queue = await self._db.read(outbox.pending, self._address)
            if self.stale:  # it may have been dropped meanwhile
                return True
        waits = []
        for queued in self._queue:
            retry = self._retries.get(queued.id)
            if not retry or retry.due <= time.monotonic():
                await self._deliver(queued)
                return True
            waits.append(retry.due - time.monotonic())
            if retry.blocks:
                break
        if (wait := await self.status.step()) is not None:
            waits.append(wait)
        if waits:
            await pause(self.changed, min(waits))
        return bool(waits) or self.changed.is_set()

    async def _deliver(self, queued: Queued) -> None:
        message = queued.message
        if message.replaces:
            self.status.end()
        try:
            async with asyncio.timeout(None) as dropped:
                self._sending = queued.id, dropped
                await self._send(queued)
        except StoreError:
            raise
        except Exception as error:
            self._in_flight, self.stale = False, True
            if not dropped.expired() and await self._will_retry(queued, error):
                return
        else:
            await self._record(lambda tx: outbox.remove(tx, queued.id))
            self.status.is_last = False
            if message.file:
                await asyncio.to_thread((self._settings.spool / message.file).unlink, True)
        finally:
            self._sending = None
        self._queue = [each for each in self._queue if each.id != queued.id]
        self._retries.pop(queued.id, None)
        if message.replaces:
            self.status.discard()

    async def _will_retry(self, queued: Queued, error: Exception) -> bool:
        """If not, it has been given up."""
        retry, now = self._retries.setdefault(queued.id, _Retry()), time.monotonic()
        failures, most = queued.failures, MAX_FILE_FAILURES if queued.message.file else MAX_FAILURES
        wait = min(FIRST_WAIT_S * 2 ** min(retry.tries, 20), LONGEST_WAIT_S)
        if isinstance(error, RetryLater):
            self._pacer.close_for(self._rates, wait := error.seconds)
        elif isinstance(error, Unconfirmed):  # it may have arrived, so it is repeated once at most
            failures += most // 2
        elif isinstance(error, Unavailable | Misconfigured):
            failures += self._channel.hearing  # an outage is not this message's fault
        else:
            failures = most
        if failures >= most or now - retry.since > LONGEST_OUTAGE_S:
            log_failure(f"a message for {self._address} is given up", error)
            await self._record(lambda tx: undelivered.keep(tx, self._settings, self._address, queued, error))
            return False
        logger.warning("{}: {}; trying again in {:g} s", self._address, error, wait)
        retry.tries, retry.due = retry.tries + 1, now + wait
        retry.blocks = failures < (1 if queued.message.file else BLOCKING_FAILURES)
        if failures != queued.failures:
            await self._record(lambda tx: outbox.count_failures(tx, queued.id, failures))
        return True

    async def _send(self, queued: Queued) -> None:
        message = queued.message
        self._chat = self._chat or await self._channel.private_chat(self._address.chat)
        if message.card:
            await self._show_card(message, message.card)
        elif message.file:
            data = await asyncio.to_thread((self._settings.spool / message.file).read_bytes)
            await self._send_file(message, message.text, data)
        else:
            await self._send_text(queued)

    async def _show_card(self, message: Outgoing, card: Card) -> None:
        shown = await self._db.read(marks.get, "card", card.job)
        self._rates = rates = limits(self._channel, self._chat, editing=bool(shown))
        part = (await split(self._channel, message.text))[0]
        edit = partial(self._channel.edit, self._chat, shown or "", part, message.buttons)
        try:
            if card.is_last and shown:
                await self._paced(edit, editing=True)
            elif not card.is_last and self._pacer.take_spare(rates, 0 if shown else len(message.buttons)):
                await self._db.confirm()
                self._in_flight = True
                if shown:
                    await edit()
                else:
                    sent = await self._channel.send(self._chat, part, message.buttons, nonce=message.nonce, silent=True)
                    await self._record(lambda tx: marks.put(tx, "card", card.job, sent, _CARD_S))
        except ChannelError as error:
            if isinstance(error, RetryLater) or (card.is_last and not isinstance(error, Refused)):
                raise

    async def _send_text(self, queued: Queued) -> None:
        message = queued.message
        parts, as_file = await split(self._channel, with_command_sign(message, self._address.platform)), False
        if len(parts) > MAX_PARTS and len(message.text) * 4 < self._channel.upload_limit:
            lead = f"📎 This is long, so all of it is in the file that follows.\n\n{message.text[:_LEAD_CHARS]} …"
            parts, as_file = (await split(self._channel, lead))[:1], True
        for index in range(queued.parts_sent, len(parts)):
            await self._send_part(message, index, parts[index], last=index == len(parts) - 1)
            if index < len(parts) - 1 or as_file:
                await self._record(partial(outbox.advance, id=queued.id, parts_sent=index + 1))
        if as_file:
            await self._send_file(message, "answer.md", message.text.encode())

    async def _send_part(self, message: Outgoing, index: int, part: Part, last: bool) -> None:
        buttons, status = message.buttons if last else (), self.status
        is_held_up = self._pacer.holds_up_edits(self._channel.rates(self._chat))
        in_place = message.replaces == "in_place" and status.is_last and not is_held_up and status.id
        if index == 0 and (target := message.edits or in_place):
            with contextlib.suppress(Refused):  # it has been deleted, so a new message it is
                await self._paced(lambda: self._channel.edit(self._chat, target, part, buttons), editing=True)
                status.id = "" if in_place else status.id
                return
        nonce = f"{message.nonce}{index}"
        sent = await self._paced(
            lambda: self._channel.send(self._chat, part, buttons, nonce=nonce), buttons=len(buttons)
        )
        if message.question:
            self._db.write_later(questions.shown_as, message.question, sent)

    async def _send_file(self, message: Outgoing, name: str, data: bytes) -> None:
        await self._paced(lambda: self._channel.send_file(self._chat, name, data, nonce=f"{message.nonce}f"))

    async def _paced[T](self, call: Callable[[], Awaitable[T]], editing: bool = False, buttons: int = 0) -> T:
        if self._closing:
            raise asyncio.CancelledError
        self._rates = limits(self._channel, self._chat, editing)
        await self._pacer.take(self._rates, buttons)
        await self._db.confirm()
        self._in_flight = True
        return await call()

    async def _record(self, write: Write) -> None:
        def record(tx: Tx) -> None:
            write(tx)
            self.status.record(tx)

        await self._db.write_retrying(record)
        self._in_flight = False
