"""Keeps with the account, on the homeserver, what a restored backup would have in an older state."""

import asyncio
from collections.abc import Callable

from loguru import logger

from channels.base import ChannelError
from channels.matrix.api import Api, Json


class Copies:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._due: dict[str, Callable[[], Json]] = {}
        self._news, self._writing = asyncio.Event(), asyncio.Lock()

    def put(self, name: str, make: Callable[[], Json]) -> None:
        self._due[name] = make
        self._news.set()

    async def flush(self) -> None:
        async with self._writing:
            for name, make in list(self._due.items()):
                await self._api.remember(name, await asyncio.to_thread(make))
                if self._due[name] is make:
                    del self._due[name]

    async def run(self) -> None:
        while await self._news.wait():
            await asyncio.sleep(self._api.patience / 60)  # the answer goes first
            self._news.clear()
            try:
                await self.flush()
            except ChannelError as why:
                logger.warning("matrix: the server's copy of the bot's keys is behind: {}", why)
                await asyncio.sleep(self._api.patience)
                self._news.set()
