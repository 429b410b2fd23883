"""Decides which of the main agent's words reach the chat, and how."""

import time
from collections.abc import Callable

from agentbot.agent.budget import Capped
from agentbot.agent.history import Also
from agentbot.agent.news import NOTHING_TO_REPORT
from agentbot.agent.reply import Happening, Reply
from agentbot.chat import Chat
from agentbot.dispatch.progress import Progress
from agentbot.store import marks, outbox, transcript
from agentbot.store.database import Database, Tx
from agentbot.store.inbox import Entry
from agentbot.store.outbox import Replaces
from agentbot.text import redact
from channels.messages import Button

_IN_PLACE_S = 20  # an edit does not notify, so the end of longer work is a new message
_NOTE_CHARS = 400  # longer text between tool calls is more than a note


class Presenter:
    def __init__(self, db: Database, chat: Chat, on_news: Callable[[list[Entry], bool], None]) -> None:
        self._chat, self._on_news = chat, on_news
        self.progress = Progress(db, chat)
        self._first, self._checks = True, 0
        self._steered = self._owes_reply = False
        self._lasting = 0  # responses to come whose words may be an answer to a person, and so are more than notes

    def report(self, what: Happening, text: str) -> None:
        self.progress.report(what, text)

    def heard(self, entries: list[Entry]) -> None:
        kinds = {entry.kind for entry in entries if entry.wakes}
        self._on_news(entries, self._first)
        self._lasting -= 1
        self._checks += sum(entry.kind == "schedule" for entry in entries)
        if spoken := "message" in kinds:
            self._owes_reply, self._steered = True, not self._first
            self._lasting = 3 if self._steered else 1  # it may look something up before it answers
        if spoken or (self._first and "schedule" not in kinds):  # a check may have nothing to say
            self.progress.show()
        self._first = False

    def says(self, reply: Reply, final: bool) -> Also | None:
        text = reply.text
        if final:
            self.progress.pause()
            verdict = text.rpartition("\n")[2] if self._checks == 1 else text  # of two checks, one may have news
            silent = NOTHING_TO_REPORT in verdict and not verdict.replace(NOTHING_TO_REPORT, "").strip("*`. \n")
            if (silent or not text) and not self._owes_reply:
                return None
            text = text.replace(NOTHING_TO_REPORT, "Nothing to report") or "(The model ended its turn without a reply.)"
        else:
            self.progress.report("request", "")
            self._owes_reply &= not any(call["name"] == "send_message" for call in reply.calls)
            if text and reply.stop_reason == "tool_use" and self._lasting <= 0 and len(text) < _NOTE_CHARS:
                self.progress.report("thought", text)
                return None
        if not text:
            return None
        self._owes_reply, replaces = False, self._replaces()
        return lambda tx: say(tx, self._chat, text, replaces)

    def notice(self, text: str) -> Also:
        return lambda tx: outbox.add(tx, self._chat.channel, self._chat.place.chat, f"ℹ️ {text}")

    def fails(self, why: str) -> Also:
        self.progress.pause()
        replaces = self._replaces()
        return lambda tx: outbox.add(tx, self._chat.channel, self._chat.place.chat, f"⚠️ {why}", replaces=replaces)

    def capped(self, why: Capped, asked_by: str) -> Also:
        self.progress.pause()
        replaces = self._replaces()
        return lambda tx: announce_cap(tx, self._chat, why, asked_by, replaces)

    def _replaces(self) -> Replaces:
        return "anew" if self._steered or time.time() - self.progress.since > _IN_PLACE_S else "in_place"


def say(tx: Tx, chat: Chat, text: str, replaces: Replaces = "") -> None:
    """The bot's own words: sent, and kept in the transcript."""
    outbox.add(tx, chat.channel, chat.place.chat, text, replaces=replaces)
    transcript.add(tx, chat.id, "", "bot", time.time(), redact(text))


def announce_cap(tx: Tx, chat: Chat, why: Capped, asked_by: str, replaces: Replaces = "") -> None:
    here, owner = (chat.channel, chat.place.chat), chat.owner_address(asked_by)
    button = [Button("Continue", f"cap:{chat.id}:{why.account}")]
    text = f"⏸ Paused: {why}. An owner can let me continue; the cap starts again at midnight."
    outbox.add(tx, *here, text, button if owner == here else (), replaces=replaces)
    if owner and owner != here and marks.allow(tx, f"cap:{chat.id}", 1, 3600):
        outbox.add(tx, *owner, f"⏸ The chat {':'.join(here)} is paused: {why}.", button)
