"""The messages that a message points at. They are fetched only when it is answered."""

import json
import re
from collections import deque
from typing import NamedTuple

from channels.base import Refused
from channels.listening import Recent
from channels.messages import Quote
from channels.pointing import CLOSED, LOOK_BACK, MAX_ABOVE, RELATIONS, Kind
from channels.slack import content
from channels.slack.addresses import Address
from channels.slack.api import Api, ApiRefusal, Json
from channels.slack.directory import Directory

_MAX_MEMBERSHIPS = 1000
_LINK = re.compile(
    r"https://[\w.-]+\.slack\.com/archives/([CGD][A-Z0-9]+)/p([0-9]{10})([0-9]{6})(?:\?thread_ts=([0-9]+\.[0-9]+))?"
)


class Pointer(NamedTuple):
    kind: Kind
    channel: str
    ts: str
    thread: str = ""  # that it lies in
    asker: str = ""  # if it is in another channel than theirs


class Pointers:
    def __init__(self) -> None:
        self._posts: Recent[str, deque[str]] = Recent()  # by channel: a bot's post as its ts, any other message as ""
        self._asked: Recent[tuple[Address, str], bool] = Recent()  # by chat and person

    def note(self, channel: str, message: Json) -> None:
        """Of each message that is in no thread."""
        if channel not in self._posts:
            self._posts[channel] = deque(maxlen=LOOK_BACK)
        self._posts[channel].append(message["ts"] if content.is_automatic(message) else "")

    def forget(self, chat: Address, person: str) -> None:
        self._asked.pop((chat, person), None)

    def of(self, message: Json, chat: Address, knows_start: bool) -> tuple[str, ...]:
        found = []
        if chat.ts == message["ts"]:
            above = [ts for ts in dict.fromkeys(self._posts.get(chat.channel, ())) if ts]
            found += [Pointer("above", chat.channel, ts) for ts in above[-MAX_ABOVE:]]
        elif chat.ts and not knows_start and (chat, message["user"]) not in self._asked:
            found.append(Pointer("starter", *chat))
        self._asked[chat, message["user"]] = True
        for channel, seconds, fraction, thread in _LINK.findall(message.get("text") or ""):
            asker = "" if channel == chat.channel else message["user"]
            found.append(Pointer("link", channel, f"{seconds}.{fraction}", thread, asker))
        return tuple(dict.fromkeys(map(json.dumps, found)))


async def look_up(api: Api, directory: Directory, written: str) -> list[Quote]:
    pointer = Pointer(*json.loads(written))
    try:
        message = await _fetch(api, pointer) if await _may_read(api, pointer) else None
    except ApiRefusal:
        message = None
    if not message:
        if pointer.kind == "link":
            raise Refused(CLOSED)
        return []
    await directory.learn(filter(None, [message.get("user"), *content.ids_in(message)]))
    files = () if pointer.kind == "above" else content.files(message, directory)
    author = "" if message.get("user") == directory.bot.id else content.author(message, directory)
    text, quoted = content.whole(message, directory), tuple(file.passed_on(quoted=True) for file in files)
    return [Quote(RELATIONS[pointer.kind], author, text, quoted)]


async def _fetch(api: Api, pointer: Pointer) -> Json | None:
    """A thread's first message comes along, whichever is asked for."""
    only: Json = {"oldest": pointer.ts, "latest": pointer.ts, "inclusive": True, "limit": 2}
    page = await api.call(
        api.web.conversations_replies(channel=pointer.channel, ts=pointer.thread or pointer.ts, **only)
    )
    return next((message for message in page["messages"] or () if message["ts"] == pointer.ts), None)


async def _may_read(api: Api, pointer: Pointer) -> bool:
    """The bot often sees more than the person who asks. A guest may not read even a public channel without joining."""
    if not pointer.asker:
        return True
    query = {"user": pointer.asker, "types": "public_channel,private_channel,mpim"}
    theirs = await api.pages(api.web.users_conversations, "channels", _MAX_MEMBERSHIPS, **query)
    return any(channel["id"] == pointer.channel for channel in theirs)
