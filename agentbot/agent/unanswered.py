"""Returns to the inbox what a turn has heard since the model last responded, so that it can be heard in parts."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from agentbot.agent import rewrite
from agentbot.agent.history import History
from agentbot.core import records
from agentbot.core.agents import AgentState, Unanswered
from agentbot.core.content import message
from agentbot.store import exchanges, inbox
from agentbot.store.database import Tx
from agentbot.store.exchanges import Heard
from agentbot.store.inbox import Entry


def note(state: AgentState, length: int, entries: Sequence[Entry]) -> None:
    """Call it before the state changes, with the history's length before these entries."""
    if not (state.mid_turn and state.unanswered.entries):
        state.unanswered = Unanswered((), state.segment, length, state.mid_turn)
    new = (records.dump(Heard.of(entry)) for entry in entries)
    state.unanswered = replace(state.unanswered, entries=(*state.unanswered.entries, *new))


async def put_back(history: History) -> None:
    """The results of calls stay. So does the turn, if it had begun before."""
    await history.load()
    state, unanswered = history.state, history.state.unanswered
    if not (state.mid_turn and unanswered.entries):
        return
    length = unanswered.length if unanswered.segment == state.segment else 0  # or it has been compacted since
    earlier, latest = await asyncio.to_thread(rewrite.split_unanswered, history.messages[length:])
    rest = [b for b in latest if b["type"] == "tool_result" or b.get("text", "").startswith(rewrite.SUMMARY)]
    entries = [records.load(Heard, stored).entry for stored in unanswered.entries]
    state.mid_turn, state.unanswered, state.memory = unanswered.mid_turn, Unanswered(), ""

    def write(tx: Tx) -> None:
        inbox.put_back(tx, history.conversation, entries)
        ids = {entry.id for entry in entries}
        while (last := exchanges.latest(tx, history.conversation)) and last.requests[0].id in ids:
            exchanges.remove(tx, last.steps)  # it begins anew when they are heard

    await history.restart(history.messages[:length] + earlier + message("user", rest), write)
