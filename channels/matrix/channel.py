"""The Matrix channel. Only the node that listens has the keys, so only it sends."""

import asyncio
import importlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from channels import faults, net
from channels.base import Identity, Misconfigured, Rate, Refused, Route, Sink, Unavailable
from channels.matrix import render
from channels.matrix.api import NEW_TOKEN, Api, translated
from channels.matrix.rooms import Address
from channels.matrix.signing import UNSIGNED, Published, Secret, Token
from channels.messages import Attachment, Button, Part, Place, Quote

if TYPE_CHECKING:  # these need the extra, whose absence `connect` reports
    from channels.matrix.outbound import Sender
    from channels.matrix.session import Session

NO_EXTRA = 'Matrix needs its extra. Install it with: pip install ".[matrix]"'
FOREIGN_DEVICE = (
    "The Matrix token belongs to another app's session, such as Element's. Two apps cannot share one session's "
    f"encryption keys, so the bot needs a token of its own. {NEW_TOKEN}"
)
NO_DEVICE = f"The Matrix token belongs to no device, so it cannot encrypt. {NEW_TOKEN}"


class MatrixChannel:
    name = "matrix"
    upload_limit = 50 * 2**20  # Synapse's default
    patience = 60.0  # seconds of silence after which it syncs anew; every timeout and pause is a share of this

    def __init__(self, token: str, homeserver: str) -> None:
        self._token, self._url = Token.parse(token), homeserver
        for secret in filter(None, self._token):
            faults.hide(secret)
        self._api: Api | None = None
        self._session: Session | None = None

    @property
    def routes(self) -> Mapping[str, Route]:
        return {}

    @property
    def hearing(self) -> bool:
        return self._session is not None and self._session.feed.hearing

    @property
    def caught_up(self) -> bool:
        return self._session is not None and self._session.feed.caught_up

    async def connect(self) -> Identity:
        await self.close()
        try:
            await asyncio.to_thread(importlib.import_module, "channels.matrix.session")
        except ImportError:
            raise Misconfigured(NO_EXTRA) from None
        self._api = api = Api(self._url, await net.connector(self._url), self.patience)
        try:
            async with translated():
                await api.use(self._token.access)
                return await self._identify(api)
        except BaseException:
            await self.close()
            raise

    async def _identify(self, api: Api) -> Identity:
        if not api.device:
            raise Misconfigured(NO_DEVICE)
        published = await Published.fetch(api)
        if published.device and not await api.recall(api.keys_name):
            raise Misconfigured(FOREIGN_DEVICE)
        can_sign = published.is_signed or published.master in ("", Secret(self._token.secret, api.me).master)
        return Identity(api.me, f"https://matrix.to/#/{api.me}", () if can_sign else (UNSIGNED,))

    async def close(self) -> None:
        if api := self._api:
            self._api = self._session = None
            await api.close()

    async def listen(self, sink: Sink, commands: Mapping[str, str]) -> None:
        from channels.matrix.session import Session

        assert self._api
        self._session = None
        self._session = Session(self._api, self._token.secret, sink, await sink.marks(), commands)
        await self._session.run()

    def split(self, markdown: str) -> list[Part]:
        return render.split(markdown)

    def rates(self, chat: str) -> Sequence[Rate]:
        return [self._api.rate] if self._api else []

    async def send(
        self, chat: str, part: Part, buttons: Sequence[Button] = (), *, nonce: str = "", silent: bool = False
    ) -> str:
        async with translated():
            return await (await self._sender()).send(chat, part, buttons, nonce, silent)

    async def edit(self, chat: str, message_id: str, part: Part, buttons: Sequence[Button] = ()) -> None:
        async with translated():
            await (await self._sender()).edit(chat, message_id, part, buttons)

    async def delete(self, chat: str, message_id: str) -> None:
        async with translated():
            await (await self._sender()).delete(chat, message_id)

    async def send_file(self, chat: str, name: str, data: bytes, *, nonce: str = "") -> None:
        net.check_size(len(data), self.upload_limit)
        async with translated():
            await (await self._sender()).send_file(chat, name, data, nonce)

    async def typing(self, chat: str) -> None:
        async with translated():
            await (await self._sender()).typing(chat)

    async def download(self, attachment: Attachment, to: Path, limit: int) -> None:
        """The reference holds the file's key, so any node can."""
        if not self._api:
            raise Unavailable("Matrix is not connected yet.")
        net.check_size(attachment.size, limit)
        url, *key = json.loads(attachment.ref)
        async with translated():
            data = await self._api.download(url, limit)
            await net.save(await asyncio.to_thread(_decrypted, data, key) if key else data, to)

    async def look_up(self, pointer: str) -> list[Quote]:
        return []

    async def private_chat(self, person_id: str) -> str:
        return str(Address(person_id))

    async def roles_of(self, place: Place, person_id: str) -> tuple[str, ...]:
        return ()

    async def _sender(self) -> Sender:
        for _ in range(500):
            if self._session and self._session.feed.ready:
                return self._session.sender
            await asyncio.sleep(self.patience / 3000)
        raise Unavailable("The bot's Matrix keys and rooms are not loaded yet.")


def _decrypted(data: bytearray, key: list[str]) -> bytes:
    from nio.crypto import decrypt_attachment
    from nio.exceptions import EncryptionError

    try:
        return bytes(decrypt_attachment(data, *key))
    except EncryptionError, ValueError:
        raise Refused("the file cannot be decrypted") from None
