"""The first screen: what runs, what waits for an owner, and whether all is well."""

import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple

from agentbot.core import records
from agentbot.core.ids import MAIN, Address
from agentbot.dispatch import control, progress, timeline
from agentbot.dispatch.progress import Snapshot
from agentbot.jobs import output
from agentbot.store import conversations, history, inbox, jobs, names, steps
from agentbot.store.database import Database
from agentbot.store.jobs import Job
from agentbot.store.names import ChatName
from agentbot.store.transcript import NEWEST
from agentbot.web.page.visit import Screen, Visit

LISTED = 40  # turns, jobs and approvals, each
_TAIL_BYTES, _TAIL_LINES = 1500, 6


class LiveProgress:
    """What each turn last published, on whichever node it runs."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._unsubscribe: dict[str, Callable[[], None]] = {}
        self.latest: dict[Address, Snapshot] = {}

    def follow(self, platforms: Iterable[str]) -> None:
        for name in platforms - self._unsubscribe.keys():
            self._unsubscribe[name] = self._db.subscribe(
                f"{progress.TOPIC}.{name}", functools.partial(self._hear, name)
            )

    def close(self) -> None:
        while self._unsubscribe:
            self._unsubscribe.popitem()[1]()

    def _hear(self, platform: str, payload: str) -> None:
        snapshot = records.load(Snapshot, payload)
        if snapshot.elapsed is None:
            self.latest.pop(Address(platform, snapshot.chat), None)
        else:
            self.latest[Address(platform, snapshot.chat)] = snapshot


class RunningTurn(NamedTuple):
    conversation: int
    token: str
    person: str
    snapshot: Snapshot | None
    doing: str
    output: str


class RunningJob(NamedTuple):
    job: Job
    person: str
    output: str


def now(visit: Visit) -> Screen:
    tx, viewer = visit.tx, visit.viewer
    busy, unfinished = conversations.mid_turn(tx), jobs.unfinished_everywhere(tx, LISTED)
    approvals = control.list_approvals(tx)
    chats = names.chats(tx, {*busy[:LISTED], *(job.conversation for job in unfinished)})
    readable = {id for id, chat in chats.items() if viewer.may_read(id, chat)}
    waiting, unsent = inbox.depths(tx)
    return Screen(
        "now",
        turns=[_turn(visit, id, chats[id], id in readable) for id in busy[:LISTED]],
        jobs=[_job(visit, job, job.conversation in readable) for job in unfinished],
        turn_count=len(busy),
        job_count=jobs.count_unfinished(tx),
        approvals=[(each, names.for_whom(tx, each.conversation, each.asked_by)) for each in approvals[:LISTED]],
        knocking=[each for each in control.roster(tx, visit.settings) if each.standing == "asked"][-LISTED:],
        chats=chats,
        readable=readable,
        spend=control.spend_today(tx, visit.settings),
        waiting=waiting,
        unsent=unsent,
    )


def _turn(visit: Visit, id: int, chat: ChatName, is_readable: bool) -> RunningTurn:
    origin, record = history.load(visit.tx, id, MAIN).origin, conversations.load(visit.tx, id)
    snapshot = visit.progress.get(Address(chat.platform, record.place.chat)) if record else None
    step = steps.edge_of_turn(visit.tx, origin.turn, last=True)
    calls = [call for call in timeline.activity(visit.tx, id, step, 0).calls if call.result is None] if step else []
    doing = snapshot.doing if snapshot else "Working"
    text = next(filter(None, (_tail(visit, id, call.uid) for call in calls)), "") if is_readable else ""
    if is_readable and snapshot and not text:
        text = _last_lines(snapshot.text or snapshot.notes)
    person = names.person(visit.tx, origin.account or "")
    return RunningTurn(id, origin.turn, person, snapshot, doing if is_readable else "Working", text)


def _job(visit: Visit, job: Job, is_readable: bool) -> RunningJob:
    text = ""
    if is_readable and job.is_agent:
        latest = steps.latest(visit.tx, job.conversation, job.uid, NEWEST, NEWEST, 3)[::-1]
        calls = [call for step in latest for call in timeline.activity(visit.tx, job.conversation, step, 0).calls]
        lines = [f"{call.tool} {call.summary}" for call in calls]
        lines += [_tail(visit, job.conversation, call.uid) for call in calls if call.result is None]
        text = _last_lines("\n".join(lines))
    elif is_readable:
        text = _tail(visit, job.conversation, job.uid)
    return RunningJob(job, names.person(visit.tx, job.origin.account or ""), text)


def read_output(visit: Visit, conversation: int, uid: str, size: int) -> output.Page:
    return output.read_page(visit.settings.data_dir / "jobs" / str(conversation) / uid, -size, size)


def _tail(visit: Visit, conversation: int, uid: str) -> str:
    return _last_lines(output.plain(read_output(visit, conversation, uid, _TAIL_BYTES).text))


def _last_lines(text: str) -> str:
    return "\n".join(text.strip()[-_TAIL_BYTES:].splitlines()[-_TAIL_LINES:])
