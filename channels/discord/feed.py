"""Feeds the sink in order, and fetches what was written while there was no gateway session.

Its marks: "since", when the bot first listened, or did after a restore; "dm:<id>" and "seen:<id>", the last message
stored from a channel; "person:<id>", an admitted person's direct messages; and the reader's "thread:<id>".
"""

import asyncio
import functools
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from datetime import timedelta
from typing import Any

import discord
from discord.utils import time_snowflake

from channels import faults
from channels.base import RESTORED, ChannelError, Refused, Sink
from channels.discord import content
from channels.discord.api import Client, translated
from channels.discord.inbound import Reader, is_private
from channels.listening import Background, offer, patiently
from channels.messages import Update

MAX_AGE = timedelta(days=7)
MAX_MESSAGES = 300  # the newest, for each channel
MAX_DMS = 200  # the most recently used, and as many admitted people; any other catches up when it is next written to


class Feed:
    def __init__(self, client: Client, reader: Reader, sink: Sink, marks: dict[str, str], patience: float) -> None:
        self._client, self._reader, self._sink, self._marks, self._patience = client, reader, sink, marks, patience
        self._stored = dict(marks)
        # What was written since a backup has been answered already.
        self._first_ever, self._ready = "since" not in marks or bool(marks.get(RESTORED)), False
        self._sessions = -1 if self._first_ever else 0  # the very first has nothing to catch up with
        if self._first_ever:
            marks["since"] = str(time_snowflake(client.now()))
        if marks.get(RESTORED):
            marks[RESTORED] = ""
        self._updates: list[Update] = []
        self._interactions: list[discord.Interaction] = []
        self._changed = {"since", RESTORED}
        self._news = asyncio.Event()
        self._checked: set[int] = set()
        self._behind: dict[int, Any] = {}  # channels whose mark must not move yet
        self._held: dict[int, list[tuple[discord.Message, bool]]] = {}
        self._catching_up, self._acknowledging = Background(), Background()
        self._sweepers = asyncio.Semaphore(4)
        self._storing_since: float | None = None

    @property
    def stuck(self) -> bool:
        return self._storing_since is not None and time.monotonic() - self._storing_since > self._patience

    @property
    def caught_up(self) -> bool:
        busy = self._storing_since or self._updates or self._catching_up.busy
        return self._first_ever or (self._ready and not busy)

    async def run(self) -> None:
        self._client.on_event = self._on_event
        try:
            while True:
                updates, interactions, changed = self._updates, self._interactions, self._changed
                self._updates, self._interactions, self._changed = [], [], set()
                marks = {k: self._marks[k] for k in changed if self._marks.get(k) != self._stored.get(k)}
                if updates or marks:
                    self._storing_since = self._storing_since or time.monotonic()
                    if not await offer(self._sink, updates, marks, self._patience):
                        self._updates, self._interactions = updates + self._updates, interactions + self._interactions
                        self._changed |= changed
                        continue
                    self._storing_since = None
                    self._stored |= marks
                for interaction in interactions:
                    self._acknowledging.start("acknowledge a Discord interaction", _acknowledge(interaction))
                await self._news.wait()
                self._news.clear()
        finally:
            self._client.on_event = None
            self._catching_up.cancel()
            self._acknowledging.cancel()

    def _on_event(self, event: str, subject: Any = None, *_: Any) -> None:
        try:
            self._handle(event, subject)
        except Exception as error:  # it would cost the gateway its connection
            faults.report(f"read Discord's event {event}", error)

    def _handle(self, event: str, subject: Any) -> None:
        if event == "message":
            self._live(subject, edited=False)
        elif event == "raw_message_edit":
            edited_at = subject.message.edited_at  # a preview or a pin leaves it as it was
            if edited_at and self._client.now() - edited_at < timedelta(minutes=15):
                self._live(subject.message, edited=True)
        elif event == "interaction" and (update := self._reader.interaction(subject)):
            self._updates.append(update)
            self._interactions.append(subject)
            self._news.set()
        elif event == "connect":
            self._new_session()
        elif event == "ready":  # by now every server has been announced
            self._ready = True
        elif event in ("guild_available", "guild_join"):
            channels = [*subject.threads, *subject.text_channels, *subject.voice_channels]
            self._catching_up.start("catch up with a server", self._sweep(channels))

    def _live(self, message: discord.Message, edited: bool) -> None:
        self._check(message.channel)
        if (held := self._held.get(message.channel.id)) is not None:
            held.append((message, edited))
        else:
            self._take(message, edited)

    def _take(self, message: discord.Message, edited: bool = False) -> None:
        try:
            if update := self._reader.message(message, self._marks, edited):
                self._updates.append(update)
            elif content.is_automatic(message) and not edited and (post := self._reader.post(message)):
                self._updates.append(post)
                self._news.set()
        except Exception as error:
            faults.report("read a Discord message", error)
        if content.is_automatic(message):  # the bot's own messages come back too, and are worth no write
            return
        self._changed |= {f"thread:{message.id}", f"thread:{message.channel.id}"}
        if not edited and message.channel.id not in self._behind:
            self._advance(message.channel, message.id)
        self._news.set()

    def _advance(self, channel: Any, message_id: int) -> None:
        key = _mark(channel)
        self._marks[key] = str(max(message_id, int(self._marks.get(key, 0))))
        self._changed.add(key)
        self._news.set()

    def _new_session(self) -> None:
        self._sessions += 1
        self._catching_up.cancel()
        ids = [int(key[3:]) for key in sorted(self._marks, key=self._marks.__getitem__) if key.startswith("dm:")]
        known = [self._client.get_partial_messageable(id_, type=discord.ChannelType.private) for id_ in ids[-MAX_DMS:]]
        unfinished = [channel for channel in self._behind.values() if is_private(channel)]
        self._checked, self._behind, self._held = set(), {}, {}  # what was held is fetched again
        self._catching_up.start("catch up with direct messages", self._sweep([*unfinished, *reversed(known)]))
        if self._sessions:
            self._catching_up.start("catch up with admitted people", self._sweep_people())

    async def _sweep_people(self) -> None:
        """Discord lists no direct messages, so a person's first is found only by opening theirs."""
        for person in (await self._sink.admitted())[:MAX_DMS]:
            if person.isdecimal() and (key := f"person:{person}") not in self._marks:
                with suppress(Refused):
                    opened = await self._patiently(functools.partial(self._client.create_dm, discord.Object(person)))
                    self._marks[key] = str(opened.id)
                    self._changed.add(key)
            if id_ := self._marks.get(f"person:{person}"):
                await self._sweep([self._client.get_partial_messageable(int(id_), type=discord.ChannelType.private)])

    async def _sweep(self, channels: Iterable[Any]) -> None:
        """A few channels at a time. One that gets a live message does not wait for its turn."""

        async def visit(channel: Any) -> None:
            async with self._sweepers:
                if task := self._check(channel):
                    await asyncio.wait([task], timeout=self._patience / 4)
                    await asyncio.sleep(0.2)  # leaves most of the 50 requests a second to the answers

        await asyncio.gather(*map(visit, channels))

    def _check(self, channel: Any) -> asyncio.Task[None] | None:
        """Once a session, start to catch up with a channel that may be behind."""
        if channel.id in self._checked:
            return None
        self._checked.add(channel.id)
        mark = self._marks.get(_mark(channel))
        if not self._sessions:
            return None
        me = channel.guild and channel.guild.me
        oldest = self._client.now() - MAX_AGE
        if me and me.joined_at:
            oldest = max(oldest, me.joined_at)
        after = max(int(mark or 0), int(self._marks["since"]), time_snowflake(oldest))
        last = getattr(channel, "last_message_id", None)  # a server tells this, which saves asking for most channels
        may_have_news = last > after if last else bool(mark or is_private(channel))
        if not may_have_news:
            return None
        if (
            me
            and isinstance(channel, discord.abc.GuildChannel)
            and not channel.permissions_for(me).read_message_history
        ):
            return None
        self._behind[channel.id], self._held[channel.id] = channel, []
        return self._catching_up.start("catch up with a channel", self._catch_up(channel, after))

    async def _catch_up(self, channel: Any, after: int) -> None:
        # A slow or failing history must not leave the channel deaf: then the live messages go first.
        impatience = asyncio.get_running_loop().call_later(self._patience / 30, self._release, channel.id, 0)
        try:
            missed = await self._patiently(functools.partial(_history, channel, after))
        except Refused:
            missed = []
        except ChannelError:
            self._checked.discard(channel.id)  # its mark stays, and its next message brings another try
            self._release(channel.id, 0)
            raise
        finally:
            impatience.cancel()
        for message in missed:
            self._take(message)
        del self._behind[channel.id]
        if missed:
            self._advance(channel, missed[-1].id)
        self._release(channel.id, missed[-1].id if missed else 0)

    def _release(self, channel_id: int, taken_up_to: int) -> None:
        for message, edited in self._held.pop(channel_id, ()):
            if edited or message.id > taken_up_to:
                self._take(message, edited)

    async def _patiently[T](self, request: Callable[[], Awaitable[T]]) -> T:
        async def attempt() -> T:
            async with translated(self._patience):
                return await request()

        return await patiently(attempt, self._patience)


async def _history(channel: Any, after: int) -> list[discord.Message]:
    newest = channel.history(limit=MAX_MESSAGES, after=discord.Object(after), oldest_first=False)
    missed = [message async for message in newest][::-1]
    await _add_roles(missed)
    return missed


def _mark(channel: Any) -> str:
    return f"dm:{channel.id}" if is_private(channel) else f"seen:{channel.id}"


async def _add_roles(messages: list[discord.Message]) -> None:
    """History comes without its authors' roles, on which their admission may rest."""
    members: dict[int, discord.Member | discord.User] = {}
    for message in messages:
        author = message.author
        if message.guild and not author.bot and isinstance(author, discord.User):
            if author.id not in members:
                members[author.id] = author
                with suppress(discord.HTTPException, TypeError):  # they have left
                    members[author.id] = await message.guild.fetch_member(author.id)
            message.author = members[author.id]


async def _acknowledge(interaction: discord.Interaction) -> None:
    """The answer comes as an ordinary message, so a slash command's placeholder goes at once."""
    async with translated(None):
        await interaction.response.defer(ephemeral=True)
        if interaction.type is discord.InteractionType.application_command:
            await interaction.delete_original_response()
