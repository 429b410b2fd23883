"""Fires schedules. Every node does: a firing is one transaction that also moves the schedule on, so it happens once."""

import asyncio
import time
from zoneinfo import ZoneInfo

from loguru import logger

from agentbot import timing
from agentbot.chat import Chat, Rank, load_chat
from agentbot.config.settings import Settings
from agentbot.dispatch import access
from agentbot.dispatch.presenter import say
from agentbot.services import Services
from agentbot.store import inbox, schedules
from agentbot.store.database import Database, StoreError, Tx
from agentbot.store.schedules import Schedule
from agentbot.tasks import pause
from agentbot.text import quoted, shorten
from channels.messages import Person

LOOK_EVERY_S = 30  # timers stand still while the machine sleeps, and know nothing of a clock that is set
_LATE_S = 60


async def run_schedules(services: Services) -> None:
    db, changed = services.db, asyncio.Event()
    unsubscribe = db.subscribe(schedules.TOPIC, lambda _: changed.set())
    try:
        while True:
            try:
                coming = await db.read(schedules.soonest, list(services.channels), 20)
                due = [schedule for schedule in coming if schedule.next_at <= time.time()]
                await asyncio.gather(*(_try(db, services.settings, schedule.id) for schedule in due))
                wait = coming[0].next_at - time.time() if coming else LOOK_EVERY_S
            except StoreError as why:
                logger.error("schedules wait: {}", why)
                wait = 5
            await pause(changed, min(wait, LOOK_EVERY_S))
    finally:
        unsubscribe()


async def _try(db: Database, settings: Settings, id: int) -> None:
    try:
        await db.write(fire, settings, id, time.time())
    except StoreError:
        raise
    except Exception:  # such as a zone that the machine no longer knows; it must not hold up the others
        logger.exception("schedule {} failed, and is tried again in an hour", id)
        await db.write(schedules.advance, id, time.time() + 3600)


def fire(tx: Tx, settings: Settings, id: int, now: float) -> None:
    """However many firings were missed, this is the only one."""
    schedule = schedules.by_id(tx, id)
    if not schedule or schedule.next_at > now:
        return
    zone, chat = ZoneInfo(schedule.zone), load_chat(tx, settings, schedule.conversation)
    if chat and (following := timing.following(schedule.when, zone, schedule.start, now)):
        schedules.advance(tx, id, following)
    else:
        schedules.remove(tx, id)
    if not chat or not rank_of(tx, settings, chat, schedule.account, schedule.by_role):
        return
    late = f" (late: it was due {timing.local(schedule.next_at, zone)})" if now - schedule.next_at > _LATE_S else ""
    earlier = [entry for entry in inbox.pending(tx, chat.id) if entry.body.get("schedule") == id]
    if any(entry.wakes for entry in earlier):
        return
    inbox.finish(tx, earlier)  # the model need know only of the latest
    if schedule.check:
        text = f"Schedule {id}{late}, do this now: {quoted(schedule.text)}"
        inbox.add(tx, chat.id, "schedule", {"text": text, "account": schedule.account, "schedule": id})
    else:
        say(tx, chat, f"⏰ {schedule.text}\n{late.strip()}".strip())
        text = f"[event] Reminder {id} was sent on {timing.local(now, zone)}: {quoted(schedule.text)}"
        inbox.add(tx, chat.id, "event", {"text": text, "schedule": id}, wakes=False)


def rank_of(tx: Tx, settings: Settings, chat: Chat, account: str, by_role: bool = False) -> Rank:
    """Roles are known only while a person speaks, so one that admitted them is taken to hold."""
    person = Person(account.partition(":")[2], "", tuple(chat.options.roles) if by_role else ())
    return access.rank_of(tx, settings, chat.channel, chat.place, person)


def withdraw(tx: Tx, conversation: int, id: str, account: str, rank: int) -> str:
    """Remove a schedule if this person may. Returns what happened."""
    found = next((each for each in schedules.of_conversation(tx, conversation) if str(each.id) == id), None)
    if not found:
        return f"There is no schedule {shorten(id, 20)} here."
    if rank < Rank.ALLOWED and account != found.account:
        return "Only its maker or an allowed person can remove that."
    schedules.remove(tx, found.id)
    return f"Removed {describe(found)}"


def describe(schedule: Schedule) -> str:
    kind, rule = "check" if schedule.check else "reminder", schedule.when if timing.repeats(schedule.when) else "once"
    next_at = timing.local(schedule.next_at, ZoneInfo(schedule.zone))
    return f"{kind} {schedule.id} ({rule}), next {next_at}: {quoted(shorten(schedule.text, 200))}"
