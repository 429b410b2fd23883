"""One conversation while it has work: it obeys commands at once, and runs one turn at a time."""

import asyncio
import time
from typing import Any

from loguru import logger

from agentbot.agent.agent import Agent, Profile
from agentbot.agent.mailbox import Mailbox
from agentbot.chat import Chat, load_chat
from agentbot.dispatch import commands
from agentbot.dispatch.orders import Answer, Order
from agentbot.dispatch.presenter import Presenter
from agentbot.dispatch.questions import Questions
from agentbot.jobs.manager import SUB_AGENT, Jobs
from agentbot.services import Services
from agentbot.store import history, inbox, jobs, marks, outbox
from agentbot.store.database import StoreError, Tx
from agentbot.store.inbox import MAIN, Entry
from agentbot.tasks import log_failure

MAX_RECOVERIES = 6  # of one step of a turn; with fewer, a run of unrelated crashes sets innocent work aside


class Probation:
    """Work that has met two crashes is retried one conversation at a time, so that only the cause is set aside."""

    def __init__(self) -> None:
        self._holder, self._until = 0, 0.0

    def enter(self, id: int) -> bool:
        if time.monotonic() >= self._until:
            self._holder, self._until = id, time.monotonic() + 30
        return self._holder == id

    def leave(self, id: int) -> None:
        if self._holder == id:
            self._until = 0


class Conversation:
    chat: Chat

    def __init__(self, services: Services, id: int, probation: Probation) -> None:
        self.services, self.id, self._probation = services, id, probation
        self.mailbox = Mailbox(services.db, id)
        self.jobs = Jobs(self)
        self.asker = Questions()
        self.agent: Agent | None = None
        self.presenter: Presenter | None = None
        self._mid_turn = False  # the store holds a turn that no agent is running
        self._chat_is_fresh = True
        self._suspect = self._counted = False  # work that a crash cut short, before and after that was noted

    async def serve(self, after_restart: bool) -> None:
        """Returns when there is nothing left to do. When cancelled it lets go of its work and stops none of it."""
        self.mailbox.stale = False
        chat, entries, unfinished, state = await self.services.db.read(self._load)
        if not chat:
            return
        self.chat, self._mid_turn = chat, state.mid_turn
        self.mailbox.fill(entries)
        try:
            self.jobs.recover(unfinished)
            thinking = self.mailbox.wakes(MAIN) or any(job.tool == SUB_AGENT for job in unfinished)
            if self._mid_turn or (after_restart and thinking):
                await self._recover()
            while await self._step():
                pass
        except asyncio.CancelledError:
            self._forgive()
            raise
        finally:
            if self.agent or self.jobs.open:
                await asyncio.gather(self.jobs.detach(), self._end_turn())

    def brake(self) -> None:
        """Signal everything to stop, without waiting for anything."""
        if self.agent:
            self.agent.interrupt()
        self.jobs.ask_to_stop(self.jobs.open.values(), quiet=True)
        self.asker.end_task()

    async def halt(self, why: str) -> None:
        """End the turn, whether it is running or was left by a crash."""
        if self.agent or self._mid_turn:
            await (self.agent or self._new_agent()).halt(why)
            await self._end_turn()
        self._mid_turn = False

    async def reload(self) -> None:
        chat = await self.services.db.read(load_chat, self.services.settings, self.id)
        self.chat = chat or self.chat

    def _load(self, tx: Tx) -> tuple[Chat | None, list[Entry], list[jobs.Job], history.AgentState]:
        chat = load_chat(tx, self.services.settings, self.id)
        return chat, inbox.pending(tx, self.id), jobs.unfinished(tx, self.id), history.load(tx, self.id, MAIN)

    async def _step(self) -> bool:
        events: list[asyncio.Future[Any]] = [self.mailbox.next_change()]
        await self.mailbox.refresh()
        turn = self.agent and self.agent.task
        if order := self.mailbox.next_order():
            await self._obey(order)
        elif turn and turn.done():
            await self._after(turn)
        elif self._suspect:
            await self._count_crash(events)
        elif not turn and (self._mid_turn or self.mailbox.wakes(MAIN)):
            await self._start_turn()
        elif (
            turn
            or self.jobs.open
            or self.mailbox.stale
            or any(e.wakes and e.agent == MAIN for e in self.mailbox.entries)
        ):
            await asyncio.wait([*events, turn] if turn else events, return_when=asyncio.FIRST_COMPLETED)
            self._chat_is_fresh = False
        else:
            self._forgive()
            return False
        return True

    async def _obey(self, entry: Entry) -> None:
        order = Order(**entry.body)
        try:
            answer = await commands.carry_out(self, entry, order)
        except StoreError:
            raise
        except Exception:
            logger.exception("/{} failed", order.name)
            answer = Answer("⚠️ That failed. The log has the cause.")

        def write(tx: Tx) -> None:
            inbox.finish(tx, [entry])
            if answer:
                edits = order.message_id if answer.rewrites else ""
                outbox.add(
                    tx, order.channel, order.chat, answer.text, answer.buttons, edits=edits, replaces=answer.replaces
                )

        await self.services.db.insist(write)
        self.mailbox.drop([entry])
        self._chat_is_fresh = False

    def _on_news(self, entries: list[Entry], starts_turn: bool) -> None:
        self.asker.on_news(entries, starts_turn)
        if not starts_turn:  # a whole round has gone well
            self._forgive()

    def _new_agent(self) -> Agent:
        self.presenter = Presenter(self.services.db, self.chat, self._on_news)
        self.agent = Agent(
            self, MAIN, Profile(self.chat.model, self.services.tools.for_chat(self.chat)), self.presenter
        )
        return self.agent

    async def _start_turn(self) -> None:
        if not self._chat_is_fresh:
            await self.reload()
        self._mid_turn = False
        self._new_agent().start()

    async def _end_turn(self) -> None:
        if self.presenter:
            self.presenter.progress.end()
        if self.agent:
            await self.agent.detach()
        self.agent = self.presenter = None

    async def _after(self, turn: asyncio.Task[None]) -> None:
        if turn.cancelled():  # by the brake
            await self.halt("The user stopped this")
            return
        await self._end_turn()
        if error := turn.exception():
            log_failure("the turn failed", error)
            await asyncio.sleep(0.5)
            self.mailbox.touch()
            await self._recover()
        else:
            self._forgive()

    async def _recover(self) -> None:
        """Take up whatever calls a crash left."""
        self._mid_turn, self._suspect = await self._new_agent().recover(), True
        await self._end_turn()

    async def _count_crash(self, events: list[asyncio.Future[Any]]) -> None:
        """Only once the work can really be tried again: a crash during start-up is not its fault."""
        if not (loading := self.services.model.loading).done():
            await asyncio.wait([*events, loading], return_when=asyncio.FIRST_COMPLETED)
            return
        db, name = self.services.db, f"recover:{self.id}"
        if await db.read(marks.count, name) and not self._probation.enter(self.id):
            await asyncio.wait(events, timeout=0.1)
            return
        self._suspect, self._counted = False, True
        if not await db.insist(marks.allow, name, MAX_RECOVERIES, 900):
            await self._set_aside()

    async def _set_aside(self) -> None:
        logger.error("work that keeps crashing is set aside")
        await self.jobs.stop([call for call in self.jobs.open.values() if call.job.tool == SUB_AGENT], quiet=True)
        await self.mailbox.refresh()
        suspects = [entry for entry in self.mailbox.ready(MAIN) if entry.kind == "message" and not self._mid_turn]

        def write(tx: Tx) -> None:
            inbox.finish(tx, suspects)
            if not self._mid_turn:
                inbox.silence(tx, self.mailbox.ready(MAIN))
            text = "⚠️ I crashed several times while working on your last request, so I have set it aside."
            text += " Send again what you still want."
            outbox.add(tx, self.chat.channel, self.chat.place.chat, text, replaces="anew")

        if self._mid_turn:
            await (agent := self._new_agent()).recover()
            await agent.take_back("it kept crashing the daemon", write)
            await self._end_turn()
        else:
            await self.services.db.insist(write)
        self._mid_turn = False
        self.mailbox.touch()
        self._forgive()

    def _forgive(self) -> None:
        """The work has moved on, or the daemon is ending in order: no crash counts against what comes next."""
        if self._counted:
            self._counted = False
            self._probation.leave(self.id)
            self.services.db.post(marks.reset, f"recover:{self.id}")
