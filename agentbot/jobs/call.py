"""A tool call while it runs, which is all that a tool is given. Any call can become a job."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from loguru import logger

from agentbot.core import threads
from agentbot.core.tasks import Changes, log_failure
from agentbot.core.text import shorten
from agentbot.jobs.tool import Outcome, Tool, ToolError
from agentbot.jobs.watch import Watch
from agentbot.sandbox import SandboxError
from agentbot.sandbox.boundary import Boundary
from agentbot.sandbox.process import Process
from agentbot.store import audit, jobs, opened_hosts
from agentbot.store.audit import Actor
from agentbot.store.database import Database
from agentbot.store.jobs import Job, StopReason

if TYPE_CHECKING:
    from agentbot.jobs.manager import Jobs

LOST_IN_RESTART = Outcome("lost", "The daemon restarted during this call. It may or may not have taken effect.")
GIVE_UP_S = 30  # how long work that lives elsewhere may take to obey a stop

_STOPPED = Outcome("cancelled", "Stopped before it finished.")
_UNCONFIRMED = Outcome("lost", "It did not confirm the stop, so it may still be running.")


class Scope(Protocol):
    """Where calls run: a conversation, or the job server. What it cannot do raises ToolError, as does a no."""

    changes: Changes

    @property
    def boundary(self) -> Boundary: ...

    @property
    def may_start_jobs(self) -> bool: ...

    def find_tool(self, name: str) -> Tool | None: ...

    def allows(self, tool: str) -> bool: ...

    async def approve(self, call: Call, what: str, detail: str) -> None: ...

    async def ask_owner(self, call: Call, what: str, detail: str, choices: Sequence[str]) -> str: ...

    async def ask(self, call: Call, question: str, choices: Sequence[str]) -> str: ...

    async def run_agent(self, call: Call) -> Outcome: ...


class Call:
    def __init__(self, job: Job, tool: Tool | None, siblings: Jobs, scope: Scope, db: Database) -> None:
        self.job, self.tool, self.jobs, self._scope, self._db = job, tool, siblings, scope, db
        self.note = ""  # what it is doing, for people and for get_job_status
        self.stored = self.slow = False
        self.work: asyncio.Task[Outcome] | None = None
        self.watch: Watch | None = None  # while its command runs
        self._stop_actions: list[Callable[[], object]] = []
        self._clock: asyncio.TimerHandle | None = None
        self._running = False
        self._aborted: Outcome | None = None  # without it, a cancelled task means that the daemon is ending

    @property
    def boundary(self) -> Boundary:
        return self._scope.boundary

    @property
    def folder(self) -> Path:
        """Its file `output` is what the model pages."""
        return self.jobs.folder(self.job)

    @property
    def stopping(self) -> StopReason | None:
        return self.job.stopping

    def can_use(self, tool: str) -> bool:
        return self._scope.allows(tool)

    def begin(self, resumed: bool = False) -> asyncio.Task[Outcome]:
        self.work = asyncio.create_task(self._run(resumed))
        return self.work

    def stop(self, reason: StopReason = "cancelled", quiet: bool = False) -> None:
        """A request, which still holds after a restart. The outcome tells what really happened."""
        job, first = self.job, not self.stopping
        job.stopping, job.quiet = job.stopping or reason, job.quiet or quiet
        if self.stored:
            self._db.write_later(jobs.note_stop, replace(job))
        if not (first and self._running):
            return
        if self._stop_actions or (self.tool and self.tool.resume):
            self._start_clock()
            for action in self._stop_actions:
                action()
        else:
            self._abort(_STOPPED)

    @contextlib.contextmanager
    def stopped_by(self, action: Callable[[], object]) -> Iterator[None]:
        """How to ask the work to stop. A tool with `resume` must say, since cancelling its task only detaches."""
        self._stop_actions.append(action)
        try:
            if self.stopping:
                action()
            yield
        finally:
            self._stop_actions.remove(action)

    def to_background(self) -> None:
        """Become a job now, for work that has turned out to be slow."""
        self.slow = True
        self._scope.changes.notify()

    def audit(self, what: str) -> None:
        """Log it, with whom the call is for and where."""
        origin = self.job.origin
        actor = Actor(origin.account, self.job.conversation)
        audit.record_later(self._db, actor, f"by {origin.source}, {what}" if origin.source else what)

    async def open_host(self, host: str) -> None:
        """For good, in this conversation."""
        await self._db.write_retrying(opened_hosts.add, self.job.conversation, host)

    async def move_deadline(self, seconds_from_now: float) -> None:
        job = self.job
        if self.watch and not self.watch.process.move_deadline(seconds_from_now):
            raise ToolError("Not moved: the job has ended, or an older release started it.")
        job.timeout_s = seconds_from_now + time.time() - (job.started_at or time.time())
        if self._clock and not (self._clock.cancelled() or self.stopping):
            self._start_clock()
        await self._db.write_retrying(jobs.note_deadline, replace(job))

    def watching(self, process: Process) -> Watch:
        self.watch = Watch(self, process, self._db)
        return self.watch

    def pause_clock(self) -> None:
        """For a runner that keeps the deadline itself."""
        if self._clock and not self.stopping:
            self._clock.cancel()

    async def remember(self, handle: str) -> None:
        """Store what `resume` will need, as `job.handle`."""
        self.job.handle = handle
        if self.stored:
            await self._db.write_retrying(jobs.save, replace(self.job))

    async def approve(self, what: str, detail: str) -> None:
        """Return once an owner agrees; the deadline starts then. `what` completes "Allow the agent to ...?"."""
        with self._waiting_for_owner():
            await self._scope.approve(self, what, detail)

    async def ask_owner(self, what: str, detail: str, choices: Sequence[str]) -> str:
        """An approval with several ways to say yes. Returns the one that was chosen."""
        with self._waiting_for_owner():
            return await self._scope.ask_owner(self, what, detail, choices)

    @contextlib.contextmanager
    def _waiting_for_owner(self) -> Iterator[None]:
        self.pause_clock()
        self.note = "waiting for an owner's approval"
        yield
        self.note, self.job.started_at = "", time.time()
        self._start_clock()

    async def ask(self, question: str, choices: Sequence[str]) -> str:
        """The chat's answer. Raises ToolError if there is none."""
        self.note = "waiting for an answer from the chat"
        try:
            return await self._scope.ask(self, question, choices)
        finally:
            self.note = ""

    async def run_agent(self) -> Outcome:
        """Run or resume this job as an agent, whose task is its argument `task`."""
        return await self._scope.run_agent(self)

    def _abort(self, outcome: Outcome) -> None:
        if self.work:
            self._aborted = outcome
            self.work.cancel()

    def _start_clock(self) -> None:
        if self._clock:
            self._clock.cancel()
        if self.stopping:
            self._clock = asyncio.get_running_loop().call_later(GIVE_UP_S, self._abort, _UNCONFIRMED)
        else:
            left = (self.job.started_at or time.time()) + self.job.timeout_s - time.time()
            self._clock = asyncio.get_running_loop().call_later(max(left, 0), self.stop, "timed_out")

    async def _run(self, resumed: bool) -> Outcome:
        threads.owner.set(f"tools:{self.job.conversation}")  # apart from what its own turns and commands need
        self._running = True
        self._start_clock()
        try:
            with logger.contextualize(job=self.job.id):
                outcome = await self._attempt(resumed)
        except asyncio.CancelledError:
            if not self._aborted:
                raise
            outcome = self._aborted
        finally:
            self._running = False
            if self._clock:
                self._clock.cancel()
        return replace(outcome, state=self.stopping) if self.stopping and outcome.state == "cancelled" else outcome

    async def _attempt(self, resumed: bool) -> Outcome:
        run = self.tool and (self.tool.resume if resumed else self.tool.run)
        if not (self.tool and run):
            return LOST_IN_RESTART
        try:
            if not resumed:
                await self._db.confirm()
                if self.stopping:
                    return Outcome("cancelled", "Stopped before it started.")
            result = await run(self, self.job.arguments if resumed else self.tool.check(self.job.arguments))
        except (ToolError, SandboxError, OSError) as error:
            return Outcome("cancelled" if self.stopping else "failed", str(error) or type(error).__name__)
        except Exception as error:
            log_failure(f"{self.job.tool} failed", error)
            return Outcome("failed", f"The tool failed: {type(error).__name__}: {shorten(str(error), 300)}")
        return result if isinstance(result, Outcome) else Outcome("done", result)
