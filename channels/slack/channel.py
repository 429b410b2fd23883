"""The Slack channel: Socket Mode in, the Web API out."""

import json
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from pathlib import Path

from channels import faults, net
from channels.base import Identity, Misconfigured, Rate, Refused, RetryLater, Route, Sink
from channels.listening import Recent, run_together
from channels.messages import Attachment, Button, Part, Place, Quote
from channels.slack import history, pointers, render
from channels.slack.addresses import Address
from channels.slack.api import ADD_SCOPES, BAD_APP_TOKEN, BAD_TOKEN, Api, Json, translated
from channels.slack.directory import Bot, Directory
from channels.slack.feed import Feed
from channels.slack.inbound import Reader
from channels.slack.sessions import Sessions
from channels.slack.socket_mode import Socket

MANIFEST = json.loads(Path(__file__).with_name("manifest.json").read_text())
_SCOPES = set(MANIFEST["oauth_config"]["scopes"]["bot"]) - {"assistant:write"}  # which not every plan has


class SlackChannel:
    name = "slack"
    upload_limit = 50 * 2**20  # Slack takes more, but a file is sent from memory
    patience = 60.0  # seconds of silence within which it reconnects; every timeout and pause is a share of this

    def __init__(self, token: str, app_token: str, api_url: str) -> None:
        self._token, self._app_token, self._url = token, app_token, api_url
        for secret in filter(None, (token, app_token)):
            faults.hide(secret)
        self._is_open = False
        self._feed: Feed | None = None
        self._inherited: tuple[str, ...] = ()  # how the nonces of an earlier process's messages start
        self._unconfirmed: Recent[str, bool] = Recent()  # the nonces of the sends that got no clear answer

    @property
    def routes(self) -> Mapping[str, Route]:
        return {}

    @property
    def hearing(self) -> bool:
        return self._feed is not None and self._socket.alive and not self._feed.stuck

    @property
    def caught_up(self) -> bool:
        return self._feed is not None and self._feed.caught_up

    async def connect(self) -> Identity:
        await self.close()
        self._api = await Api.open(self._token, self._url, self.patience)
        self._socket, self._sessions, self._is_open = Socket(self._api, self._app_token), Sessions(self._api), True
        try:
            async with translated():
                return await self._identify()
        except BaseException:
            await self.close()
            raise

    async def _identify(self) -> Identity:
        me = await self._api.call(self._api.web.auth_test())
        if not me.get("bot_id"):  # it is a person's token, or the app's
            raise Misconfigured(BAD_TOKEN)
        if not self._app_token:
            raise Misconfigured(BAD_APP_TOKEN)
        await self._socket.address()
        self._bot = Bot(str(me["user_id"]), str(me["user"]), str(me["team_id"]), me.get("enterprise_id") or "")
        self._directory = Directory(self._api, self._bot)
        self._reader = Reader(self._directory, self._sessions, self._api.clock)
        granted = me.headers.get("x-oauth-scopes")
        lacking = ", ".join(sorted(_SCOPES - set(granted.replace(" ", "").split(",")))) if granted else ""
        warnings = (f"The app lacks these scopes: {lacking}. {ADD_SCOPES}",) if lacking else ()
        return Identity(self._bot.name, f"{me['url']}team/{self._bot.id}", warnings)

    async def close(self) -> None:
        if self._is_open:
            self._is_open = False
            self._sessions.background.cancel()
            await self._api.close()

    async def listen(self, sink: Sink, commands: Mapping[str, str]) -> None:
        """There is no menu to publish: slash commands would not work in threads."""
        self._reader.commands = commands
        self._feed = Feed(self._api, self._reader, self._bot.id, sink, await sink.marks())
        try:
            await run_together(self._feed.run(), self._socket.run(self._feed))
        finally:
            self._feed = None

    def inherit(self, nonces: Collection[str]) -> None:
        self._inherited = tuple(nonces)

    def split(self, markdown: str) -> list[Part]:
        return render.split(markdown)

    def rates(self, chat: str) -> Sequence[Rate]:
        """A channel's threads share its limit. That on edits, 50 a minute, is spread so that none waits long."""
        channel = Address.parse(chat).channel
        return [Rate(f"slack {channel}", 3, 3), Rate("slack", 50, 10), Rate("slack edits", 5, 6, of_edits=True)]

    async def send(
        self, chat: str, part: Part, buttons: Sequence[Button] = (), *, nonce: str = "", silent: bool = False
    ) -> str:
        """Slack cannot keep a message from notifying."""
        to = Address.parse(chat)

        async def post(block: Json) -> str:
            message = render.message(part, buttons)
            message["blocks"][0] |= block
            message |= {"mrkdwn": False, "unfurl_links": False, "unfurl_media": False, "unfurl_app_links": False}
            return str((await self._api.web.chat_postMessage(**_target(to), **message))["ts"])

        id = str(Address(to.channel, await self._once(to, nonce, post, self.patience)))
        self._sessions.show(to, id, buttons)
        if any(button.skips for button in buttons):
            self._reader.questions[to] = id
        return id

    async def edit(self, chat: str, message_id: str, part: Part, buttons: Sequence[Button] = ()) -> None:
        """An edit cannot forbid previews, for which Slack would fetch an address. So it carries no links."""
        to, edited = Address.parse(chat), Address.parse(message_id)
        ends_work = self._sessions.is_status(to, message_id) and not any(button.stops for button in buttons)
        if ends_work and render.has_links(part):
            raise Refused("an answer with links must be a new message")
        async with translated(self.patience):
            message = render.message(part, buttons, links=False)
            await self._api.web.chat_update(channel=edited.channel, ts=edited.ts, **message)
        self._sessions.show(to, message_id, buttons)
        if self._reader.questions.get(to) == message_id:
            del self._reader.questions[to]
        if ends_work:
            await self._sessions.clear(to, message_id)

    async def delete(self, chat: str, message_id: str) -> None:
        deleted = Address.parse(message_id)
        await self._sessions.clear(Address.parse(chat), message_id)
        await self._api.call(self._api.web.chat_delete(channel=deleted.channel, ts=deleted.ts))

    async def send_file(self, chat: str, name: str, data: bytes, *, nonce: str = "") -> None:
        to, name = Address.parse(chat), net.upload_name(name)

        async def post(block: Json) -> str:
            caption = render.rich_text(Part(name), links=False) | block
            await self._api.web.files_upload_v2(file=data, filename=name, blocks=[caption], **_target(to))
            return ""

        net.check_size(len(data), self.upload_limit)
        if not data:
            raise Refused("Slack takes no empty file")
        await self._once(to, nonce, post, 5 * self.patience)

    async def _once(self, to: Address, nonce: str, post: Callable[[Json], Awaitable[str]], seconds: float) -> str:
        """Slack drops no repeat. So the nonce goes in a block's id, which a send that may be one first looks for."""
        if not nonce:
            return await self._api.call(post({}), seconds)
        may_be_repeat = nonce in self._unconfirmed or nonce.startswith(self._inherited)
        if may_be_repeat and (ts := await history.find_own(self._api, to, nonce, self._bot.id)):
            return ts
        self._unconfirmed[nonce] = True
        try:
            ts = await self._api.call(post({"block_id": nonce}), seconds)
        except Refused, RetryLater:
            self._unconfirmed.pop(nonce, None)
            raise
        self._unconfirmed.pop(nonce, None)
        return ts

    async def typing(self, chat: str) -> None:
        """Slack gives apps no typing sign."""

    async def download(self, attachment: Attachment, to: Path, limit: int) -> None:
        net.check_size(attachment.size, limit)
        async with translated():
            file: Json = (await self._api.call(self._api.web.files_info(file=attachment.ref))).get("file", {})
            if not (address := file.get("url_private_download") or file.get("url_private")):
                raise Refused("Slack does not let the bot read this file")
            data = await self._api.fetch(address, limit)
        if len(data) != file.get("size") and data[:15].lower() == b"<!doctype html>":
            raise Refused("Slack sent its sign-in page in the file's place")
        await net.save(data, to)

    async def look_up(self, pointer: str) -> list[Quote]:
        async with translated(self.patience / 12):
            return await pointers.look_up(self._api, self._directory, pointer)

    async def private_chat(self, person_id: str) -> str:
        opened: Json = (await self._api.call(self._api.web.conversations_open(users=person_id))).get("channel", {})
        return str(opened["id"])

    async def roles_of(self, place: Place, person_id: str) -> tuple[str, ...]:
        return ()


def _target(chat: Address) -> Json:
    return {"channel": chat.channel, "thread_ts": chat.ts or None}
