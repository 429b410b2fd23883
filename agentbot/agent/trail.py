"""Notes down, with each step of the main agent's turn, what /undo will need."""

from collections.abc import Sequence
from dataclasses import replace

from agentbot.agent.history import History
from agentbot.core.agents import TOPIC_SEPARATOR, Owed
from agentbot.core.ids import MAIN
from agentbot.core.text import shorten
from agentbot.core.triggers import HookSpoke, JobEnded, Note, ScheduleSpoke, Speech
from agentbot.store import exchanges, summaries
from agentbot.store.database import Tx, Write
from agentbot.store.exchanges import Effect, Heard, Start, Step
from agentbot.store.inbox import Entry

_LASTING = (Speech, JobEnded, ScheduleSpoke, HookSpoke, Note)  # still true after an exchange is taken back
_SHORT_TOPIC, _TOPIC_CHARS = 20, 60


class Trail:
    def __init__(self, history: History) -> None:
        self._history = history
        self._unanswered_at = -1  # the history's length while a person's message is the last thing in it

    def step(self, effects: Sequence[Effect], entries: Sequence[Entry] = (), results: int = 0) -> Write | None:
        """Call it before the state changes. The write goes with a message of that many results and these entries."""
        history, state = self._history, self._history.state
        heard = tuple(Heard.of(entry) for entry in entries if isinstance(entry.trigger, _LASTING))
        if history.agent != MAIN or not (effects or heard):
            return None
        said = [e.trigger.text for e in entries if exchanges.is_request(e) and isinstance(e.trigger, Speech)]
        length, before = len(history.messages), replace(state, request=[], results=[], owed=Owed())
        begins = said and length != self._unanswered_at  # or else it is the rest of that message
        if said:
            self._unanswered_at = length + 1
            if len(state.topic) < _SHORT_TOPIC:  # "hi" says too little
                state.topic = shorten(TOPIC_SEPARATOR.join(filter(None, [state.topic, *said])), _TOPIC_CHARS)

        def write(tx: Tx) -> None:
            if effects:  # they belong to the exchange before
                exchanges.add(tx, history.conversation, Step(effects=tuple(effects)))
            if begins:
                summary = summaries.load(tx, history.conversation, MAIN)
                start = Start(before, summary, length, history.appended[0], results)
                exchanges.add(tx, history.conversation, Step(start, heard))
            elif heard:
                exchanges.add(tx, history.conversation, Step(heard=heard))

        return write
