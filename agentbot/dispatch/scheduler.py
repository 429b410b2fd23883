"""Fires schedules. Every node does: a firing is one transaction that also moves the schedule on, so it happens once."""

import asyncio
import time
from zoneinfo import ZoneInfo

from loguru import logger

from agentbot.agent.audience import announce_skipped_checks
from agentbot.agent.chat import Chat, find_chat, say
from agentbot.agent.runtime import Runtime
from agentbot.config.settings import Settings
from agentbot.core import timing
from agentbot.core.ids import Address
from agentbot.core.tasks import pause
from agentbot.core.text import quoted
from agentbot.core.triggers import CheckDue, Origin, ScheduleSpoke
from agentbot.dispatch import access
from agentbot.providers import billing
from agentbot.store import conversations, inbox, marks, outbox, schedules
from agentbot.store.database import Database, StoreError, Tx
from channels.markup import escape

LOOK_EVERY_S = 30  # timers stand still while the machine sleeps, and know nothing of a clock that is set
_LATE_S = 60


async def run_schedules(runtime: Runtime) -> None:
    db, changed = runtime.db, asyncio.Event()
    unsubscribe = db.subscribe(schedules.TOPIC, lambda _: changed.set())
    try:
        while True:
            try:
                coming = await db.read(schedules.soonest, list(runtime.channels), 20)
                due = [schedule for schedule in coming if schedule.next_at <= time.time()]
                await asyncio.gather(*(_try(db, runtime.settings, schedule.id) for schedule in due))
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
        logger.exception("schedule {} failed", id)
        await db.write(_put_off, id)


def _put_off(tx: Tx, id: int) -> None:
    """By an hour, for a day."""
    if marks.allow(tx, f"schedule-failed:{id}", 24, 7200):
        schedules.advance(tx, id, time.time() + 3600)
    elif (schedule := schedules.by_id(tx, id)) and (record := conversations.load(tx, schedule.conversation)):
        text = escape(f"⚠️ Schedule {id} has failed for a day, so I have removed it. It was: {schedule.text}")
        outbox.add(tx, Address(record.platform, record.place.chat), text)
        schedules.remove(tx, id)


def fire(tx: Tx, settings: Settings, id: int, now: float) -> None:
    """However many firings were missed, this is the only one."""
    schedule = schedules.by_id(tx, id)
    if not schedule or schedule.paused or schedule.next_at > now:
        return
    zone, chat = ZoneInfo(schedule.zone), find_chat(tx, settings, schedule.conversation)
    if chat and (following := timing.following(schedule.when, zone, schedule.start, now)):
        schedules.advance(tx, id, following)
    else:
        schedules.remove(tx, id)
    if not chat or not (rank := access.rank_in(tx, settings, chat, schedule.account)):
        return
    late = timing.local(schedule.next_at, zone) if now - schedule.next_at > _LATE_S else ""
    if schedule.check:
        origin = Origin(schedule.account, rank, scheduled=True, source=schedule.source)
        due = CheckDue(schedule=id, text=schedule.text, late=late, model=schedule.model, origin=origin)
        _fire_check(tx, settings, chat, due)
    else:
        say(tx, chat, f"⏰ {schedule.text}" + (f"\n(late: it was due {late})" if late else ""))
        text = f"Reminder {id} was sent on {timing.local(now, zone)}: {quoted(schedule.text)}"
        inbox.note_schedule(tx, chat.id, ScheduleSpoke(schedule=id, text=text))


def _fire_check(tx: Tx, settings: Settings, chat: Chat, due: CheckDue) -> None:
    try:
        billing.check(tx, settings, due.origin.account)
    except billing.CapReached as why:
        announce_skipped_checks(tx, chat, why, due.origin.account)
    else:
        inbox.add(tx, chat.id, due)
