"""The device's keys, in memory: nio's Olm machine, and all that it holds as one text. One thread at a time uses it."""

import json
import logging
import time
from collections import Counter
from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Any, NamedTuple

import nio
from loguru import logger
from nio import crypto

from channels.listening import Recent
from channels.matrix.api import Json

ROOM_KEYS_KEPT = 50  # of each person in each room; one serves 100 messages or a week
SESSIONS_KEPT = 4  # with each device
_GRACE_S = 3600  # a key may come before its sender is known to be in the room

logging.getLogger("nio").setLevel(logging.ERROR)


class RoomKey(NamedTuple):
    room: str
    owner: str
    came_at: float
    pickle: str


class _NoStore:
    """Stands for nio's store, which writes to a file of its own at every step."""

    def __init__(self, account: Any) -> None:
        self.load_account = lambda: account
        self.load_sessions, self.load_inbound_group_sessions = crypto.SessionStore, crypto.GroupSessionStore
        self.load_device_keys, self.load_outgoing_key_requests = crypto.DeviceStore, dict

    def __getattr__(self, name: str) -> Any:
        return lambda *_: None


class Keys:
    def __init__(self, me: str, device: str, saved: Json) -> None:
        """Of what another device of the bot's has saved, only the keys to rooms are of use."""
        own = saved if saved.get("device") == [me, device] else {}
        account = own and crypto.OlmAccount.from_pickle(own["account"].encode(), shared=own["shared"])
        self._olm = crypto.Olm(me, device, _NoStore(account))
        self._version: int = own.get("version", 0)
        self._room_keys = {id_: RoomKey(*key) for id_, key in saved.get("rooms", {}).items()}
        self._positions: Recent[tuple[str, int], str] = Recent()  # the event at each, to know a replay
        self._handled: Recent[int, bool] = Recent()
        self._readers: dict[str, set[tuple[str, str]]] = {}  # by room, the devices that the bot's key is for
        for peer, pickle, *times in own.get("sessions", ()):
            made, used = map(datetime.fromtimestamp, times)
            self._olm.session_store.add(peer, crypto.Session.from_pickle(pickle.encode(), made, use_time=used))

    @property
    def fingerprint(self) -> str:
        return str(self._olm.account.identity_keys["ed25519"])

    def dump(self, members: Collection[tuple[str, str]]) -> str:
        """`members` are pairs of room and user. The bot's keys for sending are left out: each start makes new ones."""
        olm, counts = self._olm, Counter[tuple[str, str]]()
        for id_, key in reversed(list(self._room_keys.items())):
            counts[holder := (key.room, key.owner)] += 1
            if counts[holder] > ROOM_KEYS_KEPT or (holder not in members and time.time() - key.came_at > _GRACE_S):
                del self._room_keys[id_]
        sessions = []
        for peer, theirs in olm.session_store.items():
            theirs[:] = sorted(theirs, key=lambda session: session.use_time, reverse=True)[:SESSIONS_KEPT]
            sessions += [
                (peer, s.pickle().decode(), s.creation_time.timestamp(), s.use_time.timestamp()) for s in theirs
            ]
        self._version += 1
        account = {"account": olm.account.pickle().decode(), "shared": olm.account.shared, "sessions": sessions}
        device = {"device": [olm.user_id, olm.device_id], "version": self._version}
        return json.dumps(device | account | {"rooms": self._room_keys})

    def to_publish(self, on_server: int) -> Json:
        self._olm.uploaded_key_count = on_server
        return dict(self._olm.share_keys())

    def published(self) -> None:
        self._olm.handle_response(nio.KeysUploadResponse(0, 0))

    def learn_devices(self, found: Json) -> None:
        self._olm.handle_response(nio.KeysQueryResponse(found, {}))

    def start_sessions(self, claimed: Json) -> None:
        self._olm.handle_response(nio.KeysClaimResponse(claimed, {}))

    def receive(self, events: Iterable[Json]) -> None:
        """Take what other devices have sent to this one. A second try at one would look like a broken session."""
        for event in events:
            if (name := hash(json.dumps(event["content"]))) not in self._handled:
                self._handled[name] = True
                try:
                    self._olm.decrypt_event(nio.ToDeviceEvent.parse_event(event))
                except Exception as error:  # anybody can send anything
                    logger.warning("matrix: a key from {} is unusable ({})", event["sender"], type(error).__name__)
                self._collect(event["sender"])

    def broken_sessions(self) -> dict[str, list[str]]:
        return dict(self._olm.get_users_for_key_claiming()) if self._olm.wedged_devices else {}

    def greetings(self) -> Json:
        """The messages that make a device take up a new session in place of a broken one."""
        messages: Json = {}
        for message in self._olm.outgoing_to_device_messages:
            messages.setdefault(message.recipient, {})[message.recipient_device] = message.content
        self._olm.outgoing_to_device_messages.clear()
        self._olm.wedged_devices.clear()
        return messages

    def decrypt(self, room: str, event: Json) -> Json | None:
        """nio's own needs deprecated fields, and takes a message under one person's key as another's."""
        try:
            content = event["content"]
            key = self._room_keys[content["session_id"]]
            session = crypto.InboundGroupSession.from_pickle(key.pickle.encode(), "", "", room)
            text, index = session.decrypt(content["ciphertext"])
            inner = json.loads(text)
            first = self._positions[session.id, index] = self._positions.get((session.id, index)) or event["event_id"]
            if (key.room, inner["room_id"], key.owner, first) != (room, room, event["sender"], event["event_id"]):
                return None
            relation = {"m.relates_to": content["m.relates_to"]} if "m.relates_to" in content else {}
            return event | {"type": inner["type"], "content": inner["content"] | relation}
        except Exception:  # no key, or not what it claims to be
            return None

    def encrypt(self, room: str, users: list[str], content: Json) -> Json | None:
        """None if these users' devices must first be given a new key."""
        if self._olm.should_share_group_session(room) or self._readers.get(room) != self._devices(users):
            return None
        encrypted = self._olm.group_encrypt(room, {"type": "m.room.message", "content": content})
        return dict(encrypted) | {name: content[name] for name in ("m.relates_to",) if name in content}

    def lacking_sessions(self, users: list[str]) -> dict[str, list[str]]:
        return dict(self._olm.get_missing_sessions(users))

    def new_room_key(self, room: str, users: list[str]) -> list[Json]:
        """The requests that hand it out. It is used once `shared` has been called."""
        self._olm.create_outbound_group_session(room)
        self._collect(self._olm.user_id)
        self._readers[room] = self._devices(users)
        return [body for _, body in self._olm.share_group_session_parallel(room, users, True)]

    def shared(self, room: str) -> None:
        self._olm.outbound_group_sessions[room].mark_as_shared()

    def _devices(self, users: list[str]) -> set[tuple[str, str]]:
        return {(user, device.id) for user in users for device in self._olm.device_store.active_user_devices(user)}

    def _collect(self, owner: str) -> None:
        for session in self._olm.inbound_group_store:
            key = RoomKey(session.room_id, owner, time.time(), session.pickle().decode())
            self._room_keys.setdefault(session.id, key)
        self._olm.inbound_group_store = crypto.GroupSessionStore()
