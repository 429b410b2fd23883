"""A command or a button press, and its answer."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from agentbot.store.outbox import Replaces
from channels.messages import Button

if TYPE_CHECKING:
    from agentbot.dispatch.conversation import Conversation


@dataclass(frozen=True, slots=True)
class Order:
    name: str
    argument: str
    account: str
    sender: str
    rank: int
    sent_at: float
    channel: str  # where it was given, which for a press may be the owner's private chat
    chat: str
    message_id: str = ""  # of the message whose button was pressed


@dataclass(frozen=True, slots=True)
class Answer:
    text: str
    buttons: Sequence[Button] = ()
    rewrites: bool = False  # takes the place of the message whose button was pressed
    replaces: Replaces = ""


Handler = Callable[["Conversation", Order], Awaitable[Answer | None]]
