"""A peer's jobs and its heartbeat, as checks."""

import re
import time
from collections import Counter
from datetime import datetime
from functools import partial
from zoneinfo import ZoneInfo

import tzlocal

from agentbot.agent.notes import MAX_CHARS
from agentbot.cli.importing import files
from agentbot.cli.importing.people import account_of
from agentbot.cli.importing.plan import NO_OWNER, Plan, Receipt, Step
from agentbot.cli.importing.source import Job, Named, Source, Unusable
from agentbot.core import timing
from agentbot.core.ids import Account, Address, parse_chat_name
from agentbot.core.text import redact, shorten
from agentbot.store import awaited, conversations, schedules, workspaces
from agentbot.store.database import Tx
from agentbot.store.schedules import Schedule
from agentbot.tools.schedules import MAX_SCHEDULES
from channels.messages import Place
from channels.registry import PLATFORMS, setups

_ALWAYS = "\n(Its result is always worth reporting.)"  # or a check would keep a plain reminder to itself
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


def plan_schedules(tx: Tx, plan: Plan, source: Source) -> None:
    _plan_zone(tx, plan, source)
    counts = Counter[str]()
    for job in dict.fromkeys([*source.jobs, *_heartbeat(plan, source)]):
        title, receipt = f"schedule {shorten(job.name, 50)!r}", Receipt(source.kind, job.id, job.chat)
        if receipt.exists(tx):
            plan.present.append(title)
            continue
        try:
            chat, account = _destination(plan, job)
            schedule = _schedule(job, source, account)
            conversation = awaited.find(tx, chat)
            if counts[chat] + len(schedules.of_conversation(tx, conversation or 0)) >= MAX_SCHEDULES:
                raise Unusable(f"a chat can have {MAX_SCHEDULES} schedules")
        except ValueError as why:
            plan.left.append(f"{title}: {why}")
            continue
        counts[chat] += 1
        next_at = timing.local(schedule.next_at, ZoneInfo(schedule.zone))
        text = f"{title}: {timing.in_words(schedule.when)}, next {next_at}, in {chat}"
        if account.platform not in plan.settings.platforms:
            text += f", once {account.platform} is set up"
        elif not (conversation or chat == account or _place_of(chat)):
            text += " (unless that is a private chat, it starts with the first message there)"
        plan.steps.append(Step(text, in_store=partial(_add, chat=chat, schedule=schedule, receipt=receipt)))


def _add(tx: Tx, chat: str, schedule: Schedule, receipt: Receipt) -> None:
    platform, place = chat.partition(":")[0], _place_of(chat)
    if place and not place.private and not conversations.find(tx, Address(platform, place.chat)):
        conversations.create(tx, platform, place, "")  # so its schedules need not wait until somebody writes there
    if receipt.issue(tx):
        awaited.add(tx, chat, awaited.Awaited(schedule.account, schedules=[schedule]))


def _place_of(chat: str) -> Place | None:
    platform, _, id = chat.partition(":")
    return place_of(id) if (place_of := PLATFORMS[platform].place_of) else None


def _destination(plan: Plan, job: Job) -> tuple[str, Account]:
    """The chat's name, and whom the schedule runs for."""
    if job.chat and job.chat.platform not in setups():
        raise Unusable(f"it reports on {job.chat.platform}, which agentbot does not serve")
    owner = next((each for each in plan.owners if not job.chat or each.platform == job.chat.platform), None)
    if not owner:
        raise Unusable(NO_OWNER)
    if not (job.chat and job.chat.id):
        return owner, owner
    platform, id = job.chat
    if platform == "discord":  # the peers write a thread after its channel
        id = id.rpartition(":")[2]
    place = _place_of(f"{platform}:{id}")
    chat = parse_chat_name(f"{platform}:{place.chat if place else id}")
    if (place and place.private) or chat in plan.admitted:
        account = Account(chat)
    else:
        account = account_of(Named(platform, job.maker)) if job.maker else owner
    if account not in plan.admitted:
        raise Unusable(f"it is for {account}, who is not allowed here")
    return chat, account


def _schedule(job: Job, source: Source, account: Account) -> Schedule:
    """Raises ValueError. A peer that was told no zone went by the machine's."""
    zone, now = _zone(job.zone or source.zone or str(tzlocal.get_localzone())), time.time()
    if not 0 < len(job.text.strip()) <= MAX_CHARS:
        raise Unusable(f"its task is empty, or has more than {MAX_CHARS:,} characters")
    if job.cron:
        if len((when := _NICKNAMES.get(job.cron, job.cron).lower()).split()) != 5:
            raise Unusable(f"{job.cron!r} is not cron with five fields")
    elif job.every_s:
        size, unit = next(pair for pair in ((3600, "h"), (60, "m"), (1, "s")) if job.every_s % pair[0] == 0)
        when = f"every {job.every_s // size}{unit}"
    elif job.at <= now:
        raise Unusable("its time has passed")
    else:
        when = datetime.fromtimestamp(job.at, zone).isoformat(" ", "seconds")
    start = timing.first(when, zone, now)
    if job.every_s and job.at:  # it keeps its rhythm
        start = timing.following(when, zone, job.at, now) or start
    text = redact(job.text.strip()) + ("" if job.quiet else _ALWAYS)
    return Schedule(when, str(zone), start, text, check=True, account=account, next_at=start)


def _heartbeat(plan: Plan, source: Source) -> list[Job]:
    text = source.heartbeat or files.read_note(plan, source, source.workspace, "HEARTBEAT.md")
    if text is None:
        return []
    text = re.sub(r"(?s)<!--.*?-->", "", text)
    if active := re.search(r"(?ims)^## Active Tasks(.*?)(?=^## |\Z)", text):  # nanobot reads no other part
        text = active[1]
    has_tasks = any(not re.fullmatch(r"\s*(#.*|```\w*|[-*+\s]*(\[[ x]\])?)\s*", line) for line in text.splitlines())
    if problem := source.heartbeat_problem if has_tasks else "it lists no tasks":
        plan.left.append(f"HEARTBEAT.md: {problem}")
        return []
    return [Job("HEARTBEAT.md", "HEARTBEAT.md", text, every_s=source.heartbeat_s, quiet=True)]


def _plan_zone(tx: Tx, plan: Plan, source: Source) -> None:
    if not (source.zone and plan.owners) or workspaces.zone(tx, workspace := workspaces.of(tx, plan.owners[0])):
        return
    try:
        write = partial(workspaces.set_zone, workspace=workspace, zone=str(_zone(source.zone)))
        plan.steps.append(Step(f"time zone {source.zone}: for {plan.owners[0]}", in_store=write))
    except Unusable as why:
        plan.left.append(f"the time zone: {why}")


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except KeyError, ValueError, OSError:
        raise Unusable(f"{name!r} is not an IANA time zone") from None
