"""The socket that events come over. The library's own client cannot use SOCKS, and hangs on a bad token."""

import asyncio
import contextlib
import functools
import time
from collections.abc import Awaitable, Callable
from typing import Protocol

import aiohttp
from loguru import logger

from channels.base import ChannelError, Misconfigured, RetryLater
from channels.listening import pauses
from channels.slack.api import Api, Json, translated

SOCKET_MODE_OFF = "Socket Mode is turned off. Turn it on in the Slack app's settings."
_TEXT = aiohttp.WSMsgType.TEXT

type Acknowledge = Callable[[], Awaitable[None]]


class Listener(Protocol):
    def connected(self) -> None: ...

    def received(self, event: Json, acknowledge: Acknowledge) -> None: ...


class Socket:
    def __init__(self, api: Api, app_token: str) -> None:
        self._api, self._app_token = api, app_token
        self.alive = False

    async def address(self) -> str:
        """Each is good for one connection. Asking for one takes no events from a bot that is running."""
        return str((await self._api.call(self._api.web.apps_connections_open(app_token=self._app_token)))["url"])

    async def run(self, listener: Listener) -> None:
        patience = self._api.patience
        waits, failure = pauses(patience), ""
        while True:
            began, least = time.monotonic(), 0.0
            try:
                await self._listen(listener)
                failure = ""
            except Misconfigured:
                raise
            except ChannelError as why:
                if failure != str(why):
                    logger.warning("slack: {} It keeps trying.", why)
                failure, least = str(why), why.seconds if isinstance(why, RetryLater) else 0
            if time.monotonic() - began > patience:  # Slack replaces a sound connection every few hours
                waits = pauses(patience)
            else:
                await asyncio.sleep(max(next(waits), least))

    async def _listen(self, listener: Listener) -> None:
        """Until the connection ends. aiohttp ends it if a ping goes unanswered."""
        patience = self._api.patience
        options: Json = {"heartbeat": patience / 2, "timeout": aiohttp.ClientWSTimeout(ws_close=patience / 60)}
        socket = await self._api.call(self._api.session.ws_connect(await self.address(), **options))
        async with translated(), socket:
            try:
                while (frame := await socket.receive(None if self.alive else patience / 4)).type is _TEXT:
                    envelope = frame.json()
                    if envelope.get("type") == "hello":
                        self._greeted(envelope, listener)
                    elif envelope.get("reason") == "link_disabled":
                        raise Misconfigured(SOCKET_MODE_OFF)
                    elif envelope.get("type") == "disconnect":
                        return
                    elif "envelope_id" in envelope:
                        acknowledge = functools.partial(_acknowledge, socket, envelope["envelope_id"])
                        payload = envelope.get("payload") or {}
                        listener.received(payload.get("event", payload), acknowledge)
            finally:
                self.alive = False

    def _greeted(self, hello: Json, listener: Listener) -> None:
        self.alive = True
        if hello.get("num_connections", 1) > 2:  # the one before this may linger
            logger.warning("slack: another program is connected as this app, and takes a share of its messages")
        listener.connected()


async def _acknowledge(socket: aiohttp.ClientWebSocketResponse, envelope_id: str) -> None:
    with contextlib.suppress(ConnectionError):  # then Slack sends it again, and it is known
        await socket.send_json({"envelope_id": envelope_id})
