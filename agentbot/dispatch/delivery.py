"""Sends a channel's outbox and progress. Each chat has a lane of its own, so none holds up another."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from loguru import logger

from agentbot.dispatch import progress
from agentbot.dispatch.pacing import Pacer
from agentbot.dispatch.progress import Snapshot
from agentbot.services import Services
from agentbot.store import marks, outbox
from agentbot.store.database import Tx
from agentbot.store.outbox import Letter
from agentbot.tasks import log_failure, pause
from channels.base import Channel, ChannelError, Rate, Refused, RetryLater
from channels.markup import escape
from channels.messages import Part

T = TypeVar("T")

MAX_PARTS = 5  # a longer answer goes as a file
_LEAD_CHARS = 600
_TYPING_EVERY_S = 4.5
_TYPING_RATE = Rate("typing", 15, 1)


class Courier:
    def __init__(self, services: Services, channel: Channel) -> None:
        self.services, self.channel, self.pacer = services, channel, Pacer()
        self.status_marks = f"status:{channel.name}"
        self.lanes: dict[str, Lane] = {}

    async def run(self) -> None:
        db, name = self.services.db, self.channel.name
        with contextlib.ExitStack() as subscriptions:
            subscriptions.callback(db.subscribe(f"{outbox.TOPIC}.{name}", self._post))
            subscriptions.callback(db.subscribe(f"{progress.TOPIC}.{name}", self._show))
            try:
                for chat, message_id in (await db.read(marks.in_scope, self.status_marks)).items():
                    self._lane(chat).left_over = message_id
                while True:
                    for chat in await db.read(outbox.chats, name):
                        self._post(chat)
                    await db.backstop()
            finally:
                await self._close()

    async def _close(self) -> None:
        """Let the sends that are in flight be recorded, since Telegram would show them twice."""
        lanes = list(self.lanes.values())
        for lane in lanes:
            lane.closing = True
            if not lane.in_flight:
                lane.task.cancel()
        if lanes:
            for task in (await asyncio.wait([lane.task for lane in lanes], timeout=2))[1]:
                task.cancel()

    def _lane(self, chat: str) -> "Lane":
        lane = self.lanes[chat] = self.lanes.get(chat) or Lane(self, chat)
        lane.stirred.set()
        return lane

    def _post(self, chat: str) -> None:
        self._lane(chat).has_mail = True

    def _show(self, payload: str) -> None:
        snapshot = Snapshot.parse(payload)
        lane = self._lane(snapshot.chat)
        lane.progress = snapshot if snapshot.since else None
        lane.progress_expires = time.monotonic() + progress.HEARTBEAT_S * 3


class Lane:
    """It lasts as long as its chat has something to send or to show."""

    def __init__(self, courier: Courier, chat: str) -> None:
        self._courier, self._channel, self._db = courier, courier.channel, courier.services.db
        self._key = self._chat = chat
        self.stirred = asyncio.Event()
        self.has_mail = self.in_flight = self.closing = False
        self.progress: Snapshot | None = None
        self.progress_expires = 0.0
        self.left_over = ""  # a status message that is to be deleted
        self._status = ""  # the id of the present one
        self._status_is_last = False
        self._status_due = self._typing_due = 0.0
        self.task = asyncio.create_task(self._run())

    async def _run(self) -> None:
        try:
            while not self.closing:
                try:
                    if not await self._step():
                        return
                except Exception as error:
                    log_failure(f"delivery on {self._channel.name} will be tried again", error)
                    self.has_mail, self.in_flight = True, False
                    await asyncio.sleep(5)
        finally:
            del self._courier.lanes[self._key]

    async def _step(self) -> bool:
        self.stirred.clear()
        if self.has_mail:
            self.has_mail = False
            for letter in await self._db.read(outbox.pending, self._channel.name, self._key):
                await self._deliver(letter)
        elif self.left_over:
            with contextlib.suppress(Refused):
                await self._persist(lambda: self._channel.delete(self._chat, self.left_over), paced=False)
            self.left_over = ""
            await self._db.insist(self._mark_status)
        elif self.progress and time.monotonic() < self.progress_expires:
            await self._show(self.progress)
            await pause(self.stirred, 0.25)
        elif self._status:
            self.left_over, self._status = self._status, ""
        else:
            return False
        return True

    async def _deliver(self, letter: Letter) -> None:
        if letter.replaces:
            self.progress, self._status_due = None, 0
        file = self._courier.services.spool / letter.file
        try:
            if self._chat.startswith(outbox.private_chat("")):
                self._chat = await self._persist(lambda: self._channel.private_chat(self._key[1:]), paced=False)
            if letter.file:
                await self._send_file(letter, letter.text, await asyncio.to_thread(file.read_bytes))
            else:
                await self._send_text(letter)
        except (Refused, OSError) as why:
            logger.warning("{} would not take a message for chat {}: {}", self._channel.name, self._key, why)
            if letter.file:
                text = f"⚠️ I could not send {escape(letter.text)}: {escape(str(why))}"
                await self._db.insist(outbox.add, self._channel.name, self._key, text)
        await self._record(outbox.remove, letter.id)
        self._status_is_last = False
        if letter.replaces and self._status:
            self.left_over, self._status = self._status, ""
        if letter.file:
            await asyncio.to_thread(file.unlink, True)

    async def _send_text(self, letter: Letter) -> None:
        parts, as_file = await self._split(letter.text), False
        if len(parts) > MAX_PARTS and len(letter.text) * 4 < self._channel.upload_limit:
            lead = f"📎 This is long, so all of it is in the file that follows.\n\n{letter.text[:_LEAD_CHARS]} …"
            parts, as_file = (await self._split(lead))[:1], True
        for index in range(letter.parts_sent, len(parts)):
            await self._send_part(letter, index, parts[index], last=index == len(parts) - 1)
            if index < len(parts) - 1 or as_file:
                await self._record(outbox.advance, letter.id, index + 1)
        if as_file:
            await self._send_file(letter, "answer.md", letter.text.encode())

    async def _send_part(self, letter: Letter, index: int, part: Part, last: bool) -> None:
        buttons = letter.buttons if last else ()
        in_place = letter.replaces == "in_place" and self._status_is_last and self._status
        if index == 0 and (target := letter.edits or in_place):
            with contextlib.suppress(Refused):  # it has been deleted, so a new message it is
                await self._persist(lambda: self._channel.edit(self._chat, target, part, buttons))
                self._status = "" if in_place else self._status
                return
        await self._persist(lambda: self._channel.send(self._chat, part, buttons, nonce=f"{letter.nonce}{index}"))

    async def _send_file(self, letter: Letter, name: str, data: bytes) -> None:
        await self._persist(lambda: self._channel.send_file(self._chat, name, data, nonce=f"{letter.nonce}f"))

    async def _split(self, text: str) -> list[Part]:
        return self._channel.split(text) if len(text) < 5000 else await asyncio.to_thread(self._channel.split, text)

    async def _persist(self, call: Callable[[], Awaitable[T]], paced: bool = True) -> T:
        """Until it works or is refused."""
        backoff = 0.5
        while not self.closing:
            if paced:
                await self._courier.pacer.take(self._channel.rates(self._chat))
            await self._db.confirm()
            self.in_flight = paced
            try:
                return await call()
            except Refused:
                raise
            except ChannelError as error:
                self.in_flight = False
                wait = self._obey(error) or (backoff := min(backoff * 2, 60))
                logger.warning("{}: {}; trying again in {:g} s", self._channel.name, error, wait)
                await asyncio.sleep(wait)
        raise asyncio.CancelledError

    def _obey(self, error: ChannelError) -> float:
        if not isinstance(error, RetryLater):
            return 0
        for rate in self._channel.rates(self._chat)[:1]:
            self._courier.pacer.close_for(rate, error.seconds)
        return error.seconds

    async def _record(self, write: Callable[..., object], *arguments: int) -> None:
        def record(tx: Tx) -> None:
            write(tx, *arguments)
            self._mark_status(tx)

        await self._db.insist(record)
        self.in_flight = False

    def _mark_status(self, tx: Tx) -> None:
        """After a crash, the status message that is marked is deleted, with its half of an answer."""
        if message_id := self._status or self.left_over:
            marks.put(tx, self._courier.status_marks, self._key, message_id)
        else:
            marks.remove(tx, self._courier.status_marks, self._key)

    async def _show(self, snapshot: Snapshot) -> None:
        """One attempt, if there is room to spare. The older the task, the rarer."""
        pacer, rates = self._courier.pacer, self._channel.rates(self._chat)
        now, age = time.monotonic(), time.time() - snapshot.since
        wanted = not snapshot.typing_only and (snapshot.text or age >= progress.STATUS_AFTER_S)
        try:
            if wanted and now >= self._status_due and pacer.take_spare(rates):
                self._status_due = now + (min(max(age / 10, 1.5), 30) if rates else 0)
                await self._db.confirm()
                await self._write_status(snapshot)
            elif not self._status and now >= self._typing_due and not pacer.is_closed(rates):
                self._typing_due = now + _TYPING_EVERY_S
                if pacer.take_spare([_TYPING_RATE]):
                    await self._channel.typing(self._chat)
        except ChannelError as error:
            self._obey(error)
            if isinstance(error, Refused):
                self.left_over, self._status, self._status_due = self._status, "", now + 30

    async def _write_status(self, snapshot: Snapshot) -> None:
        part = self._channel.split(snapshot.markdown())[0]
        if self._status:
            await self._channel.edit(self._chat, self._status, part, snapshot.buttons)
            return
        self._status = await self._channel.send(self._chat, part, snapshot.buttons, silent=True)
        self._status_is_last = True
        await asyncio.gather(self._db.write(self._mark_status), return_exceptions=True)  # it shows a full disk too
