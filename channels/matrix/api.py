"""The homeserver's API, one attempt at each call. nio's own client retries, and stores keys on the event loop."""

import functools
import io
import json
import re
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import aiohttp
from yarl import URL

from channels import net
from channels.base import Misconfigured, Rate, Refused, RetryLater, Unavailable
from channels.clock import PlatformClock

type Json = dict[str, Any]

NEW_TOKEN = "Run `agentbot init` and type login at the question for Matrix, which sets AGENTBOT_MATRIX_TOKEN."
CLIENT = "client/v3"
_BURST, _SECONDS_EACH = 10, 5  # Synapse's default, for all of an account's events
_MEDIA = re.compile(r"mxc://([\w.:\[\]-]+)/([\w-]+)")

translated = functools.partial(net.translated, "Matrix")


class ApiRefusal(Refused):
    def __init__(self, status: int, answer: Json) -> None:
        super().__init__(f"Matrix: {' '.join(str(answer.get('error', status)).split())[:200]}")
        self.status, self.code, self.answer = status, answer.get("errcode"), answer


class Api:
    def __init__(self, url: str, connector: aiohttp.BaseConnector, patience: float) -> None:
        self.url, self.patience, self.clock = url, patience, PlatformClock()
        self.me = self.device = ""
        self._http = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())
        self._repaid_at = 0.0  # when a server with the default limit would take a whole burst again
        self._is_generous = False

    async def use(self, token: str) -> None:
        self._http.headers["Authorization"] = f"Bearer {token}"
        who = await self.call("GET", "account", "whoami")
        if "user_id" not in who:
            raise net.foreign_answer("Matrix")
        self.me, self.device = who["user_id"], who.get("device_id", "")

    @property
    def keys_name(self) -> str:
        """Of the server's copy of this device's keys."""
        return f"keys.{self.device}"

    async def close(self) -> None:
        await self._http.close()

    @property
    def rate(self) -> Rate:
        """No server tells its limit, so Synapse's default is assumed until it has taken more."""
        return Rate("matrix", _BURST, 5 if self._is_generous else _BURST * _SECONDS_EACH, assumed=True, per_button=2)

    async def call(
        self,
        method: str,
        *path: str,
        body: Json | aiohttp.BytesIOPayload | None = None,
        query: Mapping[str, str | int] | None = None,
        seconds: float = 0,
        under: str = CLIENT,
    ) -> Json:
        payload: Json = {"json" if isinstance(body, dict) else "data": body}
        timeout = aiohttp.ClientTimeout(total=seconds or self.patience / 2)
        async with translated():
            url = URL(self._address(under, *path), encoded=True).with_query(query)
            async with self._http.request(method, url, timeout=timeout, **payload) as response:
                self.clock.observe(response.headers.get("Date", ""))
                return _answer(response, await response.read())

    async def find(self, *path: str, under: str = CLIENT) -> Json:
        """Empty if there is no such thing."""
        try:
            return await self.call("GET", *path, seconds=self.patience / 6, under=under)
        except Refused:
            return {}

    async def put_event(self, *path: str, body: Json) -> str:
        """Whatever counts against the flood limit: a message, an edit, a reaction or a redaction."""
        try:
            sent = await self.call("PUT", "rooms", *path, body=body)
        except RetryLater:
            self._is_generous, self._repaid_at = False, time.monotonic() + _BURST * _SECONDS_EACH
            raise
        self._repaid_at = max(self._repaid_at, now := time.monotonic()) + _SECONDS_EACH
        self._is_generous |= self._repaid_at - now > (_BURST + 3) * _SECONDS_EACH
        return str(sent["event_id"])

    async def recall(self, name: str) -> Json:
        """What `remember` left with the account, on the server."""
        return await self.find("user", self.me, "account_data", f"agentbot.{name}")

    async def remember(self, name: str, value: Json) -> None:
        await self.call("PUT", "user", self.me, "account_data", f"agentbot.{name}", body=value)

    async def upload(self, data: bytes, kind: str) -> str:
        body = aiohttp.BytesIOPayload(io.BytesIO(data), content_type=kind)
        return str(
            (await self.call("POST", "upload", body=body, seconds=5 * self.patience, under="media/v3"))["content_uri"]
        )

    async def download(self, address: str, limit: int) -> bytearray:
        if not (found := _MEDIA.fullmatch(address)) or not found[1].strip("."):
            raise Refused("the file is not on a Matrix server")
        url = self._address("client/v1", "media", "download", *found.groups())
        return await net.fetch(self._http, url, limit, self.patience)

    def _address(self, under: str, *path: str) -> str:
        return "/".join([str(URL(self.url) / "_matrix"), under, *(quote(step, safe="") for step in path)])


def _answer(response: aiohttp.ClientResponse, body: bytes) -> Json:
    try:
        answer = json.loads(body)
    except ValueError:
        answer = None
    if response.status == 429:
        waits = answer if isinstance(answer, dict) else {}
        header = response.headers.get("Retry-After", "")
        raise RetryLater(waits.get("retry_after_ms", 0) / 1000 or (int(header) if header.isdecimal() else 5))
    if response.status >= 500:
        raise Unavailable(f"Matrix's server answered {response.status}.")
    if not isinstance(answer, dict) or not (response.ok or "errcode" in answer or "flows" in answer):
        raise net.foreign_answer("Matrix")
    if response.ok:
        return answer
    if response.status == 401 and "flows" not in answer:  # with flows, it asks for the password
        raise Misconfigured(f"The Matrix server rejects the bot's token. {NEW_TOKEN}")
    raise ApiRefusal(response.status, answer)
