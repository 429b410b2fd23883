"""Retries the work that a crash left, and narrows down on the one piece of it that keeps causing crashes.

The main agent's work goes through three stages: all of it together, then one inbox entry at a
time, and then that entry without those that only go along with it, such as overheard talk.
"""

import asyncio
import contextlib
from collections.abc import Sequence
from typing import Any

from loguru import logger

from agentbot.agent import background, unanswered
from agentbot.agent.agent import Agent
from agentbot.agent.history import History
from agentbot.agent.runtime import Session
from agentbot.core.ids import MAIN
from agentbot.core.text import shorten
from agentbot.core.triggers import HookSpoke, JobEnded, JobOutput, Note, ScheduleSpoke, Speech, Trigger
from agentbot.dispatch.strikes import AT_WORK, IN_A_WAIT, RetrySlot, Score, Strikes
from agentbot.jobs.call import Call
from agentbot.jobs.tool import Outcome
from agentbot.store import exchanges, history, inbox, outbox
from agentbot.store.database import Tx
from agentbot.store.inbox import Entry
from channels.markup import escape

_WHY = "it kept crashing the daemon"
_QUOTED = 5


class Recovery:
    def __init__(self, session: Session, conversation: int, slot: RetrySlot) -> None:
        self._session, self._id, self._slot = session, conversation, slot
        self._db, self._mailbox = session.runtime.db, session.mailbox
        self._main = Strikes(session.runtime, slot, str(conversation))
        self._strikes = {MAIN: self._main}  # by agent
        self._waiting: asyncio.Task[None] | None = None
        self._left_out: list[Entry] = []  # of the present try, in the third stage
        self._at_once = 1  # entries in a try; it doubles with each that succeeds, so that a backlog is soon gone

    def is_pending(self, agent: Agent) -> bool:
        """Whether the next try has yet to be chosen and counted. Until it is, no turn starts."""
        try_has_ended = self._mailbox.only is not None and not (agent.task or agent.has_input)
        return self._waiting is not None or try_has_ended

    async def begin(self, agent: Agent, at_once: int = 1) -> None:
        await agent.detach()
        await agent.recover()
        self._left_out, self._at_once = [], at_once
        self._waiting = asyncio.create_task(self._main.wait())

    async def step(self, agent: Agent, change: asyncio.Future[Any]) -> None:
        """Returns early on `change`, which may be a command."""
        if not self._waiting:
            self._main.moved_on()
            left_out = [entry for entry in self._left_out if entry in self._mailbox.entries]
            if left_out and agent.state.ending == "answered":  # so they were the cause
                await self._set_aside(agent, left_out)
            await self.begin(agent, self._at_once * 2)
        elif not self._waiting.done():
            await asyncio.wait([change, self._waiting], return_when=asyncio.FIRST_COMPLETED)
        else:
            self._waiting.result()
            self._waiting = self._mailbox.only = None
            if not self._main.stage:
                await self._main.begin_try()
            else:
                await self._try_alone(agent)

    def asking(self, agent: str) -> contextlib.AbstractContextManager[None]:
        return self._strikes[agent].asking() if agent in self._strikes else contextlib.nullcontext()

    def moved_on(self) -> None:
        self._main.moved_on()

    def let_go(self) -> None:
        if self._waiting:
            self._waiting.cancel()
        self._main.let_go()

    async def resume_agent(self, call: Call) -> Outcome:
        """A sub-agent, a check or a hook has its own strikes, and one task, so it fails as a whole."""
        session, job = self._session, call.job
        state = await self._db.read(history.load, self._id, job.uid)
        is_due = state.mid_turn or self._mailbox.wakes(job.uid)
        strikes = self._strikes[job.uid] = Strikes(session.runtime, self._slot, job.uid)
        waiting = asyncio.create_task(strikes.wait())
        try:
            with call.stopped_by(waiting.cancel):
                await asyncio.wait([waiting])
            if not waiting.cancelled():
                waiting.result()
            if state.segment and not is_due:  # it waits for its own jobs
                strikes.end(Score())
            elif strikes.stage < 2:
                await strikes.begin_try(AT_WORK if is_due else IN_A_WAIT)
            else:
                await session.jobs.stop(session.jobs.of_agent(job.uid), quiet=True)
                await self._db.write_retrying(self._tell, f"{job.kind_in_words} “{job.title}”")
                strikes.end(Score())
                return Outcome("failed", f"It was set aside: {_WHY}. Do not start it again unasked.")
            outcome = await background.run_agent(session, call)
            strikes.moved_on()
            return outcome
        finally:
            waiting.cancel()
            self._strikes.pop(job.uid).let_go()

    async def _try_alone(self, agent: Agent) -> None:
        """A turn that is under way comes first, with no entry."""
        data_dir = self._session.runtime.settings.data_dir
        await unanswered.put_back(History(self._db, data_dir, self._id, MAIN, agent.state))
        await agent.recover()
        self._mailbox.invalidate()
        await self._mailbox.refresh()
        main, waiting = self._main, self._mailbox.waiting(MAIN)
        until = main.score.alone_until or max((entry.id for entry in waiting), default=0)
        suspects, along, tried = [], [], main.score.tried
        if not agent.state.mid_turn:
            suspects = [entry for entry in waiting if entry.wakes and entry.id <= until][: self._at_once]
            if not suspects:
                main.end(Score())
                return
            along = [entry for entry in waiting if not entry.wakes and entry.id < suspects[-1].id]
            tried = suspects[0].id if len(suspects) == 1 else 0
        if tried != main.score.tried or until != main.score.alone_until:
            main.score = Score.alone(until, tried)
        if main.stage >= (3 if along else 2):
            await self._set_aside(agent, suspects)
            return
        if main.stage == 2:
            along, self._left_out = [], along
        self._mailbox.only = {entry.id for entry in (*along, *suspects)}
        await main.begin_try(when_moved_on=Score.alone(until))

    async def _set_aside(self, agent: Agent, entries: list[Entry]) -> None:
        """With no entries, it is the turn that ends. The messages that the model has responded to stay."""

        def write(tx: Tx) -> None:
            if entries:
                what = _quote(entries)
            else:
                last = exchanges.latest(tx, self._id)
                what = f"a step of my work after {_quote(last.requests)}" if last else "a step of my work"
            inbox.finish(tx, entries)
            self._main.forget(tx)
            self._tell(tx, what)

        await (self._db.write_retrying(write) if entries else agent.take_back(_WHY, write))
        self._main.end(Score())
        self._mailbox.drop(entries)

    def _tell(self, tx: Tx, what: str) -> None:
        logger.error("work that keeps crashing is set aside")
        text = (
            f"⚠️ I crashed again and again on {escape(what)}, so I have set it aside. Everything else is kept. "
            "If this happens with other messages too, /new starts afresh."
        )
        outbox.add(tx, self._session.chat.address, text, replaces="anew")


def _quote(entries: Sequence[Entry]) -> str:
    more = f" and {len(entries) - _QUOTED} more" if len(entries) > _QUOTED else ""
    return ", ".join(_in_words(entry.trigger) for entry in entries[:_QUOTED]) + more


def _in_words(trigger: Trigger) -> str:
    match trigger:
        case Speech():
            return f"“{shorten(' '.join([trigger.text, *(file.name for file in trigger.attachments)]), 200)}”"
        case JobEnded():
            return f"the end of {trigger.job}"
        case JobOutput():
            return f"new output of {trigger.job}"
        case HookSpoke() | ScheduleSpoke() | Note():
            return f"the note “{shorten(trigger.text, 200)}”"
    return f"the event “{trigger.kind}”"
