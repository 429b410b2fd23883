"""People's words that are kept beside a conversation's history, and that /undo and /resume show."""

import functools
from collections.abc import Collection
from dataclasses import replace

from agentbot.core import records
from agentbot.core.agents import TOPIC_SEPARATOR, AgentState
from agentbot.core.ids import MAIN
from agentbot.core.triggers import Speech, UserMessage
from agentbot.store import exchanges, history, past, transcript
from agentbot.store.database import Tx
from agentbot.store.exchanges import Heard, Step

_DELETED = "(deleted)"


def erase(tx: Tx, accounts: Collection[str]) -> None:
    """Call it while their lines are still in the transcript, which tells where they spoke."""
    spoke_in = (
        "SELECT conversation FROM transcript WHERE account = ? "
        "UNION SELECT conversation FROM exchange_steps WHERE body LIKE ?"
    )
    for conversation in {id for account in accounts for (id,) in tx.all(spoke_in, account, f"%{account}%")}:
        _erase_in(tx, conversation, accounts)


def _erase_in(tx: Tx, conversation: int, accounts: Collection[str]) -> None:
    lines = (line for line in transcript.read(tx, conversation) if line.account and line.account not in accounts)
    said_by_others = "\n".join(" ".join(line.text.split()) for line in lines)

    @functools.cache
    def kept(words: str) -> str:
        """A topic does not say whose words it has, so only those stay that somebody else is known to have said."""
        return words if words.removesuffix("…") in said_by_others else _DELETED

    def cleaned(state: AgentState) -> AgentState:
        return replace(state, topic=TOPIC_SEPARATOR.join(map(kept, state.topic.split(TOPIC_SEPARATOR))))

    history.save(tx, conversation, MAIN, cleaned(history.load(tx, conversation, MAIN)))
    for id, each in past.listing(tx, conversation).items():
        tx.run(
            "UPDATE past_conversations SET body = ? WHERE id = ?",
            records.dump(replace(each, state=cleaned(each.state))),
            id,
        )
    for id, body in tx.all("SELECT id, body FROM exchange_steps WHERE conversation = ?", conversation):
        step = records.load(Step, body)
        start = step.start and replace(step.start, state=cleaned(step.start.state))
        heard = tuple(filter(None, (_without(accounts, each) for each in step.heard)))
        tx.run(
            "UPDATE exchange_steps SET body = ? WHERE id = ?", records.dump(replace(step, start=start, heard=heard)), id
        )


def _without(accounts: Collection[str], heard: Heard) -> Heard | None:
    """A request leaves an empty one, so that its exchange can still be taken back."""
    entry = heard.entry
    if not (isinstance(said := entry.trigger, Speech) and said.account in accounts):
        return heard
    blank = UserMessage(account=said.account, name=_DELETED, rank=said.rank, text=_DELETED, sent_at=said.sent_at)
    return Heard.of(replace(entry, trigger=blank)) if exchanges.is_request(entry) else None
