"""What becomes of a message that cannot be delivered."""

from agentbot.agent.chat import approver
from agentbot.config.settings import Settings
from agentbot.core.ids import Address
from agentbot.store import conversations, marks, names, outbox
from agentbot.store.database import Tx
from agentbot.store.outbox import Queued
from channels.base import ChannelError, Unconfirmed
from channels.markup import escape

_REPORT_EVERY_S = 600  # for each chat


def keep(tx: Tx, settings: Settings, to: Address, queued: Queued, error: Exception) -> None:
    """The model's words and files are kept, and reported to the owner. A notice is only dropped."""
    message = queued.message
    if message.kind == "notice":
        outbox.remove(tx, queued.id)
        return
    outbox.give_up(tx, queued.id)
    why = str(error) if isinstance(error, ChannelError) else f"an internal fault ({type(error).__name__})"
    outcome = "may not have arrived" if isinstance(error, Unconfirmed) else "could not be delivered"
    if message.file:
        outbox.add(tx, to, escape(f"⚠️ The file {message.text} {outcome}: {why}"))
    if (owner := approver(tx, settings, to.platform)) and marks.allow(tx, f"undelivered:{to}", 1, _REPORT_EVERY_S):
        text = escape(f"⚠️ A message for the chat {_name(tx, to)} {outcome}: {why}")
        outbox.add(tx, owner.private_chat, f"{text}\nIt is kept for {outbox.KEPT_DAYS} days. /resend tries again.")


def _name(tx: Tx, to: Address) -> str:
    if to.to_person:
        return names.person(tx, str(to))
    found = conversations.find(tx, to)
    return names.chat(tx, found) if found else str(to)
