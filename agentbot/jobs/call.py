"""A tool call while it runs. Any call can become a job: it is then stored, and its end is an event."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from loguru import logger

from agentbot.chat import Chat
from agentbot.sandbox import SandboxError
from agentbot.services import Services
from agentbot.store import jobs
from agentbot.store.jobs import Job, StopReason
from agentbot.tasks import log_failure
from agentbot.text import redact, shorten
from agentbot.tools.base import Outcome, Tool, ToolError

if TYPE_CHECKING:
    from agentbot.agent.mailbox import Mailbox
    from agentbot.jobs.manager import Jobs

LOST_IN_RESTART = Outcome("lost", "The daemon restarted during this call. It may or may not have taken effect.")
GIVE_UP_S = 30  # how long work that lives elsewhere may take to obey a stop


class Asker(Protocol):
    """How a call reaches people. Both raise ToolError for a no or for silence."""

    async def approve(self, call: "Call", what: str, detail: str) -> None: ...

    async def ask(self, call: "Call", question: str, choices: Sequence[str]) -> str: ...


class Host(Protocol):
    """The conversation that a call runs in."""

    services: Services
    chat: Chat
    jobs: "Jobs"
    mailbox: "Mailbox"

    @property
    def asker(self) -> Asker: ...


def job_folder(data_dir: Path, job: Job) -> Path:
    return data_dir / "jobs" / str(job.conversation) / job.uid


def label(job: Job) -> str:
    """The tool and its first argument, in a few words."""
    first = next((value for value in job.arguments.values() if isinstance(value, str)), "")
    return shorten(redact(f"{job.tool} {first}"), 80)


class Call:
    def __init__(self, host: Host, job: Job, tool: Tool | None) -> None:
        self.host, self.job, self.tool = host, job, tool
        self.services = host.services
        self.folder = job_folder(host.services.settings.data_dir, job)  # its file `output` is what the model pages
        self.note = ""  # what it is doing, for people and for get_job_status
        self.stored = self.slow = False
        self.work: asyncio.Task[Outcome] | None = None
        self._stop_actions: list[Callable[[], object]] = []
        self._clock: asyncio.TimerHandle | None = None
        self._running = False

    @property
    def chat(self) -> Chat:
        return self.host.chat

    @property
    def stopping(self) -> StopReason | None:
        return self.job.stopping

    def begin(self, resumed: bool = False) -> asyncio.Task[Outcome]:
        self.work = asyncio.create_task(self._run(resumed))
        return self.work

    def stop(self, reason: StopReason = "cancelled", quiet: bool = False) -> None:
        """A request, which still holds after a restart. The outcome tells what really happened."""
        job, first = self.job, not self.stopping
        job.stopping, job.quiet = job.stopping or reason, job.quiet or quiet
        if self.stored:
            self.services.db.post(jobs.note_stop, replace(job))
        if not (first and self.work and self._running):
            return
        if self._stop_actions or (self.tool and self.tool.resume):
            self._start_clock()
            for action in self._stop_actions:
                action()
        else:
            self.work.cancel("stopped")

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
        self.host.mailbox.stir()

    def pause_clock(self) -> None:
        """For a runner that keeps the deadline itself."""
        if self._clock and not self.stopping:
            self._clock.cancel()

    async def remember(self, handle: str) -> None:
        """Store what `resume` will need, as `job.handle`."""
        self.job.handle = handle
        if self.stored:
            await self.services.db.insist(jobs.save, replace(self.job))

    async def approve(self, what: str, detail: str) -> None:
        """Return once an owner agrees; the deadline starts then. `what` completes "Allow the agent to ...?"."""
        self.pause_clock()
        self.note = "waiting for an owner's approval"
        await self.host.asker.approve(self, what, detail)
        self.note, self.job.started_at = "", time.time()
        self._start_clock()

    def _start_clock(self) -> None:
        if self._clock:
            self._clock.cancel()
        if self.stopping and self.work:
            self._clock = asyncio.get_running_loop().call_later(GIVE_UP_S, self.work.cancel, "gave up")
        else:
            left = (self.job.started_at or time.time()) + self.job.timeout_s - time.time()
            self._clock = asyncio.get_running_loop().call_later(max(left, 0), self.stop, "timed_out")

    async def _run(self, resumed: bool) -> Outcome:
        self._running = True
        self._start_clock()
        try:
            with logger.contextualize(job=self.job.id):
                outcome = await self._attempt(resumed)
        except asyncio.CancelledError as why:
            if why.args == ("gave up",):
                return Outcome("lost", "It did not confirm the stop, so it may still be running.")
            if why.args != ("stopped",):
                raise  # the daemon is ending
            outcome = Outcome("cancelled", "Stopped before it finished.")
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
                await self.services.db.confirm()
                if self.stopping:
                    return Outcome("cancelled", "Stopped before it started.")
            result = await run(self, self.job.arguments if resumed else self.tool.check(self.job.arguments))
        except (ToolError, SandboxError, OSError) as error:
            return Outcome("cancelled" if self.stopping else "failed", str(error) or type(error).__name__)
        except Exception as error:
            log_failure(f"{self.job.tool} failed", error)
            return Outcome("failed", f"The tool failed: {type(error).__name__}: {shorten(str(error), 300)}")
        return result if isinstance(result, Outcome) else Outcome("done", result)
