"""python-telegram-bot's Bot over aiohttp, and its errors in the channel's terms."""

import json
import os
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

import aiohttp
import telegram
from telegram import error as errors
from telegram.request import BaseRequest, RequestData

from channels import faults, net
from channels.base import ChannelError, Misconfigured, Refused, RetryLater, Unavailable, Unconfirmed
from channels.clock import PlatformClock

os.environ.setdefault("PTB_TIMEDELTA", "1")  # or the library warns at each flood limit
_SENDS = ("/sendMessage", "/sendPhoto", "/sendDocument")  # repeating one shows it twice
_LOST_ANSWER = (TimeoutError, aiohttp.ClientConnectionError, aiohttp.ClientPayloadError)
_NOT_CONNECTED = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)


class Migrated(Refused):
    def __init__(self, new_id: int) -> None:
        super().__init__("Telegram: the group has become a supergroup")
        self.new_id = new_id


class WebhookInTheWay(Misconfigured):
    pass


class _Request(BaseRequest):
    """The library's own httpx client costs several times the CPU, and more with each open connection."""

    def __init__(self, session: aiohttp.ClientSession, timeout: float, clock: PlatformClock) -> None:
        self._session, self._timeout, self._clock = session, timeout, clock

    @property
    def read_timeout(self) -> float:
        return self._timeout

    async def initialize(self) -> None:
        """The channel opens the session."""

    async def shutdown(self) -> None:
        """The channel closes the session."""

    async def do_request(
        self,
        url: str,
        method: str,
        request_data: RequestData | None = None,
        read_timeout: Any = None,
        *_: Any,
        **__: Any,
    ) -> tuple[int, bytes]:
        seconds = read_timeout if isinstance(read_timeout, float | int) else self._timeout
        if url.endswith((*_SENDS, "/editMessageText")):  # under load, Telegram takes one and answers much later
            seconds = 4 * self._timeout
        body: dict[str, Any] = {"json": request_data.parameters if request_data else {}}
        if request_data and request_data.contains_files:
            form = aiohttp.FormData(request_data.json_parameters, quote_fields=False)
            for field, (name, content, kind) in request_data.multipart_data.items():
                form.add_field(field, content, filename=name, content_type=kind)
            body, seconds = {"data": form}, 20 * self._timeout
        timeout = aiohttp.ClientTimeout(seconds, connect=self._timeout)
        try:
            async with self._session.request(method, url, timeout=timeout, **body) as response:
                self._clock.observe(response.headers.get("Date", ""))
                return response.status, await response.read()
        except _LOST_ANSWER as error:
            if url.endswith(_SENDS) and not isinstance(error, _NOT_CONNECTED):
                raise Unconfirmed(f"Telegram did not confirm a message ({type(error).__name__}).") from None
            raise

    @staticmethod
    def parse_json_payload(payload: bytes) -> dict[str, Any]:
        """The library calls this before it acts on the status."""
        with suppress(ValueError):
            answer = json.loads(payload.decode(errors="replace"))
            if isinstance(answer, dict) and ("result" if answer.get("ok") else "error_code") in answer:
                return answer
        raise net.foreign_answer("Telegram")


class Api(telegram.Bot):
    def __init__(
        self, token: str, url: str, session: aiohttp.ClientSession, timeout: float, clock: PlatformClock
    ) -> None:
        faults.hide(token)
        request = _Request(session, timeout, clock)
        super().__init__(token, f"{url}/bot", f"{url}/file/bot", request=request, get_updates_request=request)

    async def unparsed(self, method: str, read_timeout: float | None = None, **parameters: Any) -> Any:
        """The result as JSON, since parsing a message costs as much as sending it.

        Besides, `get_updates` fails a whole batch for one bad update, and `get_file` reads the disk.
        """
        return await self._post(method, parameters, read_timeout=read_timeout)


@contextmanager
def translated() -> Iterator[None]:
    """Raise only ChannelError, with no cause attached, because the libraries' errors can hold the token."""
    try:
        yield
    except ChannelError:
        raise
    except Exception as error:
        raise _translate(error) from None


async def called(call: Awaitable[object]) -> None:
    with translated():
        await call


def _translate(error: Exception) -> ChannelError:
    match error:
        case errors.RetryAfter(retry_after=wait):
            return RetryLater(wait.total_seconds() if isinstance(wait, timedelta) else wait)
        case errors.ChatMigrated():
            return Migrated(error.new_chat_id)
        case errors.InvalidToken():
            return Misconfigured(
                "Telegram rejects the bot token. Get the current one from @BotFather (/mybots, API Token) "
                "and put it in TELEGRAM_BOT_TOKEN or telegram.token."
            )
        case errors.Conflict() if "webhook" in error.message.lower():
            return WebhookInTheWay(
                "Telegram answers 409: another program keeps setting a webhook for this bot. "
                "Stop it, or give each program its own bot from @BotFather."
            )
        case errors.Conflict():
            return Misconfigured(
                "Telegram answers 409: another program is polling with this bot token. "
                "Stop it, or give each program its own bot from @BotFather."
            )
        case errors.BadRequest() | errors.Forbidden():
            return Refused(f"Telegram: {error.message}")
        case errors.NetworkError() if "entity too large" in error.message.lower():
            return Refused("Telegram: the file is too large")
        case errors.TelegramError(__cause__=None | errors.TelegramError()):
            return Unavailable("Telegram's server answered with an error.")
    return net.classified("Telegram", (isinstance(error, errors.TelegramError) and error.__cause__) or error)
