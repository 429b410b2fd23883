"""/memory: shows and clears the notes and the history."""

import asyncio

from agentbot.agent import notes
from agentbot.core.buttons import Action, Verb
from agentbot.core.ids import Rank
from agentbot.core.triggers import Command
from agentbot.dispatch.answer import Answer
from agentbot.dispatch.conversation import Conversation
from agentbot.store import history_files, personal_data, transcript
from agentbot.store.backup import remove_tree
from channels.markup import escape

_CLEARED = {"notes": "the notes", "history": "the whole history", "all": "the notes and the whole history"}


async def memory(conversation: Conversation, command: Command) -> Answer:
    chat = conversation.chat
    verb, _, what = " ".join(command.argument.lower().split()).partition(" ")
    if verb == "clear" and (what := what or "all") in _CLEARED:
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
    if what not in _CLEARED or not (chat.place.private or command.rank >= Rank.ALLOWED):
        return Answer("Only allowed people can clear a group's memory.")
    if what != "notes" and conversation.jobs.open:
        return Answer("Jobs still run here. Press Clear again when they have ended, or after /stop.")
    if what != "history":
        await asyncio.to_thread(notes.clear_memory, chat.boundary)
    busy = await _erase_history(conversation) if what != "notes" else 0
    more = f" {busy} other conversation(s) of this workspace are at work, so clear again later." if busy else ""
    return Answer(f"Cleared {_CLEARED[what]}.{more}", rewrites=True)


async def _erase_history(conversation: Conversation) -> int:
    """The present conversation goes too. Returns the number of those that had to be left."""
    db, data_dir = conversation.runtime.db, conversation.runtime.settings.data_dir
    await conversation.agent.halt("The user cleared the history")
    erased = await db.write_retrying(personal_data.erase_history, conversation.chat.workspace, conversation.id)
    conversation.mailbox.invalidate()
    for id in erased.conversations:
        for folder in (history_files.folder_of(data_dir, id), data_dir / "jobs" / str(id)):
            await asyncio.to_thread(remove_tree, folder)
    await db.flush_log()
    return erased.busy
