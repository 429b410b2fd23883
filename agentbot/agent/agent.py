"""An agent: the loop's steps, carried out against history, the model and the tools."""

import asyncio
import hashlib
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from loguru import logger

from agentbot import metrics
from agentbot.agent import compaction, news, prompt, rewrite
from agentbot.agent.batch import Batch
from agentbot.agent.budget import Capped, Payer
from agentbot.agent.faults import ModelError, Overflow, Rejected
from agentbot.agent.history import Also, History, is_from, message
from agentbot.agent.loop import Paused, run_turn
from agentbot.agent.reply import Happening, Reply
from agentbot.jobs.call import Call, Host
from agentbot.store import inbox, jobs
from agentbot.store.database import Tx
from agentbot.store.jobs import Job
from agentbot.tasks import cancel
from agentbot.tools.base import Block, Tool, text_block


@dataclass(frozen=True, slots=True)
class Profile:
    model: str
    tools: dict[str, Tool]
    role_prompt: str | None = None  # None for the agent that talks to people


class Audience(Protocol):
    """Whom an agent works for. The methods that return a write have it stored together with the history."""

    def report(self, what: Happening, text: str) -> None: ...

    def heard(self, entries: list[inbox.Entry]) -> None: ...

    def says(self, reply: Reply, final: bool) -> Also | None: ...

    def notice(self, text: str) -> Also | None: ...

    def fails(self, why: str, capped: Capped | None, asked_by: str) -> Also | None: ...


class Agent:
    """One turn of one agent. Everything that outlasts the turn is in the store."""

    def __init__(self, host: Host, id: str, profile: Profile, audience: Audience) -> None:
        self._host, self._id, self._profile, self._audience = host, id, profile, audience
        self._services = host.services
        self._history = History(host.services.db, host.chat.id, id)
        self._batch: Batch | None = None
        self._earlier_calls: list[Job] = []
        self._memory = ""
        self._compact_asked = self._compact_needed = self._compact_failed = False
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

    async def take_back(self, why: str, also: Also | None = None) -> None:
        """End the turn, and remove whatever the model has been sent since its last response."""
        history = self._history
        history.state.mid_turn, history.state.request, history.state.memory = False, [], ""
        await history.restart(await asyncio.to_thread(rewrite.without_news, history.messages, why), also)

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
            text = f'{why}. Say "continue" to go on.' if isinstance(why, Paused) else str(why)
            capped = why if isinstance(why, Capped) else None
            await history.append([], self._audience.fails(text, capped, history.state.asked_by))
        finally:
            metrics.turns.add(ending)

    async def _prepare(self) -> None:
        """A changed prompt or tool list opens a new segment, and only between turns."""
        history, profile = self._history, self._profile
        building = asyncio.get_running_loop().run_in_executor(
            None, prompt.build, self._services, self._host.chat, profile.tools, profile.role_prompt
        )
        await history.load()
        head, self._memory = await building
        self._new_request = not history.state.mid_turn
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
        self._compact_asked |= any(entry.kind == "compact" for entry in entries)
        if not state.mid_turn and not any(entry.wakes and entry.kind != "compact" for entry in entries):
            await self._compact_between_turns([entry for entry in entries if entry.kind == "compact"])
            raise _Idle
        self._audience.heard(entries)
        fresh, requests = await news.render(entries, self._host.chat, self._services)
        if requests:
            state.request, self._new_request = requests if self._new_request else state.request + requests, False
        for entry in (entry for entry in entries if "account" in entry.body and entry.kind != "context"):
            self._person_spoke |= entry.kind == "message"
            if entry.kind != "schedule" or not self._person_spoke:  # a firing does not take over a person's turn
                state.asked_by, state.asked_at = entry.body["account"], entry.body.get("sent_at", entry.at)
                state.scheduled = entry.kind == "schedule"
        state.mid_turn = True
        content = [*blocks, *self._memory_news(), *fresh]
        state.tokens += (
            sum(len(words) for b in content if isinstance(words := b.get("text") or b.get("content"), str)) // 4
        )
        await history.append(message("user", content), lambda tx: inbox.finish(tx, entries))
        mailbox.drop(entries)
        return any(entry.kind == "message" for entry in entries)

    async def ask(self) -> Reply:
        history = self._history
        due = not self._compact_failed and compaction.is_due(history, self._services.settings.model.compact_at)
        if due or self._compact_asked or self._compact_needed:
            await self._compact_if_possible()
        for squeeze in (False, True):
            try:
                return await self._ask_mending()
            except Overflow:
                await self._compact(squeeze)
        try:
            return await self._ask_mending()
        except Overflow:
            await self.take_back("it was too large for the model")
            raise

    async def keep(self, reply: Reply) -> None:
        self._count(reply)
        await self._history.append(message("assistant", reply.content), self._audience.says(reply, final=False))

    async def run(self, calls: list[Block], give_way: bool) -> list[Block] | None:
        return await self._new_batch(calls).run(self._profile.tools, give_way, self._audience.report)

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
        await self.take_back("the model declined it", self._audience.fails(text, None, state.asked_by))

    def shrink(self) -> None:
        self._compact_needed = True

    def _new_batch(self, uses: list[Block]) -> Batch:
        self._earlier_calls = self.finished_calls
        position = f"{self._history.state.segment} {len(self._history.messages)}"
        self._batch = Batch(self._host, self._id, position, uses)
        return self._batch

    def _count(self, reply: Reply) -> None:
        state = self._history.state
        state.tokens, state.refusals = reply.tokens.total or state.tokens, 0

    def _memory_news(self) -> list[Block]:
        """Memory goes in a user turn whenever it has changed, so that the system prompt stays as it is."""
        state = self._history.state
        digest = hashlib.sha256(self._memory.encode()).hexdigest()[:16] if self._memory else ""
        if digest == state.memory:
            return []
        state.memory = digest
        return [text_block(f"[event] MEMORY.md now holds:\n{self._memory or '(nothing)'}")]

    async def _request(self, head: str, messages: list[str], shown: bool = False) -> Reply:
        payer = Payer(self._host.chat.id, self._history.state.asked_by)
        report = self._audience.report
        return await self._services.model.ask(
            self._profile.model,
            head,
            messages,
            payer,
            lambda what, text: report(what, text) if shown or what == "doing" else None,
        )

    async def _ask_mending(self) -> Reply:
        """A simpler history replaces a rejected one only once the API has taken it: the cause may lie elsewhere."""
        history = self._history
        try:
            return await self._request(history.head, history.messages, shown=True)
        except Rejected as error:
            fault, tried = error, history.messages
        logger.warning("{}", fault)
        for simplify, lost in (
            (rewrite.without_thinking, "its earlier reasoning"),
            (rewrite.as_words, "all but its text"),
        ):
            simpler = await asyncio.to_thread(simplify, history.messages)
            if simpler == tried or not is_from("user", simpler[-1]):
                continue
            try:
                reply = await self._request(history.head, tried := simpler, shown=True)
            except Rejected:
                continue
            text = f"The model's service rejected this conversation's history, so I repaired it by leaving out {lost}."
            await history.restart(simpler, self._audience.notice(text))
            return reply
        raise ModelError(f"{fault} If this goes on, /new starts afresh.")

    async def _compact_between_turns(self, orders: list[inbox.Entry]) -> None:
        if orders and self._history.messages:
            self._audience.heard(orders)
            await self._compact_if_possible()
        notice = (
            self._audience.notice("There is nothing to compact.") if orders and not self._history.messages else None
        )

        def done(tx: Tx) -> None:
            inbox.finish(tx, orders)
            if notice:
                notice(tx)

        await self._services.db.insist(done)
        self._host.mailbox.drop(orders)

    async def _compact_if_possible(self) -> None:
        try:
            await self._compact(squeeze=False)
        except (ModelError, Capped) as why:
            logger.warning("compaction failed: {}", why)
            if self._compact_asked:
                await self._history.append(
                    [], self._audience.notice(f"I could not compact, and nothing is lost. {why}")
                )
            self._compact_failed = True
        self._compact_asked = self._compact_needed = False

    async def _compact(self, squeeze: bool) -> None:
        history, state = self._history, self._history.state
        self._audience.report("doing", "Summarising the conversation")
        summary = await compaction.summarise(history, self._request)
        listed = [
            job for job in await self._services.db.read(jobs.listing, self._host.chat.id, 30) if job.agent == self._id
        ]
        blocks = await asyncio.to_thread(compaction.opening, history, summary, listed, squeeze)
        before, state.memory = state.tokens, ""
        blocks = [block for block in self._memory_news() if block not in blocks] + blocks
        state.tokens = (len(history.head) + sum(len(block.get("text", "")) for block in blocks)) // 4
        self._compact_failed = state.tokens > self._services.settings.model.compact_at // 2  # again would not help
        notice = self._audience.notice(f"Compacted from about {before:,} to {state.tokens:,} tokens.")
        await history.restart(message("user", blocks), notice if self._compact_asked else None)


class _Idle(Exception):
    """There was nothing to ask the model."""
