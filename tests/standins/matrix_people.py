"""People on the test Synapse, each with nio's own client and its encryption."""

import asyncio
import contextlib
import io
import logging
import secrets
from dataclasses import dataclass, field

import aiohttp
import nio
from nio.crypto import decrypt_attachment
from nio.store import SqliteMemoryStore

from tests.standins.synapse import PASSWORD
from tests.standins.waiting import PATIENCE_S, until

ENCRYPTED = {"type": "m.room.encryption", "state_key": "", "content": {"algorithm": "m.megolm.v1.aes-sha2"}}


@dataclass
class Seen:
    """Somebody else's message as it stands now."""

    id: str
    room: str
    content: dict
    thread: str
    reactions: dict = field(default_factory=dict)  # event id to key

    @property
    def text(self):
        return self.content.get("body", "")


class Person:
    def __init__(self, url, login):
        config = nio.AsyncClientConfig(store=SqliteMemoryStore, encryption_enabled=True)
        self.client = nio.AsyncClient(url, config=config)
        self.client.restore_login(login["user_id"], login["device_id"], login["access_token"])
        self.id, self.token = login["user_id"], login["access_token"]
        self.messages, self.event_ids, self.unreadable, self.files = {}, set(), [], []
        self.client.add_event_callback(self._on_event, nio.Event)
        self.client.add_event_callback(self._on_invite, nio.InviteMemberEvent)

    async def start(self):
        await self.client.keys_upload()
        self.syncing = asyncio.create_task(self.client.sync_forever(30000))
        return self

    async def close(self):
        self.syncing.cancel()
        await asyncio.gather(self.syncing, return_exceptions=True)
        await self.client.close()

    async def _on_invite(self, room, event):
        if event.state_key == self.id:
            await self.client.join(room.room_id)

    async def _on_event(self, room, event):
        content = event.source["content"]
        relation = content.get("m.relates_to", {})
        if event.sender == self.id:
            pass
        elif isinstance(event, nio.MegolmEvent):
            self.unreadable.append(event)
        elif isinstance(event, nio.RedactionEvent):
            self.messages.pop(event.redacts, None)
            for message in self.messages.values():
                message.reactions.pop(event.redacts, None)
        elif isinstance(event, nio.ReactionEvent):
            if event.reacts_to in self.messages:
                self.messages[event.reacts_to].reactions[event.event_id] = event.key
        elif relation.get("rel_type") == "m.replace":
            if relation["event_id"] in self.messages:
                self.messages[relation["event_id"]].content = content["m.new_content"]
        elif "msgtype" in content:
            if file := content.get("file"):
                data = (await self.client.download(file["url"])).body
                self.files.append(decrypt_attachment(data, file["key"]["k"], file["hashes"]["sha256"], file["iv"]))
            elif "url" in content:
                self.files.append((await self.client.download(content["url"])).body)
            self.messages[event.event_id] = Seen(event.event_id, room.room_id, content, relation.get("event_id", ""))
        self.event_ids.add(event.event_id)

    async def open(self, *others, encrypted=True, **options):
        """A new room, to which the others are invited."""
        made = await self.client.room_create(invite=others, initial_state=[ENCRYPTED] * encrypted, **options)
        await until(lambda: (room := self.client.rooms.get(made.room_id)) and set(others) <= set(room.users))
        return made.room_id

    async def joined(self, room, user):
        await until(lambda: room in self.client.rooms and user in self.client.rooms[room].users)
        await until(lambda: not self.client.rooms[room].users[user].invited)

    async def send(self, room, content, kind="m.room.message"):
        return (await self.client.room_send(room, kind, content, ignore_unverified_devices=True)).event_id

    async def say(self, room, text, mention=None, reply_to=None, thread=None, **content):
        relation = {"m.in_reply_to": {"event_id": reply_to}} if reply_to else {}
        relation |= {"rel_type": "m.thread", "event_id": thread} if thread else {}
        content |= {"m.relates_to": relation} if relation else {}
        content |= {"m.mentions": {"user_ids": [mention]}} if mention else {}
        return await self.send(room, {"msgtype": "m.text", "body": text} | content)

    async def say_file(self, room, name, data, **content):
        uploaded, key = await self.client.upload(io.BytesIO(data), encrypt=True, filesize=len(data))
        file = {"file": key | {"url": uploaded.content_uri}, "info": {"size": len(data)}}
        return await self.send(room, {"msgtype": "m.file", "body": name} | file | content)

    async def press(self, message, key):
        await until(lambda: key in message.reactions.values())
        relation = {"rel_type": "m.annotation", "event_id": message.id, "key": key}
        return await self.send(message.room, {"m.relates_to": relation}, "m.reaction")

    def new_key(self, room):
        """As a client does after 100 messages or a week."""
        self.client.invalidate_outbound_session(room)

    def screen(self, room=None):
        return [message.text for message in self.messages.values() if room in (None, message.room)]

    async def sees(self, word, room=None):
        def find():
            return next((m for m in self.messages.values() if word in m.text and room in (None, m.room)), None)

        return await until(find)


class World:
    """The accounts of one test, with names that no other test has."""

    def __init__(self, url):
        self.url, self.people, self.http = url, [], aiohttp.ClientSession()

    async def call(self, method, path, token="", **body):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        url = f"{self.url}/_matrix/client/v3/{path}"
        async with self.http.request(method, url, json=body, headers=headers) as answer:
            return await answer.json()

    async def register(self, name):
        name = f"{name}{secrets.token_hex(3)}"
        return await self.call("POST", "register", username=name, password=PASSWORD, auth={"type": "m.login.dummy"})

    async def log_in(self, user):
        identifier = {"type": "m.id.user", "user": user}
        return await self.call("POST", "login", type="m.login.password", identifier=identifier, password=PASSWORD)

    async def person(self, name="", login=None):
        self.people.append(person := await Person(self.url, login or await self.register(name)).start())
        return person

    async def has_keys(self, login):
        """Wait until the bot has published and signed its device, and return what the server has."""
        user, token = login["user_id"], login["access_token"]
        async with asyncio.timeout(PATIENCE_S):
            while True:
                found = await self.call("POST", "keys/query", token, device_keys={user: []})
                if len(found["device_keys"][user].get(login["device_id"], {}).get("signatures", {}).get(user, ())) > 1:
                    return found
                await asyncio.sleep(0.05)


@contextlib.asynccontextmanager
async def world_on(synapse):
    logging.getLogger("peewee").setLevel(logging.ERROR)
    world = World(synapse.url)
    try:
        yield world
    finally:
        await asyncio.gather(*(person.close() for person in world.people), world.http.close())
