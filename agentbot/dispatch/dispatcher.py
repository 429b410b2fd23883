"""Gives each conversation that has work one task. It never waits for any of them."""

import asyncio
import contextlib
import itertools
from collections.abc import Awaitable, Callable

from loguru import logger

from agentbot.agent.runtime import Runtime
from agentbot.core import threads
from agentbot.core.ids import Address
from agentbot.core.tasks import cancel, log_failure
from agentbot.dispatch import commands
from agentbot.dispatch.conversation import Conversation
from agentbot.dispatch.intake import INTERRUPT_TOPIC
from agentbot.dispatch.strikes import RetrySlot
from agentbot.store import conversations, inbox, outbox
from agentbot.store.database import StoreError, Tx

MAX_FAILURES = 6  # of a conversation itself, in a row
FIRST_WAIT_S = 0.5


class Dispatcher:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._db = runtime, runtime.db
        self.active: dict[int, Conversation] = {}
        self._broken: set[int] = set()  # conversations that wait for a new entry before they are tried again
        self._retry_slot = RetrySlot()
        self._tasks: set[asyncio.Task[None]] = set()

    async def run(self, backlog_read: Callable[[], Awaitable[None]]) -> None:
        topics = {inbox.TOPIC: self._wake, inbox.QUIET_TOPIC: self._invalidate, INTERRUPT_TOPIC: self._interrupt}
        try:
            with contextlib.ExitStack() as subscriptions:
                for topic, handler in topics.items():
                    subscriptions.callback(self._db.subscribe(topic, handler))
                await backlog_read()
                for round in itertools.count():
                    sweep = self._db.sweeps.next()
                    for id in await self._db.read(conversations.with_work):
                        if round % 10 == 0 or not self._db.is_claimed(f"conversation:{id}"):
                            self._wake(str(id), found=True)
                    await asyncio.wait([sweep])
        finally:
            await cancel(*self._tasks)

    async def refresh(self) -> None:
        """After a reload. Those at work get their new grants and tools now, not at their next turn."""
        active = list(self.active.values())
        await asyncio.gather(*(conversation.reload() for conversation in active), return_exceptions=True)
        for conversation in active:
            conversation.changes.notify()  # a queued job may have a place now

    def _conversation(self, id: int) -> Conversation:
        return Conversation(self._runtime, id, commands.act, self._retry_slot)

    def _wake(self, payload: str, found: bool = False) -> None:
        if (id := int(payload)) in self.active:
            self._invalidate(payload)
            return
        if found and id in self._broken:
            return
        self._broken.discard(id)
        if not (found or self._db.is_first_choice(f"conversation:{id}")):
            return
        self.active[id] = self._conversation(id)
        self._tasks.add(task := asyncio.create_task(self._own(id, found)))
        task.add_done_callback(self._tasks.discard)

    def _invalidate(self, payload: str) -> None:
        if conversation := self.active.get(int(payload)):
            conversation.mailbox.invalidate()

    def _interrupt(self, payload: str) -> None:
        if conversation := self.active.get(int(payload)):
            conversation.interrupt()

    async def _own(self, id: int, found: bool) -> None:
        threads.owner.set(name := f"conversation:{id}")
        try:
            with contextlib.suppress(StoreError), logger.contextualize(conversation=id):
                if await self._db.claim(name):
                    await self._serve(id, found)
                    self._db.release(name)
        finally:
            del self.active[id]

    async def _serve(self, id: int, found: bool) -> None:
        failures, wait = 0, FIRST_WAIT_S
        while failures < MAX_FAILURES:
            try:
                await self.active[id].serve(after_restart=found)
                return
            except Exception as error:
                log_failure("the conversation starts again from what is stored", error)
                failures += not isinstance(error, StoreError)  # /healthz tells of that, and it passes
                await asyncio.sleep(wait := min(wait * 2, 60))
                self.active[id], found = self._conversation(id), True
        self._broken.add(id)
        await self._db.write_retrying(_tell_of_failure, id)


def _tell_of_failure(tx: Tx, id: int) -> None:
    if record := conversations.load(tx, id):
        text = "⚠️ Work here keeps failing, and the log has the cause. Nothing is lost: your next message tries again."
        outbox.add(tx, Address(record.platform, record.place.chat), text)
