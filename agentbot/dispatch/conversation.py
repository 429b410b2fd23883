"""One conversation while it has work: it acts on commands at once, and runs its main agent beside them."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from agentbot.agent import background
from agentbot.agent.agent import Agent
from agentbot.agent.chat import Chat, find_chat, load_chat
from agentbot.agent.mailbox import Mailbox
from agentbot.agent.runtime import Runtime
from agentbot.core.agents import AgentState
from agentbot.core.ids import MAIN
from agentbot.core.tasks import log_failure
from agentbot.core.triggers import Command, Decision, JobEnded, JobOutput
from agentbot.dispatch import hooks, job_display, roles
from agentbot.dispatch.answer import Answer
from agentbot.dispatch.presenter import Presenter
from agentbot.dispatch.questions import Questions
from agentbot.dispatch.recovery import Recovery
from agentbot.dispatch.strikes import RetrySlot
from agentbot.jobs.call import Call
from agentbot.jobs.manager import Jobs
from agentbot.jobs.tool import Outcome, Tool
from agentbot.sandbox.boundary import Boundary
from agentbot.store import history, inbox, jobs, outbox, questions
from agentbot.store.database import Tx
from agentbot.store.inbox import Entry

type Act = Callable[[Conversation, Entry], Awaitable[None]]  # carries out an immediate entry, and finishes it


class _Stored(NamedTuple):
    chat: Chat | None
    entries: list[Entry]
    jobs: list[jobs.Job]
    state: AgentState


class Conversation:
    """To its agents it is their `Session`, to its calls their `Scope`, and to its jobs their `Observer`."""

    chat: Chat
    agent: Agent

    def __init__(self, runtime: Runtime, id: int, act: Act, slot: RetrySlot) -> None:
        self.runtime, self.id, self._act = runtime, id, act
        self.mailbox = Mailbox(runtime.db, id)
        self.changes = self.mailbox.changes
        self.jobs = Jobs(runtime.db, runtime.settings, self, observer=self)
        self.questions = Questions(self)
        self.presenter = Presenter(self, self.questions.on_heard)
        self._recovery = Recovery(self, id, slot)
        self._resumed: set[str] = set()  # the jobs that were under way before
        self.acting: Entry | None = None  # the immediate entry that is being carried out
        self._chat_is_fresh = self._serving = False

    async def serve(self, after_restart: bool) -> None:
        """Returns when there is nothing left to do. When cancelled it lets go of its work and stops none of it."""
        self.mailbox.stale = False
        stored = await self.runtime.db.read(self._load)
        if not stored.chat:
            return
        self.chat = stored.chat
        self.agent = Agent(self, MAIN, lambda: background.describe_main(self), self.presenter, stored.state)
        self.mailbox.fill(stored.entries)
        self._chat_is_fresh, self._serving = self.mailbox.wakes(MAIN), True
        try:
            if after_restart or stored.jobs or stored.state.mid_turn:
                self.runtime.db.write_later(questions.remove_all, self.id)  # whoever asked them is gone
            self._resumed = {job.uid for job in stored.jobs if job.state == "running"}
            self.jobs.recover(stored.jobs)
            if stored.state.mid_turn or (after_restart and self.agent.has_input):
                await self._recovery.begin(self.agent)
            while await self._step():
                pass
        except asyncio.CancelledError:
            self._recovery.let_go()
            raise
        finally:
            if self.agent.task or self.agent.turn or self.jobs.open:
                await asyncio.gather(self.jobs.detach(), self.agent.detach())

    def interrupt(self) -> None:
        """Signal everything to stop, without waiting for anything."""
        if self._serving:
            self.agent.interrupt()
            self.jobs.ask_to_stop(self.jobs.open.values(), quiet=True)
            self.questions.end_task()

    async def find_jobs(self) -> None:
        """Take up those that were stored from outside."""
        known = set(self.jobs.open)  # one may end during the read
        stored = await self.runtime.db.read(jobs.unfinished, self.id)
        self.jobs.recover(job for job in stored if job.uid not in known and job.uid not in self.jobs.open)

    async def earlier(self) -> list[Entry]:
        """What arrived before the entry that is being acted on, and all news of jobs."""
        await self.mailbox.refresh()
        acting, waiting = self.acting, self.mailbox.waiting(MAIN)
        return [e for e in waiting if isinstance(e.trigger, JobEnded | JobOutput) or (acting and e.id < acting.id)]

    async def conclude(self, write: Callable[[Tx], Answer | None]) -> None:
        """End the entry that is being acted on in one step with its effect, which a crash then cannot repeat."""
        entry = self.acting
        assert entry
        pressed = entry.trigger.message_id if isinstance(entry.trigger, Command | Decision) else ""
        to = (entry.trigger.reply_to if isinstance(entry.trigger, Decision) else None) or self.chat.address

        def whole(tx: Tx) -> None:
            inbox.finish(tx, [entry])
            if answer := write(tx):
                edits = pressed if answer.rewrites else ""
                outbox.add(tx, to, answer.text, answer.buttons, edits=edits, replaces=answer.replaces)

        await self.runtime.db.write_retrying(whole)
        self.acting = None
        self.mailbox.drop([entry])
        self.mailbox.invalidate()  # `write` may have put entries back

    async def reload(self) -> None:
        self.chat = await self.runtime.db.read(load_chat, self.runtime.settings, self.id)

    def asking(self, agent: str) -> AbstractContextManager[None]:
        return self._recovery.asking(agent)

    async def before_turn(self, prompted: bool) -> None:
        if not self._chat_is_fresh:
            await self.reload()
        self._chat_is_fresh = False
        if not prompted:
            await roles.verify(self.runtime, self.chat)

    @property
    def boundary(self) -> Boundary:
        return self.chat.boundary

    @property
    def may_start_jobs(self) -> bool:
        return not self.mailbox.next_immediate()  # it may be /stop

    def find_tool(self, name: str) -> Tool | None:
        return background.AGENT_TOOLS.get(name) or self.runtime.tools.get(name)

    def allows(self, tool: str) -> bool:
        return tool in self.runtime.tools.for_chat(self.chat)

    async def approve(self, call: Call, what: str, detail: str) -> None:
        await self.questions.approve(call, what, detail)

    async def ask_owner(self, call: Call, what: str, detail: str, choices: Sequence[str]) -> str:
        return await self.questions.ask_owner(call, what, detail, choices)

    async def ask(self, call: Call, question: str, choices: Sequence[str]) -> str:
        return await self.questions.ask(call, question, choices)

    async def run_agent(self, call: Call) -> Outcome:
        if call.job.uid in self._resumed:
            return await self._recovery.resume_agent(call)
        return await background.run_agent(self, call)

    async def job_is_open(self, call: Call) -> None:
        await job_display.keep_card(self, call)

    def job_ended(self, tx: Tx, job: jobs.Job) -> None:
        job_display.close_card(self, tx, job)
        if job.tool == jobs.HOOK:
            hooks.finish(tx, self.runtime.settings, self.chat, job)

    def _load(self, tx: Tx) -> _Stored:
        chat = find_chat(tx, self.runtime.settings, self.id)
        return _Stored(chat, inbox.pending(tx, self.id), jobs.unfinished(tx, self.id), history.load(tx, self.id, MAIN))

    async def _step(self) -> bool:
        change = self.changes.next()
        await self.mailbox.refresh()
        task = self.agent.task
        if entry := self.mailbox.next_immediate():
            self.acting = entry
            await self._act(self, entry)
            self._chat_is_fresh = False
        elif task and task.done():
            await self._after(task)
        elif self._recovery.is_pending(self.agent):
            await self._recovery.step(self.agent, change)
        elif not task and self.agent.has_input:
            self.agent.start()
        elif task or self.jobs.open or self.mailbox.stale:
            events: list[asyncio.Future[Any]] = [change, task] if task else [change]
            await asyncio.wait(events, return_when=asyncio.FIRST_COMPLETED)
        else:
            self._recovery.moved_on()
            return False
        return True

    async def _after(self, task: asyncio.Task[None]) -> None:
        if task.cancelled():  # by `interrupt`
            await self.agent.halt("The user stopped this")
        elif error := task.exception():
            log_failure("the turn failed", error)
            await asyncio.sleep(0.5)
            self.mailbox.invalidate()
            await self._recovery.begin(self.agent)
        else:
            await self.agent.detach()
            self._recovery.moved_on()
