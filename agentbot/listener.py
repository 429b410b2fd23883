"""The daemon's one HTTP listener: health, metrics, Telegram's webhook and job callbacks."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Sequence

from aiohttp import web
from loguru import logger

from agentbot import metrics
from agentbot.config.settings import Settings
from agentbot.dispatch.station import Station
from agentbot.errors import Fault
from agentbot.jobs import remote
from agentbot.store import inbox
from agentbot.store.database import Database, StoreError


class Listener:
    def __init__(self, settings: Settings, stations: Sequence[Station]) -> None:
        self._settings, self._stations = settings, stations
        self.db: Database | None = None  # None while the database is away
        self.port = 0

    @contextlib.asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        app = web.Application()
        app.add_routes(
            [
                web.get("/healthz", self._health),
                web.get("/metrics", self._metrics),
                web.post("/telegram", self._webhook),
                web.post(remote.CALLBACK_ROUTE, self._callback),
            ]
        )
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
        await runner.setup()
        watching = asyncio.create_task(_watch_lag())
        try:
            await self._bind(runner)
            yield
        finally:
            watching.cancel()
            await runner.cleanup()

    async def _bind(self, runner: web.AppRunner) -> None:
        http, telegram = self._settings.http, self._settings.telegram
        try:
            await web.TCPSite(runner, http.host, http.port).start()
        except OSError as error:
            problem = f"cannot listen on {http.host}:{http.port}: {error.strerror}; set another http.port"
            if http.model_fields_set or (telegram and telegram.webhook_url):
                raise Fault(problem) from None
            logger.warning("{}. Until then there is no /healthz or /metrics", problem)  # nobody asked for them
        else:
            self.port = runner.addresses[0][1]
            logger.info("listening on http://{}:{}", http.host, self.port)

    async def _health(self, request: web.Request) -> web.Response:
        parts = {station.channel.name: station.healthy for station in self._stations}
        parts["database"] = self.db is not None and self.db.writable
        return web.json_response({"ok": all(parts.values()), **parts}, status=200 if all(parts.values()) else 503)

    async def _metrics(self, request: web.Request) -> web.Response:
        if self.db:
            with contextlib.suppress(StoreError):
                metrics.inbox_depth.value, metrics.outbox_depth.value = await self.db.read(inbox.depths)
        body = await asyncio.to_thread(metrics.exposition)
        return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})

    async def _webhook(self, request: web.Request) -> web.Response:
        for station in self._stations:
            if webhook := getattr(station.channel, "webhook", None):
                secret = request.headers.get("X-Telegram-Bot-Api-Secret-Token", "")
                return web.Response(status=await webhook(secret, await request.read()))
        raise web.HTTPNotFound

    async def _callback(self, request: web.Request) -> web.Response:
        if not self.db:
            raise web.HTTPServiceUnavailable
        return await remote.callback(self.db, request)


async def _watch_lag() -> None:
    while True:
        due = time.monotonic() + 1
        await asyncio.sleep(1)
        metrics.loop_lag.observe(max(time.monotonic() - due, 0))
