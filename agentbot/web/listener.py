"""The daemon's one HTTP listener: health, metrics, hooks, the owner's page, the platforms' routes and job callbacks."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Sequence
from typing import TYPE_CHECKING

from aiohttp import web
from loguru import logger
from prometheus_client import generate_latest

from agentbot.agent.runtime import Runtime
from agentbot.core import metrics, threads
from agentbot.core.errors import OperatorError
from agentbot.dispatch.channel_runner import ChannelRunner
from agentbot.dispatch.page_access import ROOT
from agentbot.jobs import remote
from agentbot.store import inbox
from agentbot.store.database import StoreError, Tx
from agentbot.web import hooks, sign_in

if TYPE_CHECKING:
    from agentbot.web.page.server import Page

PROBE_S = 4  # Docker's check gives up after 5


class Listener:
    def __init__(self, runtime: Runtime, runners: Sequence[ChannelRunner]) -> None:
        self._settings, self._db, self._runners = runtime.settings, runtime.db, runners
        self._runtime, self._model = runtime, runtime.model
        self._routes = {path: route for each in runners for path, route in each.channel.routes.items()}
        self.port = 0
        self._page: Page | None = None
        self._loading_page = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        app = web.Application()
        app.add_routes(
            [
                web.get("/healthz", self._health),
                web.get("/metrics", self._metrics),
                *(web.post(path, self._for_platform) for path in self._routes),
                web.post(remote.CALLBACK_ROUTE, self._callback),
                web.post(hooks.ROUTE, self._hook),
                sign_in.route(self._runtime),
                web.get("/", _to_page),
                *(route(ROOT + "{path:(/.*)?}", self._for_page) for route in (web.get, web.post)),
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
            if self._page:
                await self._page.close()

    async def _bind(self, runner: web.AppRunner) -> None:
        http = self._settings.http
        try:
            await web.TCPSite(runner, http.host, http.port).start()
        except OSError as error:
            problem = f"cannot listen on {http.host}:{http.port}: {error.strerror}; set another http.port"
            if http.model_fields_set or self._routes or self._settings.hooks:
                raise OperatorError(problem) from None
            logger.warning("{}. Until then there is no page, /healthz or /metrics", problem)  # nobody asked for them
        else:
            self.port = runner.addresses[0][1]
            logger.info("listening on http://{}:{}", http.host, self.port)

    async def _health(self, request: web.Request) -> web.Response:
        parts = self._parts() | {"turns": await self._can_start_turn()}
        return web.json_response({"ok": all(parts.values()), **parts}, status=200 if all(parts.values()) else 503)

    def _parts(self) -> dict[str, bool]:
        channels = {runner.channel.name: runner.healthy for runner in self._runners}
        return channels | {"database": self._db.is_open and self._db.writable}

    async def _can_start_turn(self) -> bool:
        """Tries what every turn needs: the database's thread, another thread, and the model's library."""
        try:
            async with asyncio.timeout(PROBE_S):
                await self._db.read(Tx.value, "SELECT 1")
                threads.owner.set(f"health:{id(asyncio.current_task())}")  # as a chat that has just written
                await asyncio.to_thread(time.monotonic)
                await self._model.load()
        except Exception:
            return False
        return True

    async def _metrics(self, request: web.Request) -> web.Response:
        """Hooks make the listener public, and behind a proxy every caller looks local."""
        token = self._settings.http.metrics_token
        if not (hooks.has_token(request, token.get_secret_value()) if token else not self._settings.hooks):
            raise web.HTTPUnauthorized(text="This needs the bearer token in http.metrics_token.")
        with contextlib.suppress(StoreError):
            waiting, unsent = await self._db.read(inbox.depths)
            metrics.inbox_depth.set(waiting)
            metrics.outbox_depth.set(unsent)
        body = await asyncio.to_thread(generate_latest)
        return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})

    async def _for_page(self, request: web.Request) -> web.Response:
        def load() -> Page:
            from agentbot.web.page.server import Page

            return Page(self._runtime, self._parts)

        threads.owner.set("page")
        async with self._loading_page:
            self._page = self._page or await asyncio.to_thread(load)
        return await self._page.handle(request)

    async def _for_platform(self, request: web.Request) -> web.Response:
        return web.Response(status=await self._routes[request.path](request.headers, await request.read()))

    async def _hook(self, request: web.Request) -> web.Response:
        if not self._db.is_open:
            raise web.HTTPServiceUnavailable
        return await hooks.receive(self._runtime, request)

    async def _callback(self, request: web.Request) -> web.Response:
        if not self._db.is_open:
            raise web.HTTPServiceUnavailable
        return await remote.callback(self._db, request)


async def _to_page(request: web.Request) -> web.Response:
    raise web.HTTPFound(ROOT)


async def _watch_lag() -> None:
    while True:
        due = time.monotonic() + 1
        await asyncio.sleep(1)
        metrics.loop_lag.observe(max(time.monotonic() - due, 0))
