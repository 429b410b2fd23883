"""Gives the person at the terminal the workspace of the bot's owner, as /link would."""

import asyncio
from typing import NamedTuple

from loguru import logger

from agentbot.agent.chat import owner_of, workspace_folder
from agentbot.agent.runtime import Runtime
from agentbot.config.settings import Settings
from agentbot.core.ids import Account, Address
from agentbot.dispatch.commands.link import merge_files
from agentbot.sandbox.boundary import Boundary
from agentbot.store import conversations, marks, outbox, workspaces
from agentbot.store.database import StoreError, Tx
from channels.markup import escape

_FOLLOWED = "owner-workspace"  # the workspace that an account has because it is the owner's


class _Move(NamedTuple):
    workspace: str
    is_busy: bool  # work is under way in the folder that would move


async def follow_owner(runtime: Runtime, account: Account, chat: Address, may_move: bool) -> None:
    """The files move first, so after a crash the next call finishes the work."""
    db, settings = runtime.db, runtime.settings
    try:
        move = await db.write(_follow, settings, account, chat)
        if not (move and may_move):
            return None
        if move.is_busy:
            text = "Work still runs in this terminal's own workspace, so it joins the owner's the next time you come."
            return await db.write(outbox.add, chat, text)
        own, shared = (Boundary(workspace_folder(settings, name)) for name in (account, move.workspace))
        has_files = await asyncio.to_thread(lambda: own.workspace.is_dir() and any(own.workspace.iterdir()))
        renamed = await asyncio.to_thread(merge_files, own, shared, account.platform) if has_files else []
        text = f"This terminal now shares the workspace of {move.workspace}. Its files and notes have moved there."
        if renamed:
            text += f" These names were taken, so yours are now: {', '.join(renamed[:20])}."

        def link(tx: Tx) -> None:
            workspaces.merge(tx, account, move.workspace)
            marks.put(tx, _FOLLOWED, account, move.workspace)
            if has_files:
                outbox.add(tx, chat, escape(text))

        await db.write(link)
    except (OSError, StoreError) as why:
        logger.error("{} has not joined the owner's workspace, and tries again next time: {}", account, why)


def _follow(tx: Tx, settings: Settings, account: Account, chat: Address) -> _Move | None:
    """When the owner changes, the link does, and the files stay with the former one. A /link by hand is left alone."""
    owners = [workspaces.of(tx, owner) for name in settings.platforms if (owner := owner_of(tx, settings, name))]
    present, followed = workspaces.of(tx, account), marks.get(tx, _FOLLOWED, account)
    if present in owners:
        if followed != present:
            marks.put(tx, _FOLLOWED, account, present)
    elif present == account and workspaces.names(tx, account) == [account]:
        return _Move(owners[0], conversations.find(tx, chat) in conversations.with_work(tx)) if owners else None
    elif present == followed and present.partition(":")[0] in settings.platforms:
        wanted = owners[0] if owners else account
        workspaces.link(tx, account, wanted)
        marks.put(tx, _FOLLOWED, account, wanted)
    return None
