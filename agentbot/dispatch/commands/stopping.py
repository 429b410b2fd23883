"""Ending work: /stop, the Stop buttons and a revocation."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from agentbot.core.buttons import Action, Verb
from agentbot.core.ids import MAIN
from agentbot.core.triggers import Command, JobEnded, Origin, Revoked, StopRequest, UserMessage
from agentbot.dispatch import control
from agentbot.dispatch.answer import Answer
from agentbot.dispatch.conversation import Conversation
from agentbot.jobs.call import Call
from agentbot.store import inbox, jobs, outbox
from agentbot.store.database import Tx
from agentbot.store.inbox import Entry
from channels.markup import escape

type Covers = Callable[[Origin], bool]  # whether a stop is meant for work of this origin

_JOB_ID = re.compile(r"\bjob_\w+|^[0-9a-f]{6}$", re.IGNORECASE)
_LISTED = 10


@dataclass(slots=True)
class _Result:
    stopped: list[str] = field(default_factory=list)
    stopping: list[str] = field(default_factory=list)
    finished: list[str] = field(default_factory=list)
    withdrawn: int = 0  # people's messages
    unsent: int = 0  # the bot's

    def __bool__(self) -> bool:
        return bool(self.stopped or self.stopping or self.finished or self.withdrawn or self.unsent)

    def add(self, calls: Iterable[Call]) -> None:
        """Each by the state that it has really reached."""
        for call in calls:
            name, state = escape(call.job.title), call.job.state
            if state in ("queued", "running"):
                self.stopping.append(name)
            elif state == "cancelled":
                self.stopped.append(name)
            else:
                self.finished.append(f"{name} ({call.job.state_in_words})")

    def lines(self) -> list[str]:
        lines = []
        groups = {"Stopped": self.stopped, "Still stopping": self.stopping, "Already finished": self.finished}
        for title, names in groups.items():
            more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
            if names:
                lines.append(f"{title}: {'; '.join(names[-_LISTED:])}{more}.")
        lines = lines or ["Stopped."]
        if self.unsent:
            lines.append(f"{self.unsent} message(s) or file(s) that were still to be sent are dropped.")
        if self.withdrawn:
            messages = "messages" if self.withdrawn > 1 else "message"
            lines.append(f"{self.withdrawn} waiting {messages} will go with your next one.")
        return lines


async def stop(conversation: Conversation, command: Command) -> Answer:
    """Words that name no job stop everything: in doubt, stopping is the safe reading."""
    if ids := _JOB_ID.findall(command.argument) or await _named(conversation, command.argument):
        answer = await _stop_jobs(conversation, ids, _asker(conversation, command))
        if answer or ids[0].lower().startswith("job_"):
            return answer or _no_such_job(ids[0])

    def covers(origin: Origin) -> bool:
        """Both times are by the platform's clock, which may count in whole seconds."""
        return origin.sent_at is None or command.sent_at is None or origin.sent_at <= command.sent_at + 1

    result = await _stop(conversation, covers)
    lines = _report(result, _asker(conversation, command)) if result else []
    spared = [call.job.origin for call in conversation.jobs.open.values()]
    if conversation.agent.state.mid_turn:
        spared.append(conversation.agent.state.origin)
    if not all(map(covers, spared)):
        lines.append("That /stop was sent before the present work, which goes on.")
    buttons = []
    if threads := await conversation.runtime.db.read(control.threads_at_work, conversation.chat):
        lines = [*(lines or ["Nothing is running here."]), f"Work goes on in {len(threads)} thread(s) of this chat."]
        buttons = [Action(Verb.STOP_THREADS, conversation.id).button("Stop the threads")]
    return Answer("\n".join(lines) or "Nothing is running.", buttons, replaces="anew" if result else "")


async def _named(conversation: Conversation, words: str) -> list[str]:
    """The ids of the unfinished jobs with exactly this name, or else of the latest finished one."""
    if not (name := " ".join(words.strip("\"'“”„ ").casefold().split())):
        return []
    listed = await conversation.runtime.db.read(jobs.listing, conversation.id, 5)
    named = [job for job in listed if job.title.casefold() == name]
    return [job.id for job in named if not job.ended_at] or [job.id for job in named[:1]]


async def stop_job(conversation: Conversation, press: Command) -> Answer:
    answer = await _stop_jobs(conversation, [press.argument], _asker(conversation, press))
    return answer or _no_such_job(press.argument)


async def stop_turn(conversation: Conversation, press: Command) -> Answer:
    """The button under an answer. It ends that turn, what it started, and what the presser has waiting."""
    turn, state = press.argument, conversation.agent.state
    if not (conversation.agent.turn or state.mid_turn) or state.origin.turn != turn:
        return Answer("That task has already ended. /stop stops whatever runs now.")

    def covers(origin: Origin) -> bool:
        is_waiting_message = origin.sent_at is not None and not origin.turn
        return origin.account == press.account if is_waiting_message else origin.turn == turn

    result = await _stop(conversation, covers)
    lines, buttons = _report(result, _asker(conversation, press)), []
    if rest := [escape(call.job.title) for call in conversation.jobs.open.values() if not call.stopping]:
        more = " …" if len(rest) > _LISTED else ""
        lines.append(f"Still running, from before: {'; '.join(rest[:_LISTED])}{more}.")
        buttons = [Action(Verb.STOP_ALL, conversation.id).button("Stop the rest")]
    return Answer("\n".join(lines), buttons, replaces="anew")


async def stop_threads(conversation: Conversation, press: Command) -> Answer:
    def request(tx: Tx) -> int:
        for id in (threads := control.threads_at_work(tx, conversation.chat)):
            control.stop(tx, id, press.sender)
        return len(threads)

    count = await conversation.runtime.db.write_retrying(request)
    return Answer(f"⏹ Stopping the work in {count} thread(s), for {escape(press.sender)}.", rewrites=True)


async def stop_for_outsider(conversation: Conversation, request: StopRequest) -> Answer | None:
    if request.job:
        return await _stop_jobs(conversation, [request.job], request.sender)
    result = await _stop(conversation, lambda origin: request.turn in ("", origin.turn))
    return Answer("\n".join(_report(result, request.sender)), replaces="anew") if result else None


async def end_work_of(conversation: Conversation, revoked: Revoked) -> Answer | None:
    """What they had waiting never reaches the model. Only others are told."""
    account = revoked.account
    result = await _stop(conversation, lambda origin: origin.account == account, "The sender may no longer use the bot")
    await conversation.mailbox.refresh()
    waiting = conversation.mailbox.waiting(MAIN)
    theirs = [entry for entry in waiting if isinstance(entry.trigger, UserMessage) and entry.trigger.account == account]
    await conversation.runtime.db.write_retrying(inbox.finish, theirs)
    conversation.mailbox.drop(theirs)
    result.withdrawn = 0
    if conversation.chat.place.private or not result:
        return None
    return Answer("\n".join([f"⏹ {escape(account)} may no longer use me here.", *result.lines()]), replaces="anew")


async def _stop(conversation: Conversation, covers: Covers, why: str = "The user stopped this") -> _Result:
    agent, manager, result = conversation.agent, conversation.jobs, _Result()

    def covered(entries: list[Entry]) -> list[Entry]:
        return [entry for entry in entries if entry.wakes and covers(entry.trigger.payer or agent.state.origin)]

    def covered_jobs() -> list[Call]:
        """Another agent's jobs end with that agent."""
        return [call for call in manager.open.values() if covers(call.job.origin)]

    calls, turn, ends_turn = covered_jobs(), agent.turn, covers(agent.state.origin)
    if turn and ends_turn:
        calls = [*turn.running_calls, *calls]
        result.stopped.append("the answer in progress")
        result.finished += [f"{escape(job.title)} ({job.state})" for job in turn.finished_calls]
    ended = [entry.trigger for entry in covered(conversation.mailbox.ready(MAIN))]
    result.finished += [escape(each.for_people or each.label) for each in ended if isinstance(each, JobEnded)]
    manager.ask_to_stop(calls, quiet=True)
    conversation.questions.end_task()
    if ends_turn or not agent.state.mid_turn:  # a turn that has heard nothing yet will simply begin again
        await agent.halt(why)
    result.unsent = await conversation.runtime.db.write_retrying(outbox.drop_asides, conversation.chat.address, covers)
    calls += [call for call in covered_jobs() if call not in calls]
    await manager.stop(calls, quiet=True)
    result.add(calls)
    if waking := covered(await conversation.earlier()):
        await conversation.runtime.db.write_retrying(inbox.withdraw, waking)
        conversation.mailbox.invalidate()
    result.withdrawn = sum(isinstance(entry.trigger, UserMessage) for entry in waking)
    return result


async def _stop_jobs(conversation: Conversation, ids: list[str], sender: str) -> Answer | None:
    """None if there is no such job."""
    found = [
        job for id in ids[:_LISTED] if (job := await conversation.runtime.db.read(jobs.by_id, conversation.id, id))
    ]
    calls = [call for job in found if (call := conversation.jobs.open.get(job.uid))]
    ended = [job for job in found if job.uid not in conversation.jobs.open]
    lines = [f"{escape(job.title)} had already ended ({job.state_in_words})." for job in ended]
    await conversation.jobs.stop(calls, quiet=True)
    result = _Result()
    result.add(calls)
    if result:
        lines = _report(result, sender) + lines
    return Answer("\n".join(lines)) if found else None


def _no_such_job(id: str) -> Answer:
    return Answer(f"There is no job {escape(id[:40])} here. /jobs lists them, and /stop alone stops all.")


def _asker(conversation: Conversation, command: Command) -> str:
    return "" if conversation.chat.place.private else command.sender


def _report(result: _Result, sender: str) -> list[str]:
    first, *rest = result.lines()
    if sender:
        rest.append(f"Asked by {escape(sender)}.")
    return [f"⏹ {first}", *rest]
