"""Keeps one channel connected. In a cluster, one node at a time listens to it and sends for it."""

import asyncio
import time

from loguru import logger

from agentbot.agent.chat import owner_of
from agentbot.agent.runtime import Runtime
from agentbot.core.errors import OperatorError
from agentbot.core.tasks import cancel
from agentbot.dispatch import private_chats, roles
from agentbot.dispatch.commands import MENU
from agentbot.dispatch.delivery import Delivery
from agentbot.dispatch.handover import Handover
from agentbot.dispatch.intake import Intake
from agentbot.store import people
from channels.base import Channel, ChannelError, Identity, Misconfigured

FIRST_PAUSE_S = 5.0


class ChannelRunner:
    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.holding = self._standing_by = False
        self.hung_up = asyncio.Event()  # its input has ended, as the terminal's does
        self._identity: Identity | None = None

    @property
    def healthy(self) -> bool:
        """A node that stands by for another needs only to have connected."""
        return self.channel.hearing if self.holding else self._identity is not None

    @property
    def caught_up(self) -> bool:
        return self.channel.caught_up if self.holding else self._standing_by

    async def check(self) -> None:
        """At start-up a rejected token is fatal, but a network that is down is not."""
        try:
            await self._connect()
        except Misconfigured as why:
            raise OperatorError(str(why)) from None
        except ChannelError as why:
            logger.warning("{} cannot be reached yet: {}", self.channel.name, why)

    async def run(self, runtime: Runtime) -> None:
        pause = FIRST_PAUSE_S / 5
        while not self._identity:
            await asyncio.sleep(pause := min(pause * 2, 60))
            try:
                await self._connect()
            except ChannelError as why:
                logger.error("{}: {}", self.channel.name, why)
        claim, handover = f"channel:{self.channel.name}", Handover(runtime.db, self.channel)
        while True:
            while not await runtime.db.claim(claim):
                self._standing_by = True
                await asyncio.wait([runtime.db.sweeps.next()])
            await self._hold(runtime, self._identity, handover)
            await handover.give_way(claim)

    async def _hold(self, runtime: Runtime, identity: Identity, handover: Handover) -> None:
        self.holding, self._standing_by = True, False
        parts = (self._listen(runtime), self._pair(runtime, identity), roles.watch(runtime, self.channel.name))
        tasks = [asyncio.create_task(part) for part in (*parts, private_chats.begin_awaited(runtime.db, self.channel))]
        main = [asyncio.create_task(part) for part in (Delivery(runtime, self.channel).run(), handover.due())]
        try:
            for ended in (await asyncio.wait(main, return_when=asyncio.FIRST_COMPLETED))[0]:
                ended.result()
        finally:
            await cancel(*main)
            self.holding = False
            await cancel(*tasks)

    async def _connect(self) -> None:
        self._identity = await self.channel.connect()
        logger.info("{} is connected as {}", self.channel.name, self._identity.name)
        for warning in self._identity.warnings:
            logger.warning("{}: {}", self.channel.name, warning)

    async def _listen(self, runtime: Runtime) -> None:
        """Whatever goes wrong here, the other channels stay up."""
        pause = FIRST_PAUSE_S
        while True:
            began = time.monotonic()
            try:
                await self.channel.listen(Intake(runtime, self.channel.name), MENU)
                return self.hung_up.set()
            except Exception as why:
                pause = FIRST_PAUSE_S if time.monotonic() - began > 600 else pause
                trace = None if isinstance(why, ChannelError | OperatorError) else why
                logger.opt(exception=trace).error(
                    "{} is not listening: {} (next try in {:g} s)", self.channel.name, why, pause
                )
            await asyncio.sleep(pause)
            pause = min(pause * 2, 300)

    async def _pair(self, runtime: Runtime, identity: Identity) -> None:
        name, db = self.channel.name, runtime.db
        while True:
            reloaded = runtime.reloads.next()
            if await db.read(owner_of, runtime.settings, name):
                await asyncio.wait([reloaded])
                continue
            code = await db.write_retrying(people.issue_code, "pair", name)
            logger.log(
                "WARNING" if runtime.settings.log.level != "error" else "ERROR",  # it must show at any level
                "{} has no owner yet. To become it, send {} the code {} in a private message within {} minutes: {}",
                *(name, identity.name, code, people.CODE_SECONDS // 60, identity.pairing_link(code)),
            )
            await asyncio.sleep(people.CODE_SECONDS)
