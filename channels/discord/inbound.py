"""Turns Discord's messages and interactions into the channel's.

A public thread's address is "<channel>:<thread>". A thread takes the id of the message that it starts from, so a
mention has its thread's address before the thread exists.
"""

from dataclasses import replace
from typing import Any

import discord

from channels import faults
from channels.discord import content
from channels.discord.api import Client
from channels.discord.pointers import Pointers
from channels.listening import Recent
from channels.messages import Message, Original, Person, Place, Post, Press, Quote, parse_command
from channels.pointing import needs_pointers
from channels.reading import PASTE_WAIT, edit_id, encodable, without_address

NEAR_LIMIT = 1900
_SPOKEN = (discord.MessageType.default, discord.MessageType.reply)


class Reader:
    def __init__(self, client: Client) -> None:
        assert client.user
        self._client, self._me, self._name = client, client.user, f"@{client.user.name}"
        self._pointers = Pointers(client.user.id)
        self._pastes: Recent[tuple[int, int], Message] = Recent()  # only the first part carries the mention
        self.titles: Recent[str, str] = Recent()  # by address, for the threads that are yet to be opened

    def message(self, message: discord.Message, marks: dict[str, str], edited: bool = False) -> Message | None:
        """`marks` names the one person in each of the bot's threads, or nobody once a second has spoken."""
        automatic, heard = content.is_automatic(message), None
        if not automatic and message.type in _SPOKEN:
            try:
                heard = self._spoken(message, marks, edited)
            except Exception as error:
                faults.report("read a Discord message in full", error)
                heard = None if edited else self._salvage(message, marks)
        if message.guild and not edited:
            # Where the bot answers in place, its own posts are in the conversation already.
            is_known = message.author.id == self._me.id and not _can_open_thread(message.channel)
            self._pointers.note(message, is_post=automatic and not is_known)
        return heard

    def post(self, message: discord.Message) -> Post | None:
        if not message.guild or message.author.id == self._me.id:
            return None
        sender = Person(str(message.webhook_id or message.author.id), encodable(message.author.display_name))
        return Post(str(message.id), _place(message.channel), sender, content.whole(message, self._me))

    def _spoken(self, message: discord.Message, marks: dict[str, str], edited: bool) -> Message | None:
        author, place = message.author, _place(message.channel)
        partner = f"thread:{message.channel.id}"
        if not edited and marks.get(partner, "") not in ("", str(author.id)):
            marks[partner] = ""
        mentions = {mention.id for mention in message.mentions} | {role.id for role in message.role_mentions}
        mentioned = not content.own_ids(message, self._me.id).isdisjoint(mentions)
        words = content.with_names(message.content, message, self._me).strip()
        words = without_address(words, self._name) if mentioned else words
        command = "" if edited else parse_command(words, self._me.name)
        text, files = self._text(message, words), tuple(content.files(message))
        if command is None or not (text or files):
            return None
        sent_at = (message.edited_at if edited and message.edited_at else message.created_at).timestamp()
        replied = self._replied(message)
        addressed = (
            place.private
            or bool(command)
            or mentioned
            or bool(replied.text and not replied.author)
            or marks.get(partner) == str(author.id)
        )
        paste, opens_thread = self._pastes.pop((message.channel.id, author.id), None), False
        if paste and not edited and not command and 0 <= sent_at - paste.sent_at <= PASTE_WAIT:
            place, addressed = paste.place, True
        elif addressed and not command and _can_open_thread(message.channel):
            place, opens_thread = _thread_of(place, message.id), True
            marks.setdefault(f"thread:{message.id}", str(author.id))
            self.titles[place.chat] = " ".join(text.split())[:60] or files[0].name[:60]
            place = replace(place, title=f"{_place(message.channel).title} › {self.titles[place.chat]}")
        if command == "new":
            self._pointers.forget(place.chat, author.id)
        heard = Message(
            edit_id(str(message.id), text, sent_at) if edited else str(message.id),
            place,
            _person(author),
            text,
            sent_at,
            addressed=addressed,
            command=command,
            attachments=files + replied.attachments,
            age=self._client.clock.age(sent_at),
            reply_to=str(message.reference.message_id) if message.reference and replied.text else "",
            quote=replied.text,
            quoted_from=replied.author,
            forwarded_from=_origin(message),
            edit_of=Original(str(message.id), message.created_at.timestamp()) if edited else None,
            more_within=PASTE_WAIT if not edited and len(message.content) >= NEAR_LIMIT else 0.0,
            bot_name=self._name if mentioned and self._name in words else "",
            incomplete=message.id in self._client.incomplete,
        )
        if heard.more_within and addressed:
            self._pastes[message.channel.id, author.id] = heard
        if needs_pointers(heard):
            return replace(heard, pointers=self._pointers.of(message, place.chat, opens_thread))
        return heard

    def _salvage(self, message: discord.Message, marks: dict[str, str]) -> Message:
        place, words = _place(message.channel), encodable(message.content)
        command, is_partner = parse_command(words, self._me.name) or "", marks.get(f"thread:{message.channel.id}")
        addressed = (
            place.private or bool(command) or self._me in message.mentions or is_partner == str(message.author.id)
        )
        sender, sent_at = _person(message.author), message.created_at.timestamp()
        return Message(str(message.id), place, sender, words, sent_at, addressed, command, incomplete=True)

    def interaction(self, event: discord.Interaction) -> Message | Press | None:
        data: Any = event.data
        if not event.channel or not data:
            return None
        place, sender = _place(event.channel), _person(event.user)
        if event.type is discord.InteractionType.component and event.message:
            reference = event.message.reference
            if reference and reference.message_id:  # the bot replies only in place of a thread that was refused
                place = _thread_of(place, reference.message_id)
            return Press(str(event.id), place, sender, data["custom_id"], str(event.message.id))
        if event.type is discord.InteractionType.application_command:
            if data["name"] == "new":
                self._pointers.forget(place.chat, event.user.id)
            text = " ".join([f"/{data['name']}", *(str(option["value"]) for option in data.get("options", ()))])
            return Message(
                str(event.id), place, sender, encodable(text), event.created_at.timestamp(), command=data["name"]
            )
        return None

    def _text(self, message: discord.Message, words: str) -> str:
        more = list(content.extras(message, cards=False))
        for forwarded in message.message_snapshots:
            more += [forwarded.content, *content.extras(forwarded, cards=True)]
        return "\n".join(filter(None, (words, content.with_names("\n".join(filter(None, more)), message, self._me))))

    def _replied(self, message: discord.Message) -> Quote:
        replied = message.reference.resolved if message.reference else None
        if not isinstance(replied, discord.Message):
            return Quote("", "someone", "[a message that has been deleted]") if replied else Quote("", "", "")
        author = content.author(replied, self._me)
        files = tuple(file.passed_on(quoted=True) for file in content.files(replied)) if author else ()
        return Quote("", author, content.whole(replied, self._me), files)


def _can_open_thread(channel: object) -> bool:
    if not isinstance(channel, discord.TextChannel) or not channel.guild.me:
        return False
    may = channel.permissions_for(channel.guild.me)
    return may.create_public_threads and may.send_messages_in_threads


def is_private(channel: object) -> bool:
    return getattr(channel, "type", None) is discord.ChannelType.private


def _place(channel: Any) -> Place:
    id_ = str(channel.id)
    if is_private(channel):
        return Place(id_, "", (id_,))
    guild = channel.guild.id if channel.guild else getattr(channel, "guild_id", None)
    name = encodable(getattr(channel, "name", None) or "")
    if not isinstance(channel, discord.Thread):
        return Place(id_, id_, (id_, str(guild)) if guild else (id_,), title=name and f"#{name}")
    parent = str(channel.parent_id)
    within = (id_, parent, str(guild))
    title = f"#{encodable(channel.parent.name)} › {name}" if channel.parent else name
    if channel.is_private():
        return Place(id_, id_, within, title=title)
    return Place(f"{parent}:{id_}", parent, within, parent, title)


def _thread_of(channel: Place, message_id: int) -> Place:
    return Place(f"{channel.chat}:{message_id}", channel.space, (str(message_id), *channel.within), channel.chat)


def _person(user: discord.User | discord.Member) -> Person:
    roles = user.roles if isinstance(user, discord.Member) else ()
    return Person(str(user.id), encodable(user.display_name), tuple(str(r.id) for r in roles if not r.is_default()))


def _origin(message: discord.Message) -> str:
    """Discord does not tell who wrote a forwarded message."""
    if not message.message_snapshots or not message.reference:
        return ""
    return content.channel_name(message, message.reference.channel_id) or "another Discord chat"
