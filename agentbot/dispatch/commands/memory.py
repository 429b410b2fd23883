"""/memory: shows and clears the notes and the history."""

import asyncio

from agentbot.agent import notes
from agentbot.core.buttons import Action, Verb
from agentbot.core.ids import Rank
from agentbot.core.triggers import Command
from agentbot.dispatch.answer import Answer
from agentbot.dispatch.conversation import Conversation
from agentbot.store import exchanges, history_files, personal_data, transcript
from agentbot.store.backup import remove_tree
from channels.markup import escape

_CLEARED = {"notes": "the notes", "history": "the whole history", "all": "the notes and the whole history"}
_NOT_ALLOWED = Answer("Only allowed people can clear a group's memory.")


async def memory(conversation: Conversation, command: Command) -> Answer:
    chat = conversation.chat
    verb, _, what = " ".join(command.argument.lower().split()).partition(" ")
    if verb == "clear" and (what := what or "all") in _CLEARED:
        if not _may_clear(conversation, command):
            return _NOT_ALLOWED
        buttons = [Action(Verb.FORGET, chat.id, what).button("Clear")]
        return Answer(f"Clear {_CLEARED[what]}? That cannot be undone.", buttons)
    text = await asyncio.to_thread(notes.memory, chat.boundary)
    count = await conversation.runtime.db.read_slow(transcript.count, chat.workspace)
    return Answer(
        f"{escape(text) or 'I have no notes yet.'}\n\nI can search {count:,} past message(s).\n"
        "`/memory clear` forgets both; add `notes` or `history` for just one."
    )


async def forget(conversation: Conversation, command: Command) -> Answer:
    chat, what = conversation.chat, command.argument
    if what not in _CLEARED or not _may_clear(conversation, command):
        return _NOT_ALLOWED
    if what != "notes" and conversation.jobs.open:
        return Answer("Jobs still run here. Press Clear again when they have ended, or after /stop.")
    if what != "history":
        await asyncio.to_thread(notes.clear_memory, chat.boundary)
    remarks = await _erase_history(conversation) if what != "notes" else []
    return Answer(" ".join([f"Cleared {_CLEARED[what]}.", *remarks]), rewrites=True)


def _may_clear(conversation: Conversation, command: Command) -> bool:
    return conversation.chat.place.private or command.rank >= Rank.ALLOWED


async def _erase_history(conversation: Conversation) -> list[str]:
    """The present conversation goes too. Returns what the chat must be told besides."""
    db, settings = conversation.runtime.db, conversation.runtime.settings
    await conversation.agent.halt("The user cleared the history")
    waiting = await conversation.earlier()
    erased = await db.write_retrying(personal_data.erase_history, conversation.chat.workspace, conversation.id, waiting)
    conversation.mailbox.invalidate()
    for id in erased.conversations:
        for folder in (history_files.folder_of(settings.data_dir, id), settings.data_dir / "jobs" / str(id)):
            await asyncio.to_thread(remove_tree, folder)
    for name in erased.spooled:
        await asyncio.to_thread((settings.spool / name).unlink, True)
    await db.flush_log()
    remarks = []
    if unanswered := sum(map(exchanges.is_request, waiting)):
        remarks.append(f"{unanswered} message(s) had no answer yet; send again what you still want.")
    if erased.busy:
        remarks.append(f"{erased.busy} other conversation(s) of this workspace are at work, so clear again later.")
    return remarks
