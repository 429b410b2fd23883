"""Feeds the sink by long polling or from a webhook. Telegram keeps whatever has not been acknowledged."""

import asyncio
import hmac
import json
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

import telegram
from loguru import logger

from channels.base import Misconfigured, Refused, RetryLater, Sink, Unavailable
from channels.clock import PlatformClock
from channels.listening import Background, offer, pauses
from channels.messages import Press, Update
from channels.telegram.api import Api, WebhookInTheWay, called, translated
from channels.telegram.inbound import KINDS, Reader


class Feed:
    def __init__(
        self, api: Api, reader: Reader, clock: PlatformClock, webhook_url: str | None, secret: str, patience: float
    ) -> None:
        self._api, self._reader, self._clock = api, reader, clock
        self._webhook_url, self._secret, self._patience = webhook_url, secret, patience
        self.sink: Sink | None = None
        self.caught_up = False
        self._heard = 0.0
        self._may_delete_webhook = True
        self._turned_back = asyncio.Event()  # the webhook could not store its last delivery
        self._background = Background()

    @property
    def hearing(self) -> bool:
        return self.sink is not None and self._heard > 0 and time.monotonic() - self._heard < self._patience

    async def run(self, sink: Sink) -> None:
        """It reconnects for ever, and `hearing` shows when that fails."""
        self.sink, self._heard, self._offset, self.caught_up = sink, 0.0, 0, bool(self._webhook_url)
        waits, healthy = pauses(self._patience), False
        try:
            while True:
                try:
                    with translated():
                        await (self._watch_webhook(sink, healthy) if self._webhook_url else self._poll(sink, healthy))
                    waits, healthy = pauses(self._patience), True
                except (Unavailable, Refused, RetryLater) as error:
                    pause, healthy = error.seconds if isinstance(error, RetryLater) else next(waits), False
                    logger.warning("{} Trying again in {:.2g} s", error, pause)
                    await asyncio.sleep(pause)
        finally:
            self.sink = None
            self._background.cancel()

    async def _poll(self, sink: Sink, healthy: bool) -> None:
        """The next poll's offset acknowledges this batch. After a fault the poll is short, to learn that it is over."""
        wait = max(1, int(self._patience / 2)) if healthy else 0
        try:
            with translated():
                batch = await self._api.unparsed(
                    "getUpdates", wait + self._patience / 6, offset=self._offset, timeout=wait, allowed_updates=KINDS
                )
        except WebhookInTheWay:
            if not self._may_delete_webhook:
                raise
            await self._api.delete_webhook()
            self._may_delete_webhook = False  # one left from an earlier set-up goes; one that comes back is a rival's
            return
        self._heard = self._heard or time.monotonic()
        if (updates := await self._reader.read(batch)) and not await offer(sink, updates, None, self._patience):
            return  # the next poll brings them again, with whatever has come since
        self._heard = time.monotonic()
        self._turned_back.clear()
        self._acknowledge(updates)
        self.caught_up |= len(batch) < 100  # a full batch may have more behind it
        # With nothing to acknowledge there is no offset: after a quiet week Telegram numbers its updates afresh.
        self._offset = batch[-1]["update_id"] + 1 if batch else 0

    async def _watch_webhook(self, sink: Sink, healthy: bool) -> None:
        if healthy:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._turned_back.wait(), self._patience / 3)
                await asyncio.sleep(self._patience / 30)
        else:
            try:
                await self._api.set_webhook(self._webhook_url or "", allowed_updates=KINDS, secret_token=self._secret)
            except telegram.error.BadRequest as error:
                advice = "Check telegram.webhook_url (public HTTPS) and telegram.webhook_secret (A-Z, a-z, 0-9, _, -)."
                raise Misconfigured(f"Telegram refuses the webhook: {error.message}. {advice}") from None
        info = await self._api.get_webhook_info()
        if healthy and info.url != self._webhook_url:
            raise Misconfigured("Another program has taken this bot's webhook away. Stop it, or give it its own bot.")
        if healthy and self._turned_back.is_set() and info.pending_update_count > 1:
            await self._poll_until_stored(sink)
            return
        failed_at = info.last_error_date.timestamp() if info.last_error_date else 0
        if info.pending_update_count and self._clock.age(failed_at) < 5 * self._patience:
            logger.warning("Telegram cannot deliver to telegram.webhook_url: {}", info.last_error_message)
        else:
            self._heard = time.monotonic()

    async def _poll_until_stored(self, sink: Sink) -> None:
        """Telegram posts nothing from behind an update that was turned back, not even /stop. A poll sees past it."""
        await self._api.delete_webhook()
        self._offset = 0
        while self._turned_back.is_set() or self._offset:
            await self._poll(sink, healthy=False)
        await self._watch_webhook(sink, healthy=False)

    async def receive(self, headers: Mapping[str, str], body: bytes) -> int:
        """The HTTP status for one delivery. Telegram sends it again unless that is 200."""
        secret = headers.get("X-Telegram-Bot-Api-Secret-Token", "")
        if not hmac.compare_digest(secret.encode(errors="replace"), self._secret.encode()):
            return 403
        if (sink := self.sink) is None:
            return 503
        try:
            updates = await self._reader.read([json.loads(body)])
        except ValueError, RecursionError:
            return 400
        try:
            if updates:
                await sink.accept(updates)
                self._turned_back.clear()
        except Exception:  # the sink has logged why
            self._turned_back.set()
            return 503
        self._heard = time.monotonic()
        self._acknowledge(updates)
        return 200

    def _acknowledge(self, updates: Sequence[Update]) -> None:
        for update in updates:
            if isinstance(update, Press):
                self._background.start("acknowledge a button", called(self._api.answer_callback_query(update.id)))
