"""/memory, /schedules and /link: what the bot keeps about a person."""

import asyncio
import itertools
import os
from typing import TYPE_CHECKING

from agentbot.agent import notes
from agentbot.chat import Rank, workspace_folder
from agentbot.dispatch.orders import Answer, Handler, Order
from agentbot.dispatch.scheduler import describe, withdraw
from agentbot.sandbox.boundary import Boundary
from agentbot.store import conversations, marks, outbox, people, schedules, transcript
from agentbot.store.database import Tx
from channels.markup import escape
from channels.messages import Button

if TYPE_CHECKING:
    from agentbot.dispatch.conversation import Conversation

_CLEARED = {"notes": "the notes", "history": "the searchable history", "all": "the notes and the searchable history"}


async def _memory(conversation: "Conversation", order: Order) -> Answer:
    chat = conversation.chat
    verb, _, what = " ".join(order.argument.lower().split()).partition(" ")
    if verb == "clear" and (what := what or "all") in _CLEARED:
        return Answer(f"Clear {_CLEARED[what]}? That cannot be undone.", [Button("Clear", f"forget:{chat.id}:{what}")])
    text = await asyncio.to_thread(notes.memory, chat.boundary)
    count = await conversation.services.db.browse(transcript.count, chat.workspace)
    return Answer(
        f"{escape(text) or 'I have no notes yet.'}\n\nI can search {count:,} past message(s).\n"
        "`/memory clear` forgets both; add `notes` or `history` for just one."
    )


async def _forget(conversation: "Conversation", order: Order) -> Answer:
    chat, what = conversation.chat, order.argument
    if what not in _CLEARED or not (chat.place.private or order.rank >= Rank.ALLOWED):
        return Answer("Only allowed people can clear a group's memory.")
    if what != "history":
        await asyncio.to_thread(notes.clear_memory, chat.boundary)
    if what != "notes":
        await conversation.services.db.insist(transcript.clear, chat.workspace)
    return Answer(f"Cleared {_CLEARED[what]}. I still know the present conversation, until /new.", rewrites=True)


async def _schedules(conversation: "Conversation", order: Order) -> Answer:
    db, id = conversation.services.db, conversation.id
    if order.argument:
        verb, _, number = " ".join(order.argument.lower().split()).partition(" ")
        if verb != "remove" or not number:
            return Answer("Send /schedules to list them, or `/schedules remove <number>`.")
        return Answer(escape(await db.insist(withdraw, id, number, order.account, order.rank)))
    if not (listed := await db.read(schedules.of_conversation, id)):
        return Answer('There are no schedules here. Ask for one, such as "remind me at 19:30 to call home".')
    lines = [f"- {escape(describe(schedule))}" for schedule in listed]
    buttons = [Button(f"Remove {schedule.id}", f"unschedule:{id}:remove {schedule.id}") for schedule in listed[:20]]
    return Answer("\n".join([*lines, "", "`/schedules remove <number>` removes one."]), buttons)


async def _link(conversation: "Conversation", order: Order) -> Answer:
    db = conversation.services.db
    if not conversation.chat.place.private:
        return Answer("Accounts are linked in a private chat with me.")
    if not order.argument:
        code = await db.insist(people.issue_code, "link", order.account)
        return Answer(
            f"From your account on the other platform, send me `/link {code}` within "
            f"{people.CODE_SECONDS // 60} minutes. Give it to nobody else: it shares your files, notes and history."
        )

    def redeem(tx: Tx) -> Answer:
        first = people.redeem_code(tx, "link", order.argument, order.account)
        if not first:
            return Answer("That code is wrong, used or too old. /link from your other account gives a new one.")
        if first.partition(":")[0] == order.channel:
            return Answer("A code is for your account on another platform. This one is now used up.")
        marks.put(tx, "link", order.account, first, people.CODE_SECONDS)
        return Answer(  # a code may have come from somebody else, who would get all that this account has
            f"Is {first} your own account? It will get your files, notes and history, and that cannot be undone.",
            [Button("Link", f"link:{conversation.id}:{first}")],
        )

    return await db.insist(redeem)


async def _join(conversation: "Conversation", order: Order) -> Answer:
    """The files move first, so after a crash the press is carried out again and finishes the work."""
    db, chat, first = conversation.services.db, conversation.chat, order.argument
    if not chat.place.private or await db.read(marks.get, "link", order.account) != first:
        return Answer("That is no longer open. /link starts again.")
    if conversation.agent or conversation.jobs.open:
        return Answer("I am still working with your files. Press Link again when I have finished, or after /stop.")
    shared, renamed = await db.read(conversations.workspace, first), []
    if shared != chat.workspace:
        target = Boundary(workspace_folder(conversation.services.settings, shared))
        renamed = await asyncio.to_thread(_merge, chat.boundary, target, order.channel)

    def write(tx: Tx) -> None:
        joined = [name for name, workspace in marks.in_scope(tx, "workspace").items() if workspace == chat.workspace]
        for name in (chat.workspace, *joined):
            marks.put(tx, "workspace", name, shared)
        if not marks.get(tx, "zone", shared) and (zone := marks.get(tx, "zone", chat.workspace)):
            marks.put(tx, "zone", shared, zone)
        marks.remove(tx, "link", order.account)
        channel, _, person = first.partition(":")
        outbox.add(tx, channel, outbox.private_chat(person), f"{order.account} now shares this workspace.")

    await db.insist(write)
    await conversation.reload()
    note = f" These names were taken, so yours are now: {escape(', '.join(renamed[:20]))}." if renamed else ""
    return Answer(f"Linked. Both accounts now share files, notes and searchable history.{note}", rewrites=True)


def _merge(source: Boundary, target: Boundary, suffix: str) -> list[str]:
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
        renamed += [name] if name != path.name and name[0] != "." else []
    return renamed


COMMANDS: dict[str, tuple[str, Handler]] = {
    "memory": ("Show or clear what I remember", _memory),
    "schedules": ("List and remove reminders and checks", _schedules),
    "link": ("Share memory between your Telegram and Discord", _link),
}
PRESSES: dict[str, Handler] = {"forget": _forget, "unschedule": _schedules, "link": _join}
