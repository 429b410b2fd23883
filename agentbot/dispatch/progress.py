"""What a turn is doing, published for whichever node delivers to its chat. None of it is stored."""

import asyncio
import time
from dataclasses import dataclass, field, replace

from agentbot.agent.chat import Chat
from agentbot.core import records
from agentbot.core.buttons import Action, Verb
from agentbot.core.text import duration, redact, shorten
from agentbot.providers.response import Happening
from agentbot.store.database import Database
from channels.markup import escape
from channels.messages import Button

TOPIC = "progress"
FIRST_S = 0.4  # a faster answer is a single send
STATUS_AFTER_S = 1.5  # until then, typing alone, unless there is text
HEARTBEAT_S = 5
_TEXT_LIMIT = 4000  # one message holds no more


@dataclass(frozen=True, slots=True)
class Snapshot:
    chat: str
    elapsed: float | None = field(default=None, compare=False)  # None says that the turn has ended
    doing: str = ""
    notes: str = ""
    text: str = ""
    buttons: tuple[Button, ...] = ()
    typing_only: bool = False

    def publish(self, db: Database, platform: str) -> None:
        db.publish(f"{TOPIC}.{platform}", records.dump(self))

    def markdown(self, elapsed: float) -> str:
        """The status comes first, since the text may end inside a code block."""
        status = f"⏳ {duration(elapsed)} · {escape(self.doing)}"
        return "\n\n".join(filter(None, (status, self.text or escape(self.notes))))


class Progress:
    def __init__(self, db: Database, chat: Chat, turn: str) -> None:
        self._db, self._chat = db, chat
        self._stop = replace(Action(Verb.STOP_TURN, chat.id, turn).button("Stop"), stops=True)
        self._began = time.monotonic()
        self.doing = "Thinking"
        self._steps: list[str] = []  # notes, and with /verbose full the earlier tools too
        self._text, self._length = "", 0
        self._timer: asyncio.TimerHandle | None = None
        self._last: tuple[Snapshot, float] | None = None

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    def show(self) -> None:
        if not self._timer:
            self._timer = asyncio.get_running_loop().call_later(FIRST_S, self._tick)

    def report(self, what: Happening, text: str) -> None:
        match what:
            case "request":
                self._text, self._length, self.doing = "", 0, "Thinking"
            case "text":
                self._length += len(text)
                self.doing = "Writing" if self._length < _TEXT_LIMIT else f"Writing ({self._length:,} characters)"
                self._text += text if len(self._text) < _TEXT_LIMIT else ""
            case "thought":
                self._steps = [*filter(None, self._steps[-8:]), text]
            case "note":
                self._steps[-1:] = ["".join([*self._steps[-1:], text])[-1000:]]
            case "doing":
                self.doing = text
                if self._chat.verbosity == "full":
                    self.report("thought", f"› {text}")

    def pause(self) -> None:
        """An answer is about to take the status message's place."""
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def end(self) -> None:
        self.pause()
        if self._last:
            Snapshot(self._chat.place.chat).publish(self._db, self._chat.platform)

    def _tick(self) -> None:
        chat, now = self._chat, time.monotonic()
        steps = [shorten(redact(step), 300) for step in self._steps if step.strip()]
        # A secret that is only half written cannot be recognised yet, so the last word waits if it is long.
        text = redact(self._text)
        if len(last_word := "".join(text[-200:].rsplit(None, 1)[-1:])) > 7 and last_word.isascii():
            text = text.removesuffix(last_word)
        snapshot = Snapshot(
            *(chat.place.chat, self.elapsed, self.doing),
            notes="\n".join(steps[-6:] if chat.verbosity == "full" else steps[-1:]),
            text=text[:_TEXT_LIMIT].strip(),
            buttons=(self._stop,),
            typing_only=chat.verbosity == "quiet",
        )
        if not self._last or self._last[0] != snapshot or now - self._last[1] > HEARTBEAT_S:
            self._last = snapshot, now
            snapshot.publish(self._db, chat.platform)
        self._timer = asyncio.get_running_loop().call_later(0.5, self._tick)
