"""The Discord channel: the gateway in, the REST API out."""

import asyncio
import hashlib
import io
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import aiohttp
import discord

from channels import faults, net
from channels.base import Identity, Rate, Route, Sink
from channels.discord import pointers, render
from channels.discord.api import ApiRefusal, Client, translated
from channels.discord.feed import Feed
from channels.discord.gateway import NO_INTENT, Gateway
from channels.discord.inbound import Reader
from channels.listening import Background, Recent, run_together
from channels.messages import Attachment, Button, Part, Place, Quote

ENDPOINT_SET = (
    "The application has an Interactions Endpoint URL, so buttons and slash commands do not reach the bot. "
    "Clear it in the developer portal (General Information)."
)
PERMISSIONS = discord.Permissions(
    view_channel=True,
    send_messages=True,
    attach_files=True,
    read_message_history=True,
    create_public_threads=True,
    send_messages_in_threads=True,
)
_PUBLIC_API = discord.http.Route.BASE
_UNKNOWN_CHANNEL, _HAS_THREAD = 10003, 160004
# Deleted, archived, locked or closed to the bot; or the message to be changed went to the channel.
_NOT_IN_THREAD = (_UNKNOWN_CHANNEL, 50083, 160005, 50001, 50013, 10008)
_NOT_A_MEMBER = (10004, 10007, 10013)  # an unknown server, member or user


class DiscordChannel:
    name = "discord"
    upload_limit = 20 * 2**20
    patience = 60.0  # seconds of silence after which it reconnects; every timeout and pause is a share of this

    def __init__(self, token: str, api_url: str | None = None, gateway_url: str | None = None) -> None:
        self._token, self._url, self._gateway_url = token, (api_url or _PUBLIC_API).rstrip("/"), gateway_url
        faults.hide(token)
        self._files: aiohttp.ClientSession | None = None
        self._feed: Feed | None = None
        self._opening: Recent[str, asyncio.Lock] = Recent()
        self._refused: Recent[str, bool] = Recent()  # addresses of the threads that could not be opened
        self._background = Background()

    @property
    def routes(self) -> Mapping[str, Route]:
        return {}

    @property
    def hearing(self) -> bool:
        return self._feed is not None and self._gateway.alive and not self._feed.stuck

    @property
    def caught_up(self) -> bool:
        return self._feed is not None and self._feed.caught_up

    async def connect(self) -> Identity:
        await self.close()
        discord.http.Route.BASE = self._url  # the library has no setting for each client
        connector = await net.connector(self._url)
        self._client = client = Client(connector, self.patience)
        self._files = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())
        try:
            async with translated(self.patience / 2):
                await client.login(self._token)
        except BaseException:
            await self.close()
            raise
        assert client.user and client.application
        app = client.application
        client.wanted.message_content = app.flags.gateway_message_content or app.flags.gateway_message_content_limited
        self._reader = Reader(client)
        self._gateway = Gateway(client, self._gateway_url, self.patience)
        warnings = []
        if not client.wanted.message_content:
            warnings.append(NO_INTENT)
        if app.interactions_endpoint_url:
            warnings.append(ENDPOINT_SET)
        invite = discord.utils.oauth_url(app.id, permissions=PERMISSIONS)
        return Identity(client.user.name, invite, tuple(warnings), link_use="invite it to a server with")

    async def close(self) -> None:
        self._background.cancel()
        if self._files:
            await self._client.close()
            await self._files.close()
            self._files = None

    async def listen(self, sink: Sink, commands: Mapping[str, str]) -> None:
        marks = await sink.marks()
        self._feed = Feed(self._client, self._reader, sink, marks, self.patience)
        self._background.start("set Discord's slash commands", self._publish(commands, sink, marks.get("menu")))
        try:
            await run_together(self._feed.run(), self._gateway.run())
        finally:
            self._feed = None

    async def _publish(self, commands: Mapping[str, str], sink: Sink, published: str | None) -> None:
        """Only on change, because Discord limits how many commands are created in a day."""
        argument = {"type": 3, "name": "text", "description": "What follows the command, if anything"}
        menu: Any = [
            {"name": name, "description": about[:100], "options": [argument]} for name, about in commands.items()
        ]
        digest = _digest(json.dumps([self._client.application_id, menu]))
        if digest != published:
            async with translated(self.patience):
                await self._client.http.bulk_upsert_global_commands(self._client.application_id or 0, menu)
            await sink.accept([], {"menu": digest})

    def split(self, markdown: str) -> list[Part]:
        return render.split(markdown)

    def rates(self, chat: str) -> Sequence[Rate]:
        return [Rate(f"discord chat {chat}", 5, 5), Rate("discord", 50, 1)]

    async def send(
        self, chat: str, part: Part, buttons: Sequence[Button] = (), *, nonce: str = "", silent: bool = False
    ) -> str:
        def post(target: discord.PartialMessageable) -> Awaitable[discord.Message]:
            content: dict[str, Any] = {"view": _view(buttons), "suppress_embeds": True, "silent": silent}
            return target.send(part.text, **content, **_envelope(chat, target, nonce))

        return str((await self._in(chat, post, opens=True, seconds=self.patience)).id)

    async def edit(self, chat: str, message_id: str, part: Part, buttons: Sequence[Button] = ()) -> None:
        def change(target: discord.PartialMessageable) -> Awaitable[discord.Message]:
            return target.get_partial_message(int(message_id)).edit(content=part.text, view=_view(buttons))

        await self._in(chat, change, seconds=self.patience)

    async def delete(self, chat: str, message_id: str) -> None:
        await self._in(chat, lambda to: to.get_partial_message(int(message_id)).delete())

    async def send_file(self, chat: str, name: str, data: bytes, *, nonce: str = "") -> None:
        def post(target: discord.PartialMessageable) -> Awaitable[discord.Message]:
            return target.send(
                file=discord.File(io.BytesIO(data), net.upload_name(name)), **_envelope(chat, target, nonce)
            )

        net.check_size(len(data), self.upload_limit)
        await self._in(chat, post, opens=True, seconds=5 * self.patience)

    async def typing(self, chat: str) -> None:
        await self._in(chat, lambda to: to.typing(), opens=True)

    async def download(self, attachment: Attachment, to: Path, limit: int) -> None:
        assert self._files
        net.check_size(attachment.size, limit)
        async with translated(None):
            await net.save(await net.fetch(self._files, attachment.ref, limit, self.patience), to)

    async def look_up(self, pointer: str) -> list[Quote]:
        async with translated(self.patience / 12):
            return await pointers.look_up(self._client, pointer, cache_is_live=self.hearing)

    async def private_chat(self, person_id: str) -> str:
        async with translated(self.patience / 4):
            return str((await self._client.create_dm(discord.Object(person_id))).id)

    async def roles_of(self, place: Place, person_id: str) -> tuple[str, ...]:
        """Asked for, since the gateway tells of changed roles only with a privileged intent."""
        try:
            async with translated(self.patience / 4):
                member = await self._client.http.get_member(place.within[-1], person_id)
        except ApiRefusal as error:
            if error.code in _NOT_A_MEMBER:
                return ()
            raise
        return tuple(map(str, member["roles"]))

    async def _in[T](
        self,
        chat: str,
        act: Callable[[discord.PartialMessageable], Awaitable[T]],
        opens: bool = False,
        seconds: float = 0,
    ) -> T:
        """Act in a chat. A thread is opened by the first thing that the bot shows in it.

        What a public thread will not take goes to its channel, which the same people can read.
        """
        channel, _, thread = chat.partition(":")

        async def attempt(target: str) -> T:
            async with translated(seconds or self.patience / 4):
                return await act(self._client.get_partial_messageable(int(target)))

        for _ in range(2):
            if opens and chat in self._reader.titles:
                await self._open(chat)
            if not thread or chat in self._refused:
                break
            try:
                return await attempt(thread)
            except ApiRefusal as error:
                if error.code not in _NOT_IN_THREAD:
                    raise
                if not opens or error.code != _UNKNOWN_CHANNEL:
                    break
            self._reader.titles[chat] = "Conversation"  # the mention was heard before a restart, or by another process
        return await attempt(channel)

    async def _open(self, chat: str) -> None:
        channel, mention = map(int, chat.split(":"))
        if chat not in self._opening:
            self._opening[chat] = asyncio.Lock()
        async with self._opening[chat]:
            if chat not in self._reader.titles:
                return
            try:
                async with translated(self.patience / 4):
                    await self._client.http.start_thread_with_message(
                        channel, mention, name=self._reader.titles[chat], auto_archive_duration=1440
                    )
            except ApiRefusal as error:
                if error.code != _HAS_THREAD:
                    self._refused[chat] = True
            self._reader.titles.pop(chat, None)


def _envelope(chat: str, target: discord.PartialMessageable, nonce: str) -> dict[str, Any]:
    """In place of a thread, it replies to the message that the thread starts from."""
    envelope: dict[str, Any] = {"nonce": _digest(nonce) if nonce else None}
    if (thread := chat.partition(":")[2]) and target.id != int(thread):
        envelope["reference"] = discord.MessageReference(
            message_id=int(thread), channel_id=target.id, fail_if_not_exists=False
        )
    return envelope


def _digest(text: str) -> str:
    """Short enough for a nonce."""
    return hashlib.blake2b(text.encode(), digest_size=12).hexdigest()


def _view(buttons: Sequence[Button]) -> discord.ui.View | None:
    if not buttons:
        return None
    view = discord.ui.View(timeout=None)
    for button in buttons:
        view.add_item(discord.ui.Button(label=button.label[:80], custom_id=button.data))
    view.stop()  # the library then keeps nothing: a press is known by its data alone, even after a restart
    return view
