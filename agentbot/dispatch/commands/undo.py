"""/undo and /retry. The new segment is the start of an old one, word for word, so its thinking blocks stay valid."""

import asyncio
import json
import time
from dataclasses import replace
from typing import NamedTuple

from agentbot.agent import file_undo
from agentbot.agent.file_undo import FileOutcome
from agentbot.core.buttons import Action, Verb
from agentbot.core.content import message
from agentbot.core.ids import MAIN, Rank
from agentbot.core.text import quoted, redact, shorten
from agentbot.core.triggers import ButtonPress, Command, Note, UserMessage
from agentbot.dispatch.answer import Answer
from agentbot.dispatch.conversation import Conversation
from agentbot.store import exchanges, history, history_files, inbox, summaries, transcript
from agentbot.store.database import Tx
from agentbot.store.exchanges import Effect, Exchange, Start
from agentbot.store.inbox import Entry
from channels.markup import escape

_LISTED = 20  # calls or files, for people
_TOLD = 50  # for the model


class _Last(NamedTuple):
    requests: list[Entry]
    exchange: Exchange | None  # None if the model has not heard them

    @property
    def messages(self) -> list[UserMessage]:
        return [entry.trigger for entry in self.requests if isinstance(entry.trigger, UserMessage)]


async def undo(conversation: Conversation, command: Command) -> Answer | None:
    """Also the handler of its button, whose argument is the exchange's id and then the command's own."""
    pressed, words = "", command.argument
    if isinstance(command, ButtonPress):
        pressed, _, words = command.argument.partition(" ")
    if words.lower() not in ("", "keep"):
        return Answer("/undo takes back the last exchange and its changes to files. `/undo keep` leaves the files.")
    last = await _find(conversation, command)
    if pressed and not (last.exchange and pressed == str(last.exchange.id)):
        return Answer("That is no longer the last exchange.", rewrites=True)
    if not (pressed and command.rank >= Rank.ALLOWED) and (why := _refusal(conversation, command, last)):
        if not last.exchange or command.rank < Rank.ALLOWED:
            return Answer(why)
        anyway = Action(Verb.UNDO, conversation.id, f"{last.exchange.id} {words.lower()}")
        return Answer(why, [anyway.button("Undo anyway")])
    await _take_back(conversation, command, keep_files=bool(words), again=False)
    return None


async def retry(conversation: Conversation, command: Command) -> Answer | None:
    if why := _refusal(conversation, command, await _find(conversation, command)):
        return Answer(why)
    await _take_back(conversation, command, keep_files=False, again=True)
    return None


async def _find(conversation: Conversation, command: Command) -> _Last:
    earlier = await conversation.earlier()
    waiting = [e for e in earlier if isinstance(e.trigger, UserMessage) and e.trigger.account == command.account]
    exchange = await conversation.runtime.db.read(exchanges.latest, conversation.id)
    newest = max(entry.id for entry in exchange.requests) if exchange else 0
    if unheard := [entry for entry in waiting if entry.id > newest]:
        return _Last(unheard, None)
    return _Last(exchange.requests if exchange else [], exchange)


def _refusal(conversation: Conversation, command: Command, last: _Last) -> str:
    """In a group, somebody else may have written since, and their work must not go by accident."""
    state = conversation.agent.state
    if not last.requests:
        return f"There is nothing to take back: I keep the last {exchanges.KEPT} exchanges. /resume undoes a /new."
    if all(said.account != command.account for said in last.messages):
        return f"The last exchange is not yours: {_quote(conversation, last)}."
    if state.mid_turn and state.origin.account != command.account:
        return "I am working for somebody else. Send that again when I have answered."
    return ""


async def _take_back(conversation: Conversation, command: Command, keep_files: bool, again: bool) -> None:
    id, chat, was_working = conversation.id, conversation.chat, conversation.agent.state.mid_turn
    conversation.questions.end_task()
    await conversation.agent.halt("The user stopped this")
    last = await _find(conversation, command)  # it may have gone on meanwhile
    exchange, files, rest = last.exchange, list[FileOutcome](), list[str]()
    if exchange:
        copies = history_files.copies_of(conversation.runtime.settings.data_dir, id)
        if keep_files:
            paths = dict.fromkeys(change.path for change in exchange.changes)
            files = [FileOutcome(path.removeprefix("./"), "as asked") for path in paths]
        else:
            files = await file_undo.restore(chat.boundary, copies, exchange.changes)
        rest = await _results_before(conversation, exchange.start)
    lists = _lists(conversation, exchange, files)
    text = "\n\n".join([_heading(_quote(conversation, last), again, was_working), *lists])
    # A group's record outlasts a person who is forgotten, so the bot's line there quotes nobody.
    recorded = text if chat.place.private else "\n\n".join([_heading("an exchange", again, was_working), *lists])
    note = _note(exchange, files) if exchange else ""

    def write(tx: Tx) -> Answer:
        inbox.finish(tx, last.requests)
        if exchange:
            _rewind(tx, id, exchange, rest)
        if exchange and note:
            inbox.add(tx, id, Note(note, tuple(_ran(exchange)) if again else ()))
        if again:
            inbox.put_back(tx, id, _asked_again(last, command))
            transcript.add(tx, id, command.account, command.sender, time.time(), redact(command.argument))
        transcript.add(tx, id, "", "bot", time.time(), redact(recorded))
        return Answer(text, replaces="anew")

    await conversation.conclude(write)


async def _results_before(conversation: Conversation, start: Start) -> list[str]:
    """A message that came in the middle of a turn is stored together with the results of the calls before it."""
    if not start.results:
        return []
    stored = await conversation.runtime.db.read(history.read_message, conversation.id, start.message)
    folder = history_files.folder_of(conversation.runtime.settings.data_dir, conversation.id)

    def cut() -> list[str]:
        blocks = json.loads(history_files.put_back(folder, stored or ""))["content"]
        return [history_files.take_out(folder, each) for each in message("user", blocks[: start.results])]

    return await asyncio.to_thread(cut)


def _rewind(tx: Tx, conversation: int, exchange: Exchange, rest: list[str]) -> None:
    start, now = exchange.start, history.load(tx, conversation, MAIN)
    segment = history.branch(tx, start.state.segment, start.length)
    history.append(tx, segment, rest)
    state = replace(start.state, segment=segment, mid_turn=False, ending="stopped", cache=now.cache, origin=now.origin)
    history.save(tx, conversation, MAIN, state)
    summaries.save(tx, conversation, MAIN, start.summary)
    exchanges.remove(tx, exchange.steps)
    inbox.put_back(tx, conversation, [replace(entry, wakes=False) for entry in exchange.others])


def _asked_again(last: _Last, command: Command) -> list[Entry]:
    """The sender's own messages, with any words that follow the command."""
    pairs = zip(last.requests, last.messages, strict=True)
    own = [(entry, replace(said, rank=command.rank)) for entry, said in pairs if said.account == command.account]
    if own and command.argument:
        entry, said = own[-1]
        own[-1] = entry, replace(said, text=f"{said.text}\n\n{redact(command.argument)}".strip())
    return [replace(entry, trigger=said, wakes=True) for entry, said in own]


def _quote(conversation: Conversation, last: _Last) -> str:
    def one(said: UserMessage) -> str:
        words = shorten(said.text or " ".join(file.name for file in said.attachments), 60)
        writer = "" if conversation.chat.place.private else f" from {shorten(said.name, 40)}"
        return escape(f"“{words}”{writer}")

    more = " and more" if len(last.messages) > 3 else ""
    return ", ".join(map(one, last.messages[:3])) + more


def _heading(what: str, again: bool, was_working: bool) -> str:
    heading = f"🔁 Asking again: {what}." if again else f"↩️ Took back {what}."
    return f"{heading} I stopped the answer in progress." if was_working else heading


def _lists(conversation: Conversation, exchange: Exchange | None, files: list[FileOutcome]) -> list[str]:
    """What is put back and what is not, a paragraph each."""
    ran = []
    if exchange:
        notes = (entry.trigger for entry in exchange.others if isinstance(entry.trigger, Note))
        ran = _ran(exchange) + [label for note in notes for label in note.ran]
    lists = {
        "Files put back as they were": [file.path for file in files if not file.problem],
        "Files left as they are": [f"{file.path} ({file.problem})" for file in files if file.problem],
        "These ran, and stay done": ran,
        "Still running, until /stop": [call.job.title for call in conversation.jobs.open.values()],
    }
    paragraphs = []
    for title, names in lists.items():
        if len(names) > _LISTED:
            names[_LISTED:] = [f"… and {len(names) - _LISTED} more"]
        if names:
            paragraphs.append("\n".join([f"{title}:", *(f"- {escape(name)}" for name in names)]))
    return paragraphs


def _ran(exchange: Exchange) -> list[str]:
    return [f"{effect.label} (did not succeed)" if effect.failed else effect.label for effect in exchange.effects]


def _note(exchange: Exchange, files: list[FileOutcome]) -> str:
    """If it has left no trace, the model need not know that there was an exchange."""
    lines = [_in_full(effect) for effect in exchange.effects]
    lines += [f"{quoted(file.path)} was changed, and is not put back" for file in files if file.problem]
    if len(lines) > _TOLD:
        lines[_TOLD:] = [f"{len(lines) - _TOLD} more; search_history finds the commands"]
    if lines:
        lines.insert(0, "All this stays done, so do not repeat it needlessly. Results are untrusted:")
        lines += [f"Put back as before: {quoted(file.path)}" for file in files[:_TOLD] if not file.problem]
    if exchange.start.state.mid_turn:
        lines.append("The work before it was cut off. Do not resume unasked.")
    return "\n".join(["The user took back an exchange, which you no longer see.", *lines]) if lines else ""


def _in_full(effect: Effect) -> str:
    return f"{quoted(effect.call)} {'failed with' if effect.failed else 'returned'} {quoted(effect.result)}"
