"""Which rooms the bot joins and leaves."""

import asyncio
from contextlib import suppress

from loguru import logger

from channels.base import ChannelError, Refused, RetryLater, Sink
from channels.listening import Recent
from channels.matrix.api import Api, Json
from channels.matrix.content import at, text_at
from channels.matrix.rooms import Rooms

PAIRING_ROOMS = 20  # the most that strangers can bring it into while it has no owner


class Invitations:
    def __init__(self, api: Api, rooms: Rooms, sink: Sink) -> None:
        self._api, self._rooms, self._sink = api, rooms, sink
        self._inviters: Recent[str, str] = Recent()  # by room
        self._for_pairing: set[str] = set()
        self._to_leave: set[str] = set()
        self._news = asyncio.Event()

    def note(self, sections: Json) -> None:
        """Take the rooms of a sync, once their state has been applied."""
        for id_, room in sections.get("invite", {}).items():
            for event in at(room, "invite_state", "events") or ():
                if (at(event, "type"), at(event, "state_key")) == ("m.room.member", self._api.me):
                    self._inviters[id_] = text_at(event, "sender")  # the real one comes last
                    self._news.set()
        for id_ in sections.get("leave", {}).keys() - sections.get("invite", {}).keys():
            self._inviters.pop(id_, None)
        for room in (self._rooms[id_] for id_ in sections.get("join", ())):
            is_deserted = room.members and not room.present
            if is_deserted or (room.id in self._for_pairing and room.past.shared_at and not room.past.chat):
                self._to_leave.add(room.id)
                self._news.set()

    async def run(self) -> None:
        """A stranger's invitation stays open, and is taken up if the owner lets them in."""
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._api.patience / 12 if self._inviters or self._to_leave else None):
                    await self._news.wait()
            self._news.clear()
            try:
                await self._answer()
            except RetryLater as limit:
                await asyncio.sleep(limit.seconds)
            except Exception as why:  # of the store too
                logger.warning("matrix: invitations wait: {}", why if isinstance(why, ChannelError) else type(why))

    async def _answer(self) -> None:
        admitted = await self._sink.admitted()
        for id_, inviter in list(self._inviters.items()):
            if not admitted and len(self._for_pairing) < PAIRING_ROOMS:
                self._for_pairing.add(id_)
            elif inviter not in admitted:
                continue
            self._inviters[id_] = self._inviters.pop(id_, inviter)  # if its server is down, the others go first
            await self._do("join", id_)
            self._inviters.pop(id_, None)
        for id_ in list(self._to_leave):
            await self._do("leave", id_)
            self._to_leave.discard(id_)

    async def _do(self, verb: str, room: str) -> None:
        try:
            await self._api.call("POST", "rooms", room, verb, body={})
        except Refused as why:
            logger.warning("matrix: could not {} {}: {}", verb, room, why)
