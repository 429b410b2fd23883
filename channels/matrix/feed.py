"""Syncs, and feeds the sink in order.

Its mark "position" holds the cursor, a count by which to tell the later of two, and the messages that wait for a key.
"""

import asyncio
import json
import secrets
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import NamedTuple

from loguru import logger

from channels import faults
from channels.base import ChannelError, Refused, RetryLater, Unavailable
from channels.listening import pauses
from channels.matrix.api import Api, ApiRefusal, Json
from channels.matrix.content import at
from channels.matrix.copies import Copies
from channels.matrix.encryption import Encryption
from channels.matrix.inbound import UNDECRYPTABLE, Reader
from channels.matrix.invitations import Invitations
from channels.matrix.marks import Marks
from channels.matrix.rooms import Room, Rooms
from channels.messages import Update

MAX_AGE_S = 7 * 86400
MAX_MISSED = 1000  # the newest events, for each room
MAX_WAITING = 50
ATTEMPTS = 4  # at what a sync refers to, after which one room no longer holds up the others


class Waiting(NamedTuple):
    room: str
    event: Json
    until: float


@dataclass(frozen=True, slots=True)
class Position:
    account: str
    cursor: str = ""
    count: int = 0
    waiting: list[Waiting] = field(default_factory=list)


@dataclass(slots=True)
class Feed:
    api: Api
    marks: Marks
    rooms: Rooms
    copies: Copies
    encryption: Encryption
    invitations: Invitations
    reader: Reader
    on_sync: Callable[[], None]
    ready: bool = False  # the keys and the rooms are known
    hearing: bool = False
    caught_up: bool = False
    _failures: int = 0
    _tag: str = ""

    async def run(self) -> None:
        position, waits = None, pauses(self.api.patience)
        try:
            while True:
                try:
                    position = await self._step(position or await self._start())
                    waits = pauses(self.api.patience)
                except (Unavailable, RetryLater) as why:
                    logger.warning("matrix: {}", why)
                    self.hearing, self._tag = False, ""
                    await asyncio.sleep(why.seconds if isinstance(why, RetryLater) else next(waits))
        finally:
            self.hearing = False

    async def _start(self) -> Position:
        """A sync from the cursor tells only of changes, so one without it comes first."""
        present, copy = await asyncio.gather(self._sync("", 0), self.api.recall("position"))
        self._apply(present)
        await self.encryption.start()
        known = [Position(**found) for found in (json.loads(self.marks.get("position", "{}")), copy) if found]
        own = (position for position in known if position.account == self.api.me)
        position = max(own, key=lambda position: position.count, default=Position(self.api.me, present["next_batch"]))
        self.ready, self._tag = True, ""
        return position

    async def _step(self, position: Position) -> Position:
        try:
            sync = await self._sync(position.cursor, self.api.patience / (60 if position.waiting else 2))
        except ApiRefusal as why:
            if why.status != 400:
                raise
            logger.error("matrix: the server no longer knows the bot's cursor, so it reads on from now: {}", why)
            return replace(position, cursor=(await self._sync("", 0))["next_batch"])
        self._apply(sync)
        await self.encryption.receive(sync)
        events = [Waiting(*each) for each in position.waiting]
        until = self.api.clock.now() + self.api.patience / 6
        self._failures += 1
        for id_, section in sync.get("rooms", {}).get("join", {}).items():
            timeline = await self._timeline(self.rooms[id_], section.get("timeline", {}), position.cursor)
            events += [Waiting(id_, event, until) for event in timeline]
        updates, waiting = await self._read(events)
        self._failures = 0
        is_news = bool(updates or self.marks.changed or not self.caught_up or len(waiting) != len(position.waiting))
        count = position.count + 1 if is_news else position.count
        after = Position(position.account, sync["next_batch"], count, waiting)
        if is_news:
            if not await self.marks.store(updates, {"position": json.dumps(record := asdict(after))}):
                self.hearing, self._tag = True, ""
                return position
            self.copies.put("position", lambda: record)
        self.hearing = self.caught_up = True
        self.on_sync()
        try:
            await self.encryption.maintain(sync)
        except ChannelError as why:
            logger.warning("matrix: the bot's keys could not be renewed: {}", why)
        return after

    async def _sync(self, cursor: str, wait: float) -> Json:
        """Without a tag it starts afresh: it does not wait, and a new tag gets past Synapse's cache of answers."""
        wait, self._tag = wait if self._tag else 0, self._tag or secrets.token_hex(4)
        nothing = {"not_types": ["*"]}
        room = {"timeline": {"limit": 50 if cursor else 1}, "ephemeral": nothing, "account_data": nothing}
        wanted = {"room": room, "presence": nothing, "account_data": {"types": [f"agentbot.{self._tag}"]}}
        query: Json = {"filter": json.dumps(wanted), "timeout": int(wait * 1000)}
        if cursor:
            query["since"] = cursor
        return await self.api.call("GET", "sync", query=query, seconds=self.api.patience * (1 if cursor else 5))

    def _apply(self, sync: Json) -> None:
        sections = sync.get("rooms", {})
        for id_ in sections.get("leave", ()):
            self.rooms.pop(id_, None)
        for id_, section in sections.get("join", {}).items():
            events = [event for part in ("state", "timeline") for event in at(section, part, "events") or ()]
            self.rooms.apply(self.rooms.enter(id_), events, self.api.clock.now())
        self.invitations.note(sections)

    async def _timeline(self, room: Room, timeline: Json, cursor: str) -> list[Json]:
        """With the gap filled that a sync leaves after many events. A room that is new is read from the invitation."""
        events, start = timeline.get("events", []), timeline.get("prev_batch")
        is_new = any(self._own_change(event) == "join" for event in events)
        while start and (is_new or timeline.get("limited")) and len(events) < MAX_MISSED:
            if any(self._own_change(event) == "invite" for event in events):
                break
            query = {"dir": "b", "from": start, "limit": 100} | ({} if is_new else {"to": cursor})
            try:
                page = await self.api.call("GET", "rooms", room.id, "messages", query=query)
            except (Refused, Unavailable) as why:
                if isinstance(why, Unavailable) and self._failures < ATTEMPTS:
                    raise
                logger.error("matrix: earlier messages in {} are lost: {}", room.id, why)
                break
            self.rooms.check_privacy(room, page["chunk"], self.api.clock.now())
            events, start = page["chunk"][::-1] + events, page["chunk"] and page.get("end")
        changes = [self._own_change(event) for event in events]
        invited = [n for n, change in enumerate(changes) if change == "invite"]
        joined = [n for n, change in enumerate(changes) if change == "join"]
        return [
            event
            for event in events[max(invited or joined, default=0) :]
            if event["sender"] != self.api.me and self.api.clock.age(event["origin_server_ts"] / 1000) < MAX_AGE_S
        ]

    def _own_change(self, event: Json) -> str | None:
        """The bot's new membership, if the event changes it."""
        if (event["type"], event.get("state_key")) != ("m.room.member", self.api.me):
            return None
        new = event["content"].get("membership")
        return new if new != at(event, "unsigned", "prev_content", "membership") else None

    async def _read(self, events: list[Waiting]) -> tuple[list[Update], list[Waiting]]:
        """From another server a key may come after its message, which therefore waits a little."""
        updates: list[Update | None] = []
        waiting: list[Waiting] = []
        for each in events:
            event = each.event
            if not (room := self.rooms.get(each.room)) or not event["content"]:
                continue
            try:
                if plain := await self.encryption.decrypt(room, event):
                    updates.append(await self.reader.read(room, plain))
                elif self.api.clock.now() < each.until and len(waiting) < MAX_WAITING:
                    waiting.append(each)
                else:
                    logger.warning("matrix: a message from {} in {} cannot be decrypted", event["sender"], room.id)
                    updates.append(self.reader.unreadable(room, event, UNDECRYPTABLE))
            except Unavailable, RetryLater:
                if self.api.clock.now() < each.until:
                    waiting.append(each)
                else:
                    updates.append(self.reader.unreadable(room, event, "the message that it refers to did not load"))
            except Exception as error:
                why = faults.report("read a Matrix message", error)
                updates.append(self.reader.unreadable(room, event, f"I {why}"))
        return [update for update in updates if update], waiting
