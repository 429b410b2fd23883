"""Gives each conversation that has work one task. It never waits for any of them."""

import asyncio
import contextlib
import itertools
from collections.abc import Awaitable, Callable

from loguru import logger

from agentbot.dispatch.conversation import Conversation, Probation
from agentbot.dispatch.gate import BRAKE
from agentbot.services import Services
from agentbot.store import conversations, inbox
from agentbot.store.database import StoreError
from agentbot.tasks import cancel, log_failure


class Dispatcher:
    def __init__(self, services: Services) -> None:
        self._services, self._db = services, services.db
        self.active: dict[int, Conversation] = {}
        self._probation = Probation()
        self._tasks: set[asyncio.Task[None]] = set()

    async def run(self, backlog_read: Callable[[], Awaitable[None]]) -> None:
        topics = {inbox.TOPIC: self._wake, f"{inbox.TOPIC}.quiet": self._touch, BRAKE: self._brake}
        try:
            with contextlib.ExitStack() as subscriptions:
                for topic, handler in topics.items():
                    subscriptions.callback(self._db.subscribe(topic, handler))
                await backlog_read()
                for round in itertools.count():
                    for id in await self._db.read(conversations.with_work):
                        if round % 10 == 0 or not self._db.is_claimed(f"conversation:{id}"):
                            self._wake(str(id), found=True)
                    await self._db.backstop()
        finally:
            await cancel(*self._tasks)

    def _wake(self, payload: str, found: bool = False) -> None:
        if (id := int(payload)) in self.active:
            self._touch(payload)
            return
        if not (found or self._db.is_first_choice(f"conversation:{id}")):
            return
        self.active[id] = Conversation(self._services, id, self._probation)
        self._tasks.add(task := asyncio.create_task(self._own(id, found)))
        task.add_done_callback(self._tasks.discard)

    def _touch(self, payload: str) -> None:
        if conversation := self.active.get(int(payload)):
            conversation.mailbox.touch()

    def _brake(self, payload: str) -> None:
        if conversation := self.active.get(int(payload)):
            conversation.brake()

    async def _own(self, id: int, found: bool) -> None:
        name = f"conversation:{id}"
        try:
            with contextlib.suppress(StoreError), logger.contextualize(conversation=id):
                if await self._db.claim(name):
                    await self._serve(id, found)
                    self._db.release(name)
        finally:
            del self.active[id]

    async def _serve(self, id: int, found: bool) -> None:
        pause = 0.5
        while True:
            try:
                return await self.active[id].serve(after_restart=found)
            except Exception as error:
                log_failure("the conversation starts again from what is stored", error)
                await asyncio.sleep(pause := min(pause * 2, 60))
                self.active[id], found = Conversation(self._services, id, self._probation), True
