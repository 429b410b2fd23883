"""/link: one workspace for a person's accounts on two platforms."""

import asyncio
import itertools
import os

from agentbot.agent import notes
from agentbot.agent.chat import Chat, workspace_folder
from agentbot.core.buttons import Action, Verb
from agentbot.core.ids import Account
from agentbot.core.triggers import Command
from agentbot.dispatch.answer import Answer
from agentbot.dispatch.conversation import Conversation
from agentbot.sandbox.boundary import Boundary
from agentbot.store import audit, conversations, marks, outbox, people, workspaces
from agentbot.store.audit import Actor
from agentbot.store.database import Tx
from channels.markup import escape

_AGAIN = "Press Link again when that has ended."


async def link(conversation: Conversation, command: Command) -> Answer:
    db = conversation.runtime.db
    if not conversation.chat.place.private:
        return Answer("Accounts are linked in a private chat with me.")
    if conversation.chat.parent_workspace:
        return Answer("This topic has a workspace of its own, and keeps it. Send that outside the topic.")
    if not command.argument:
        code = await db.write_retrying(people.issue_code, "link", command.account)
        return Answer(
            f"From your account on the other platform, send me `/link {code}` within "
            f"{people.CODE_SECONDS // 60} minutes, or `!link {code}` if that app keeps the slash for itself. "
            "Give it to nobody else: it shares your files, notes and history."
        )

    def redeem(tx: Tx) -> Answer:
        first = people.redeem_code(tx, "link", command.argument, command.account)
        if not first:
            return Answer("That code is wrong, used or too old. /link from your other account gives a new one.")
        if Account(first).platform == command.account.platform:
            return Answer("A code is for your account on another platform. This one is now used up.")
        marks.put(tx, "link", command.account, first, people.CODE_SECONDS)
        return Answer(  # a code may have come from somebody else, who would get all that this account has
            f"Is {escape(first)} your own account? It will get your files, notes and history, for good.",
            [Action(Verb.LINK, conversation.id, first).button("Link")],
        )

    return await db.write_retrying(redeem)


async def join(conversation: Conversation, command: Command) -> Answer:
    """The files move first, so after a crash the press is carried out again and finishes the work."""
    db, chat, first = conversation.runtime.db, conversation.chat, command.argument
    if not chat.place.private or chat.parent_workspace or await db.read(marks.get, "link", command.account) != first:
        return Answer("That is no longer open. /link starts again.")
    if conversation.agent.task or conversation.jobs.open:
        return Answer("I am still working with your files. Press Link again when I have finished, or after /stop.")
    if await db.read(_others_are_at_work, chat):
        return Answer(f"I am working with your files in another chat or topic. {_AGAIN}")
    shared, renamed = await db.read(workspaces.of, first), []
    if shared != chat.workspace:
        target = Boundary(workspace_folder(conversation.runtime.settings, shared))
        renamed = await asyncio.to_thread(merge_files, chat.boundary, target, command.account.platform)

    def write(tx: Tx) -> bool:
        if _others_are_at_work(tx, chat):  # begun during the move; what it writes would stay behind in the old folder
            return False
        workspaces.merge(tx, chat.workspace, shared)
        audit.record(tx, Actor(command.account, chat.id), f"linked their account to {audit.person(tx, first)}")
        marks.remove(tx, "link", command.account)
        outbox.add(tx, Account(first).private_chat, f"{escape(command.account)} now shares this workspace.")
        return True

    note = f" These names were taken, so yours are now: {escape(', '.join(renamed[:20]))}." if renamed else ""
    if not await db.write_retrying(write):
        return Answer(f"Your files have moved, but work began in another chat or topic meanwhile. {_AGAIN}{note}")
    await conversation.reload()
    return Answer(f"Linked. Both accounts now share files, notes and searchable history.{note}", rewrites=True)


def _others_are_at_work(tx: Tx, chat: Chat) -> bool:
    others = set(workspaces.readers(tx, chat.workspace)) - {chat.id}
    return not others.isdisjoint(conversations.with_work(tx))


def merge_files(source: Boundary, target: Boundary, suffix: str) -> list[str]:
    """Move everything over, and join the notes. Returns the new names of what had to be renamed."""
    target.workspace.mkdir(0o700, parents=True, exist_ok=True)
    source.workspace.mkdir(0o700, parents=True, exist_ok=True)
    ours, theirs = (notes.names_in(each.workspace).get(notes.MEMORY.lower()) for each in (source, target))
    if ours and theirs and notes.memory(source) and notes.memory(target):
        with target.open(theirs, "rb") as kept, source.open(ours, "rb") as added:
            joined = kept.read(2**20) + b"\n\n" + added.read(2**20).removeprefix(b"\xef\xbb\xbf")
            whole = not (kept.read(1) or added.read(1))
        if whole:
            target.replace(theirs, joined)
            (source.workspace / ours).unlink()
    renamed = []
    for path in sorted(source.workspace.iterdir()):
        others = (f"{path.stem[:60]}.{suffix}{number or ''}{path.suffix[:12]}" for number in itertools.count())
        name = next(n for n in itertools.chain([path.name], others) if not os.path.lexists(target.workspace / n))
        path.rename(target.workspace / name)
        if name != path.name and not name.startswith("."):
            renamed.append(name)
    return renamed
