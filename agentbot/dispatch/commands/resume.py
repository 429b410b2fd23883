"""/new and /resume. Jobs go on through both: another topic is no reason to lose an hour's build."""

import time
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime

from agentbot.core.agents import AgentState, Owed
from agentbot.core.buttons import Action, Verb
from agentbot.core.ids import MAIN
from agentbot.core.triggers import ButtonPress, Command, JobEnded, JobOutput, Note
from agentbot.dispatch.answer import Answer
from agentbot.dispatch.conversation import Conversation
from agentbot.store import exchanges, history, inbox, jobs, past, summaries, usage
from agentbot.store.database import Tx
from agentbot.store.exchanges import Heard
from agentbot.store.inbox import Entry
from agentbot.store.past import Past
from channels.markup import escape

_LISTED, _BUTTONS = 15, 5


async def new(conversation: Conversation, command: Command) -> None:
    await _leave(conversation, command, "Started afresh. Files and memory are kept.", lambda tx: None)


async def resume(conversation: Conversation, command: Command) -> Answer | None:
    """Also the handler of its buttons, which carry an id, since the numbers shift."""
    listed, words = await conversation.runtime.db.read_slow(past.listing, conversation.id), command.argument
    names = {str(id if isinstance(command, ButtonPress) else number): id for number, id in enumerate(listed, 1)}
    if not (id := names.get(words)):
        return _listing(conversation, listed, "" if isinstance(command, ButtonPress) else words)
    chosen = listed[id]

    def enter(tx: Tx) -> None:
        past.take(tx, conversation.id, id)
        segment = history.branch(tx, chosen.state.segment)
        history.save(tx, conversation.id, MAIN, replace(chosen.state, segment=segment))
        summaries.save(tx, conversation.id, MAIN, chosen.summary)
        inbox.put_back(tx, conversation.id, [heard.entry for heard in chosen.unheard])
        if ended := [job for uid in chosen.jobs if (job := jobs.by_uid(tx, uid)) and job.ended_at]:
            states = ", ".join(f"{job.id} ({job.state})" for job in ended)
            inbox.add(tx, conversation.id, Note(f"While this conversation was set aside, jobs ended: {states}."))

    await _leave(conversation, command, f"Resumed {_name(chosen)}. Files and memory are as they are now.", enter)
    return None


def _listing(conversation: Conversation, listed: dict[int, Past], words: str) -> Answer:
    if not listed:
        return Answer("There is no earlier conversation here. /new ends this one, and keeps it for /resume.")
    numbered = list(enumerate(listed, 1))
    fitting = [(number, id) for number, id in numbered if words.casefold() in listed[id].state.topic.casefold()]
    title, shown = "Earlier conversations:", fitting
    if words.isdigit() or not fitting:
        title, shown = f"There is no conversation {escape(words[:40])}. {title}", numbered
    lines = [f"`/resume {number}` – {_name(listed[id])}" for number, id in shown[:_LISTED]]
    if len(shown) > _LISTED:
        lines.append(f"… and {len(shown) - _LISTED} more. `/resume <word>` looks for a topic.")
    buttons = [Action(Verb.RESUME, conversation.id, str(id)).button(f"Resume {n}") for n, id in shown[:_BUTTONS]]
    return Answer("\n".join([title, *lines]), buttons)


def _name(each: Past) -> str:
    topic = f"“{each.state.topic}”" if each.state.topic else "a conversation without words"
    return escape(f"{topic}, {each.date}" if each.date else topic)


async def _leave(conversation: Conversation, command: Command, text: str, enter: Callable[[Tx], None]) -> None:
    conversation.questions.end_task()
    await conversation.agent.halt("The user turned to something else")
    earlier = [e for e in await conversation.earlier() if not (e.wakes and isinstance(e.trigger, JobEnded | JobOutput))]

    def write(tx: Tx) -> Answer:
        is_kept = _set_aside(tx, conversation, earlier)
        enter(tx)
        lines = [f"{text} `/resume 1` returns to where we were." if is_kept else text]
        if unanswered := sum(map(exchanges.is_request, earlier)):
            again = "send again what you still want"
            lines.append(f"{unanswered} message(s) from before /{command.name} had no answer yet; {again}.")
        if conversation.jobs.open:
            lines.append(f"{len(conversation.jobs.open)} job(s) still run; /stop ends them.")
        return Answer("\n".join(lines), replaces="anew")

    await conversation.conclude(write)


def _set_aside(tx: Tx, conversation: Conversation, dropped: list[Entry]) -> bool:
    """False if there was nothing to keep."""
    id = conversation.id
    state, pending = history.load(tx, id, MAIN), inbox.pending(tx, id)
    unheard = [e for e in pending if e.agent == MAIN and not e.wakes and isinstance(e.trigger, Note | JobEnded)]
    if state.segment:
        ending = [e.trigger.job for e in pending if e.wakes and isinstance(e.trigger, JobEnded)]
        open = [*jobs.unfinished(tx, id), *filter(None, (jobs.by_id(tx, id, each) for each in ending))]
        kept = Past(
            replace(state, request=[], results=[], owed=Owed()),
            f"{datetime.fromtimestamp(state.cache.used_at or time.time(), conversation.chat.zone):%Y-%m-%d %H:%M}",
            summaries.load(tx, id, MAIN),
            tuple(map(Heard.of, unheard)),
            tuple(job.uid for job in open if job.agent == MAIN),
        )
        past.add(tx, id, kept)
    inbox.finish(tx, [*dropped, *unheard])
    history.save(tx, id, MAIN, AgentState())
    summaries.remove(tx, id, MAIN)
    usage.start_afresh(tx, id)
    return bool(state.segment)
