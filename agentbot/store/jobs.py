"""The record of each job."""

import json
import time
from dataclasses import dataclass, field
from typing import Any, Literal

from agentbot.store.database import Tx
from agentbot.text import to_json

State = Literal["queued", "running", "done", "failed", "cancelled", "timed_out", "lost"]
StopReason = Literal["cancelled", "timed_out"]


@dataclass(slots=True)
class Job:
    uid: str  # globally unique; names its folder, and is its key at remote services
    conversation: int
    agent: str  # who started it, and gets its event
    tool: str
    arguments: dict[str, Any]
    timeout_s: float
    idempotency_key: str | None = None
    depends_on: list[str] = field(default_factory=list)  # uids
    state: State = "queued"
    handle: str = ""  # what its runner needs to find it again
    summary: str = ""
    created_at: float = field(default_factory=time.time)
    started_at: float | None = None
    ended_at: float | None = None
    stopping: StopReason | None = None
    quiet: bool = False  # its event wakes nobody

    @property
    def id(self) -> str:
        """The short name that people and the model use."""
        return f"job_{self.uid[:6]}"


def save(tx: Tx, job: Job) -> None:
    tx.run(
        "INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (uid) DO UPDATE SET "
        "state = excluded.state, handle = excluded.handle, summary = excluded.summary, timeout_s = excluded.timeout_s, "
        "started_at = excluded.started_at, ended_at = excluded.ended_at",
        *(job.uid, job.conversation, job.agent, job.tool, to_json(job.arguments), job.timeout_s, job.idempotency_key),
        *(to_json(job.depends_on), job.state, job.handle, job.summary, job.created_at, job.started_at, job.ended_at),
        *(job.stopping, int(job.quiet)),
    )


def note_stop(tx: Tx, job: Job) -> None:
    tx.run("UPDATE jobs SET stopping = ?, quiet = ? WHERE uid = ?", job.stopping, int(job.quiet), job.uid)


def _select(tx: Tx, condition: str, *arguments: Any) -> list[Job]:
    jobs = []
    for row in tx.all(f"SELECT * FROM jobs WHERE {condition}", *arguments):
        values = list(row)
        values[4], values[7], values[-1] = json.loads(row[4]), json.loads(row[7]), bool(row[-1])
        jobs.append(Job(*values))
    return jobs


def by_uid(tx: Tx, uid: str) -> Job | None:
    return next(iter(_select(tx, "uid = ?", uid)), None)


def by_id(tx: Tx, conversation: int, id: str) -> Job | None:
    condition = "conversation = ? AND SUBSTR(uid, 1, 6) = ? ORDER BY created_at DESC LIMIT 1"
    return next(iter(_select(tx, condition, conversation, id.strip().lower().removeprefix("job_"))), None)


def holding_key(tx: Tx, conversation: int, key: str) -> Job | None:
    """A key is free again once its job has ended and a person or a schedule has spoken since."""
    condition = (
        "conversation = ? AND idempotency_key = ? AND (ended_at IS NULL OR "
        "ended_at >= COALESCE((SELECT spoken_at FROM conversations WHERE id = ?), 0)) ORDER BY created_at DESC LIMIT 1"
    )
    return next(iter(_select(tx, condition, conversation, key, conversation)), None)


def unfinished(tx: Tx, conversation: int) -> list[Job]:
    return _select(tx, "conversation = ? AND ended_at IS NULL ORDER BY created_at", conversation)


def listing(tx: Tx, conversation: int, finished: int) -> list[Job]:
    """All unfinished jobs, then the latest finished ones."""
    condition = "conversation = ? AND ended_at IS NOT NULL ORDER BY ended_at DESC LIMIT ?"
    return unfinished(tx, conversation) + _select(tx, condition, conversation, finished)


def prune(tx: Tx, before: float) -> set[str]:
    """Forget jobs that ended long ago. Returns the uids of those that are left."""
    tx.run("DELETE FROM jobs WHERE ended_at < ?", before)
    return {uid for (uid,) in tx.all("SELECT uid FROM jobs")}
