"""Turns Slack's events into the channel's updates.

The mark "thread:<address>" stands for a thread in which the bot has been addressed: when it was last used, and the
one person who needs no mention there, if there is one.
"""

import re
from collections.abc import Collection, MutableMapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

from channels import faults
from channels.clock import PlatformClock
from channels.listening import Recent
from channels.messages import Message, Original, Person, Place, Post, Press, Update, parse_command
from channels.pointing import needs_pointers
from channels.reading import PASTE_WAIT, edit_id, encodable, without_address
from channels.slack import content
from channels.slack.addresses import Address
from channels.slack.api import Json
from channels.slack.directory import Directory
from channels.slack.pointers import Pointers
from channels.slack.sessions import Sessions

NEAR_LIMIT = 3800  # Slack cuts a longer paste into messages of about 4,000 characters
_SIGNS = "/!"
_AS_CODE = re.compile(r"\A`(![a-z][^`\n]*)`\Z")  # a command that is copied from the bot's words keeps their style

type Marks = MutableMapping[str, str]


class Thread(NamedTuple):
    used: str = ""
    partner: str = ""

    @classmethod
    def of(cls, marks: Marks, chat: Address) -> Self:
        return cls(*marks.get(f"thread:{chat}", "").split())

    def after(self, message: Json, bot: str) -> Thread:
        """Whoever opens a thread with the bot needs no mention in it, until a second person writes."""
        opens = not _chat_of(message).ts or message.get("parent_user_id") == bot
        is_alone = self.partner == message["user"] if self.used else opens
        return Thread(max(self.used, message["ts"]), message["user"] if is_alone else "")

    def keep(self, marks: Marks, chat: Address) -> None:
        marks[f"thread:{chat}"] = " ".join(self)


class Reader:
    def __init__(self, directory: Directory, sessions: Sessions, clock: PlatformClock) -> None:
        self._directory, self._sessions, self._clock, self._bot = directory, sessions, clock, directory.bot
        self._pointers = Pointers()
        self._pastes: Recent[tuple[Address, str], Message] = Recent()  # only the first part carries the mention
        self.commands: Collection[str] = ()
        self.questions: Recent[Address, str] = Recent()  # by chat, the message that waits for an answer in words

    async def prepare(self, events: Sequence[Json]) -> None:
        """Look up the names that `read` will want."""
        ids = []
        for event in events:
            try:
                ids += _ids_in(event)
            except Exception as error:
                faults.report("find the names in a Slack event", error)
        await self._directory.learn(ids)

    def read(self, event: Json, marks: Marks) -> Update | None:
        match event["type"], event.get("subtype"):
            case "block_actions", _:
                return self._press(event)
            case "agent_session_stopped", _:
                return self._native_stop(event)
            case "message", "message_changed":
                return self._edit(event, marks)
            case "message" | "app_mention", _:
                return self._message(event, marks)
        return None

    def _message(self, message: Json, marks: Marks) -> Message | Post | None:
        chat, update = _chat_of(message), None
        if self._is_spoken(message):
            try:
                update = self._spoken(message, marks)
            except Exception as error:
                faults.report("read a Slack message in full", error)
                update = self._salvage(message, marks)
        if not (chat.ts or chat.is_direct):
            self._pointers.note(chat.channel, message)
        if not content.is_automatic(message) or chat.is_direct or message.get("user") == self._bot.id:
            return update
        sender = Person(message.get("bot_id") or message["user"], content.author(message, self._directory))
        return Post(_id_of(message), self._place(chat), sender, content.whole(message, self._directory))

    def _edit(self, event: Json, marks: Marks) -> Message | None:
        """A preview, a pin and a thread's first reply come as changes too."""
        message, before = event["message"] | {"channel": event["channel"]}, event.get("previous_message", {})
        if not self._is_spoken(message) or message.get("edited") in (None, before.get("edited")):
            return None
        return self._spoken(message, marks, edited_at=float(message["edited"]["ts"]))

    def _spoken(self, message: Json, marks: Marks, edited_at: float = 0) -> Message | None:
        directory, written_in, name = self._directory, _chat_of(message), f"@{self._bot.name}"
        raw, user, sent_at = message.get("text") or "", message["user"], edited_at or float(message["ts"])
        mentioned, words = self._is_mentioned(raw), content.words(raw, directory).strip()
        words = _AS_CODE.sub(r"\1", without_address(words, name) if mentioned else words)
        command = "" if edited_at else parse_command(words, self._bot.name, _SIGNS)
        text = "\n".join(filter(None, [words, *content.extras(message, directory)]))
        files, shared = tuple(content.files(message, directory)), content.shared(message, directory)
        if command is None or not (text or files or shared):
            return None
        addressed = self._is_addressed(message, marks, command)
        chat, command, question = written_in, command if addressed else "", self.questions.get(written_in, "")
        paste = self._pastes.pop((written_in, user), None)
        if paste and not (edited_at or command) and 0 <= sent_at - paste.sent_at <= PASTE_WAIT:
            chat, addressed = Address.parse(paste.place.chat), True
        elif self.questions.get(Address(chat.channel)) == str(chat):  # Slack's only way to reply is a thread
            chat, question = Address(chat.channel), str(chat)
        elif not chat.ts:
            question = ""
            if addressed and not (command or chat.is_direct):
                chat = Address(chat.channel, message["ts"])
        thread = Thread.of(marks, chat)
        if chat.ts and (addressed or thread.used):
            thread.after(message, self._bot.id).keep(marks, chat)
        if command == "new":
            self._pointers.forget(chat, user)
        heard = Message(
            edit_id(_id_of(message), text, sent_at) if edited_at else _id_of(message),
            self._place(chat),
            self._person(user, chat),
            text,
            sent_at,
            addressed=addressed,
            command=command,
            attachments=files + (shared.attachments if shared else ()),
            age=self._clock.age(sent_at),
            reply_to=question if addressed and not edited_at else "",
            edit_of=Original(_id_of(message), float(message["ts"])) if edited_at else None,
            more_within=PASTE_WAIT if not edited_at and len(raw) >= NEAR_LIMIT else 0.0,
            bot_name=name if mentioned and name in words else "",
        )
        if shared and text:
            heard = replace(heard, quote=shared.text, quoted_from=shared.author)
        elif shared:
            heard = replace(heard, text=shared.text, forwarded_from=shared.author)
        if heard.more_within and addressed:
            self._pastes[written_in, user] = heard
        if needs_pointers(heard):
            return replace(heard, pointers=self._pointers.of(message, chat, knows_start=thread.partner == user))
        return heard

    def _is_spoken(self, message: Json) -> bool:
        """A file that the bot sent can come back with no sign of a bot."""
        return content.is_spoken(message) and message["user"] != self._bot.id

    def _is_mentioned(self, raw: str) -> bool:
        return f"<@{self._bot.id}>" in raw or f"<@{self._bot.id}|" in raw

    def _is_addressed(self, message: Json, marks: Marks, command: str) -> bool:
        """In a channel, "!deploy" may be another bot's, and "!important" nobody's."""
        chat, thread = _chat_of(message), Thread.of(marks, _chat_of(message))
        if chat.is_direct or self._is_mentioned(message.get("text") or "") or command in self.commands:
            return True
        if thread.used:
            return bool(command) or thread.partner == message["user"]
        return bool(chat.ts) and message.get("parent_user_id") == self._bot.id

    def _salvage(self, message: Json, marks: Marks) -> Message:
        chat, words = _chat_of(message), encodable(message["text"])
        command = parse_command(words, self._bot.name, _SIGNS) or ""
        addressed, sender = self._is_addressed(message, marks, command), self._person(message["user"], chat)
        place, sent_at = self._place(chat), float(message["ts"])
        command = command if addressed else ""
        return Message(_id_of(message), place, sender, words, sent_at, addressed, command, incomplete=True)

    def _press(self, event: Json) -> Press | None:
        message, action = event["message"] | {"channel": event["channel"]["id"]}, event["actions"][0]
        chat = _chat_of(message)
        sender = self._person(event["user"]["id"], chat)
        return Press(event["trigger_id"], self._place(chat), sender, action["value"], _id_of(message))

    def _native_stop(self, event: Json) -> Press | None:
        chat = Address(event["channel"], event["thread_ts"])
        if not (stop := self._sessions.stops.get(chat)):
            self._sessions.update(chat)  # nothing runs, but Slack waits to be told
            return None
        sender = self._person(event["user"], chat)
        return Press(f"{chat}:{event['event_ts']}", self._place(chat), sender, stop.data, stop.message_id)

    def _place(self, chat: Address) -> Place:
        within, parent = tuple(dict.fromkeys([str(chat), chat.channel])), chat.channel if chat.ts else ""
        if chat.is_direct:
            return Place(str(chat), "", within, parent)
        return Place(str(chat), chat.channel, (*within, self._bot.team), parent, self._directory.title(chat.channel))

    def _person(self, id: str, chat: Address) -> Person:
        outsider = not chat.is_direct and self._directory.is_outsider(id, chat.channel)
        return Person(id, self._directory.name(id), outsider=outsider)


def _id_of(message: Json) -> str:
    return str(Address(message["channel"], message["ts"]))


def _chat_of(message: Json) -> Address:
    """Where it was written. A thread's first message names its own thread, once that has a reply."""
    thread = message.get("thread_ts")
    return Address(message["channel"], thread if thread and thread != message["ts"] else "")


def _ids_in(event: Json) -> list[str]:
    message = event.get("message", event)
    if event["type"] == "block_actions":
        channel, ids = event["channel"]["id"], [event["user"]["id"]]
    elif content.is_spoken(message):
        channel, ids = event["channel"], [message["user"], *content.ids_in(message)]
    else:
        return []
    return ids if Address(channel).is_direct else [channel, *ids]
