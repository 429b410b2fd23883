"""discord.py's client, and its errors in the channel's terms."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from typing import Any

import aiohttp
import discord

from channels import faults, net
from channels.base import ChannelError, Misconfigured, Refused, RetryLater, Unavailable
from channels.clock import PlatformClock
from channels.listening import Recent

BAD_TOKEN = (
    "Discord rejects the bot token. Make a new one in the developer portal (Bot, Reset Token) "
    "and put it in DISCORD_BOT_TOKEN or discord.token."
)
discord.VoiceClient.warn_nacl = discord.VoiceClient.warn_dave = False  # voice channels are not used
_ESSENTIALS = {"id", "channel_id", "guild_id", "type", "author", "member", "webhook_id", "content", "mentions"}


class ApiRefusal(Refused):
    def __init__(self, error: discord.HTTPException) -> None:
        super().__init__(f"Discord: {' '.join(error.text.split())[:200] or error.status}")
        self.code = error.code


class Client(discord.Client):
    def __init__(self, connector: aiohttp.BaseConnector, patience: float) -> None:
        self.wanted = discord.Intents(guilds=True, messages=True)  # the library reads it again at each new session
        self.on_event: Callable[..., None] | None = None
        self.clock = PlatformClock()
        trace = aiohttp.TraceConfig()
        trace.on_request_end.extend([self._read_clock, _one_attempt])
        super().__init__(
            intents=self.wanted,
            connector=connector,
            http_trace=trace,
            max_messages=None,
            heartbeat_timeout=patience,
            allowed_mentions=discord.AllowedMentions.none(),
        )
        self.incomplete: Recent[int, bool] = Recent()  # the messages that the library could not parse in full
        state: Any = self._connection
        live, fetched = state.parsers["MESSAGE_CREATE"], state.create_message
        state.parsers["MESSAGE_CREATE"] = lambda data: self._parse(live, data)
        state.create_message = lambda *, channel, data: self._parse(lambda d: fetched(channel=channel, data=d), data)

    def _parse(self, parse: Callable[[Any], Any], data: Any) -> Any:
        """One odd field would otherwise cost the gateway its connection, or a channel all of its history."""
        try:
            return parse(data)
        except Exception as error:
            faults.report("read a Discord message in full", error)
        self.incomplete[int(data["id"])] = True
        return parse({key: data[key] for key in _ESSENTIALS & data.keys()} | {"mention_roles": []})

    def dispatch(self, event: str, /, *args: Any, **kwargs: Any) -> None:
        """At once and in order, where the library would start a task for each event."""
        if self.on_event:
            self.on_event(event, *args)

    def now(self) -> datetime:
        """By Discord's clock."""
        return datetime.fromtimestamp(self.clock.now(), UTC)

    async def _read_clock(self, _session: object, _context: object, end: aiohttp.TraceRequestEndParams) -> None:
        self.clock.observe(end.response.headers.get("Date", ""))


async def _one_attempt(_session: object, _context: object, end: aiohttp.TraceRequestEndParams) -> None:
    """The library would sleep and try again inside the call, for as long as Discord asks."""
    response, headers = end.response, end.response.headers
    error: ChannelError
    if response.status == 429:
        error = RetryLater(5)
        with suppress(ValueError):
            error = RetryLater(float(headers.get("Retry-After") or headers.get("X-RateLimit-Reset-After", "")))
    elif response.status >= 500:
        error = Unavailable(f"Discord's server answered {response.status}.")
    elif not await _is_discords(response):
        error = net.foreign_answer("Discord")
    else:
        return
    response.close()
    raise error


async def _is_discords(response: aiohttp.ClientResponse) -> bool:
    if response.status in (101, 204):  # the gateway's handshake, and an answer with no body
        return True
    if response.headers.get("Content-Type") != "application/json":
        return False
    with suppress(ValueError, TypeError):
        return response.ok or {"code", "message"} <= set(await response.json())
    return False


@asynccontextmanager
async def translated(seconds: float | None) -> AsyncIterator[None]:
    """With discord.py's own errors too."""
    async with net.translated("Discord", seconds):
        try:
            yield
        except discord.LoginFailure:
            raise Misconfigured(BAD_TOKEN) from None
        except discord.HTTPException as error:
            raise (Misconfigured(BAD_TOKEN) if error.status == 401 else ApiRefusal(error)) from None
