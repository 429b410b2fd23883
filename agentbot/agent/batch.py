"""Runs the tool calls of one response, and turns those that must not be waited for into jobs."""

import asyncio
import itertools
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from agentbot.agent import catalogue, file_undo
from agentbot.agent.catalogue import CALL, FIND
from agentbot.agent.runtime import Session
from agentbot.core.agents import AgentState
from agentbot.core.content import Block, not_run, text_of, tool_result
from agentbot.core.text import head_and_tail, redact, shorten, to_json
from agentbot.jobs.call import Call
from agentbot.jobs.manager import STOP_WAIT_S, handle
from agentbot.jobs.tool import Outcome, Tool, ToolError
from agentbot.media import MediaError
from agentbot.media.budget import Budget
from agentbot.media.files import Content
from agentbot.providers.response import Report
from agentbot.store import jobs
from agentbot.store.exchanges import Effect
from agentbot.store.jobs import Job

MAX_CALLS = 32  # of one tool in one response
MAX_READS = 4  # at once
GRACE_S = 0.15  # a call younger than this may finish before a message makes it a job
_REPEATED = "already started with this idempotency_key; nothing new was started"


class Batch:
    def __init__(self, session: Session, agent: str, state: AgentState, position: str, uses: list[Block]) -> None:
        """`position` tells this response from all others, so a call has the same uid again after a restart."""
        self._session, self._agent, self._position = session, agent, position
        self._uses = [catalogue.unwrapped(use) for use in uses]
        self._runtime, self._jobs, self._origin = session.runtime, session.jobs, state.origin
        self._results = {result["tool_use_id"]: result for result in state.results}
        self._running: dict[str, Call] = {}
        self._begun = set(self._results)
        self._budget = Budget()
        self.ids = [use["id"] for use in uses]
        self.finished: list[Job] = []

    @property
    def running(self) -> list[Call]:
        return list(self._running.values())

    @property
    def commands(self) -> dict[str, str]:
        """Those that were run or queued, by the ids of their calls."""
        begun = (use for use in self._uses if use["id"] in self._begun)
        return {use["id"]: command for use in begun if isinstance(command := use["input"].get("command"), str)}

    def effects(self, results: Sequence[Block]) -> list[Effect]:
        """Of the calls behind these results, those that began and may have changed something for good."""
        by_id, effects = {result.get("tool_use_id"): result for result in results}, []
        for use in self._uses:
            may_last = not (self._only_reads(use) or use["name"] in (FIND, CALL, *file_undo.TOOLS))
            if may_last and use["id"] in self._begun and (result := by_id.get(use["id"])):
                call = head_and_tail(redact(f"{use['name']} {to_json(use['input'])}"), 500)
                text = head_and_tail(text_of(result["content"]), 300)
                effects.append(Effect(self._job(use).label, bool(result.get("is_error")), call, text))
        return effects

    async def run(
        self,
        tools: Mapping[str, Tool],
        give_way: bool,
        report: Report,
        checkpoint: Callable[[list[Block]], Awaitable[None]],
    ) -> list[Block] | None:
        """None if a waiting message came before the first call."""
        mailbox, previous = self._session.mailbox, list[Block]()
        self._refuse_excess(tools)
        while group := self._next_group():
            # After a crash, all but one of the calls that change things are then known to have ended or never begun.
            if previous and not (self._only_reads(previous[0]) and self._only_reads(group[0])):
                await checkpoint(
                    [result | {"content": text_of(result["content"])} for result in self._results.values()]
                )
            await mailbox.refresh()
            if give_way and mailbox.interrupts(self._agent):
                return self._answer_rest("new message") if previous else None
            previous = group
            report("doing", ", ".join(self._job(use).label for use in group))
            for use in group:
                await self._begin(use, tools)
            await self._wait(self._runtime.settings.jobs.background_after_s, interruptible=True)
            if became_jobs := await self._collect():
                return self._answer_rest(f"{became_jobs[0].id} is still running")
        return self._answer_rest("")

    async def settle(self, why: str, after_crash: bool) -> list[Block]:
        """Answer every call of a batch that was cut short, without running any of them again."""
        for use in self._next_group():
            job, tool = self._job(use), self._runtime.tools.get(use["name"])
            if after_crash:
                self._begun.add(use["id"])
            if stored := await self._runtime.db.read(jobs.by_uid, job.uid):
                self._running.pop(use["id"], None)
                self._results[use["id"]] = tool_result(use, handle(stored))
            elif after_crash and not (tool and tool.starts_job):
                self._running[use["id"]] = call = self._jobs.new_call(job, tool)
                call.begin(resumed=True)
        await self._wait(GRACE_S if after_crash else STOP_WAIT_S, interruptible=False)
        await self._collect()
        return self._answer_rest(why)

    def _next_group(self) -> list[Block]:
        """Reads go together; any other call runs alone."""
        left = [use for use in self._uses if use["id"] not in self._results]
        return list(itertools.takewhile(self._only_reads, left[:MAX_READS])) or left[:1]

    def _only_reads(self, use: Block) -> bool:
        tool = self._runtime.tools.get(use["name"])
        return bool(tool and tool.reads_only)

    def _refuse_excess(self, tools: Mapping[str, Tool]) -> None:
        counts = Counter[str]()
        for use in self._uses:
            name = use["name"]
            counts[name] += 1
            tool = tools.get(name)
            most = (tool and tool.most_per_response) or (None if tool and tool.starts_job else MAX_CALLS)
            if most and counts[name] > most:
                self._results[use["id"]] = not_run([use], f"one response can call {name} at most {most} times")[0]

    def _job(self, use: Block) -> Job:
        chat, timeout = self._session.chat, self._runtime.settings.jobs.timeout_s
        uid = jobs.uid_of_call(chat.id, self._position, use["id"])
        job = Job(uid, chat.id, self._agent, use["name"], use["input"], timeout, origin=self._origin)
        job.state, job.started_at = "running", time.time()
        return job

    async def _begin(self, use: Block, tools: Mapping[str, Tool]) -> None:
        job, tool = self._job(use), tools.get(use["name"])
        try:
            if not tool:
                raise ToolError(f"There is no tool {use['name']} here. You have: {shorten(', '.join(tools), 1000)}.")
            if tool.name not in (FIND, CALL):  # the config may have changed since the turn began
                tool = self._runtime.tools.for_chat(self._session.chat).get(tool.name)
            if not tool:
                raise ToolError(f"Not run: this chat no longer has {use['name']}.")
            self._begun.add(use["id"])
            if tool.starts_job:
                job.state, job.started_at = "queued", None
                holder = await self._jobs.start(job, tool)
                note = "" if holder.uid == job.uid else _REPEATED
                self._results[use["id"]] = tool_result(use, handle(holder, note))
            else:
                self._running[use["id"]] = call = self._jobs.new_call(job, tool)
                call.begin()
        except ToolError as error:
            self._results[use["id"]] = tool_result(use, str(error), failed=True)

    async def _wait(self, seconds: float, interruptible: bool) -> None:
        mailbox, began = self._session.mailbox, time.monotonic()
        while works := [c.work for c in self._running.values() if c.work and not (c.work.done() or c.slow)]:
            events: list[asyncio.Future[Any]] = [*works, mailbox.changes.next()]
            await mailbox.refresh()
            limit = min(GRACE_S, seconds) if interruptible and mailbox.interrupts(self._agent) else seconds
            if (left := began + limit - time.monotonic()) <= 0:
                return
            await asyncio.wait(events, timeout=left, return_when=asyncio.FIRST_COMPLETED)

    async def _collect(self) -> list[Job]:
        """Take the results of the calls that have ended, and make jobs of the others."""
        became_jobs = []
        for use in self._uses:
            if not (call := self._running.pop(use["id"], None)):
                continue
            if call.work and call.work.done():
                outcome = call.work.result()
                self._results[use["id"]] = self._result(use, outcome)
                call.job.state = outcome.state
                self.finished.append(call.job)
                if outcome.more:
                    await self._jobs.keep(call, outcome)
            else:
                note = f"{call.note or 'still running'}; it is now a job and its end will arrive as an event"
                self._results[use["id"]] = tool_result(use, handle(call.job, note))
                became_jobs.append(call.job)
                await self._jobs.adopt(call)
        return became_jobs

    def _result(self, use: Block, outcome: Outcome) -> Block:
        if isinstance(outcome.content, str):
            return tool_result(use, redact(outcome.content), failed=outcome.state != "done")
        try:
            self._budget.spend(Content(outcome.content))
        except MediaError as why:
            return tool_result(use, f"{text_of(outcome.content)}\n{why}".strip(), failed=True)
        return tool_result(use, outcome.content, failed=outcome.state != "done")

    def _answer_rest(self, why: str) -> list[Block]:
        return [self._results.get(use["id"]) or not_run([use], why)[0] for use in self._uses]
