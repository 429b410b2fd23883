"""Begins the private chats that an import waits for, so that their schedules run before anybody has written."""

import asyncio
import contextlib

from loguru import logger

from agentbot.core.ids import Account, Address
from agentbot.core.tasks import Changes
from agentbot.store import awaited, conversations
from agentbot.store.database import Database, StoreError, Tx
from channels.base import Channel, ChannelError
from channels.messages import Place


async def begin_awaited(db: Database, channel: Channel) -> None:
    """Each is tried once in a run. A person's first message does as well."""
    tried: set[Account] = set()
    unsettled = Changes()
    with contextlib.ExitStack() as subscription:
        subscription.callback(db.subscribe(awaited.TOPIC, lambda _: unsettled.notify()))
        while True:
            events = [db.sweeps.next(), unsettled.next()]
            with contextlib.suppress(StoreError):
                for account in await db.read(awaited.without_chat, channel.name) - tried:
                    tried.add(account)
                    try:
                        await db.write(_begin, account, await channel.private_chat(account.id))
                    except ChannelError as why:
                        logger.warning("what was imported for {} waits until they write: {}", account, why)
                if await db.read(awaited.is_due):
                    await db.write(awaited.settle)
            await asyncio.wait(events, return_when=asyncio.FIRST_COMPLETED)


def _begin(tx: Tx, account: Account, chat: str) -> None:
    if not conversations.find(tx, Address(account.platform, chat)):
        conversations.create(tx, account.platform, Place(chat, within=(chat,)), account.id)
    awaited.settle(tx)
