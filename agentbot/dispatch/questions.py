"""Approvals, and the questions that a running tool puts to the chat. Silence is a no."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from agentbot.agent.runtime import Session
from agentbot.core.buttons import Action, Verb
from agentbot.core.ids import MAIN, Address, Rank
from agentbot.core.text import duration
from agentbot.core.triggers import Decision, Trigger
from agentbot.dispatch.answer import Answer
from agentbot.jobs.call import Call
from agentbot.jobs.tool import ToolError
from agentbot.store import audit, names, outbox, questions
from agentbot.store.database import Tx
from agentbot.store.questions import Question
from channels.markup import escape, fence

APPROVE, APPROVE_TASK, DENY = "Approve", "Approve for this task", "Deny"
CLOSED = "That is no longer open."
_SKIP = "Skip"


@dataclass(frozen=True, slots=True)
class _Open:
    question: Question
    answer: asyncio.Future[str | None]  # None if the call was stopped


def show(tx: Tx, to: Address, question: Question) -> None:
    token, verb = question.token, Verb.APPROVE if question.for_owner else Verb.CHOOSE
    buttons = [Action(verb, question.conversation, f"{token}:{n}").button(c) for n, c in enumerate(question.choices)]
    if question.choices == (_SKIP,):
        buttons = [replace(buttons[0], skips=True)]
    outbox.add(tx, to, question.text, buttons, question="" if question.for_owner else token)


class Questions:
    def __init__(self, session: Session) -> None:
        self._session, self._db = session, session.runtime.db
        self._open: dict[str, _Open] = {}
        self._standing: set[tuple[str, str]] = set()  # what each agent may do for its present task
        self._task_began = 0.0

    def end_task(self) -> None:
        self._standing.clear()
        self._task_began = time.time()

    def on_heard(self, triggers: list[Trigger], starts_turn: bool) -> None:
        """A task ends with the next request, or when the model hears from anyone but an owner."""
        if any(trigger.trust < Rank.OWNER or (starts_turn and trigger.is_request) for trigger in triggers):
            self.end_task()

    async def approve(self, call: Call, what: str, detail: str) -> None:
        if self._is_current(call) and (call.job.agent, what) in self._standing:
            return
        if await self.ask_owner(call, what, detail, (APPROVE, APPROVE_TASK)) == APPROVE_TASK and self._is_current(call):
            self._standing.add((call.job.agent, what))

    async def ask_owner(self, call: Call, what: str, detail: str, choices: Sequence[str]) -> str:
        chat, asked_by = self._session.chat, call.job.origin.account
        if not (address := chat.owner_address(asked_by)):
            raise ToolError("Not run: this needs an owner's approval, and there is no owner yet.")
        where = "" if address == chat.address else f" {await self._db.read(names.for_whom, chat.id, asked_by)}"
        fenced = fence(detail)
        text = f"🔐 Allow the agent to {escape(what + where)}?\n\n{fenced}"
        visible = "\n".join(fenced.split("\n")[1:-1])
        question = Question(
            _token(),
            chat.id,
            text,
            (*choices, DENY),
            for_owner=True,
            what=what,
            detail=visible,
            asked_by=asked_by or "",
        )
        call.audit(f"approval {question.token} is asked to {what}: {audit.quote(detail)}")
        answer = await self._put(call, address, question)
        if answer not in choices:
            raise ToolError("Not run: an owner denied it. Do not try another way round.")
        return answer

    async def ask(self, call: Call, question: str, choices: Sequence[str]) -> str:
        how = "" if choices else "\n\nReply to this message, or send /answer and your answer."
        text = f"❓ {escape(call.job.tool)} asks: {escape(question)}{how}"
        chat = self._session.chat
        asked = Question(_token(), chat.id, text, (*choices[:20], _SKIP), for_owner=False)
        answer = await self._put(call, chat.address, asked)
        if answer == _SKIP:
            raise ToolError("The person chose not to answer.")
        return answer

    def decide(self, decision: Decision) -> Answer:
        found = self._open.get(decision.question)
        if not found or found.answer.done():
            return Answer(CLOSED)
        found.answer.set_result(decision.answer)
        if not (decision.message_id or found.question.for_owner):
            return Answer("Passed on.")
        text = found.question.text
        return Answer(f"{text}\n\n**{escape(decision.answer)}** ({escape(decision.sender)})", rewrites=len(text) < 1500)

    def answer_oldest(self, words: str, sender: str) -> Answer:
        waiting = (each for each in self._open.values() if not (each.question.for_owner or each.answer.done()))
        if not (found := next(waiting, None)):
            return Answer("No question is open.")
        if not words:
            return Answer("Send /answer and your answer.")
        return self.decide(Decision(question=found.question.token, answer=words, sender=sender))

    def _is_current(self, call: Call) -> bool:
        """A queued job may be left from an earlier request. Any other agent has only one."""
        return call.job.agent != MAIN or call.job.created_at >= self._task_began

    async def _put(self, call: Call, to: Address, question: Question) -> str:
        seconds, token = self._session.runtime.settings.jobs.approval_s, question.token
        answer: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
        self._open[token] = _Open(question, answer)

        def send(tx: Tx) -> None:
            questions.add(tx, question)
            show(tx, to, question)

        try:
            with (
                call.stopped_by(lambda: None if answer.done() else answer.set_result(None)),
                contextlib.suppress(TimeoutError),
            ):
                await self._db.write_retrying(send)
                if (choice := await asyncio.wait_for(answer, seconds)) is None or call.stopping:
                    raise ToolError("Stopped while it waited for an answer.")
                return choice
        finally:
            del self._open[token]
            self._db.write_later(questions.remove, token)
        if question.for_owner:
            call.audit(f"approval {token} got no answer in time")
        await self._db.write_retrying(outbox.add, to, f"No answer came within {duration(seconds)}, so that is a no.")
        raise ToolError("Not run: nobody answered in time, which counts as a no.")


def _token() -> str:
    return secrets.token_hex(8)
