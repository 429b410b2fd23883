"""slack_sdk's client on the channel's own connections, and Slack's errors in the channel's terms."""

import asyncio
import functools
import importlib
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self

import aiohttp
from yarl import URL

from channels import net
from channels.base import ChannelError, Misconfigured, Refused, RetryLater, Unavailable
from channels.clock import PlatformClock
from channels.listening import patiently

if TYPE_CHECKING:
    from slack_sdk.web.async_client import AsyncWebClient

type Json = dict[str, Any]

BAD_TOKEN = (
    "Slack rejects the bot token. Copy the Bot User OAuth Token (xoxb-...) from the app's OAuth & Permissions page "
    "into AGENTBOT_SLACK_TOKEN or slack.token."
)
BAD_APP_TOKEN = (
    "Slack needs a valid app token too. Under the app's Basic Information, App-Level Tokens, generate one with "
    "connections:write (xapp-...), and put it in AGENTBOT_SLACK_APP_TOKEN or slack.app_token."
)
NO_LIBRARY = 'Slack needs its library. Run pip install ".[slack]" in the agentbot folder.'
ADD_SCOPES = "Paste channels/slack/manifest.json into the app's App Manifest page, and reinstall the app."
_PAGE = 200
_TOKEN_ERRORS = (
    "invalid_auth",
    "not_authed",
    "account_inactive",
    "token_revoked",
    "token_expired",
    "not_allowed_token_type",
)
_SERVER_ERRORS = ("internal_error", "fatal_error", "service_unavailable", "request_timeout")

translated = functools.partial(net.translated, "Slack")


class ApiRefusal(Refused):
    def __init__(self, code: str) -> None:
        super().__init__(f"Slack: {code}")
        self.code = code


class Api:
    def __init__(
        self, client: type[AsyncWebClient], connector: aiohttp.BaseConnector, token: str, url: str, patience: float
    ) -> None:
        self.patience, self.clock, self._url = patience, PlatformClock(), URL(url)
        trace = aiohttp.TraceConfig()
        trace.on_request_end.append(self._check)
        shared: Json = {"connector": connector, "cookie_jar": aiohttp.DummyCookieJar()}
        self.session = aiohttp.ClientSession(trace_configs=[trace], timeout=aiohttp.ClientTimeout(), **shared)
        # aiohttp drops this header when a redirect leads to another host.
        self._files = aiohttp.ClientSession(headers={"Authorization": f"Bearer {token}"}, **shared)
        self.web = client(token, f"{url}/", session=self.session, retry_handlers=[])  # a retry could double a post
        self.web.proxy = None  # the connector chooses it, and unlike the library knows NO_PROXY and SOCKS

    @classmethod
    async def open(cls, token: str, url: str, patience: float) -> Self:
        try:
            library = await asyncio.to_thread(importlib.import_module, "slack_sdk.web.async_client")
        except ImportError:
            raise Misconfigured(NO_LIBRARY) from None
        return cls(library.AsyncWebClient, await net.connector(url), token, url, patience)

    async def close(self) -> None:
        await self.session.close()
        await self._files.close()

    async def call[T](self, request: Awaitable[T], seconds: float = 0) -> T:
        async with translated(seconds or self.patience / 4):
            return await request

    async def pages(self, method: Callable[..., Awaitable[Any]], key: str, most: int, **query: Any) -> list[Json]:
        """The first `most` items of a list that comes in pages."""
        items, cursor = list[Json](), None
        while len(items) < most:
            page = await self.call(method(cursor=cursor, limit=min(_PAGE, most - len(items)), **query))
            items += page[key]
            if not (cursor := page.get("response_metadata", {}).get("next_cursor")):
                break
        return items

    async def patiently[T](self, request: Callable[[], Awaitable[T]]) -> T:
        return await patiently(request, self.patience)

    async def fetch(self, address: str, limit: int) -> bytearray:
        """A file's address can be any that its sender chose, and the request carries the token."""
        async with translated():
            api = self._url.origin()
            if URL(address).origin() not in (api, api.with_host(f"files.{api.host}"), URL("https://files.slack.com")):
                raise Refused("the file is not kept by Slack")
            return await net.fetch(self._files, address, limit, self.patience)

    async def _check(self, _session: object, _context: object, end: aiohttp.TraceRequestEndParams) -> None:
        """The library would take a proxy's page for Slack's answer, and its errors quote whole responses."""
        response = end.response
        self.clock.observe(response.headers.get("Date", ""))
        asked = (*response.history, response)[0].url  # before any redirect
        if error := await _error_in(response, is_method=asked.parent == self._url):
            response.close()
            raise error


async def _error_in(response: aiohttp.ClientResponse, is_method: bool) -> ChannelError | None:
    """What is not a method is an upload, or the socket's handshake."""
    if response.status == 429:
        wait = response.headers.get("Retry-After", "")
        return RetryLater(int(wait) if wait.isdecimal() else 5)
    if response.status >= 500:
        return Unavailable(f"Slack's server answered {response.status}.")
    if not is_method:
        return None if response.status in (101, 200) else net.foreign_answer("Slack")
    with suppress(aiohttp.ContentTypeError, ValueError, TypeError, KeyError):
        answer = await response.json()
        return None if answer["ok"] else _error_of(response.url.name, answer)
    return net.foreign_answer("Slack")


def _error_of(method: str, answer: Json) -> ChannelError:
    code = str(answer["error"])[:100]
    if method == "apps.connections.open" and code in (*_TOKEN_ERRORS, "missing_scope"):
        return Misconfigured(BAD_APP_TOKEN)
    if code in _TOKEN_ERRORS:
        return Misconfigured(BAD_TOKEN)
    if code == "missing_scope":
        return Refused(f"The Slack app lacks the scope {answer.get('needed', f'for {method}')}. {ADD_SCOPES}")
    if code in ("ratelimited", "rate_limited"):
        return RetryLater(5)
    return Unavailable(f"Slack's server failed ({code}).") if code in _SERVER_ERRORS else ApiRefusal(code)
