"""Slack's own Stop button, which a thread shows while its agent session is "processing".

It mirrors the ordinary Stop button: it is there for as long as that is, and a click on it is a press of that.
"""

import asyncio
import time
from collections.abc import Sequence
from typing import NamedTuple

from loguru import logger

from channels.base import Misconfigured, Refused
from channels.listening import Background, Recent
from channels.messages import Button
from channels.slack.addresses import Address
from channels.slack.api import Api

_RENEW_S = 1800  # "processing" lapses after an hour
_ONLY_HERE = ("channel", "thread", "archived")  # words of the errors that say nothing about the plan


class Stop(NamedTuple):
    message_id: str
    data: str
    since: float


class Sessions:
    def __init__(self, api: Api) -> None:
        self._api, self._available = api, True
        self.stops: Recent[Address, Stop] = Recent()  # by chat, in threads or not
        self._turns: Recent[Address, asyncio.Lock] = Recent()
        self.background = Background()

    def show(self, chat: Address, message_id: str, buttons: Sequence[Button]) -> None:
        if not (button := next((each for each in buttons if each.stops), None)):
            return
        known, now = self.stops.get(chat), time.monotonic()
        since = known.since if known and now - known.since < _RENEW_S else now
        self.stops[chat] = Stop(message_id, button.data, since)
        if since == now:
            self.update(chat)

    def is_status(self, chat: Address, message_id: str) -> bool:
        return chat in self.stops and self.stops[chat].message_id == message_id

    async def clear(self, chat: Address, message_id: str) -> None:
        """Also for a message that an earlier process left. It waits a little, in case a shutdown follows."""
        if chat not in self.stops or self.is_status(chat, message_id):
            self.stops.pop(chat, None)
            if task := self.update(chat):
                await asyncio.wait([task], timeout=self._api.patience / 60)

    def update(self, chat: Address) -> asyncio.Task[None] | None:
        if not (chat.ts and self._available):
            return None
        return self.background.start("set a Slack thread's status", self._api.patiently(lambda: self._set(chat)))

    async def _set(self, chat: Address) -> None:
        if chat not in self._turns:
            self._turns[chat] = asyncio.Lock()
        async with self._turns[chat]:  # so that the last word is the latest
            if not self._available:
                return
            status, method = "processing" if chat in self.stops else "active", self._api.web.agents_sessions_setStatus
            try:
                await self._api.call(method(channel_id=chat.channel, thread_ts=chat.ts, status=status))
            except (Refused, Misconfigured) as why:
                if not any(word in getattr(why, "code", "") for word in _ONLY_HERE):
                    self._available = False
                    logger.info("slack: only the ordinary Stop button is shown ({})", why)
