"""The record of each job."""

import json
import time
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from agentbot.core import records
from agentbot.core.text import digest, redact, shorten, to_json
from agentbot.core.triggers import JobState, Origin
from agentbot.store.database import Tx

StopReason = Literal["cancelled", "timed_out"]

SHELL, COMMAND = "shell", "start_job"
SUB_AGENT, CHECK, HOOK = "start_agent", "check", "hook"  # the tools whose jobs are agents
NOBODY = "nobody"  # as a job's agent: none started it, so its end is no event
# SQL, true of a row whose agent's job is gone. A job that is held after a restore is only away.
AGENT_IS_FORGOTTEN = (
    "agent != '' AND agent NOT IN (SELECT uid FROM jobs) AND conversation NOT IN (SELECT conversation FROM held_work)"
)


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
    state: JobState = "queued"
    handle: str = ""  # what its runner needs to find it again
    summary: str = ""
    created_at: float = field(default_factory=time.time)
    started_at: float | None = None
    ended_at: float | None = None
    stopping: StopReason | None = None
    quiet: bool = False  # its event wakes nobody
    origin: Origin = field(default_factory=Origin)
    exit_code: int | None = None

    @property
    def id(self) -> str:
        """The short one, which the model and buttons use."""
        return f"job_{self.uid[:6]}"

    @property
    def age(self) -> float:
        """How long it has run, or has waited if it never started."""
        return (self.ended_at or time.time()) - (self.started_at or self.created_at)

    @property
    def is_agent(self) -> bool:
        return self.tool in (SUB_AGENT, CHECK, HOOK)

    @property
    def notifies(self) -> bool:
        return self.tool == COMMAND and bool(self.arguments.get("notify"))

    @property
    def is_interactive(self) -> bool:
        return self.tool == COMMAND and bool(self.arguments.get("interactive"))

    @property
    def title(self) -> str:
        """What people call it: its name, or else what it does."""
        if self.tool in (COMMAND, SHELL, SUB_AGENT, CHECK):
            words = self.arguments.get("name") or self.arguments.get("command") or self.arguments.get("task")
            return shorten(redact(str(words)), 40)
        return shorten(self.label.removeprefix("start_"), 40)

    @property
    def kind_in_words(self) -> str:
        return {SUB_AGENT: "Sub-agent", CHECK: "Check", HOOK: "Hook"}.get(self.tool, "Job")

    @property
    def state_in_words(self) -> str:
        words = {"cancelled": "stopped", "timed_out": "out of time", "lost": "cut off"}
        return words.get(self.state, self.state) + (f" with exit code {self.exit_code}" if self.exit_code else "")

    @property
    def label(self) -> str:
        """The tool and its first argument, in a few words."""
        first = next((value for value in self.arguments.values() if isinstance(value, str)), "")
        first = self.arguments.get("command", first) if self.tool == COMMAND else first
        return shorten(redact(f"{self.tool} {first}"), 80)


def uid_of_call(conversation: int, position: str, call_id: str) -> str:
    """`position` tells the call's response from all others."""
    return digest(f"{conversation} {position} {call_id}")[:32]


_COLUMNS = [column.name for column in fields(Job)]
_CHANGING = ("state", "handle", "summary", "timeout_s", "started_at", "ended_at", "exit_code")
_SAVE = (
    f"INSERT INTO jobs ({', '.join(_COLUMNS)}) VALUES ({', '.join('?' * len(_COLUMNS))}) "
    f"ON CONFLICT (uid) DO UPDATE SET {', '.join(f'{name} = excluded.{name}' for name in _CHANGING)}"
)


def save(tx: Tx, job: Job) -> None:
    encoded = {
        "arguments": to_json(job.arguments),
        "depends_on": to_json(job.depends_on),
        "quiet": int(job.quiet),
        "origin": records.dump(job.origin),
    }
    tx.run(_SAVE, *(encoded.get(name, getattr(job, name)) for name in _COLUMNS))


def note_stop(tx: Tx, job: Job) -> None:
    tx.run("UPDATE jobs SET stopping = ?, quiet = ? WHERE uid = ?", job.stopping, int(job.quiet), job.uid)


def note_handle(tx: Tx, job: Job) -> None:
    tx.run("UPDATE jobs SET handle = ? WHERE uid = ?", job.handle, job.uid)


def note_deadline(tx: Tx, job: Job) -> None:
    tx.run("UPDATE jobs SET timeout_s = ? WHERE uid = ?", job.timeout_s, job.uid)


def _select(tx: Tx, condition: str, *arguments: Any) -> list[Job]:
    jobs = []
    for row in tx.all(f"SELECT {', '.join(_COLUMNS)} FROM jobs WHERE {condition}", *arguments):
        stored = dict(zip(_COLUMNS, row, strict=True))
        decoded = {
            "arguments": json.loads(stored["arguments"]),
            "depends_on": json.loads(stored["depends_on"]),
            "quiet": bool(stored["quiet"]),
            "origin": records.load(Origin, stored["origin"]),
        }
        jobs.append(Job(**stored | decoded))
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


def unfinished_everywhere(tx: Tx, limit: int) -> list[Job]:
    """Those that run come first."""
    return _select(tx, "ended_at IS NULL ORDER BY state != 'running', created_at LIMIT ?", limit)


def count_unfinished(tx: Tx) -> int:
    return int(tx.value("SELECT COUNT(*) FROM jobs WHERE ended_at IS NULL"))


def listing(tx: Tx, conversation: int, finished: int) -> list[Job]:
    """All unfinished jobs, then the latest finished ones but for checks and hooks, which would crowd the others out."""
    condition = "conversation = ? AND tool NOT IN (?, ?) AND ended_at IS NOT NULL ORDER BY ended_at DESC LIMIT ?"
    return unfinished(tx, conversation) + _select(tx, condition, conversation, CHECK, HOOK, finished)


def prune(tx: Tx, before: float) -> set[str]:
    """Forget jobs that ended long ago. Returns the uids of those that are left."""
    tx.run("DELETE FROM jobs WHERE ended_at < ?", before)
    return {uid for (uid,) in tx.all("SELECT uid FROM jobs")}


def callbacks(tx: Tx) -> dict[str, str]:
    """By uid, the address at which the job server is to report each job's end."""
    return dict(tx.all("SELECT job, url FROM job_callbacks"))


def add_callback(tx: Tx, uid: str, url: str) -> None:
    tx.run("INSERT INTO job_callbacks VALUES (?, ?) ON CONFLICT DO NOTHING", uid, url)


def remove_callback(tx: Tx, uid: str) -> None:
    tx.run("DELETE FROM job_callbacks WHERE job = ?", uid)
