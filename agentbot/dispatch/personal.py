"""/memory, /schedules and /link: what the bot keeps about a person."""

import asyncio
import itertools
import os
from zoneinfo import ZoneInfo

from agentbot.agent import notes
from agentbot.agent.chat import workspace_folder
from agentbot.core import timing
from agentbot.core.buttons import Action, Verb
from agentbot.core.ids import Account, Rank
from agentbot.core.text import shorten
from agentbot.core.triggers import Command
from agentbot.dispatch.answer import Answer
from agentbot.dispatch.conversation import Conversation
from agentbot.sandbox.boundary import Boundary
from agentbot.store import audit, history_files, marks, outbox, people, personal_data, schedules, transcript, workspaces
from agentbot.store.audit import Actor
from agentbot.store.backup import remove_tree
from agentbot.store.database import Tx
from agentbot.tools.schedules import withdraw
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


async def list_schedules(conversation: Conversation, command: Command) -> Answer:
    db, id = conversation.runtime.db, conversation.id
    if command.argument:
        verb, _, number = " ".join(command.argument.lower().split()).partition(" ")
        if verb != "remove" or not number:
            return Answer("Send /schedules to list them, or `/schedules remove <number>`.")
        return Answer(escape(await db.write_retrying(withdraw, id, number, command.account, command.rank)))
    if not (listed := await db.read(schedules.of_conversation, id)):
        return Answer('There are no schedules here. Ask for one, such as "remind me at 19:30 to call home".')
    lines = [for_people(schedule) for schedule in listed]
    buttons = [Action(Verb.UNSCHEDULE, id, f"remove {each.id}").button(f"Remove {each.id}") for each in listed[:20]]
    return Answer("\n\n".join([*lines, "`/schedules remove <number>` removes one."]), buttons)


def for_people(schedule: schedules.Schedule) -> str:
    upcoming = f"next {timing.local(schedule.next_at, ZoneInfo(schedule.zone))}"
    when = [timing.in_words(schedule.when), "paused by an owner" if schedule.paused else upcoming]
    if schedule.model:
        when.append(f"with {schedule.model}")
    if schedule.gate:
        when.append(f"only if the output of {shorten(schedule.gate, 60)} changes")
    title = f"{'🔎' if schedule.check else '⏰'} {schedule.id}. **{escape(shorten(schedule.text, 120))}**"
    return f"{title}\n{escape(', '.join(when))}"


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
    shared, renamed = await db.read(workspaces.of, first), []
    if shared != chat.workspace:
        target = Boundary(workspace_folder(conversation.runtime.settings, shared))
        renamed = await asyncio.to_thread(merge_files, chat.boundary, target, command.account.platform)

    def write(tx: Tx) -> None:
        workspaces.merge(tx, chat.workspace, shared)
        audit.record(tx, Actor(command.account, chat.id), f"linked their account to {audit.person(tx, first)}")
        marks.remove(tx, "link", command.account)
        outbox.add(tx, Account(first).private_chat, f"{escape(command.account)} now shares this workspace.")

    await db.write_retrying(write)
    await conversation.reload()
    note = f" These names were taken, so yours are now: {escape(', '.join(renamed[:20]))}." if renamed else ""
    return Answer(f"Linked. Both accounts now share files, notes and searchable history.{note}", rewrites=True)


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
