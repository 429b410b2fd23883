"""Whom an agent works for: a chat, or the agent that started it."""

from abc import ABC, abstractmethod

from agentbot.agent.chat import Chat
from agentbot.agent.replies import Words
from agentbot.core.agents import AgentState
from agentbot.core.buttons import Action, Verb
from agentbot.core.ids import Account
from agentbot.core.triggers import Trigger
from agentbot.providers.billing import CapReached
from agentbot.providers.response import Happening
from agentbot.store import marks, names, outbox
from agentbot.store.database import Tx, Write
from channels.markup import escape


class Audience(ABC):
    """A write that a method returns is stored in one step with the history and the agent's state."""

    def turn_began(self, state: AgentState) -> None:
        """Or was resumed."""
        return

    def turn_ended(self) -> None:
        """However it ended, a stop or a shutdown included."""
        return

    def heard(self, state: AgentState, triggers: list[Trigger], starts_turn: bool) -> None:
        """These go in the model's next request, less any that a stop has withdrawn."""
        return

    def notice(self, text: str) -> Write | None:
        return None

    @abstractmethod
    def report(self, what: Happening, text: str) -> None: ...

    @abstractmethod
    def says(self, state: AgentState, words: Words) -> Write | None: ...

    @abstractmethod
    def fails(self, state: AgentState, why: str) -> Write: ...

    @abstractmethod
    def capped(self, state: AgentState, why: CapReached) -> Write: ...


def announce_cap(
    tx: Tx, chat: Chat, why: CapReached, asked_by: Account | None, more: str = "", replaces: outbox.Replaces = ""
) -> None:
    """To the chat, and to the owner with a button that lifts it."""
    owner = chat.owner_address(asked_by)
    buttons = [Action(Verb.LIFT_CAP, chat.id, why.payer).button("Continue")]
    text = f"⏸ Paused: {why}. An owner can let me continue; the cap starts again at midnight.\n\n{more}".strip()
    outbox.add(tx, chat.address, text, buttons if owner == chat.address else (), replaces=replaces)
    if owner and owner != chat.address and marks.allow(tx, f"cap:{chat.id}", 1, 3600):
        outbox.add(tx, owner, f"⏸ The chat {escape(names.chat(tx, chat.id))} is paused: {why}.", buttons)


def announce_skipped_checks(tx: Tx, chat: Chat, why: CapReached, asked_by: Account | None) -> None:
    """Once for each pause, however often they are due."""
    if marks.get(tx, "cap-checks", str(chat.id)) != why.day:
        marks.put(tx, "cap-checks", str(chat.id), why.day, 2 * 86400)
        announce_cap(tx, chat, why, asked_by, "Until then, checks are skipped.")


def forget_cap_announcements(tx: Tx, conversation: int) -> None:
    marks.reset(tx, f"cap:{conversation}")
    marks.remove(tx, "cap-checks", str(conversation))
