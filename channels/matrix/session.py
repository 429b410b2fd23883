"""All that the listening node holds. Each `listen` builds it anew, since another node may have used the keys."""

import asyncio
from collections.abc import Collection, Mapping
from contextlib import suppress

from channels.base import ChannelError, Sink
from channels.listening import Background
from channels.matrix.api import Api
from channels.matrix.copies import Copies
from channels.matrix.encryption import Encryption
from channels.matrix.feed import Feed
from channels.matrix.history import History
from channels.matrix.inbound import Reader
from channels.matrix.invitations import Invitations
from channels.matrix.marks import Marks
from channels.matrix.outbound import Sender
from channels.matrix.rooms import Rooms


class Session:
    def __init__(self, api: Api, secret: str, sink: Sink, stored: Mapping[str, str], commands: Collection[str]) -> None:
        marks, copies = Marks(sink, stored, api.patience), Copies(api)
        rooms = Rooms(api.me, marks)
        encryption = Encryption(api, marks, rooms, copies, secret)
        history = History(api, encryption)
        reader = Reader(api, marks, rooms, history, commands)
        self._background = Background()
        self.feed = Feed(api, marks, rooms, copies, encryption, Invitations(api, rooms, sink), reader, self._on_sync)
        self.sender = Sender(self.feed, history, self._background)

    async def run(self) -> None:
        self._background.start("answer Matrix's invitations", self.feed.invitations.run())
        self._background.start("copy the keys to Matrix", self.feed.copies.run())
        try:
            await self.feed.run()
        finally:
            self._background.cancel()
            with suppress(ChannelError, TimeoutError):
                await asyncio.wait_for(self.feed.copies.flush(), 1)

    def _on_sync(self) -> None:
        self.sender.announce_groups()
