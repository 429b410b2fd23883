"""Making, listing and removing a chat's schedules."""

import asyncio
import time
import zoneinfo
from dataclasses import replace
from typing import Annotated
from zoneinfo import ZoneInfo

from pydantic import Field

from agentbot import timing
from agentbot.dispatch.scheduler import describe, rank_of, withdraw
from agentbot.jobs.call import Call
from agentbot.store import history, marks, schedules
from agentbot.store.database import Tx
from agentbot.store.schedules import Schedule
from agentbot.tools.base import ToolError, tool

MAX_SCHEDULES = 50  # in one conversation


@tool(main_only=True)
async def schedule(
    call: Call,
    when: Annotated[str, Field(max_length=200, description=timing.FORMS)] = "",
    text: Annotated[str, Field(max_length=4000)] = "",
    check: bool = False,
    zone: Annotated[str, Field(max_length=100, description="The user's IANA zone; is kept")] = "",
    remove: int | None = None,
) -> str:
    """Send text at a local time, or with check, do it then as a task. Tell the user the next time. No arguments:
    list."""
    db, settings, chat = call.services.db, call.services.settings, call.chat
    state = await db.read(history.load, chat.id, call.job.agent)
    when, text, account = " ".join(when.lower().split()), text.strip(), state.asked_by
    if state.scheduled and (when or zone):
        raise ToolError("A schedule cannot make schedules or set the zone. A person must ask for that.")
    if bool(when) != bool(text):
        raise ToolError("A new schedule needs both when and text.")
    place = await asyncio.to_thread(_zone, zone) if zone else chat.zone
    try:
        start = await asyncio.to_thread(timing.first, when, place, time.time()) if when else 0
    except ValueError as why:
        raise ToolError(f"Not scheduled: {why}.") from None

    def write(tx: Tx) -> list[str]:
        """All of it or none, so that replacing a schedule cannot just remove it."""
        rank, lines = rank_of(tx, settings, chat, account), []
        if remove:
            lines.append(withdraw(tx, chat.id, str(remove), account, rank))
        existing = schedules.of_conversation(tx, chat.id)
        if zone:
            marks.put(tx, "zone", chat.workspace, str(place))
            lines.append(f"The zone is now {place}.")
            lines += [f"Keeps its zone: {describe(each)}" for each in existing if each.zone != str(place)]
        if when:
            if len(existing) >= MAX_SCHEDULES:
                raise ToolError(f"Not scheduled: a chat can have {MAX_SCHEDULES} schedules. Remove one first.")
            new = Schedule(0, chat.id, start, when, str(place), start, text, check, account, by_role=not rank)
            lines.append(f"Made {describe(replace(new, id=schedules.add(tx, new)))}")
            if not marks.get(tx, "zone", chat.workspace) and not when.startswith("in "):
                lines.append("That zone is only the bot's default, so name it to the user.")
        return lines or [describe(each) for each in existing] or ["There are no schedules."]

    lines = await db.write(write)
    call.host.chat = replace(call.chat, zone=place)
    return "\n".join(lines)


TOOLS = [schedule]


def _zone(name: str) -> ZoneInfo:
    known = {key.lower(): key for key in zoneinfo.available_timezones()}
    if not (key := known.get(name.strip().lower().replace(" ", "_"))):
        raise ToolError(f"{name} is not an IANA time zone, such as Europe/Berlin.")
    return ZoneInfo(key)
