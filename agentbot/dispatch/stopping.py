"""/stop and /new."""

import time
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from agentbot.dispatch.orders import Answer, Order
from agentbot.jobs.call import Call, label
from agentbot.store import history, inbox, jobs
from agentbot.store.database import Tx
from agentbot.store.inbox import MAIN, Entry
from channels.markup import escape

if TYPE_CHECKING:
    from agentbot.dispatch.conversation import Conversation

_STALE_S = 10
_LISTED = 10


async def stop(conversation: "Conversation", order: Order) -> Answer:
    if order.argument:
        return await stop_job(conversation, order)
    if time.time() - order.sent_at > _STALE_S:
        sent = order.sent_at + 1  # Telegram counts in whole seconds
        if (await conversation.services.db.read(history.load, conversation.id, MAIN)).asked_at > sent:
            older = [call for call in conversation.jobs.open.values() if call.job.created_at <= sent]
            await conversation.jobs.stop(older, quiet=True)
            return Answer(f"That /stop was sent before the present work, which goes on.\n{_report(older)}")
    agent = conversation.agent
    running = agent is not None and agent.task is not None and not agent.task.done()
    calls = [*(agent.running_calls if agent else ()), *conversation.jobs.open.values()]
    finished = [f"{escape(label(job))} ({job.state})" for job in (agent.finished_calls if agent else ())]
    finished += [
        f"{e.body['job']} ({e.body['state']})" for e in conversation.mailbox.ready(MAIN) if e.wakes and "job" in e.body
    ]
    conversation.brake()
    await conversation.halt("The user stopped this")
    calls += [call for call in conversation.jobs.open.values() if call not in calls]
    await conversation.jobs.stop(calls, quiet=True)
    kept = sum(entry.kind == "message" for entry in await _silence(conversation))
    if not (running or calls or kept or finished):
        return Answer("Nothing is running.")
    lines = [_report(calls, finished, ["the answer in progress"] if running else [])]
    lines += [f"{kept} waiting message{'s' * (kept > 1)} will go with your next one."] if kept else []
    return Answer("\n".join(["⏹ " + lines[0], *lines[1:]]), replaces="anew")


async def stop_job(conversation: "Conversation", order: Order) -> Answer:
    job = await conversation.services.db.read(jobs.by_id, conversation.id, order.argument)
    if not job:
        return Answer(
            f"There is no job {escape(order.argument[:40])} here. /jobs lists them, and /stop alone stops all."
        )
    if not (call := conversation.jobs.open.get(job.uid)):
        return Answer(f"{job.id} had already ended ({job.state}).")
    await conversation.jobs.stop([call], quiet=True)
    return Answer(f"⏹ {_report([call])}")


async def stop_button(conversation: "Conversation", order: Order) -> Answer:
    if not conversation.presenter or conversation.presenter.progress.token != order.argument:
        return Answer("That task has already ended. /stop stops whatever runs now.")
    return await stop(conversation, replace(order, argument="", sent_at=time.time()))


async def new(conversation: "Conversation", order: Order) -> Answer:
    """Jobs go on: a fresh topic is no reason to lose an hour's build."""
    conversation.asker.end_task()
    await conversation.halt("The user started afresh")
    earlier = [entry for entry in await _earlier(conversation) if not (entry.kind == "event" and entry.wakes)]

    def forget(tx: Tx) -> None:
        inbox.finish(tx, earlier)
        old = history.load(tx, conversation.id, MAIN)
        history.save(tx, conversation.id, MAIN, history.AgentState(asked_by=old.asked_by, scheduled=old.scheduled))

    await conversation.services.db.insist(forget)
    conversation.mailbox.drop(earlier)
    lines = ["Started afresh. Files and memory are kept."]
    if unanswered := sum(entry.kind == "message" and entry.wakes for entry in earlier):
        lines.append(f"{unanswered} message(s) from before /new had no answer yet; send again what you still want.")
    if conversation.jobs.open:
        lines.append(f"{len(conversation.jobs.open)} job(s) still run; /stop ends them.")
    return Answer("\n".join(lines), replaces="anew")


async def _earlier(conversation: "Conversation") -> list[Entry]:
    """What arrived before the command that is being obeyed, and all events."""
    mailbox = conversation.mailbox
    await mailbox.refresh()
    order = mailbox.next_order()
    return [e for e in mailbox.entries if e.agent == MAIN and (e.kind == "event" or (order and e.id < order.id))]


async def _silence(conversation: "Conversation") -> list[Entry]:
    waking = [entry for entry in await _earlier(conversation) if entry.wakes]
    if waking:
        await conversation.services.db.insist(inbox.silence, waking)
        conversation.mailbox.touch()
    return waking


def _report(calls: Iterable[Call], finished: Iterable[str] = (), stopped: Iterable[str] = ()) -> str:
    groups = {"Stopped": list(stopped), "Still stopping": [], "Already finished": list(finished)}
    for call in calls:
        name, state = escape(f"{call.job.id} " * call.stored + label(call.job)), call.job.state
        if state in ("queued", "running", "cancelled"):
            groups["Stopped" if state == "cancelled" else "Still stopping"].append(name)
        else:
            groups["Already finished"].append(f"{name} ({state})")
    lines = []
    for title, names in groups.items():
        more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
        lines += [f"{title}: {'; '.join(names[-_LISTED:])}{more}."] if names else []
    return "\n".join(lines) or "Stopped."
