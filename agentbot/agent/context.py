"""Gets a response for a history, and compacts or repairs the history when the model cannot take it."""

import asyncio
import hashlib
import time
from dataclasses import replace

from loguru import logger

from agentbot.agent import cache, compaction, folding, rewrite, summary
from agentbot.agent.audience import Audience
from agentbot.agent.history import History
from agentbot.agent.runtime import Runtime
from agentbot.agent.summary import Summariser
from agentbot.core.content import Block, is_from, message, text_block, text_of
from agentbot.providers.base import Request
from agentbot.providers.billing import CapReached, Payer
from agentbot.providers.errors import ContextOverflow, InvalidRequest, ModelError
from agentbot.providers.response import Happening, Response
from agentbot.store import jobs, summaries
from agentbot.store.summaries import Summary

_WARM_SHARE = 1 / 3  # of `compact_at`, from which folding is weighed even with a warm cache
_LEAST_SAVING = 100  # tokens
_REPAIRS = ((rewrite.without_thinking, "its earlier reasoning"), (rewrite.as_words, "all but its text"))


def estimate_tokens(blocks: list[Block]) -> int:
    return sum(len(block.get("text") or text_of(block.get("content", ""))) for block in blocks) // 4


class Context:
    def __init__(
        self, runtime: Runtime, history: History, model: str, audience: Audience, summariser: Summariser
    ) -> None:
        self._runtime, self._history, self._model, self._audience = runtime, history, model, audience
        self._summariser = summariser
        self.memory = ""
        self.compact_asked = self.compact_needed = False
        self._compacting_helps = True
        self._to_update: Summary | None = None

    @property
    def _limit(self) -> int:
        return self._runtime.model.compact_at(self._model)

    def changed_memory(self) -> list[Block]:
        """Memory goes in a user turn whenever it has changed, so that the system prompt stays as it is."""
        state = self._history.state
        digest = hashlib.sha256(self.memory.encode()).hexdigest()[:16] if self.memory else ""
        if digest == state.memory:
            return []
        state.memory = digest
        return [text_block(rewrite.MEMORY + (self.memory or "(nothing)"))]

    async def between_turns(self, head: str, may_fold: bool, incoming: str) -> None:
        """Open a new segment if the prompt or the tools have changed, or if a smaller one costs less."""
        history, state, now = self._history, self._history.state, time.time()
        is_changed, history.head = head != history.head, head
        cold = is_changed or cache.is_cold(state.cache, self._model, now)
        state.cache = cache.after_pause(state.cache, state.tokens, now)
        is_due = may_fold and state.segment and (cold or state.tokens >= self._limit * _WARM_SHARE)
        if not (is_due and await self._fold(cold, incoming)) and is_changed and state.segment:
            await history.restart(await asyncio.to_thread(rewrite.without_thinking, history.messages))
        state.cache = cache.at_turn(state.cache, state.tokens, cold)

    def start_summary(self) -> None:
        """Once it is known who pays for this turn."""
        if self._to_update:
            self._summariser.start(self._history, self._to_update, self._model)
        self._to_update = None

    async def _fold(self, cold: bool, incoming: str) -> bool:
        """While the cache is warm, a new segment must be paid for, and so must be much smaller."""
        history, state = self._history, self._history.state
        self._to_update = written = await self._runtime.db.read(summaries.load, history.conversation, history.agent)
        block, covered = summary.as_block(written), written.covers - state.dropped
        folded = await asyncio.to_thread(folding.fold, history.messages, history.ids, block, covered, incoming)
        if folded.saved < (_LEAST_SAVING if cold else state.tokens // 2):
            return False
        state.dropped, state.folded = state.dropped + folded.dropped, state.folded + folded.saved
        state.tokens, state.memory = max(state.tokens - folded.saved, len(history.head) // 4), ""
        await history.restart(folded.messages)
        return True

    async def ask(self) -> Response:
        """Raises ContextOverflow if even a squeezed history is too large."""
        due = self._compacting_helps and compaction.is_due(self._history, self._limit)
        if due or self.compact_asked or self.compact_needed:
            await self.compact_if_possible()
        for squeeze in (False, True):
            try:
                return await self._ask_mending()
            except ContextOverflow:
                await self._compact(squeeze)
        return await self._ask_mending()

    async def compact_if_possible(self) -> None:
        try:
            await self._compact(squeeze=False)
        except (ModelError, CapReached) as why:
            logger.warning("compaction failed: {}", why)
            if self.compact_asked:
                await self._history.append(
                    [], self._audience.notice(f"I could not compact, and nothing is lost. {why}")
                )
            self._compacting_helps = False
        self.compact_asked = self.compact_needed = False

    async def _compact(self, squeeze: bool) -> None:
        history, state = self._history, self._history.state
        self._audience.report("doing", "Summarising the conversation")
        await self._summariser.stop()
        earlier = await self._runtime.db.read(summaries.load, history.conversation, history.agent)
        written = await compaction.summarise(history, earlier, self._request)
        listed = await self._runtime.db.read(jobs.listing, history.conversation, 30)
        own = [job for job in listed if job.agent == history.agent]
        blocks = await asyncio.to_thread(compaction.opening, history, written, own, 0 if squeeze else self._limit)
        before, state.memory, state.dropped, state.folded = state.tokens, "", 0, 0
        blocks = [block for block in self.changed_memory() if block not in blocks] + blocks
        state.tokens = len(history.head) // 4 + estimate_tokens(blocks)
        self._compacting_helps = state.tokens < self._limit * 3 // 4
        notice = self._audience.notice(f"Compacted from about {before:,} to {state.tokens:,} tokens.")
        await history.restart(
            message("user", blocks),
            lambda tx: summaries.save(tx, history.conversation, history.agent, written),
            notice if self.compact_asked else None,
        )

    async def _ask_mending(self) -> Response:
        """A simpler history replaces a rejected one only once the API has taken it: the cause may lie elsewhere."""
        history = self._history
        try:
            return await self._request(history.head, history.messages, shown=True)
        except InvalidRequest as error:
            rejection, tried = error, history.messages
        logger.warning("{}", rejection)
        for simplify, lost in _REPAIRS:
            simpler = await asyncio.to_thread(simplify, history.messages)
            if simpler == tried or not is_from("user", simpler[-1]):
                continue
            try:
                response = await self._request(history.head, tried := simpler, shown=True)
            except InvalidRequest:
                continue
            text = f"The model's service rejected this conversation's history, so I repaired it by leaving out {lost}."
            await history.restart(simpler, self._audience.notice(text))
            return response
        raise ModelError(f"{rejection} If this goes on, /new starts afresh.")

    async def _request(self, head: str, messages: list[str], shown: bool = False) -> Response:
        def report(what: Happening, text: str) -> None:
            if shown or what == "doing":
                self._audience.report(what, text)

        state, began = self._history.state, time.time()
        request = Request(self._model, head, messages, state.cache.lifetime_s, state.folded)
        response = await self._runtime.model.ask(request, Payer.of(self._history.conversation, state.origin), report)
        state.cache = replace(state.cache, model=self._model, used_at=began)
        return response
