"""Making, listing and removing a chat's schedules."""

import asyncio
import time
import zoneinfo
from typing import Annotated
from zoneinfo import ZoneInfo

from pydantic import Field

from agentbot.agent.chat import Chat, load_chat
from agentbot.config.settings import Settings
from agentbot.core import timing
from agentbot.core.ids import Account, Rank
from agentbot.core.text import quoted, shorten
from agentbot.jobs.call import Call
from agentbot.jobs.tool import Tool, ToolError, tool
from agentbot.providers.model import Model
from agentbot.store import schedules, workspaces
from agentbot.store.database import Database, Tx
from agentbot.store.jobs import SHELL
from agentbot.store.schedules import Schedule

MAX_SCHEDULES = 50  # in one conversation


def tools(db: Database, settings: Settings, models: Model, has_sandbox: bool) -> list[Tool]:
    async def check_options(call: Call, when: str, gate: str, model: str) -> None:
        if gate and not (has_sandbox and call.can_use(SHELL) and timing.repeats(when)):
            raise ToolError("Not scheduled: a gate is for a check that repeats, in a chat with a sandboxed shell.")
        if model and call.job.origin.rank < Rank.ALLOWED:
            raise ToolError("Not scheduled: only allowed people can choose a model.")
        if model and not await models.exists(model):
            raise ToolError(f"Not scheduled: the model's service does not know {model}.")

    @tool(needs_chat=True)
    async def schedule(
        call: Call,
        when: Annotated[str, Field(max_length=200, description=timing.FORMS)] = "",
        text: Annotated[str, Field(max_length=4000)] = "",
        check: bool = False,
        gate: Annotated[str, Field(max_length=4000, description="Command; check only if its output changed")] = "",
        model: Annotated[str, Field(max_length=200, pattern=r"^[A-Za-z0-9_.:/@-]*$")] = "",
        zone: Annotated[str, Field(max_length=100, description="The user's IANA zone")] = "",
        remove: int | None = None,
    ) -> str:
        """Send text at a local time or, with check, do it as a task that cannot see this chat. No arguments: list."""
        chat, origin = await db.read(load_chat, settings, call.job.conversation), call.job.origin
        when, text, account = " ".join(when.lower().split()), text.strip(), origin.account
        if not account or (origin.scheduled and (when or zone)):
            raise ToolError("A schedule cannot make schedules or set the zone. A person must ask for that.")
        if bool(when) != bool(text):
            raise ToolError("A new schedule needs both when and text.")
        if gate or model:
            await check_options(call, when, gate, model)
        place = await asyncio.to_thread(_zone, zone) if zone else chat.zone
        try:
            start = await asyncio.to_thread(timing.first, when, place, time.time()) if when else 0
        except ValueError as why:
            raise ToolError(f"Not scheduled: {why}.") from None
        new = Schedule(
            when,
            str(place),
            start,
            text,
            check or bool(gate or model),
            account,
            model,
            gate,
            conversation=chat.id,
            next_at=start,
        )

        def write(tx: Tx) -> list[str]:
            """All of it or none, so that replacing a schedule cannot just remove it."""
            lines = [withdraw(tx, chat.id, str(remove), account, origin.rank)] if remove else []
            if zone:
                lines += _set_zone(tx, chat, str(place))
            if when:
                lines += [*_add(tx, chat, new), "Tell the user the next time."]
            return lines or [describe(each) for each in schedules.of_conversation(tx, chat.id)]

        return "\n".join(await db.write(write)) or "There are no schedules."

    return [schedule]


def withdraw(tx: Tx, conversation: int, id: str, account: Account, rank: Rank) -> str:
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
    rule += ", paused by an owner" if schedule.paused else ""
    rule += f", with {schedule.model}" if schedule.model else ""
    rule += f", if the output of {quoted(shorten(schedule.gate, 100))} changes" if schedule.gate else ""
    return f"{kind} {schedule.id} ({rule}), next {next_at}: {quoted(shorten(schedule.text, 200))}"


def _set_zone(tx: Tx, chat: Chat, zone: str) -> list[str]:
    workspaces.set_zone(tx, chat.workspace, zone)
    others = [each for each in schedules.of_conversation(tx, chat.id) if each.zone != zone]
    return [f"The zone is now {zone}.", *(f"Keeps its zone: {describe(each)}" for each in others)]


def _add(tx: Tx, chat: Chat, new: Schedule) -> list[str]:
    if len(schedules.of_conversation(tx, chat.id)) >= MAX_SCHEDULES:
        raise ToolError(f"Not scheduled: a chat can have {MAX_SCHEDULES} schedules. Remove one first.")
    lines = [f"Made {describe(schedules.add(tx, new))}"]
    if not workspaces.zone(tx, chat.workspace) and not new.when.startswith("in "):
        lines.append("That zone is only the bot's default, so name it to the user.")
    return lines


def _zone(name: str) -> ZoneInfo:
    known = {key.lower(): key for key in zoneinfo.available_timezones()}
    if not (key := known.get(name.strip().lower().replace(" ", "_"))):
        raise ToolError(f"{name} is not an IANA time zone, such as Europe/Berlin.")
    return ZoneInfo(key)
