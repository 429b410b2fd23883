"""One conversation's jobs, from queued to their one event."""

import asyncio
import contextlib
import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from loguru import logger

from agentbot.config.jobs import RemoteJob
from agentbot.config.settings import Settings
from agentbot.core import metrics
from agentbot.core.content import text_of
from agentbot.core.ids import MAIN
from agentbot.core.tasks import cancel
from agentbot.core.text import duration, redact, shorten, to_json
from agentbot.core.triggers import JobEnded
from agentbot.jobs import output
from agentbot.jobs.call import Call, Scope
from agentbot.jobs.command import resume_command
from agentbot.jobs.tool import JobOptions, Outcome, Tool, ToolError, validate
from agentbot.store import inbox, jobs, reports
from agentbot.store.database import Database, Tx
from agentbot.store.jobs import SUB_AGENT, Job

_IDENTITY = ("tool", "arguments", "depends_on", "agent")
STOP_WAIT_S = 2.5  # a command is dead within about a second; other work is reported as still stopping


def handle(job: Job, note: str = "") -> str:
    left = job.timeout_s - (time.time() - job.started_at if job.started_at else 0)
    fields = {"job_id": job.id, "status": job.state}
    if not job.ended_at:
        fields["deadline"] = f"in {duration(left + 0.5)}"
    if note:
        fields["note"] = note
    return to_json(fields)


def _ended(job: Job, outcome: Outcome, summary: str) -> Job:
    return replace(job, state=outcome.state, summary=summary, exit_code=outcome.exit_code, ended_at=time.time())


class KeyTaken(ToolError):
    pass


class Observer(Protocol):
    async def job_is_open(self, call: Call) -> None:
        """Runs beside each job, and is cancelled at its end."""

    def job_ended(self, tx: Tx, job: Job) -> None:
        """In one step with the record of it."""


class Jobs:
    def __init__(self, db: Database, settings: Settings, scope: Scope, observer: Observer | None = None) -> None:
        self._db, self._settings, self._scope, self._observer = db, settings, scope, observer
        self.open: dict[str, Call] = {}  # by uid, oldest first
        self._lives: dict[str, asyncio.Task[None]] = {}
        self._starting = asyncio.Lock()

    @property
    def max_output(self) -> int:
        return int(self._settings.jobs.max_output_mb * 2**20)

    def as_it_is_now(self, entry: RemoteJob) -> RemoteJob:
        """A reload may bring a new key for the service that a running job is at."""
        same = (each for each in self._settings.jobs.remote if (each.name, each.url) == (entry.name, entry.url))
        return next(same, entry)

    def new_call(self, job: Job, tool: Tool | None) -> Call:
        return Call(job, tool, self, self._scope, self._db)

    def folder(self, job: Job) -> Path:
        return self._settings.data_dir / "jobs" / str(job.conversation) / job.uid

    def recover(self, unfinished: Iterable[Job]) -> None:
        for job in unfinished:
            tool = self._scope.find_tool(job.tool)
            # A named job may be gone from the config while its command still runs.
            if not (tool or job.handle) and job.state == "running":
                tool = Tool(job.tool, "", {}, dict, resume_command, resume_command)
            call = self.new_call(job, tool)
            if job.state == "running":
                call.begin(resumed=True)
            self._track(call, None)

    async def start(self, job: Job, tool: Tool) -> Job:
        """Queue a call of a tool that starts jobs. Returns it, or the earlier job that has its key."""
        options = validate(JobOptions, job.arguments)
        job.arguments = {name: value for name, value in job.arguments.items() if name not in JobOptions.model_fields}
        tool.check(job.arguments)
        job.idempotency_key = options.idempotency_key
        job.timeout_s = options.timeout_s or tool.timeout_s or job.timeout_s
        async with self._starting:  # two agents may bring the same key at once
            existing, job.depends_on = await self._db.read(self._look_up, job, options.depends_on or [])
            if existing:
                if any(getattr(existing, name) != getattr(job, name) for name in _IDENTITY):
                    raise KeyTaken(
                        f"That idempotency_key belongs to {existing.id}, with other arguments or of another agent. "
                        "Use a new key."
                    )
                return existing
            self._check_room(job)
            queued = replace(job)
            await self.adopt(self.new_call(job, tool))
        return queued

    async def adopt(self, call: Call) -> None:
        """Make a call a job. From here on it is seen through even if the caller is cancelled."""
        stored = self._db.write(jobs.save, replace(call.job))
        self._track(call, stored)
        await asyncio.wait([stored])

    async def keep(self, call: Call, outcome: Outcome) -> None:
        """Record a call that ended in the foreground, so that its output can be paged."""
        await self._db.write_retrying(jobs.save, _ended(call.job, outcome, outcome.summary))

    async def stop(self, calls: Iterable[Call], quiet: bool) -> None:
        """Ask at once, then wait a little for them to end."""
        lives = [self._lives[call.job.uid] for call in self.ask_to_stop(calls, quiet)]
        if lives:
            await asyncio.wait(lives, timeout=STOP_WAIT_S)

    def ask_to_stop(self, calls: Iterable[Call], quiet: bool) -> list[Call]:
        stopped = [call for call in calls if call.job.uid in self.open]
        for call in stopped:
            call.stop(quiet=quiet)
        self._scope.changes.notify()
        return stopped

    def of_agent(self, agent: str) -> list[Call]:
        return [call for call in self.open.values() if call.job.agent == agent]

    async def detach(self) -> None:
        """Let go without stopping anything: what can outlive this process is found again later."""
        await cancel(*self._lives.values(), *(call.work for call in self.open.values()))

    def _look_up(self, tx: Tx, job: Job, depends_on: list[str]) -> tuple[Job | None, list[str]]:
        uids = []
        for id in depends_on:
            if not (found := jobs.by_id(tx, job.conversation, id)):
                raise ToolError(f"depends_on: there is no {id} in this conversation. get_job_status lists the ids.")
            if found.uid in self.ancestors(job.agent):
                raise ToolError(f"depends_on: {id} cannot end before this job does. Leave it out.")
            uids.append(found.uid)
        return jobs.holding_key(tx, job.conversation, job.idempotency_key or ""), uids

    def ancestors(self, agent: str) -> dict[str, Call]:
        """The agent with this id, the one that started it, and so on."""
        call = self.open.get(agent)
        return {agent: call} | self.ancestors(call.job.agent) if call else {}

    def _check_room(self, job: Job) -> None:
        if len(self.open) >= self._settings.jobs.max_open:
            raise ToolError(f"This conversation already has {len(self.open)} unfinished jobs. Wait, or stop some.")
        agents = sum(call.job.tool == SUB_AGENT for call in self.open.values())
        if job.tool == SUB_AGENT and agents >= self._settings.agents.max_open:
            raise ToolError(f"{agents} sub-agents are already at work. Wait for one, or do this yourself.")

    def _track(self, call: Call, stored: asyncio.Future[None] | None) -> None:
        call.stored = True
        self.open[call.job.uid] = call
        self._lives[call.job.uid] = asyncio.create_task(self._see_through(call, stored))

    async def _see_through(self, call: Call, stored: asyncio.Future[None] | None) -> None:
        job = call.job
        with metrics.jobs_open.track_inprogress():
            if stored and any(await asyncio.gather(stored, return_exceptions=True)):
                await self._db.write_retrying(jobs.save, replace(job))
            observing = asyncio.create_task(self._observer.job_is_open(call)) if self._observer else None
            try:
                outcome = await call.work if call.work else await self._run_in_turn(call)
            finally:
                await cancel(observing)
            text = redact(text_of(outcome.content))
            with contextlib.suppress(OSError):  # a full disk: the event still carries the summary
                await asyncio.to_thread(output.write_if_absent, call.folder, text)
            summary = outcome.summary or f"result (untrusted): {output.excerpt(text)}"
            last_line = await asyncio.to_thread(output.last_line, call.folder) if outcome.state != "done" else ""
            await self._db.write_retrying(self._end, ended := _ended(job, outcome, summary), last_line)
        job.state, job.summary, job.ended_at = ended.state, ended.summary, ended.ended_at
        del self.open[job.uid], self._lives[job.uid]
        logger.bind(job=job.id).info("{} ended: {}", job.tool, job.state)
        metrics.jobs_ended.labels(job.state).inc()
        self._scope.changes.notify()

    async def _run_in_turn(self, call: Call) -> Outcome:
        """Wait for its dependencies and for a free place, then run it."""
        job = call.job
        waiting_for = set(job.depends_on)
        while not call.stopping:
            change = self._scope.changes.next()
            for uid in [uid for uid in waiting_for if uid not in self.open]:
                waiting_for.remove(uid)
                ended = await self._db.write_retrying(jobs.by_uid, uid)
                if ended and ended.state != "done":
                    job.quiet |= ended.quiet
                    reason = f"not run: it depends on {ended.id}, which ended as {ended.state}"
                    return Outcome("cancelled", reason, reason)
            if not waiting_for and self._scope.may_start_jobs and self._has_place(job):
                job.state, job.started_at = "running", time.time()
                await self._db.write_retrying(jobs.save, replace(job))
                return await call.begin()
            await asyncio.wait([change])
        return Outcome("cancelled", "stopped before it started", "stopped before it started")

    def _has_place(self, job: Job) -> bool:
        """Agents have their own bounds. If they took places, they could wait for ever on their own jobs."""
        running = sum(call.job.state == "running" and not call.job.is_agent for call in self.open.values())
        return job.is_agent or running < self._settings.jobs.max_running

    def _end(self, tx: Tx, job: Job, last_line: str) -> None:
        jobs.save(tx, job)
        if self._observer:
            self._observer.job_ended(tx, job)
        if job.is_agent:
            inbox.finish_all(tx, job.conversation, job.uid)
            reports.remove(tx, job.uid)
        if job.agent == MAIN or ((parent := jobs.by_uid(tx, job.agent)) and not parent.ended_at):
            ended = JobEnded(
                job=job.id,
                tool=job.tool,
                label=job.label,
                state=job.state,
                summary=job.summary,
                origin=job.origin,
                for_people=f"{job.title}: {job.state_in_words}. {shorten(last_line, 300)}".strip(),
            )
            quiet = job.quiet and job.agent == MAIN  # any other agent waits for its jobs
            inbox.add(tx, job.conversation, ended, agent=job.agent, source=f"job:{job.uid}", quiet=quiet)
