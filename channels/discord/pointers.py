"""The messages that a message points at. They are fetched only when it is answered, so a stranger causes no request."""

import json
import re
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import discord

from channels.base import Refused
from channels.discord import content
from channels.discord.api import Client
from channels.listening import Recent
from channels.messages import Quote
from channels.pointing import CLOSED, LOOK_BACK, MAX_ABOVE, RELATIONS, Kind

_LINK = re.compile(r"https://(?:\w+\.)?discord(?:app)?\.com/channels/(@me|[0-9]{1,20})/([0-9]{1,20})/([0-9]{1,20})")


class Pointer(NamedTuple):
    kind: Kind
    guild: int  # 0 for a direct message
    channel: int
    message: int  # for "above", the one that asks
    asker: int
    asked_in: int
    after: int = 0  # for "above": the conversation has had the posts up to this one
    own_too: bool = False  # for "above": a new thread does not know what this bot posted in the channel


class Pointers:
    def __init__(self, me: int) -> None:
        self._me = me
        self._posts: Recent[int, deque[int]] = Recent()  # by channel: a bot's post as its id, any other message as 0
        self._asked: Recent[tuple[str, int], int] = Recent()  # by chat and person, their last message to the bot

    def note(self, message: discord.Message, is_post: bool) -> None:
        if message.channel.id not in self._posts:
            self._posts[message.channel.id] = deque(maxlen=LOOK_BACK)
        self._posts[message.channel.id].append(message.id if is_post else 0)

    def forget(self, chat: str, person: int) -> None:
        self._asked.pop((chat, person), None)

    def of(self, message: discord.Message, chat: str, opens_thread: bool) -> tuple[str, ...]:
        after = self._asked.get((chat, message.author.id), 0)
        after = after if after < message.id else 0  # it is read again, or edited
        self._asked[chat, message.author.id] = message.id
        return tuple(dict.fromkeys(map(json.dumps, self._find(message, after, opens_thread))))

    def _find(self, message: discord.Message, after: int, opens_thread: bool) -> Iterator[Pointer]:
        channel, guild = message.channel, message.guild.id if message.guild else 0
        here = Pointer("above", guild, channel.id, message.id, message.author.id, channel.id, after, opens_thread)
        if (
            isinstance(channel, discord.Thread)
            and channel.owner_id != self._me
            and not after
            and message.id != channel.id
        ):
            in_forum = isinstance(channel.parent, discord.ForumChannel)
            yield here._replace(
                kind="starter", channel=channel.id if in_forum else channel.parent_id, message=channel.id
            )
        posts = self._posts.get(channel.id, ())
        if message.type is discord.MessageType.reply:
            if (reference := message.reference) and reference.message_id and not reference.resolved:
                yield here._replace(kind="reply", message=reference.message_id)
        elif guild and (max(posts, default=0) > after or (not after and len(posts) < LOOK_BACK)):
            yield here
        for server, place, id_ in _LINK.findall(message.content):
            guild = 0 if server == "@me" else int(server)
            yield here._replace(kind="link", guild=guild, channel=int(place), message=int(id_))


async def look_up(client: Client, written: str, cache_is_live: bool) -> list[Quote]:
    assert client.user
    pointer = Pointer(*json.loads(written))
    named, above = pointer.kind in ("link", "reply"), pointer.kind == "above"
    try:
        if named and not await _may_read(client, pointer, cache_is_live):
            raise Refused(CLOSED)
        found = await _fetch(client, pointer)
        if found and not named and not await _may_read(client, pointer, cache_is_live):
            found = []
    except discord.HTTPException as error:
        if error.status == 401:
            raise
        found = []
    except discord.InvalidData:  # the channel is not in the server that the link names
        found = []
    if named and not found:
        raise Refused(CLOSED)
    quotes = []
    for message in reversed(found):
        files = () if above else tuple(file.passed_on(quoted=True) for file in content.files(message))
        author, text = content.author(message, client.user), content.whole(message, client.user)
        quotes.append(Quote(RELATIONS[pointer.kind], author, text, files))
    return quotes


async def _fetch(client: Client, pointer: Pointer) -> list[discord.Message]:
    """Newest first."""
    cached = client.get_channel(pointer.channel)
    channel = cached if isinstance(cached, discord.abc.Messageable) else client.get_partial_messageable(pointer.channel)
    if pointer.kind != "above":
        nearest = channel.history(limit=1, before=discord.Object(pointer.message + 1))
        return [message async for message in nearest if message.id == pointer.message]
    posts = [
        message
        async for message in channel.history(limit=LOOK_BACK, before=discord.Object(pointer.message))
        if content.is_automatic(message)
        and message.id > max(pointer.after, channel.id)  # a forum post's first message comes as its starter
        and message.type is not discord.MessageType.thread_starter_message
        and (pointer.own_too or message.author != client.user)
    ]
    return posts[:MAX_ABOVE]


async def _may_read(client: Client, pointer: Pointer, cache_is_live: bool) -> bool:
    """The bot often sees more than the person who asks."""
    if not pointer.guild:
        return pointer.channel == pointer.asked_in and isinstance(
            await client.fetch_channel(pointer.channel), discord.DMChannel
        )
    guild = (cache_is_live and client.get_guild(pointer.guild)) or await client.fetch_guild(pointer.guild)
    channel = guild.get_channel_or_thread(pointer.channel) or await guild.fetch_channel(pointer.channel)
    if isinstance(channel, discord.Thread):
        if channel.is_private() and channel.id != pointer.asked_in:
            return False
        channel = guild.get_channel(channel.parent_id) or await guild.fetch_channel(channel.parent_id)
    may = channel.permissions_for(await guild.fetch_member(pointer.asker))
    return may.view_channel and may.read_message_history
