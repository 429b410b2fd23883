"""Jobs as people see them: by name, in /jobs, in a message that is kept up to date, and as a log."""

import asyncio
import secrets
import time

from agentbot.agent.runtime import Session
from agentbot.core.buttons import Action, Verb
from agentbot.core.ids import MAIN
from agentbot.core.text import duration, redact, shorten
from agentbot.core.triggers import Command
from agentbot.dispatch.answer import Answer
from agentbot.jobs import output
from agentbot.jobs.call import Call
from agentbot.media.files import safe_name
from agentbot.store import jobs, marks, outbox
from agentbot.store.database import Tx
from agentbot.store.jobs import Job
from agentbot.store.outbox import Card
from channels.markup import escape
from channels.messages import Button

FIRST_S, LEAST_GAP_S, LONGEST_GAP_S = 15.0, 10.0, 300
LOG_BYTES = 5 * 2**20
_LISTED = 12
_SIGNS = {"queued": "🕓", "running": "▶️", "done": "✅", "cancelled": "⏹"}


def heading(job: Job) -> str:
    age = duration(job.age)
    if job.ended_at:
        state = f"{job.state_in_words} after {age}"
    elif job.state == "running":
        state = age
    else:
        state = "waiting"
    return f"{_SIGNS.get(job.state, '⚠️')} **{escape(job.title)}** · {state}"


async def latest(call: Call) -> str:
    line = call.note or await asyncio.to_thread(output.last_line, call.folder)
    return escape(shorten(redact(line), 120))


def _button(verb: Verb, job: Job, label: str) -> Button:
    return Action(verb, job.conversation, job.id).button(label)


async def keep_card(session: Session, call: Call) -> None:
    """Until it is cancelled. The older the job and the more of them there are, the rarer the edits."""
    job, shown, shown_at = call.job, "", 0.0
    buttons = [_button(Verb.STOP_JOB, job, "Stop"), _button(Verb.JOB_LOG, job, "Log")]

    def write(tx: Tx, text: str) -> None:
        if not outbox.pending(tx, session.chat.address):
            outbox.add(tx, session.chat.address, text, buttons, card=Card(job.uid))

    await asyncio.sleep(FIRST_S)
    while job.agent == MAIN:
        age = time.time() - (job.started_at or time.time())
        if job.state == "running" and session.chat.verbosity != "quiet":
            line = await latest(call)
            if line != shown or time.time() - shown_at > min(age / 2, 3600):
                shown, shown_at = line, time.time()
                session.runtime.db.write_later(write, f"{heading(job)}\n{line}".strip())
        running = sum(each.job.state == "running" for each in session.jobs.open.values())
        await asyncio.sleep(min(max(age / 10, LEAST_GAP_S * running, LEAST_GAP_S), LONGEST_GAP_S))


def close_card(session: Session, tx: Tx, job: Job) -> None:
    if job.agent == MAIN and time.time() - job.created_at >= FIRST_S:
        buttons = [_button(Verb.JOB_LOG, job, "Log")]
        outbox.add(tx, session.chat.address, heading(job), buttons, card=Card(job.uid, is_last=True))


async def list_jobs(session: Session, command: Command) -> Answer:
    listed = await session.runtime.db.read(jobs.listing, session.chat.id, 5)
    lines, buttons = [], []
    for job in listed[:_LISTED]:
        call = session.jobs.open.get(job.uid)
        lines.append(f"{heading(job)}\n{await latest(call) if call else ''}".strip())
        if call:
            buttons.append(_button(Verb.STOP_JOB, job, f"Stop {job.title}"))
        if job.started_at:
            buttons.append(_button(Verb.JOB_LOG, job, f"Log of {job.title}"))
    if len(listed) > _LISTED:
        lines.append(f"… and {len(listed) - _LISTED} more.")
    return Answer("\n".join(lines) or "There are no jobs.", buttons)


async def send_log(session: Session, press: Command) -> Answer | None:
    db, chat = session.runtime.db, session.chat
    if not (job := await db.read(jobs.by_id, chat.id, press.argument)):
        return Answer("That job's log is no longer kept.")
    if not await db.write_retrying(marks.allow, f"logs:{chat.id}", 5, 30):
        return None
    spooled = session.runtime.settings.spool / secrets.token_hex(16)

    def copy() -> bool:
        page = output.read_page(session.jobs.folder(job), -LOG_BYTES, LOG_BYTES)
        cut = f"[The first {page.start:,} bytes are left out.]\n" if page.start else ""
        text = output.plain(page.text)
        return bool(text.strip() and spooled.write_text(cut + text, "utf-8", "replace"))

    if not await asyncio.to_thread(copy):
        return Answer(f"{escape(job.title)} has no output.")
    await db.write_retrying(
        outbox.add, chat.address, safe_name(f"{job.title.replace('/', ' ')}.txt"), file=spooled.name
    )
    return None
