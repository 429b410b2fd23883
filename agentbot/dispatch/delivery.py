"""Gives each chat that has something to send or to show a sender of its own, so that none holds up another."""

import asyncio
import contextlib

from agentbot.agent.runtime import Runtime
from agentbot.core import records
from agentbot.core.ids import Address
from agentbot.dispatch import progress
from agentbot.dispatch.pacing import Pacer
from agentbot.dispatch.progress import Snapshot
from agentbot.dispatch.sender import ChatSender
from agentbot.dispatch.status_message import left_over
from agentbot.store import outbox
from channels.base import Channel, FindsRepeats


class Delivery:
    def __init__(self, runtime: Runtime, channel: Channel) -> None:
        self._runtime, self._channel, self._pacer = runtime, channel, Pacer()
        self._senders: dict[Address, ChatSender] = {}

    async def run(self) -> None:
        db, name = self._runtime.db, self._channel.name
        if isinstance(self._channel, FindsRepeats):
            self._channel.inherit(await db.read(outbox.nonces, name))
        with contextlib.ExitStack() as subscriptions:
            subscriptions.callback(db.subscribe(f"{outbox.TOPIC}.{name}", self._on_changed))
            subscriptions.callback(db.subscribe(f"{outbox.DROPPED_TOPIC}.{name}", self._on_dropped))
            subscriptions.callback(db.subscribe(f"{progress.TOPIC}.{name}", self._on_progress))
            try:
                for chat, message_id in (await db.read(left_over, name)).items():
                    self._sender(Address(name, chat)).status.left_over = message_id
                while True:
                    sweep = db.sweeps.next()
                    for address in await db.read(outbox.addresses, name):
                        self._sender(address).stale = True
                    await asyncio.wait([sweep])
            finally:
                await self._close()

    async def _close(self) -> None:
        """Let the sends that are in flight be recorded, since some platforms would show them twice."""
        senders = list(self._senders.values())
        for sender in senders:
            sender.close()
        if senders:
            for task in (await asyncio.wait([sender.task for sender in senders], timeout=2))[1]:
                task.cancel()

    def _sender(self, address: Address) -> ChatSender:
        if address not in self._senders:
            self._senders[address] = ChatSender(
                self._runtime, self._channel, self._pacer, address, lambda: self._senders.pop(address)
            )
        self._senders[address].changed.set()
        return self._senders[address]

    def _on_changed(self, payload: str) -> None:
        self._sender(records.load(Address, payload)).stale = True

    def _on_dropped(self, payload: str) -> None:
        dropped = records.load(outbox.Dropped, payload)
        self._sender(dropped.address).forget(dropped.ids)

    def _on_progress(self, payload: str) -> None:
        snapshot = records.load(Snapshot, payload)
        self._sender(Address(self._channel.name, snapshot.chat)).status.update(snapshot)
