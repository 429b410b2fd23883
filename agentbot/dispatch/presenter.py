"""The main agent's audience: its chat. `agent.replies` decides which words are sent, and this how."""

from collections.abc import Callable

from agentbot.agent import replies
from agentbot.agent.audience import Audience, announce_cap
from agentbot.agent.chat import say
from agentbot.agent.replies import Words
from agentbot.agent.runtime import Session
from agentbot.core.agents import AgentState
from agentbot.core.triggers import Owes, Trigger
from agentbot.dispatch.progress import Progress
from agentbot.providers.billing import CapReached
from agentbot.providers.response import Happening
from agentbot.store import outbox
from agentbot.store.database import Write
from agentbot.store.outbox import Replaces

_IN_PLACE_S = 20


class Presenter(Audience):
    def __init__(self, session: Session, on_heard: Callable[[list[Trigger], bool], None]) -> None:
        self._session, self._on_heard = session, on_heard
        self.progress: Progress | None = None  # while a turn runs
        self._only_answers = False  # the turn has heard the messages that began it, and nothing else

    def turn_began(self, state: AgentState) -> None:
        self.progress = Progress(self._session.runtime.db, self._session.chat, state.origin.turn)
        self._only_answers = False

    def turn_ended(self) -> None:
        if self.progress:
            self.progress.end()
        self.progress = None

    def heard(self, state: AgentState, triggers: list[Trigger], starts_turn: bool) -> None:
        self._on_heard(triggers, starts_turn)
        replies.hear(state.owed, triggers, starts_turn)
        if waking := [trigger for trigger in triggers if trigger.wakes]:
            self._only_answers = starts_turn and all(trigger.owes is Owes.ANSWER for trigger in waking)
        if self.progress:
            self.progress.show()

    def report(self, what: Happening, text: str) -> None:
        if self.progress:
            self.progress.report(what, text)

    def says(self, state: AgentState, words: Words) -> Write | None:
        chat, text = self._session.chat, replies.choose(state.owed, words)
        replaces = self._replaces(words.ends_turn)
        if not words.ends_turn:
            self.report("request", "")
            if words.text and not text:
                self.report("thought", words.text)
        return (lambda tx: say(tx, chat, text, replaces, files=words.files, origin=state.origin)) if text else None

    def notice(self, text: str) -> Write:
        return lambda tx: outbox.add(tx, self._session.chat.address, f"ℹ️ {text}")

    def fails(self, state: AgentState, why: str) -> Write:
        text, replaces = replies.with_failures(state.owed, f"⚠️ {why}"), self._replaces(ends_turn=True)
        return lambda tx: outbox.add(tx, self._session.chat.address, text, replaces=replaces)

    def capped(self, state: AgentState, why: CapReached) -> Write:
        failures, replaces = replies.with_failures(state.owed, ""), self._replaces(ends_turn=True)
        return lambda tx: announce_cap(tx, self._session.chat, why, state.origin.account, failures, replaces)

    def _replaces(self, ends_turn: bool) -> Replaces:
        """An edit does not notify. It serves only for a quick answer to somebody who has just asked."""
        if self.progress and ends_turn:
            self.progress.pause()
        is_quick = self.progress is not None and self.progress.elapsed <= _IN_PLACE_S
        return "in_place" if self._only_answers and is_quick else "anew"
