"""Approvals, and the questions that a running tool puts to the chat. Silence is a no."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass

from agentbot.chat import Rank
from agentbot.dispatch.orders import Answer, Order
from agentbot.jobs.call import Call
from agentbot.store import history, marks, outbox
from agentbot.store.database import Tx
from agentbot.store.inbox import MAIN, Entry
from agentbot.text import duration
from agentbot.tools.base import ToolError
from channels.markup import escape, fence
from channels.messages import Button

QUESTION_SIGN = "❓"
_APPROVALS = ("Approve", "Approve for this task", "Deny")
_SKIP = "Skip"


@dataclass(frozen=True, slots=True)
class _Open:
    text: str
    choices: Sequence[str]
    for_owner: bool
    answer: asyncio.Future[str | None]


class Questions:
    def __init__(self) -> None:
        self._open: dict[str, _Open] = {}
        self._standing: set[tuple[str, str]] = set()  # what each agent may do for its present task
        self._task_began = 0.0

    def end_task(self) -> None:
        self._standing.clear()
        self._task_began = time.time()

    def on_news(self, entries: list[Entry], starts_turn: bool) -> None:
        """A task ends with the next request, or when the model hears from anyone but an owner."""
        for entry in (entry for entry in entries if entry.kind in ("message", "schedule", "context")):
            if entry.body.get("rank") != Rank.OWNER or (starts_turn and entry.wakes):
                self.end_task()

    async def approve(self, call: Call, what: str, detail: str) -> None:
        if self._is_current(call) and (call.job.agent, what) in self._standing:
            return
        chat = call.chat
        state = await call.services.db.read(history.load, chat.id, call.job.agent)
        if not (address := chat.owner_address(state.asked_by)):
            raise ToolError("Not run: this needs an owner's approval, and there is no owner yet.")
        origin = "" if address[1] == chat.place.chat else f" for {state.asked_by} in {chat.channel}:{chat.place.chat}"
        text = f"🔐 Allow the agent to {escape(what + origin)}?\n\n{fence(detail)}"
        match await self._put(call, address, text, _APPROVALS, for_owner=True):
            case "Approve for this task" if self._is_current(call):
                self._standing.add((call.job.agent, what))
            case "Deny":
                raise ToolError("Not run: an owner denied it. Do not try another way round.")

    def _is_current(self, call: Call) -> bool:
        """A queued job may be left from an earlier request. A sub-agent has only one."""
        return call.job.agent != MAIN or call.job.created_at >= self._task_began

    async def ask(self, call: Call, question: str, choices: Sequence[str]) -> str:
        how = "" if choices else "\n\nReply to this message, or send /answer and your answer."
        text = f"{QUESTION_SIGN} {escape(call.job.tool)} asks: {escape(question)}{how}"
        call.note = "waiting for an answer from the chat"
        answer = await self._put(call, (call.chat.channel, call.chat.place.chat), text, (*choices[:20], _SKIP), False)
        call.note = ""
        if answer == _SKIP:
            raise ToolError("The person chose not to answer.")
        return answer

    def press(self, order: Order) -> Answer:
        token, _, index = order.argument.partition(":")
        question = self._open.get(token)
        if not question or question.answer.done() or question.for_owner != (order.name == "approve"):
            return Answer("That is no longer open.")
        choice = question.choices[int(index)]
        question.answer.set_result(choice)
        return Answer(
            f"{question.text}\n\n**{escape(choice)}** ({escape(order.sender)})", rewrites=len(question.text) < 1500
        )

    def reply(self, order: Order) -> Answer:
        question = next((q for q in self._open.values() if not q.for_owner and not q.answer.done()), None)
        if not (question and order.argument):
            return Answer("Send /answer and your answer." if question else "No question is open.")
        question.answer.set_result(order.argument)
        return Answer("Passed on.")

    async def _put(
        self, call: Call, address: tuple[str, str], text: str, choices: Sequence[str], for_owner: bool
    ) -> str:
        db, seconds = call.services.db, call.services.settings.jobs.approval_s
        token, verb = secrets.token_hex(8), "approve" if for_owner else "choose"
        buttons = [
            Button(choice[:60], f"{verb}:{call.chat.id}:{token}:{index}") for index, choice in enumerate(choices)
        ]
        answer: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
        self._open[token] = _Open(text, choices, for_owner, answer)

        def send(tx: Tx) -> None:
            outbox.add(tx, *address, text, buttons)
            if not for_owner:
                marks.put(tx, "question", str(call.chat.id), token, seconds)

        try:
            with (
                call.stopped_by(lambda: None if answer.done() else answer.set_result(None)),
                contextlib.suppress(TimeoutError),
            ):
                await db.insist(send)
                if (choice := await asyncio.wait_for(answer, seconds)) is None or call.stopping:
                    raise ToolError("Stopped while it waited for an answer.")
                return choice
        finally:
            del self._open[token]
            if not for_owner and all(question.for_owner for question in self._open.values()):
                db.post(marks.remove, "question", str(call.chat.id))
        await db.insist(outbox.add, *address, f"No answer came within {duration(seconds)}, so that is a no.")
        raise ToolError("Not run: nobody answered in time, which counts as a no.")
