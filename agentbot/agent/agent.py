"""Drives turns, for the main agent, sub-agents and checks alike."""

import asyncio
from collections.abc import Callable

from agentbot.agent.audience import Audience
from agentbot.agent.runtime import Session
from agentbot.agent.summary import Summariser
from agentbot.agent.turn import Turn
from agentbot.core.agents import AgentSpec, AgentState
from agentbot.core.tasks import cancel
from agentbot.store.database import Write


class Agent:
    def __init__(
        self, session: Session, id: str, describe: Callable[[], AgentSpec], audience: Audience, state: AgentState
    ) -> None:
        """`describe` is asked at each turn, since a chat's model and tools can change."""
        self._session, self._id, self._describe, self._audience = session, id, describe, audience
        self._mailbox, self._state = session.mailbox, state
        self._summariser = Summariser(session.runtime)
        self.task: asyncio.Task[None] | None = None
        self.turn: Turn | None = None

    @property
    def state(self) -> AgentState:
        return self.turn.state if self.turn else self._state

    @property
    def has_input(self) -> bool:
        """Whether a turn is due, or will be once what waits is ready."""
        return self.state.mid_turn or any(entry.wakes for entry in self._mailbox.admitted(self._id))

    def start(self) -> asyncio.Task[None]:
        """The task takes turns until there is nothing more to wait for."""
        self.task = asyncio.create_task(self._run())
        return self.task

    async def recover(self) -> None:
        """Take up the calls that a crash left. Its turn is resumed by `start`."""
        self.turn = self._new_turn()
        await self.turn.recover()
        await self.detach()

    def interrupt(self) -> None:
        """The part of a stop that must not wait for anything."""
        for call in self.turn.running_calls if self.turn else ():
            call.stop(quiet=True)
        if self.task:
            self.task.cancel()

    async def halt(self, why: str) -> None:
        """End the turn, whether it is running or was left by a crash."""
        self.interrupt()
        if self.task:
            await asyncio.wait([self.task])
        if self.turn or self.state.mid_turn:
            self.turn = self.turn or self._new_turn()
            await self.turn.close(why)
        await self.detach()
        self._mailbox.invalidate()

    async def take_back(self, why: str, also: Write) -> None:
        """End a turn that is not running, and remove what the model has not answered."""
        self.turn = self._new_turn()
        await self.turn.recover()
        await self.turn.take_back(why, also)
        await self.detach()

    async def detach(self) -> None:
        """Let go, and stop nothing: commands run on, and the turn can be resumed."""
        await cancel(self.task, *(call.work for call in (self.turn.running_calls if self.turn else ())))
        await self._summariser.stop()
        self._state, self.turn, self.task = self.state, None, None

    async def _run(self) -> None:
        mailbox, kind = self._mailbox, self._describe().kind
        while True:
            change = mailbox.changes.next()
            await mailbox.refresh()
            paused = self.state.ending == "paused"
            gave_up = self.state.ending == "failed" or (paused and not kind.waits_at_cap)
            if kind.has_one_task and gave_up:
                return
            if self._is_due():
                await self._session.before_turn(prompted=mailbox.interrupts(self._id))
                await mailbox.refresh()
                if self._is_due():
                    await self._take_turn()
            elif self.has_input or mailbox.stale or (kind.has_one_task and (paused or self._has_jobs())):
                await asyncio.wait([change])
            elif self._summariser.task and self._summariser.is_busy:
                await asyncio.wait([change, self._summariser.task], return_when=asyncio.FIRST_COMPLETED)
            else:
                return

    def _is_due(self) -> bool:
        """Never before a waiting command, which may be /stop."""
        return not self._mailbox.next_immediate() and (self.state.mid_turn or self._mailbox.wakes(self._id))

    def _has_jobs(self) -> bool:
        return bool(self._session.jobs.of_agent(self._id))

    async def _take_turn(self) -> None:
        """A turn that is cut short stays in `turn`, for `halt` or `detach`."""
        self.turn = self._new_turn()
        await self.turn.take()
        self._state, self.turn = self.turn.state, None

    def _new_turn(self) -> Turn:
        return Turn(self._session, self._id, self._describe(), self._audience, self.state, self._summariser)
