"""An agent: the loop's steps, carried out against history, the model and the tools."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass

from loguru import logger

from agentbot import metrics
from agentbot.agent import news, prompt, rewrite
from agentbot.agent.audience import Audience
from agentbot.agent.batch import Batch
from agentbot.agent.budget import Capped
from agentbot.agent.context import Context, estimate_tokens
from agentbot.agent.faults import ModelError, Overflow
from agentbot.agent.history import Also, History, is_from, message
from agentbot.agent.loop import Paused, run_turn
from agentbot.agent.reply import Reply
from agentbot.jobs.call import Call, Host
from agentbot.store import inbox
from agentbot.store.database import Tx
from agentbot.store.jobs import Job
from agentbot.tasks import cancel
from agentbot.tools.base import Block, Tool, text_block


@dataclass(frozen=True, slots=True)
class Profile:
    model: str
    tools: dict[str, Tool]
    role_prompt: str | None = None  # None for the agent that talks to people


class Agent:
    """One turn of one agent. Everything that outlasts the turn is in the store."""

    def __init__(self, host: Host, id: str, profile: Profile, audience: Audience) -> None:
        self._host, self._id, self._profile, self._audience = host, id, profile, audience
        self._services = host.services
        self._history = History(host.services.db, host.chat.id, id)
        self._context = Context(host.services, self._history, profile.model, audience)
        self._batch: Batch | None = None
        self._earlier_calls: list[Job] = []
        self._new_request = self._person_spoke = False
        self.task: asyncio.Task[None] | None = None

    @property
    def running_calls(self) -> list[Call]:
        return self._batch.running if self._batch else []

    @property
    def finished_calls(self) -> list[Job]:
        return self._earlier_calls + (self._batch.finished if self._batch else [])

    def start(self) -> asyncio.Task[None]:
        self.task = asyncio.create_task(self._turn())
        return self.task

    async def recover(self) -> bool:
        """After a restart: answer the calls that were under way. True if there is a turn to resume."""
        await self._history.load()
        if uses := self._history.unanswered():
            results = await self._new_batch(uses).settle("the daemon restarted first", after_crash=True)
            await self._history.append(message("user", results))
        return self._history.state.mid_turn

    def interrupt(self) -> None:
        """The part of a stop that must not wait for anything."""
        for call in self.running_calls:
            call.stop(quiet=True)
        if self.task:
            self.task.cancel()

    async def halt(self, why: str) -> None:
        """End the turn, and leave a history from which "continue" can go on."""
        self.interrupt()
        if self.task:
            await asyncio.wait([self.task])
        history = self._history
        await history.load()  # a write may have been under way
        if history.state.mid_turn:
            uses = history.unanswered()
            batch = (
                self._batch if self._batch and self._batch.ids == [use["id"] for use in uses] else self._new_batch(uses)
            )
            results = await batch.settle(why, after_crash=False)
            history.state.mid_turn = False
            await history.append(message("user", [*results, text_block(f"[event] {why}. Do not resume unasked.")]))
        self._host.mailbox.touch()

    async def detach(self) -> None:
        """Let go at shutdown. Commands run on, and the next start resumes the turn."""
        await cancel(self.task, *(call.work for call in self.running_calls))

    async def take_back(self, why: str, also: Also | None = None, only_last: bool = False) -> None:
        """End the turn, and remove what the model has been sent since its last response, or only the last of it."""
        history = self._history
        history.state.mid_turn, history.state.request, history.state.memory = False, [], ""
        await history.restart(await asyncio.to_thread(rewrite.without_news, history.messages, why, only_last), also)

    async def _turn(self) -> None:
        history, began, ending = self._history, time.monotonic(), "stopped"
        try:
            await self._prepare()
            await run_turn(self)
            ending = "answered"
            metrics.turn_seconds.observe(time.monotonic() - began)
        except _Idle:
            ending = "compacted"
        except (Paused, ModelError, Capped) as why:
            ending, history.state.mid_turn = "failed", False
            logger.warning("the turn ended early: {}", why)
            if isinstance(why, Capped):
                await history.append([], self._audience.capped(why, history.state.asked_by))
            else:
                await history.append([], self._audience.fails(str(why)))
        finally:
            metrics.turns.add(ending)

    async def _prepare(self) -> None:
        """A changed prompt or tool list opens a new segment, and only between turns."""
        history, profile = self._history, self._profile
        building = asyncio.get_running_loop().run_in_executor(
            None, prompt.build, self._services, self._host.chat, profile.tools, profile.role_prompt
        )
        await history.load()
        head, self._context.memory = await building
        self._new_request = not history.state.mid_turn
        self._person_spoke = history.state.mid_turn and not history.state.scheduled
        if not history.state.segment:
            history.head = head
        elif head != history.head and not history.state.mid_turn:
            history.head = head
            await history.restart(await asyncio.to_thread(rewrite.without_thinking, history.messages))

    async def listen(self, blocks: Sequence[Block]) -> bool:
        mailbox, history, state = self._host.mailbox, self._history, self._history.state
        if blocks and any("attachments" in entry.body for entry in mailbox.ready(self._id)):
            await history.append(message("user", blocks))  # results must not wait for a download to be safe
            blocks = []
        await mailbox.refresh()
        entries = mailbox.ready(self._id)
        self._context.compact_asked |= any(entry.kind == "compact" for entry in entries)
        if not state.mid_turn and not any(entry.wakes and entry.kind != "compact" for entry in entries):
            await self._compact_between_turns([entry for entry in entries if entry.kind == "compact"])
            raise _Idle
        self._audience.heard(entries)
        fresh, requests = await news.render(entries, self._host.chat, self._services)
        if requests:
            state.request, self._new_request = requests if self._new_request else state.request + requests, False
        asks = [entry for entry in entries if entry.wakes and "account" in entry.body]
        for entry in asks:
            self._person_spoke |= entry.kind == "message"
            if entry.kind != "schedule" or not self._person_spoke:  # a firing does not take over a person's turn
                state.asked_by, state.asked_at = entry.body["account"], entry.body.get("sent_at", entry.at)
                state.scheduled = entry.kind == "schedule"
        content = [*blocks, *self._context.memory_news(), *fresh]
        if not content and is_from("assistant", history.messages[-1]):  # a restart came right after a cut response
            content = [text_block("[event] Go on.")]
        state.mid_turn, state.results = True, []
        state.tokens += estimate_tokens(content)
        await history.append(message("user", content), lambda tx: inbox.finish(tx, entries))
        mailbox.drop(entries)
        return any(entry.kind == "message" for entry in asks)

    async def ask(self) -> Reply:
        try:
            return await self._context.ask()
        except Overflow:
            await self.take_back("it was too large for the model")
            raise

    async def keep(self, reply: Reply) -> None:
        self._count(reply)
        self._history.state.results = []
        await self._history.append(message("assistant", reply.content), self._audience.says(reply, final=False))

    async def run(self, calls: list[Block], give_way: bool) -> list[Block] | None:
        async def checkpoint(results: list[Block]) -> None:
            self._history.state.results = results
            await self._history.append([])

        return await self._new_batch(calls).run(self._profile.tools, give_way, self._audience.report, checkpoint)

    async def finish(self, reply: Reply, results: list[Block]) -> None:
        self._count(reply)
        self._history.state.mid_turn = False
        messages = message("assistant", reply.content) + message("user", results)
        await self._history.append(messages, self._audience.says(reply, final=True))

    async def withdraw(self, reply: Reply) -> None:
        history, state = self._history, self._history.state
        category = f" ({found})" if (found := reply.stop_details.get("category")) else ""
        text = f"The model declined this{category}, so I took it out of the conversation. You can reword it."
        state.refusals += 1
        if state.refusals >= 3:  # the cause must lie further back
            history.messages, state.refusals, state.tokens = [], 0, 0
            text = f"The model declined again{category}, so I started afresh. Files and memory are kept."
        await self.take_back("the model declined it", self._audience.fails(text), only_last=state.refusals == 1)

    def shrink(self) -> None:
        self._context.compact_needed = True

    def _new_batch(self, uses: list[Block]) -> Batch:
        self._earlier_calls = self.finished_calls
        position = f"{self._history.state.segment} {len(self._history.messages)}"
        self._batch = Batch(self._host, self._id, position, uses, self._history.state.results)
        return self._batch

    def _count(self, reply: Reply) -> None:
        state = self._history.state
        state.tokens, state.refusals = reply.tokens.total or state.tokens, 0

    async def _compact_between_turns(self, orders: list[inbox.Entry]) -> None:
        if orders and self._history.messages:
            self._audience.heard(orders)
            await self._context.compact_if_possible()
        notice = (
            self._audience.notice("There is nothing to compact.") if orders and not self._history.messages else None
        )

        def done(tx: Tx) -> None:
            inbox.finish(tx, orders)
            if notice:
                notice(tx)

        await self._services.db.insist(done)
        self._host.mailbox.drop(orders)


class _Idle(Exception):
    """There was nothing to ask the model."""
