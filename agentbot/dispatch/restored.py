"""After a restore, what was waiting may have been done since. It is held, and an owner is asked."""

import asyncio
import time
from dataclasses import replace

from agentbot.agent.chat import find_chat
from agentbot.agent.runtime import Runtime
from agentbot.config.settings import Settings
from agentbot.core.buttons import Action, Verb
from agentbot.core.content import event
from agentbot.core.ids import MAIN, Address
from agentbot.core.text import quoted, shorten
from agentbot.core.triggers import (
    CapLifted,
    CheckDue,
    Command,
    JobEnded,
    JobOutput,
    JobsReleased,
    PostsWaiting,
    Restored,
    Task,
    Trigger,
    UnknownCommand,
    UserMessage,
)
from agentbot.dispatch import control, scheduler
from agentbot.dispatch.answer import Answer
from agentbot.store import (
    backup,
    conversations,
    held_work,
    history,
    inbox,
    jobs,
    marks,
    names,
    outbox,
    page_sessions,
    posts,
    schedules,
)
from agentbot.store.database import Tx
from agentbot.store.held_work import Held, HeldEntry
from channels.base import RESTORED
from channels.markup import escape

_GO_ON = event("An owner has said to go on with the work that the restore cut off.")
_WORK = (UserMessage, UnknownCommand, JobEnded, JobOutput, Task, CapLifted, CheckDue, PostsWaiting)
_REQUESTS = (UserMessage, UnknownCommand, Command, Task)  # somebody waits for their answer
_LISTED, _NAMED = 8, 5


async def hold_if_restored(runtime: Runtime) -> None:
    marker = runtime.settings.data_dir / backup.RESTORED
    try:
        token = await asyncio.to_thread(marker.read_text)
    except FileNotFoundError:
        return
    await runtime.db.write(_hold_all, runtime.settings, token)
    await asyncio.to_thread(marker.unlink, True)


def _hold_all(tx: Tx, settings: Settings, token: str) -> None:
    if not marks.allow(tx, f"restored:{token}", 1, 86400):  # another node has
        return
    page_sessions.clear(tx)  # some may have been signed out since
    for platform in settings.platforms:
        marks.put(tx, f"channel:{platform}", RESTORED, token)
    for schedule in schedules.everywhere(tx):
        if schedule.check:
            scheduler.fire(tx, settings, schedule.id, time.time())  # so that an overdue one is held too
    for id in conversations.with_work(tx):
        _hold(tx, id)
    chats = (find_chat(tx, settings, held.conversation) for held in held_work.waiting(tx))
    if owner := next((chat.owner for chat in chats if chat and chat.owner), None):
        answer = listing(tx)
        outbox.add(tx, owner.private_chat, answer.text, answer.buttons)


def _hold(tx: Tx, id: int) -> None:
    unfinished = jobs.unfinished(tx, id)
    running = [job for job in unfinished if job.state == "running" and job.agent == MAIN and not job.is_agent]
    for job in running:
        jobs.note_stop(tx, replace(job, quiet=True))  # finding it again starts nothing, but the model might
    taken = [entry for entry in inbox.pending(tx, id) if entry.wakes and _starts_work(entry.trigger)]
    inbox.finish(tx, taken)
    entries = [HeldEntry.of(entry.agent, entry.trigger) for entry in taken]
    if (state := history.load(tx, id, MAIN)).mid_turn:
        inbox.add(tx, id, Restored())
        entries.insert(0, HeldEntry.of(MAIN, Task(text=_GO_ON, origin=state.origin)))
    last_post = posts.newest(tx)
    held_work.add(tx, Held(id, [entry for entry in entries if entry.agent == MAIN], [], last_post=last_post))
    rest = [job for job in unfinished if job not in running]
    held_work.add(tx, Held(id, [entry for entry in entries if entry.agent != MAIN], rest, last_post=last_post))


def _starts_work(trigger: Trigger) -> bool:
    return isinstance(trigger, _WORK) or (isinstance(trigger, Command) and trigger.name == "retry")


def listing(tx: Tx) -> Answer:
    if not (waiting := held_work.waiting(tx)):
        return Answer("Nothing is held.")
    lines, buttons = ["⏸ This was waiting when the restored backup was made. It may have been done since.\n"], []
    for held in waiting[:_LISTED]:
        labels = [job.label for job in held.jobs] or [_name(entry.trigger) for entry in held.entries]
        more = f" and {len(labels) - _NAMED} more" if len(labels) > _NAMED else ""
        lines.append(escape(f"#{held.id} in {names.chat(tx, held.conversation)}: {'; '.join(labels[:_NAMED])}{more}"))
        buttons.append(Action(Verb.RUN_HELD, 0, str(held.id)).button(f"Run #{held.id}"))
    if len(waiting) > _LISTED:
        lines.append(f"… and {len(waiting) - _LISTED} more.")
    buttons += [Action(Verb.RUN_HELD).button("Run all"), Action(Verb.DROP_HELD).button("Drop the rest")]
    return Answer("\n".join([*lines, "\n/held shows this again."]), buttons)


def decide(tx: Tx, settings: Settings, action: Action) -> Answer:
    """On one piece, or on all."""
    chosen = [held for held in held_work.waiting(tx) if action.argument in ("", str(held.id))]
    for held in chosen:
        held_work.put_back(tx, held if action.verb is Verb.RUN_HELD else _dropped(tx, held))
        if held.jobs:
            inbox.add(tx, held.conversation, JobsReleased())
    control.end_unadmitted_work(tx, settings, set(settings.platforms))
    return listing(tx)


def _dropped(tx: Tx, held: Held) -> Held:
    """Jobs go back as stopped, so that the model learns how they ended."""
    if any(isinstance(entry.trigger, _REQUESTS) for entry in held.entries if entry.agent == MAIN):
        text = "I was restored from a backup, and an earlier request here is dropped. Send again what you still want."
        outbox.add(tx, _address(tx, held), text)
    for entry in held.entries:
        if isinstance(entry.trigger, PostsWaiting):
            posts.remove_until(tx, held.conversation, entry.trigger.source, held.last_post)
            if posts.count(tx, held.conversation, entry.trigger.source):  # these came after the restore
                inbox.add(tx, held.conversation, entry.trigger)
    return replace(held, entries=[], jobs=[replace(job, stopping="cancelled", quiet=True) for job in held.jobs])


def _address(tx: Tx, held: Held) -> Address:
    record = conversations.load(tx, held.conversation)
    assert record
    return Address(record.platform, record.place.chat)


def _name(trigger: Trigger) -> str:
    match trigger:
        case UserMessage() | UnknownCommand():
            return f"{shorten(trigger.name, 30)} wrote {quoted(shorten(trigger.text, 60))}"
        case Command():
            return f"{shorten(trigger.sender, 30)} sent /{trigger.name}"
        case CheckDue():
            return f"the check {quoted(shorten(trigger.text, 60))}"
        case PostsWaiting():
            return f"posts from {trigger.source}"
        case JobEnded():
            return f"the end of {trigger.label}"
    return "a task that was under way"
