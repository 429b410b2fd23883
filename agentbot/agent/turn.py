"""One turn: the loop's steps, carried out against history, the model and the tools."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Sequence
from dataclasses import replace

from loguru import logger

from agentbot.agent import catalogue, folding, inputs, prompt, rewrite, unanswered
from agentbot.agent.audience import Audience
from agentbot.agent.batch import Batch
from agentbot.agent.context import Context, estimate_tokens
from agentbot.agent.history import History
from agentbot.agent.loop import Paused, run_turn
from agentbot.agent.outgoing_files import Spooled, embedded
from agentbot.agent.replies import Words
from agentbot.agent.runtime import Session
from agentbot.agent.summary import Summariser
from agentbot.agent.trail import Trail
from agentbot.core import metrics
from agentbot.core.agents import AgentKind, AgentSpec, AgentState, Ending, Owed, Unanswered
from agentbot.core.content import Block, Pointer, event_block, is_from, message
from agentbot.core.text import redact
from agentbot.core.triggers import CompactWanted, Owes, Speech, Trigger
from agentbot.jobs.call import Call
from agentbot.providers.billing import CapReached
from agentbot.providers.errors import ContextOverflow, ModelError
from agentbot.providers.response import Response
from agentbot.store import inbox, steps, summaries, transcript
from agentbot.store.database import Tx, Write
from agentbot.store.jobs import Job


class Turn:
    """Everything that outlasts it is in the store."""

    def __init__(
        self,
        session: Session,
        agent: str,
        spec: AgentSpec,
        audience: Audience,
        state: AgentState,
        summariser: Summariser,
    ) -> None:
        self._session, self._agent, self._spec, self._audience = session, agent, spec, audience
        self._runtime, self._mailbox, self._summariser = session.runtime, session.mailbox, summariser
        self._tools = catalogue.make(self._runtime.tools.named(spec.tools))
        self._history = History(self._runtime.db, self._runtime.settings.data_dir, session.chat.id, agent, state)
        self._context = Context(self._runtime, self._history, spec.model, audience, summariser)
        self._trail = Trail(self._history)
        self._batch: Batch | None = None
        self._earlier_calls: list[Job] = []
        self._new_request = False
        self._just_heard: list[inbox.Entry] = []

    @property
    def state(self) -> AgentState:
        return self._history.state

    @property
    def running_calls(self) -> list[Call]:
        return self._batch.running if self._batch else []

    @property
    def finished_calls(self) -> list[Job]:
        return self._earlier_calls + (self._batch.finished if self._batch else [])

    async def take(self) -> None:
        """Begin a turn, or resume the one that the store holds."""
        began, ending = time.monotonic(), "stopped"
        try:
            await self._prepare()
            self._audience.turn_began(self.state)
            await run_turn(self)
            ending = "answered"
            metrics.turn_seconds.observe(time.monotonic() - began)
        except _NothingToAsk:
            ending = "compacted"
        except (Paused, ModelError, CapReached) as why:
            ending = "failed"
            logger.warning("the turn ended early: {}", why)
            if isinstance(why, CapReached):
                await self._end("paused", [], self._audience.capped(self.state, why))
            else:
                await self._end("failed", [], self._audience.fails(self.state, str(why)))
        finally:
            self._audience.turn_ended()
            metrics.turns.labels(ending).inc()

    async def recover(self) -> None:
        """After a restart: answer the calls that were under way."""
        await self._history.load()
        if uses := self._history.unanswered():
            results = await self._new_batch(uses).settle("the daemon restarted first", after_crash=True)
            await self._history.append(message("user", results), self._record(results))

    async def close(self, why: str) -> None:
        """After a stop: leave a history from which "continue" can go on."""
        await self._history.load()  # a write may have been under way
        if self.state.mid_turn:
            uses = self._history.unanswered()
            is_ours = self._batch and self._batch.ids == [use["id"] for use in uses]
            batch = self._batch if self._batch and is_ours else self._new_batch(uses)
            results = await batch.settle(why, after_crash=False)
            closing = message("user", [*results, event_block(f"{why}. Do not resume unasked.")])
            await self._end("stopped", closing, self._record(results))

    async def take_back(self, why: str, also: Write | None = None, only_last: bool = False) -> None:
        """End the turn, and remove what the model has been sent since its last response, or only the last of it."""
        history, state = self._history, self.state
        kept = await asyncio.to_thread(rewrite.without_unanswered, history.messages, why, only_last)
        state.mid_turn, state.ending, state.request, state.memory = False, "failed", [], ""
        await history.restart(kept, also, self._step("failed", has_message=False))

    async def listen(self, blocks: Sequence[Block]) -> bool:
        mailbox, history, state = self._mailbox, self._history, self.state
        if blocks and any(isinstance(e.trigger, Speech) and e.trigger.attachments for e in mailbox.ready(self._agent)):
            # Results must not wait for a download to be safe.
            await history.append(message("user", blocks), self._record(blocks))
            blocks = []
        await mailbox.refresh()
        entries = mailbox.ready(self._agent)
        wishes = [entry for entry in entries if isinstance(entry.trigger, CompactWanted)]
        waking = [entry.trigger for entry in entries if entry.wakes and entry not in wishes]
        self._context.compact_asked |= bool(wishes)
        if not (state.mid_turn or waking):
            await self._compact_between_turns(wishes)
            raise _NothingToAsk
        record = self._record(blocks, entries)
        self._charge(waking)
        self._context.start_summary()
        heard = [entry.trigger for entry in entries if entry.wakes or not entry.trigger.wakes]
        self._audience.heard(state, heard, starts_turn=not state.mid_turn)
        fresh, requests = await inputs.render(entries, self._session.chat, self._runtime, state)
        if requests:
            state.request, self._new_request = requests if self._new_request else state.request + requests, False
        content = [*blocks, *self._context.changed_memory(), *fresh]
        if not content and is_from("assistant", history.messages[-1]):  # a restart came right after a cut response
            content = [event_block("Go on.")]
        unanswered.note(state, len(history.messages), entries)
        state.mid_turn, state.results = True, []
        state.tokens += estimate_tokens(content)
        # Results exist nowhere else. Entries do: if a power cut undoes this, they are back in the inbox.
        await history.append(
            message("user", content), lambda tx: inbox.finish(tx, entries), record, synced=bool(blocks)
        )
        mailbox.drop(entries)
        self._just_heard = entries
        return any(trigger.owes is Owes.ANSWER for trigger in waking)

    async def ask(self) -> Response | None:
        try:
            with contextlib.suppress(TimeoutError), self._session.asking(self._agent):
                async with self._mailbox.unless_followed_up(self._just_heard):
                    return await self._context.ask()
            return None
        except ContextOverflow:
            await self.take_back("it was too large for the model")
            raise

    async def keep(self, response: Response) -> None:
        self._count(response)
        self.state.results = []
        words = await self._words(response, ends_turn=False)
        said, kept = self._audience.says(self.state, words), message("assistant", response.content)
        await self._history.append(kept, said, self._step("", has_message=bool(kept)))

    async def run(self, calls: list[Block], give_way: bool) -> list[Block] | None:
        async def checkpoint(results: list[Block]) -> None:
            self.state.results = results
            await self._history.append([])

        return await self._new_batch(calls).run(self._tools.callable, give_way, self._audience.report, checkpoint)

    async def finish(self, response: Response, results: list[Block]) -> None:
        self._count(response)
        words = await self._words(response, ends_turn=True)
        messages = message("assistant", response.content) + message("user", results)
        await self._end("answered", messages, self._audience.says(self.state, words))

    async def withdraw(self, response: Response) -> None:
        state = self.state
        category = f" ({found})" if (found := response.stop_details.get("category")) else ""
        text = f"The model declined this{category}, so I took it out of the conversation. You can reword it."
        state.refusals += 1
        if state.refusals >= 3:  # the cause must lie further back
            await self._summariser.stop()
            await self._runtime.db.write_retrying(summaries.remove, self._history.conversation, self._agent)
            self._history.messages, self._history.ids = [], []
            state.refusals = state.tokens = state.dropped = state.folded = 0
            text = f"The model declined again{category}, so I started afresh. Files and memory are kept."
        await self.take_back("the model declined it", self._audience.fails(state, text), only_last=state.refusals == 1)

    def shrink(self) -> None:
        self._context.compact_needed = True

    async def _prepare(self) -> None:
        """A turn that is resumed keeps the prompt and the tools that it began with."""
        history = self._history
        building = asyncio.get_running_loop().run_in_executor(
            None, prompt.build, self._runtime, self._session.chat, self._spec, self._tools
        )
        await history.load()
        head, self._context.memory = await building
        if not self.state.mid_turn:
            self._new_request = True
            self.state.owed = Owed()
        if not (self.state.mid_turn and self.state.origin.turn):
            self.state.origin = replace(self.state.origin, turn=secrets.token_hex(6))
        if not self.state.mid_turn:
            may_fold = self._spec.kind is AgentKind.MAIN and folding.OPENER in self._spec.tools
            said = (entry.trigger for entry in self._mailbox.ready(self._agent))
            await self._context.between_turns(head, may_fold, " ".join(t.text for t in said if isinstance(t, Speech)))

    def _charge(self, waking: list[Trigger]) -> None:
        """The last person to write pays. If nobody has, it is whoever's work began the turn."""
        state = self.state
        people = [trigger for trigger in waking if trigger.owes is Owes.ANSWER]
        for trigger in people or ([] if state.mid_turn else waking):
            if trigger.payer:
                state.origin = replace(trigger.payer, turn=state.origin.turn)

    async def _words(self, response: Response, ends_turn: bool) -> Words:
        chat, text, files = self._session.chat, response.text, list[Spooled]()
        speaking = {name for name, tool in self._tools.callable.items() if tool.speaks}
        if speaking and (channel := self._runtime.channels.get(chat.platform)):  # only then may it send files at all
            text, files = await embedded(text, chat.boundary, self._runtime.settings.spool, channel.upload_limit)
        calls_run = not ends_turn and response.stop_reason == "tool_use"
        sends_message = calls_run and any(call["name"] in speaking for call in response.calls)
        return Words(text, ends_turn, calls_run, sends_message, files)

    def _record(self, results: Sequence[Block], entries: Sequence[inbox.Entry] = ()) -> Write:
        """For the search of commands, and for /undo. The write goes with the message that these results open."""
        step = self._trail.step(self._batch.effects(results) if self._batch else [], entries, len(results))
        history, run = self._history, self._batch.commands if self._batch else {}
        commands = {place: run[id] for place, block in enumerate(results) if (id := block.get("tool_use_id")) in run}

        def write(tx: Tx) -> None:
            for place, command in commands.items():
                transcript.add_command(tx, history.conversation, redact(command), Pointer(history.appended[0], place))
            if step:
                step(tx)

        return write

    async def _end(self, ending: Ending, messages: list[str], also: Write | None = None) -> None:
        self.state.mid_turn, self.state.ending = False, ending
        await self._history.append(messages, also, self._step(ending, has_message=bool(messages)))

    def _step(self, ending: str, has_message: bool) -> Write:
        """For the owner's timeline. It goes with the message that is about to be stored."""
        history, turn, position = self._history, self.state.origin.turn, self._position(ahead=1)
        return lambda tx: steps.add(
            tx, history.conversation, self._agent, turn, history.appended[0] if has_message else 0, position, ending
        )

    def _position(self, ahead: int = 0) -> str:
        return f"{self.state.segment} {len(self._history.messages) + ahead}"

    def _new_batch(self, uses: list[Block]) -> Batch:
        self._earlier_calls = self.finished_calls
        self._batch = Batch(self._session, self._agent, self.state, self._position(), uses)
        return self._batch

    def _count(self, response: Response) -> None:
        self.state.tokens, self.state.refusals = response.tokens.total or self.state.tokens, 0
        self.state.unanswered = Unanswered()

    async def _compact_between_turns(self, wishes: list[inbox.Entry]) -> None:
        notice = None
        if wishes and self._history.messages:
            self._audience.heard(self.state, [entry.trigger for entry in wishes], starts_turn=True)
            await self._context.compact_if_possible()
        elif wishes:
            notice = self._audience.notice("There is nothing to compact.")

        def done(tx: Tx) -> None:
            inbox.finish(tx, wishes)
            if notice:
                notice(tx)

        await self._runtime.db.write_retrying(done)
        self._mailbox.drop(wishes)


class _NothingToAsk(Exception):
    pass
