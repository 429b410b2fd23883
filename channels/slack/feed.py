"""Feeds the sink in order, acknowledges what is stored, and fetches what was written while no socket was open.

Its marks: "since", a time up to which every channel has been read; "seen:<channel>", the newest message stored from
that channel and its threads; and the reader's "thread:<address>".
"""

import asyncio
import time
from collections import ChainMap
from typing import NamedTuple

from channels import faults
from channels.base import RESTORED, ChannelError, Refused, Sink
from channels.listening import Background, Recent, offer
from channels.messages import Update
from channels.slack import content, history
from channels.slack.addresses import Address
from channels.slack.api import Api, Json
from channels.slack.inbound import Reader, Thread
from channels.slack.socket_mode import Acknowledge

_AT_ONCE = 20  # channels that a sweep reads before it slows down; Slack allows about 50 a minute
_CLOCK_ERROR_S = 3


class _Entry(NamedTuple):
    event: Json | None
    marks: dict[str, str]  # to be stored with it
    acknowledge: Acknowledge | None = None


class Feed:
    def __init__(self, api: Api, reader: Reader, bot: str, sink: Sink, marks: dict[str, str]) -> None:
        self._api, self._reader, self._bot, self._sink, self._marks = api, reader, bot, sink, marks
        self._waiting: list[_Entry] = []
        self._news = asyncio.Event()
        self._read: Recent[str, bool] = Recent()  # a message can come twice, again later, and from the history too
        self._storing_since: float | None = None
        self._catching_up = Background()
        self._behind = True  # until every channel has been read on this connection
        self._reading: dict[str, asyncio.Task[None]] = {}
        self._current: set[str] = set()  # the channels that have been read meanwhile
        self._held: dict[str, list[tuple[Json, Acknowledge]]] = {}  # live events, behind their channel's history
        self._has_connected = False
        if "since" not in marks or marks.get(RESTORED):  # what was written since a backup has been answered already
            self._add(None, {"since": f"{api.clock.now():.6f}", RESTORED: ""})

    @property
    def stuck(self) -> bool:
        return self._storing_since is not None and time.monotonic() - self._storing_since > self._api.patience

    @property
    def caught_up(self) -> bool:
        return self._has_connected and not (self._storing_since or self._waiting or self._catching_up.busy)

    async def run(self) -> None:
        updates, marks, entries = list[Update](), dict[str, str](), list[_Entry]()
        try:
            while True:
                self._news.clear()
                fresh, self._waiting = self._waiting, []
                self._storing_since = self._storing_since or time.monotonic()
                await self._reader.prepare([entry.event for entry in fresh if entry.event])
                for entry in fresh:
                    if entry.event and (update := self._take(entry.event, marks)):
                        updates.append(update)
                    marks |= entry.marks
                entries += fresh
                if (updates or marks) and not await offer(self._sink, updates, marks, self._api.patience):
                    continue
                for entry in entries:
                    if entry.acknowledge:
                        await entry.acknowledge()
                updates, marks, entries, self._storing_since = [], {}, [], None
                await self._news.wait()
        finally:
            self._catching_up.cancel()

    def connected(self) -> None:
        self._catching_up.cancel()
        self._reading, self._current = {}, set()
        self._behind = self._has_connected = True
        for channel in list(self._held):
            self._release(channel)
        self._catching_up.start("catch up with Slack", self._sweep())

    def received(self, event: Json, acknowledge: Acknowledge) -> None:
        if event.get("type") in ("message", "app_mention") and (channel := event.get("channel")):
            if not content.is_automatic(event):
                self._check(channel)
            if channel in self._held:
                self._held[channel].append((event, acknowledge))
                return
        self._add(event, self._advance(event), acknowledge)

    def _add(self, event: Json | None, marks: dict[str, str], acknowledge: Acknowledge | None = None) -> None:
        self._marks |= marks
        self._waiting.append(_Entry(event, marks, acknowledge))
        self._news.set()

    def _take(self, event: Json, changed: dict[str, str]) -> Update | None:
        try:
            if event["type"] == "app_mention" and "edited" in event:  # the twin of an edit
                return None
            if event["type"] in ("message", "app_mention") and not event.get("hidden"):
                if (id := str(Address(event["channel"], event["ts"]))) in self._read:
                    return None
                self._read[id] = True
            update = self._reader.read(event, ChainMap(news := dict[str, str](), self._marks))
        except Exception as error:
            faults.report("read a Slack event", error)
            return None
        self._marks |= news
        changed |= news
        return update

    def _advance(self, event: Json) -> dict[str, str]:
        """A channel's mark stays while something before it may be missing. A bot's message is worth no write."""
        is_message = {"channel", "ts"} <= event.keys() and content.is_spoken(event)
        if not is_message or (self._behind and event["channel"] not in self._current):
            return {}
        key = f"seen:{event['channel']}"
        return {key: max(event["ts"], self._marks.get(key, ""))}

    async def _sweep(self) -> None:
        """The most recently used first. A channel that gets a live message does not wait for its turn."""
        began = self._api.clock.now() - _CLOCK_ERROR_S
        channels = sorted(await history.channels(self._api), key=self._seen, reverse=True)
        for number, channel in enumerate(channels):
            if task := self._check(channel):
                await asyncio.wait([task])
                if number >= _AT_ONCE:
                    await asyncio.sleep(self._api.patience / 40)
        if unfinished := [task for task in self._reading.values() if not task.done()]:
            await asyncio.wait(unfinished)
        if self._current >= {*channels, *self._reading}:
            self._behind = False
            self._add(None, {"since": f"{max(began, float(self._marks['since'])):.6f}"})

    def _seen(self, channel: str) -> float:
        return float(self._marks.get(f"seen:{channel}", 0))

    def _check(self, channel: str) -> asyncio.Task[None] | None:
        """Start to catch up with a channel, unless that has been done or is under way."""
        under_way = channel in self._reading and not self._reading[channel].done()
        if not self._behind or channel in self._current or under_way:
            return None
        self._held[channel] = []
        self._reading[channel] = self._catching_up.start("catch up with a Slack channel", self._catch_up(channel))
        return self._reading[channel]

    async def _catch_up(self, channel: str) -> None:
        # A slow or failing history must not leave the channel deaf: then the live messages go first.
        impatience = asyncio.get_running_loop().call_later(self._api.patience / 30, self._release, channel)
        own = (
            Address.parse(key.removeprefix("thread:")) for key in self._marks if key.startswith(f"thread:{channel}:")
        )
        threads = {chat.ts: float(Thread.of(self._marks, chat).used) for chat in own}
        after = max(self._seen(channel), float(self._marks["since"]))
        try:
            missed = await history.missed(self._api, channel, after, threads, self._bot)
        except Refused:
            missed = []
        except ChannelError:  # its mark stays, and its next message brings another try
            self._release(channel)
            raise
        finally:
            impatience.cancel()
        self._current.add(channel)
        for message in missed:
            self._add(message, self._advance(message))
        self._release(channel)

    def _release(self, channel: str) -> None:
        for event, acknowledge in self._held.pop(channel, ()):
            self._add(event, self._advance(event), acknowledge)
