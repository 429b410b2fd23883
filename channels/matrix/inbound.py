"""Turns a room's decrypted events into the channel's updates.

The mark "thread:<id>" names its `Partner`, or nobody once a second has spoken.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple, Self

from channels.matrix import buttons, content
from channels.matrix.api import Api, Json
from channels.matrix.content import at, related, text_at
from channels.matrix.history import Earlier, History
from channels.matrix.marks import Marks
from channels.matrix.rooms import Address, Room, Rooms
from channels.messages import Message, Original, Place, Post, Press, Quote, Update, parse_command
from channels.reading import without_address

UNDECRYPTABLE = (
    "I could not decrypt it, because your app did not give me its key. Send it again. If that fails too, send "
    "/discardsession in Element, and check that your app sends to unverified devices"
)


class Partner(NamedTuple):
    """The one person in a thread with the bot."""

    person: str
    opener: str  # the event in which they first spoke to it there

    @classmethod
    def parse(cls, mark: str) -> Self:
        person, _, opener = mark.rpartition(" ")
        return cls(person, opener)


class InThread(NamedTuple):
    addressed: bool
    first: Earlier | None = None  # the thread's first message, if the bot is new to it


class Reader:
    def __init__(self, api: Api, marks: Marks, rooms: Rooms, history: History, commands: Collection[str]) -> None:
        self._api, self._marks, self._rooms, self._history, self._commands = api, marks, rooms, history, commands
        self._me, self._name = api.me, api.me.partition(":")[0]

    async def read(self, room: Room, event: Json) -> Update | None:
        if event["type"] == "m.room.redaction":
            self._history.delete(room, text_at(event, "redacts") or text_at(event, "content", "redacts"))
        elif event["type"] == "m.reaction":
            return await self._press(room, event)
        elif event["type"] in content.SPOKEN and event["content"]:
            if original := related(event["content"], "m.replace"):
                return await self._edit(room, event, original)
            return await self._message(room, event, self._history.note(room, event))
        return None

    def unreadable(self, room: Room, event: Json, why: str) -> Message:
        sent_at = event["origin_server_ts"] / 1000
        place = self._rooms.place(room, event["sender"], related(event["content"], "m.thread"), sent_at)
        return Message(
            event["event_id"], place, room.person(event["sender"]), "", sent_at, place.private, unreadable=why
        )

    async def _press(self, room: Room, event: Json) -> Press | None:
        id_, sender = related(event["content"], "m.annotation"), event["sender"]
        key = buttons.key_of(text_at(event, "content", "m.relates_to", "key"))
        message = await self._history.find(room, id_) if key and id_ else None
        if not message or message.sender != self._me or not (data := at(message.content, buttons.FIELD, "data", key)):
            return None
        chat = message.content[buttons.FIELD]["chat"]
        if person := Address.parse(chat).person:  # whatever the room has become since
            return Press(event["event_id"], Place(chat), room.person(sender), data, id_) if person == sender else None
        place = self._rooms.place(room, sender, message.thread, event["origin_server_ts"] / 1000)
        return Press(event["event_id"], place, room.person(sender), data, id_)

    async def _edit(self, room: Room, event: Json, id_: str) -> Update | None:
        original, new = await self._history.find(room, id_), event["content"].get("m.new_content")
        if not original or original.deleted or original.sender != event["sender"] or not isinstance(new, dict):
            return None
        original.replace(new)
        heard = await self._message(room, event | {"content": new}, original, Original(id_, original.sent_at))
        return heard if isinstance(heard, Message) else None

    async def _message(self, room: Room, event: Json, noted: Earlier, edit_of: Original | None = None) -> Update | None:
        thread, reply_to = noted.thread, noted.reply_to
        said, sender, sent_at = event["content"], room.person(event["sender"]), event["origin_server_ts"] / 1000
        place = self._rooms.place(room, sender.id, thread, edit_of.sent_at if edit_of else sent_at)
        words, files = content.words(said).strip(), content.files(said)
        if said.get("msgtype") == "m.notice":  # as bots write
            return None if place.private else Post(event["event_id"], place, sender, words)
        named, mentioned = content.with_mention(words, said, self._me, self._name, room.names.get(self._me, ""))
        text = without_address(named, self._name) if mentioned else words
        command = "" if edit_of else parse_command(text, self._name[1:], "/!")
        if command is None or not (text or files):
            return None
        if not (place.private or mentioned or command in self._commands):  # every bot in the room takes "!"
            command = ""
        replied = await self._history.find(room, reply_to) if reply_to else None
        addressed = place.private or mentioned or bool(command) or bool(replied and replied.sender == self._me)
        if thread and edit_of:
            addressed |= Partner.parse(self._marks.get(f"thread:{thread}", "")).person == sender.id
        elif thread:
            in_thread = await self._follow_thread(room, thread, event, addressed)
            addressed, replied = in_thread.addressed, replied or in_thread.first
        quote = self._quote(room, place, replied) if replied or reply_to else Quote("", "", "")
        heard = Message(event["event_id"], place, sender, text, sent_at, addressed, command, files + quote.attachments)
        return replace(
            heard,
            age=self._api.clock.age(sent_at),
            reply_to=reply_to,
            quote=quote.text,
            quoted_from=quote.author,
            edit_of=edit_of,
            bot_name=self._name if mentioned and self._name in text else "",
        )

    async def _follow_thread(self, room: Room, thread: str, event: Json, addressed: bool) -> InThread:
        """Whoever first speaks to the bot in a thread on their message, or on the bot's, needs no more mentions."""
        mark, speaker = f"thread:{thread}", Partner(event["sender"], event["event_id"])
        if mark not in self._marks:
            first = await self._history.find(room, thread)
            if not first or not (addressed or first.sender == self._me):
                return InThread(addressed)
            self._marks[mark] = " ".join(speaker) if first.sender in (self._me, speaker.person) else ""
            return InThread(True, first)
        partner = Partner.parse(self._marks[mark])
        if partner.person != speaker.person:
            self._marks[mark] = ""
            return InThread(addressed)
        is_read_again = partner.opener == speaker.opener
        return InThread(True, await self._history.find(room, thread) if is_read_again else None)

    def _quote(self, room: Room, place: Place, earlier: Earlier | None) -> Quote:
        """A newcomer must not have the bot read out what was said in private."""
        hidden_until = 0 if place.private else room.past.private_until or room.past.shared_at
        if not earlier or not earlier.content or earlier.sent_at < hidden_until:
            return Quote("", "someone", "[a message that has been deleted, or that the bot cannot read]")
        files = tuple(file.passed_on(quoted=True) for file in content.files(earlier.content))
        text = content.words(earlier.content) or " ".join(f"[{file.name}]" for file in files)
        if earlier.sender == self._me:
            return Quote("", "", text)
        return Quote("", room.person(earlier.sender).name, text, files)
