"""Keeps the device's keys stored, published and shared.

They are a mark, so they are in every backup and reach the next node. Yet clients never send a key twice, and a restored
backup would lack the latest. So a sealed copy is kept on the homeserver, and the newer of the two is used.
"""

import asyncio
import json
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from loguru import logger

from channels.base import ChannelError, Misconfigured, Refused, Unavailable
from channels.matrix.api import NEW_TOKEN, Api, Json
from channels.matrix.copies import Copies
from channels.matrix.keys import Keys
from channels.matrix.marks import Marks
from channels.matrix.rooms import Room, Rooms
from channels.matrix.signing import Published, Secret

_KEYS_LOST = (
    "The encryption keys of this token's device are not in this installation's data. Restore its backup, or get a new "
    f"token. {NEW_TOKEN}"
)
_FEW_KEYS = 25  # one-time keys on the server, of 50
_THREAD = ThreadPoolExecutor(1, "matrix-keys")


async def _run[T](work: Callable[..., T], *arguments: Any) -> T:
    return await asyncio.get_running_loop().run_in_executor(_THREAD, work, *arguments)


class Encryption:
    def __init__(self, api: Api, marks: Marks, rooms: Rooms, copies: Copies, secret: str) -> None:
        self._api, self._marks, self._rooms, self._copies = api, marks, rooms, copies
        marks["secret"] = secret or marks.get("secret") or secrets.token_hex(32)
        self._secret = Secret(marks["secret"], api.me)
        self._known: set[str] = set()  # the users whose devices are up to date
        self._changes = 0
        self._sharing: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def start(self) -> None:
        api = self._api
        published, copy = await asyncio.gather(Published.fetch(api), api.recall(api.keys_name))
        self._keys = await _run(self._load, copy.get("sealed", ""))
        if not published.device:
            await self._publish(0)
            published = await Published.fetch(api)
        if published.device["keys"][f"ed25519:{api.device}"] != self._keys.fingerprint:
            raise Misconfigured(_KEYS_LOST)
        await self._note()
        if not published.is_signed:
            await self._cross_sign(published)

    def _load(self, sealed: str) -> Keys:
        device = [self._api.me, self._api.device]
        found = [json.loads(text or "{}") for text in (self._marks.get("keys"), self._secret.unseal(sealed))]
        newest = max(found, key=lambda saved: (saved.get("device") == device, saved.get("version", 0)))
        return Keys(self._api.me, self._api.device, newest)

    async def _cross_sign(self, published: Published) -> None:
        api = self._api
        try:
            if published.master not in ("", self._secret.master):
                return  # `connect` has warned of it
            if not published.master:  # the first identity needs no password
                await self._store()
                await api.call("POST", "keys", "device_signing", "upload", body=self._secret.identity())
            signed = self._secret.signed(published.device, "self_signing")
            await api.call("POST", "keys", "signatures", "upload", body={api.me: {api.device: signed}})
        except Refused as why:
            logger.warning("matrix: the bot could not sign its device ({}). {}", why, NEW_TOKEN)

    async def receive(self, sync: Json) -> None:
        """The caller stores the marks before it syncs on, which makes the server forget these keys."""
        lists = sync.get("device_lists", {})
        if changed := {*lists.get("changed", ()), *lists.get("left", ())}:
            self._known -= changed
            self._changes += 1
        if events := [e for e in sync.get("to_device", {}).get("events", ()) if e["type"] == "m.room.encrypted"]:
            members = {user for room in self._rooms.values() for user in room.present}
            with suppress(ChannelError):  # their devices are needed only to mend a broken session
                await self._learn_devices(members.intersection(event["sender"] for event in events))
            await _run(self._keys.receive, events)
            await self._note()

    async def maintain(self, sync: Json) -> None:
        """Top up the one-time keys, and replace broken sessions."""
        count = sync.get("device_one_time_keys_count", {"signed_curve25519": _FEW_KEYS}).get("signed_curve25519", 0)
        if count < _FEW_KEYS:
            await self._publish(count)
        if sync.get("to_device", {}).get("events") and (broken := await _run(self._keys.broken_sessions)):
            await self._claim(broken)
            await self._hand_out([{"messages": await _run(self._keys.greetings)}])

    async def decrypt(self, room: Room, event: Json) -> Json | None:
        return await _run(self._keys.decrypt, room.id, event) if event["type"] == "m.room.encrypted" else event

    async def encrypt(self, room: Room, users: list[str], content: Json) -> Json:
        async with self._sharing[room.id]:
            await self._learn_devices(users := [*users, self._api.me])
            while not (encrypted := await _run(self._keys.encrypt, room.id, users, content)):
                await self._claim(await _run(self._keys.lacking_sessions, users))
                await self._hand_out(await _run(self._keys.new_room_key, room.id, users))
                await _run(self._keys.shared, room.id)
            return encrypted

    async def _learn_devices(self, users: Iterable[str]) -> None:
        if unknown := set(users) - self._known:
            changes, body = self._changes, {"device_keys": {user: [] for user in unknown}, "timeout": 5000}
            answer = await self._api.call("POST", "keys", "query", body=body)
            reached = {user for user in unknown if user.partition(":")[2] not in answer.get("failures", ())}
            await _run(self._keys.learn_devices, {user: answer["device_keys"].get(user, {}) for user in reached})
            if changes == self._changes:  # or else the answer may be out of date already
                self._known |= reached

    async def _claim(self, devices: dict[str, list[str]]) -> None:
        if wanted := {user: dict.fromkeys(ids, "signed_curve25519") for user, ids in devices.items()}:
            claimed = await self._api.call("POST", "keys", "claim", body={"one_time_keys": wanted, "timeout": 5000})
            await _run(self._keys.start_sessions, claimed["one_time_keys"])

    async def _hand_out(self, requests: list[Json]) -> None:
        await self._store()
        for body in requests:
            await self._api.call("PUT", "sendToDevice", "m.room.encrypted", secrets.token_hex(12), body=body)

    async def _publish(self, on_server: int) -> None:
        public = await _run(self._keys.to_publish, on_server)
        await self._store()
        if "device_keys" in public:  # the copy also shows that the device is the bot's
            await self._copies.flush()
        await self._api.call("POST", "keys", "upload", body=public)
        await _run(self._keys.published)
        await self._note()

    async def _note(self) -> None:
        members = {(room.id, user) for room in self._rooms.values() for user in (*room.members, self._api.me)}
        self._marks["keys"] = text = await _run(self._keys.dump, members)
        self._copies.put(self._api.keys_name, lambda: {"sealed": self._secret.seal(text)})

    async def _store(self) -> None:
        """Before anything made with a key leaves. It fails on a node that has lost its claim."""
        await self._note()
        if not await self._marks.store():
            raise Unavailable("The encryption keys cannot be stored.")
