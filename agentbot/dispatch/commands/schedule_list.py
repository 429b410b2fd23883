"""/schedules."""

from zoneinfo import ZoneInfo

from agentbot.core import timing
from agentbot.core.buttons import Action, Verb
from agentbot.core.text import shorten
from agentbot.core.triggers import Command
from agentbot.dispatch.answer import Answer
from agentbot.dispatch.conversation import Conversation
from agentbot.store import schedules
from agentbot.tools.schedules import withdraw
from channels.markup import escape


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
