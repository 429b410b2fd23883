"""Notices when somebody with work or schedules loses the role that admitted them."""

import asyncio
import contextlib

from loguru import logger

from agentbot.agent.chat import Chat, find_chat
from agentbot.agent.runtime import Runtime
from agentbot.config.settings import Settings
from agentbot.core.ids import Account
from agentbot.dispatch import access, control
from agentbot.store import conversations, schedules
from agentbot.store.database import StoreError, Tx
from agentbot.store.people import RoleHolder
from channels.base import ChannelError

CHECK_EVERY_S = 60


async def watch(runtime: Runtime, platform: str) -> None:
    while True:
        while not any(options.roles for options in runtime.settings.chats.values()):
            await asyncio.wait([runtime.reloads.next()])
        with contextlib.suppress(StoreError):
            for chat in await runtime.db.read(_chats_with_roles, runtime.settings, platform):
                await verify(runtime, chat)
        await asyncio.sleep(CHECK_EVERY_S)


async def verify(runtime: Runtime, chat: Chat) -> None:
    """A platform that cannot be asked revokes nobody."""
    if not (chat.options.roles and (channel := runtime.channels.get(chat.platform))):
        return
    for account in await runtime.db.read(_dependants, runtime.settings, chat):
        try:
            roles = await channel.roles_of(chat.place, account.id)
        except ChannelError as why:
            logger.warning("the roles of {} could not be checked: {}", account, why)
            return
        if not access.has_role(chat.options, roles):
            await runtime.db.write_retrying(control.lose_role, RoleHolder(chat.id, account))


def _chats_with_roles(tx: Tx, settings: Settings, platform: str) -> list[Chat]:
    ids = {*conversations.with_work(tx), *(schedule.conversation for schedule in schedules.everywhere(tx))}
    chats = (find_chat(tx, settings, id) for id in ids)
    return [chat for chat in chats if chat and chat.platform == platform and chat.options.roles]


def _dependants(tx: Tx, settings: Settings, chat: Chat) -> list[Account]:
    accounts = control.work_in(tx, chat.id).accounts | {each.account for each in schedules.of_conversation(tx, chat.id)}
    return [account for account in accounts if access.depends_on_role(tx, settings, chat, account)]
