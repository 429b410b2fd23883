"""The one place where everything is wired together."""

import asyncio
import contextlib
import gc
import os
import resource
import signal
import sys
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Sequence
from typing import Any

import uvloop
from loguru import logger

from agentbot.agent.budget import Ledger
from agentbot.agent.model import Model, make_client
from agentbot.chat import find_sandbox
from agentbot.config.settings import Settings
from agentbot.dispatch.dispatcher import Dispatcher
from agentbot.dispatch.scheduler import run_schedules
from agentbot.dispatch.station import Station
from agentbot.errors import Fault
from agentbot.housekeeping import keep_house
from agentbot.jobs.remote import remote_job
from agentbot.listener import Listener
from agentbot.mcp.hub import McpHub
from agentbot.sandbox.process import Launcher
from agentbot.services import Services
from agentbot.store import conversations, outbox
from agentbot.store.database import Database, StoreError, Tx
from agentbot.store.opening import open_database, sole_use
from agentbot.tasks import cancel
from agentbot.tools import files, jobs, memory, messaging, schedules, shell, web
from agentbot.tools.toolbox import Toolbox
from channels.base import Channel

BACKLOG_S = 5


@contextlib.contextmanager
def _without(*modules: str) -> Iterator[None]:
    """Keep a library from loading optional parts that are of no use here."""
    hidden = [name for name in modules if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]


def make_channels(settings: Settings) -> list[Channel]:
    """A platform's library is imported only if it is configured."""
    made: list[Channel] = []
    if telegram := settings.telegram:
        with _without("cryptography", "httpx._main"):  # 11 MB, for Telegram Passport and httpx's command line
            from channels.telegram.channel import TelegramChannel

        secret = telegram.webhook_secret.get_secret_value() if telegram.webhook_secret else None
        made.append(TelegramChannel(telegram.token.get_secret_value(), telegram.api_url, telegram.webhook_url, secret))
    if discord := settings.discord:
        from channels.discord.channel import DiscordChannel

        made.append(DiscordChannel(discord.token.get_secret_value(), discord.api_url, discord.gateway_url))
    return made


def make_toolbox(settings: Settings) -> Toolbox:
    tools = [
        *(*shell.TOOLS, *files.TOOLS, *messaging.TOOLS, *jobs.TOOLS, *jobs.sub_agent_tools(settings.agents)),
        *(*web.tools(settings), *memory.TOOLS, *schedules.TOOLS),
        *map(shell.named_job, settings.jobs.named),
        *map(remote_job, settings.jobs.remote),
    ]
    names = [tool.name for tool in tools]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise Fault(f"two tools are called {twice}; give the job in the config another name")
    toolbox = Toolbox()
    toolbox.provide("built in", tools)
    return toolbox


class Daemon:
    """Building it blocks; `serve` does not."""

    def __init__(
        self, settings: Settings, channels: Sequence[Channel], model: Callable[[Ledger], Model] | None = None
    ) -> None:
        self.settings, self._model = settings, model
        self.stations = [Station(channel) for channel in channels]
        self.listener = Listener(settings, self.stations)
        self.dispatcher: Dispatcher | None = None
        self.tools, self._sandbox = make_toolbox(settings), find_sandbox(settings)
        self._client: asyncio.Future[Any] | None = None
        logger.info("sandbox: {}; time zone: {}; data: {}", self._sandbox.kind, settings.zone, settings.data_dir)

    async def serve(self) -> None:
        """Until cancelled, or until the terminal's input ends."""
        async with contextlib.AsyncExitStack() as stack:
            lock = sole_use(self.settings.data_dir, shared=bool(self.settings.database_url))
            await asyncio.to_thread(stack.enter_context, lock)
            await asyncio.to_thread((self.settings.data_dir / "spool").mkdir, exist_ok=True)
            for station in self.stations:
                stack.push_async_callback(station.channel.close)
                await station.check()
            await stack.enter_async_context(self.listener.listening())
            stack.push_async_callback((launcher := Launcher(self._sandbox)).close)
            stack.push_async_callback(self._close_client)
            while True:
                try:
                    async with open_database(self.settings) as db, self._services(db, launcher) as services:
                        return await self._work(services)
                except StoreError as why:
                    if not (self.settings.database_url and self.dispatcher):
                        raise
                    logger.error("{}; this node has let go of its work, and tries again", why)
                    await asyncio.sleep(0.5)

    @contextlib.asynccontextmanager
    async def _services(self, db: Database, launcher: Launcher) -> AsyncIterator[Services]:
        ledger = Ledger(db, self.settings)
        if self._model:
            model = self._model(ledger)
        else:
            if not self._client:  # the channels listen while the SDK loads
                self._client = asyncio.get_running_loop().run_in_executor(None, make_client, self.settings.model)
            model = Model(self.settings.model, ledger, self._client)
        channels = {station.channel.name: station.channel for station in self.stations}
        self.listener.db = db
        try:
            yield Services(self.settings, db, channels, model, self.tools, self._sandbox, launcher)
        finally:
            self.listener.db = None
            await ledger.close()

    async def _work(self, services: Services) -> None:
        self.dispatcher = Dispatcher(services)
        parts = [services.db.watch(), keep_house(services.db, self.settings)]
        if self.settings.mcp_servers:
            parts.append((await McpHub.restored(services)).run())
        parts += [self.dispatcher.run(self._backlog_read), self._schedule(services)]
        for station in self.stations:
            parts += [station.run(services), self._until_hung_up(station, services.db)]
        tasks = [asyncio.create_task(part) for part in parts]
        try:
            for ended in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0]:
                ended.result()
        finally:
            await cancel(*tasks)

    async def _backlog_read(self) -> None:
        """Stored work waits a little for what was sent while the daemon was down, since that may be a /stop."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(BACKLOG_S):
                while not all(station.caught_up for station in self.stations):
                    await asyncio.sleep(0.01)

    async def _schedule(self, services: Services) -> None:
        await self._backlog_read()
        await run_schedules(services)

    async def _until_hung_up(self, station: Station, db: Database) -> None:
        """A person who leaves the terminal wants to go now. Input from a pipe is answered first."""
        await station.hung_up.wait()

        def unfinished(tx: Tx) -> bool:
            return bool(conversations.with_work(tx) or outbox.chats(tx, station.channel.name))

        while not sys.stdin.isatty() and await db.read(unfinished):
            await asyncio.sleep(0.05)

    async def _close_client(self) -> None:
        if self._client and self._client.done() and not self._client.exception():
            await self._client.result().close()

    async def loaded(self) -> None:
        """Returns once the last of the start-up imports is over."""
        while not self.dispatcher:
            await asyncio.sleep(0.05)
        if self._client:
            await asyncio.wait([self._client])


def until_signalled(work: Coroutine[Any, Any, None]) -> None:
    """Run until SIGTERM or SIGINT, and end within five seconds of it."""

    async def main() -> None:
        def end() -> None:
            if not task.cancelling():
                task.cancel()
                # All state is stored as it changes, so a thread or a library that hangs need not be waited for.
                timer = threading.Timer(4.5, os._exit, [0])
                timer.daemon = True
                timer.start()

        task = asyncio.create_task(work)
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, end)
        with contextlib.suppress(asyncio.CancelledError):
            await task

    sys.setswitchinterval(0.001)  # a busy thread then delays the event loop, and the database, by no more than this
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):  # each busy chat and each command takes a socket
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65536) if most_files > 0 else 10240, most_files))
    uvloop.run(main())


def run(daemon: Daemon) -> None:
    async def settle() -> None:
        await daemon.loaded()
        gc.freeze()  # what start-up made lives for ever, so no collection need look at it again
        gc.enable()

    async def serve() -> None:
        settling = asyncio.create_task(settle())
        try:
            await daemon.serve()
        finally:
            settling.cancel()

    until_signalled(serve())
