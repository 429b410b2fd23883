"""Sends to a chat's room. What is private goes only to a room that is private at that moment."""

import asyncio
import mimetypes
import secrets
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from nio.crypto import encrypt_attachment

from channels import net
from channels.base import Refused
from channels.listening import Background
from channels.matrix import buttons, render
from channels.matrix.api import Json
from channels.matrix.feed import Feed
from channels.matrix.history import Earlier, History
from channels.matrix.rooms import Address, Room
from channels.messages import Button, Part

NOW_A_GROUP = (
    "This room is no longer private, so it is a group from now on: mention me to ask me something. Here I know "
    "nothing of our private chat, which goes on in a new direct message."
)
_QUIET: Json = {"m.mentions": {}, "com.beeper.linkpreviews": []}  # no pings, and no previews where a client heeds this
_SHOWN_AS = {"image/png": "m.image", "image/jpeg": "m.image", "image/gif": "m.image", "image/webp": "m.image"}


class Target(NamedTuple):
    room: Room
    thread: str
    readers: list[str]  # as they were when the room was chosen, so that nobody who comes meanwhile gets the key


class Sender:
    def __init__(self, feed: Feed, history: History, background: Background) -> None:
        self._feed, self._api, self._rooms, self._history = feed, feed.api, feed.rooms, history
        self._background = background
        self._reactions = buttons.Reactions(feed.api, background)
        self._opening: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._typing: set[str] = set()

    async def send(self, chat: str, part: Part, offered: Sequence[Button], nonce: str, silent: bool) -> str:
        keyed = buttons.keyed(offered)
        content = _text(chat, part, keyed, "m.notice" if silent else "m.text")
        id_ = await self._post(await self._target(chat), content, nonce)
        await self._reactions.show(id_, self._history[id_], keyed)
        return id_

    async def edit(self, chat: str, id_: str, part: Part, offered: Sequence[Button]) -> None:
        keyed, target = buttons.keyed(offered), await self._target(chat)
        message = await self._history.find(target.room, id_)
        if not message or message.deleted:  # the server would take the edit, and nobody would see it
            raise Refused("Matrix: the message is gone")
        new = _text(chat, part, keyed, "m.text")
        fallback = {"msgtype": "m.notice", "body": f"* {part.text[:200]}", **_QUIET}
        relation = {"rel_type": "m.replace", "event_id": id_}
        await self._put(target, fallback | {"m.new_content": new, "m.relates_to": relation}, "")
        message.replace(new)
        await self._reactions.show(id_, message, keyed)

    async def delete(self, chat: str, id_: str) -> None:
        address = Address.parse(chat)
        known = self._history.get(id_)
        if room := self._rooms.get(known.room if known else address.room) or self._rooms.of_private(address):
            await self._api.put_event(room.id, "redact", id_, secrets.token_hex(12), body={})
            self._history.delete(room, id_)

    async def send_file(self, chat: str, name: str, data: bytes, nonce: str) -> None:
        name, encrypted = net.upload_name(name), (await self._target(chat)).room.encrypted
        kind = (await asyncio.to_thread(mimetypes.guess_type, name))[0] or "application/octet-stream"
        content: Json = {"msgtype": _SHOWN_AS.get(kind, "m.file"), "body": name, "filename": name, **_QUIET}
        content["info"] = {"mimetype": kind, "size": len(data)}
        data, key = await asyncio.to_thread(encrypt_attachment, data) if encrypted else (data, None)
        url = await self._api.upload(data, "application/octet-stream" if encrypted else kind)
        content |= {"file": key | {"url": url}} if key else {"url": url}
        await self._post(await self._target(chat), content, nonce)  # the room may have changed during the upload

    async def typing(self, chat: str) -> None:
        address = Address.parse(chat)
        if room := self._rooms.of_private(address) if address.person else self._rooms.get(address.room):
            self._typing.add(room.id)
            await self._set_typing(room, {"typing": True, "timeout": 6000})

    def announce_groups(self) -> None:
        while self._rooms.opened:
            room = self._rooms.opened.pop()
            content = {"msgtype": "m.notice", "body": NOW_A_GROUP, **_QUIET}
            told = self._post(Target(room, "", room.readers), content, "now-a-group")
            self._background.start("tell a Matrix room that it is a group", told)

    async def _set_typing(self, room: Room, body: Json) -> None:
        await self._api.call("PUT", "rooms", room.id, "typing", self._api.me, body=body)

    async def _post(self, target: Target, content: Json, nonce: str) -> str:
        if thread := target.thread:
            reply = {"is_falling_back": True, "m.in_reply_to": {"event_id": thread}}
            content = content | {"m.relates_to": {"rel_type": "m.thread", "event_id": thread, **reply}}
        id_ = await self._put(target, content, nonce)
        self._history[id_] = Earlier(target.room.id, self._api.me, self._api.clock.now(), thread, {}, reactions={})
        self._history[id_].replace(content)
        if target.room.id in self._typing:
            self._typing.remove(target.room.id)
            self._background.start("end Matrix's typing sign", self._set_typing(target.room, {"typing": False}))
        return id_

    async def _put(self, target: Target, content: Json, nonce: str) -> str:
        room, kind = target.room, "m.room.message"
        if room.encrypted:
            kind, content = "m.room.encrypted", await self._feed.encryption.encrypt(room, target.readers, content)
        return await self._api.put_event(room.id, "send", kind, nonce or secrets.token_hex(12), body=content)

    async def _target(self, chat: str) -> Target:
        address = Address.parse(chat)
        if not address.person:
            if not (room := self._rooms.get(address.room)):
                raise Refused("Matrix: the bot is not in that room")
            return Target(room, address.thread, room.readers)
        async with self._opening[address.person]:
            while room := self._rooms.of_private(address):
                if not (room.encrypted and self._feed.hearing):  # without a key, a newcomer could read nothing
                    await self._refresh(room)
                if room is self._rooms.of_private(address):
                    break
            room = room or await self._open(address.person)
            if not room.past.chat:
                self._rooms.assign(room, address)
        return Target(room, address.thread if room.id == address.room else "", [address.person])

    async def _refresh(self, room: Room) -> None:
        """The sync may be behind."""
        members = await self._api.call("GET", "rooms", room.id, "members")
        self._rooms.apply(room, members["chunk"], self._api.clock.now())

    async def _open(self, person: str) -> Room:
        encryption = {"type": "m.room.encryption", "state_key": "", "content": {"algorithm": "m.megolm.v1.aes-sha2"}}
        body = {"preset": "trusted_private_chat", "is_direct": True, "invite": [person], "initial_state": [encryption]}
        room = self._rooms.enter((await self._api.call("POST", "createRoom", body=body))["room_id"])
        room.encrypted = True
        room.members.setdefault(person, "invite")
        return room


def _text(chat: str, part: Part, keyed: dict[str, Button], kind: str) -> Json:
    legend = buttons.legend(keyed)
    content: Json = {"msgtype": kind, "body": part.text + legend, **_QUIET}
    if part.html:
        content |= {"format": "org.matrix.custom.html", "formatted_body": part.html + render.lines(legend)}
    if keyed:
        content[buttons.FIELD] = {"chat": chat, "data": {key: button.data for key, button in keyed.items()}}
    return content
