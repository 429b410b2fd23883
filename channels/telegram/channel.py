"""The Telegram channel: long polling or a webhook in, the Bot API out."""

import asyncio
import hmac
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import aiohttp
import telegram

from channels import net
from channels.base import Identity, Rate, Refused, Route, Sink
from channels.clock import PlatformClock
from channels.listening import Background, offer
from channels.messages import Attachment, Button, Moved, Part, Place, Quote
from channels.telegram import render
from channels.telegram.api import Api, Migrated, called, translated
from channels.telegram.feed import Feed
from channels.telegram.inbound import Reader
from channels.telegram.mentions import defused

PRIVACY_MODE = (
    "Privacy mode is on, so in groups the bot may hear only commands and replies to it. Make it an admin there, "
    "or send /setprivacy to @BotFather, choose Disable, and add the bot to the group again."
)
_PUBLIC_API = "https://api.telegram.org"
_PHOTO = re.compile(rb"\x89PNG|\xff\xd8\xff|RIFF....WEBP", re.DOTALL)
_PHOTO_LIMIT = 10_000_000
_NO_PREVIEW = telegram.LinkPreviewOptions(is_disabled=True)
_BAD_FORMATTING = re.compile(r"entit|url", re.IGNORECASE)
_NO_TOPIC = re.compile(r"thread not found|topic_(closed|deleted|id_invalid)", re.IGNORECASE)


class TelegramChannel:
    name = "telegram"
    upload_limit = 50_000_000
    patience = 60.0  # seconds of silence after which it counts as deaf; every timeout and pause is a share of this

    def __init__(
        self, token: str, api_url: str | None = None, webhook_url: str | None = None, webhook_secret: str | None = None
    ) -> None:
        self._token = token.strip()
        self._url = (api_url or _PUBLIC_API).rstrip("/")
        self._webhook_url = webhook_url
        self._secret = webhook_secret or hmac.new(self._token.encode(), b"webhook", "sha256").hexdigest()
        self._session: aiohttp.ClientSession | None = None
        self._feed: Feed | None = None
        self._moved: dict[str, str] = {}
        self._background = Background()
        self._clock = PlatformClock()

    @property
    def routes(self) -> Mapping[str, Route]:
        return {"/telegram": self._webhook} if self._webhook_url else {}

    @property
    def hearing(self) -> bool:
        return self._feed is not None and self._feed.hearing

    @property
    def caught_up(self) -> bool:
        return self._feed is not None and self._feed.caught_up

    async def connect(self) -> Identity:
        await self.close()
        self._session = aiohttp.ClientSession(
            connector=await net.connector(self._url), cookie_jar=aiohttp.DummyCookieJar()
        )
        try:
            with translated():
                self._api = Api(self._token, self._url, self._session, self.patience / 4, self._clock)
                me = await self._api.get_me()
        except BaseException:
            await self.close()
            raise
        reader = Reader(me.to_dict(), self._clock)
        self._feed = Feed(self._api, reader, self._clock, self._webhook_url, self._secret, self.patience)
        warnings = () if me.can_read_all_group_messages else (PRIVACY_MODE,)
        return Identity(me.name, me.link or "", warnings, code_parameter="?start=")

    async def close(self) -> None:
        self._background.cancel()
        if self._session:
            await self._session.close()

    async def listen(self, sink: Sink, commands: Mapping[str, str]) -> None:
        assert self._feed
        menu = [(name, description[:256]) for name, description in commands.items()]
        self._background.start("set Telegram's command menu", called(self._api.set_my_commands(menu)))
        await self._feed.run(sink)

    async def _webhook(self, headers: Mapping[str, str], body: bytes) -> int:
        return await self._feed.receive(headers, body) if self._feed else 503

    def split(self, markdown: str) -> list[Part]:
        return render.split(markdown)

    def rates(self, chat: str) -> Sequence[Rate]:
        group = chat.partition(":")[0]
        shared = [Rate(f"telegram group {group}", 20, 60)] if group.startswith("-") else []
        return [Rate(f"telegram chat {group}", 3, 3), *shared, Rate("telegram", 30, 1)]

    async def send(
        self, chat: str, part: Part, buttons: Sequence[Button] = (), *, nonce: str = "", silent: bool = False
    ) -> str:
        def attempt(**content: Any) -> Awaitable[Any]:
            return self._post(chat, "sendMessage", disable_notification=silent or None, **content)

        with translated():
            return str((await _formatted(attempt, chat, part, buttons))["message_id"])

    async def edit(self, chat: str, message_id: str, part: Part, buttons: Sequence[Button] = ()) -> None:
        async def attempt(**content: Any) -> None:
            with translated():
                try:
                    await self._api.unparsed(
                        "editMessageText", chat_id=chat.partition(":")[0], message_id=int(message_id), **content
                    )
                except telegram.error.BadRequest as error:
                    if "not modified" not in error.message:
                        raise

        with translated():
            await _formatted(attempt, chat, part, buttons)

    async def delete(self, chat: str, message_id: str) -> None:
        with translated():
            await self._api.delete_message(chat.partition(":")[0], int(message_id))

    async def send_file(self, chat: str, name: str, data: bytes, *, nonce: str = "") -> None:
        net.check_size(len(data), self.upload_limit)
        with translated():
            file = telegram.InputFile(data, net.upload_name(name))
        if _PHOTO.match(data) and len(data) <= _PHOTO_LIMIT:
            with suppress(Refused):  # too wide or too tall for a photo, or photos are not allowed here
                await self._post(chat, "sendPhoto", photo=file)
                return
        await self._post(chat, "sendDocument", document=file)

    async def typing(self, chat: str) -> None:
        await self._to(chat, "sendChatAction", action="typing")

    async def _post(self, chat: str, method: str, **content: Any) -> Any:
        """If the topic is closed or gone, post in the chat itself, which has the same members."""
        for _ in range(2 if ":" in chat else 0):  # Telegram sometimes says so of a live topic
            try:
                return await self._to(chat, method, **content)
            except Refused as error:
                if not _NO_TOPIC.search(str(error)):
                    raise
        return await self._to(chat.partition(":")[0], method, **content)

    async def _to(self, chat: str, method: str, **content: Any) -> Any:
        """Call a method in the chat's topic, and follow a group that has become a supergroup."""
        group, _, topic = chat.partition(":")
        try:
            with translated():
                return await self._api.unparsed(
                    method,
                    chat_id=self._moved.get(group, group),
                    message_thread_id=int(topic) if topic else None,
                    **content,
                )
        except Migrated as migrated:
            if group in self._moved:
                raise
            self._moved[group] = new = str(migrated.new_id)
        if self._feed and (sink := self._feed.sink):  # if it is not stored, Telegram's own notice will be
            self._background.start("record a new id", offer(sink, [Moved(group, new)], None, self.patience))
        return await self._to(chat, method, **content)

    async def download(self, attachment: Attachment, to: Path, limit: int) -> None:
        assert self._session
        if self._url == _PUBLIC_API:
            limit = min(limit, 20 * 2**20)
        net.check_size(attachment.size, limit)
        with translated():
            file = await self._api.unparsed("getFile", file_id=attachment.ref)
            net.check_size(file.get("file_size"), limit)
            path = file["file_path"]
            if path.startswith("/") and self._url != _PUBLIC_API:  # a Bot API server in --local mode serves no files
                await net.save(await _read_local(Path(path)), to)
            else:
                await net.save(
                    await net.fetch(self._session, f"{self._api.base_file_url}/{path}", limit, self.patience), to
                )

    async def look_up(self, pointer: str) -> list[Quote]:
        return []  # a bot cannot fetch a message

    async def private_chat(self, person_id: str) -> str:
        return person_id

    async def roles_of(self, place: Place, person_id: str) -> tuple[str, ...]:
        return ()


async def _formatted(attempt: Callable[..., Awaitable[Any]], chat: str, part: Part, buttons: Sequence[Button]) -> Any:
    """Try with the formatting, and as plain text if Telegram rejects that."""
    safe = defused(part, in_group=chat.startswith("-"))
    keys = [telegram.InlineKeyboardButton(button.label, callback_data=button.data) for button in buttons]
    rows = [keys] if sum(len(button.label) for button in buttons) <= 24 else [[key] for key in keys]  # a phone's width
    try:
        return await attempt(
            text=safe.text,
            entities=[telegram.MessageEntity(s.kind, s.offset, s.length, s.url, None, s.language) for s in safe.spans]
            or None,
            reply_markup=telegram.InlineKeyboardMarkup(rows) if keys else None,
            link_preview_options=_NO_PREVIEW,
        )
    except Refused as error:
        if not part.spans or not _BAD_FORMATTING.search(str(error)):
            raise
    return await _formatted(attempt, chat, _plain(part), buttons)


def _plain(part: Part) -> Part:
    """Links' addresses follow the text, as far as they fit."""
    text = part.text
    for url in dict.fromkeys(span.url for span in part.spans if span.url):
        if len(f"{text}\n{url}".encode("utf-16-le", "replace")) <= 2 * telegram.constants.MessageLimit.MAX_TEXT_LENGTH:
            text += f"\n{url}"
    return Part(text)


async def _read_local(path: Path) -> bytes:
    try:
        return await asyncio.to_thread(path.read_bytes)
    except OSError:
        raise Refused("the Bot API server keeps the file in a folder that this process cannot read") from None
