"""The one place where everything is wired together."""

import asyncio
import contextlib
import fnmatch
from collections.abc import Container, Iterator, Sequence
from functools import partial
from typing import Protocol

from loguru import logger

from agentbot import logs
from agentbot.agent import notes, unread_files
from agentbot.agent.runtime import Runtime
from agentbot.agent.toolbox import BUILT_IN, Toolbox
from agentbot.config import changes
from agentbot.config.load import export_proxies, load_again
from agentbot.config.settings import Settings
from agentbot.core.errors import OperatorError
from agentbot.core.tasks import cancel
from agentbot.core.threads import FairExecutor
from agentbot.dispatch import commands, control, page_access, restored, sign_in
from agentbot.dispatch.channel_runner import ChannelRunner
from agentbot.dispatch.channel_set import ChannelSet
from agentbot.dispatch.dispatcher import Dispatcher
from agentbot.dispatch.reloading import Reloads
from agentbot.dispatch.scheduler import run_schedules
from agentbot.jobs.command import find_sandbox
from agentbot.jobs.remote import remote_job
from agentbot.mcp.hub import McpHub
from agentbot.media import decoder
from agentbot.providers.base import Provider
from agentbot.providers.billing import Ledger
from agentbot.providers.model import Model
from agentbot.sandbox.launcher import Launcher
from agentbot.store import audit
from agentbot.store.database import Database, StoreError
from agentbot.store.housekeeping import keep_house
from agentbot.store.opening import make_database, open_database, sole_use
from agentbot.store.schedules import TOPIC as SCHEDULES_TOPIC
from agentbot.tools import browser, files, jobs, memory, messaging, schedules, shell, web
from agentbot.web.listener import Listener
from channels.base import Channel, Route
from channels.registry import setups, token_variables

BACKLOG_S = 5


class Terminal(Protocol):
    """A channel that is served only while somebody is at it."""

    has_own: bool  # the daemon runs for somebody's chat, and ends with it

    @property
    def channel(self) -> Channel: ...

    async def serve(self, runtime: Runtime) -> None: ...


def lacks(settings: Settings, platform: bool) -> str:
    """What must be set before it can run, if anything."""
    route = settings.route(settings.model.name)
    lacking = []
    if route.lacks_key:
        lacking.append(route.key_name)
    if platform and not settings.platforms:
        lacking.append(token_variables())
    return f"set {', and '.join(lacking)}, in the environment or in {settings.dotenv}" if lacking else ""


def make_channels(settings: Settings, only: Container[str] | None = None) -> list[Channel]:
    """A platform's library is imported only if it is configured."""
    return [setups()[name].build(each) for name, each in settings.platforms.items() if only is None or name in only]


def make_toolbox(
    settings: Settings, db: Database, model: Model, launcher: Launcher, channels: Sequence[Channel]
) -> Toolbox:
    """Each family is handed what it needs, and no more."""
    tools = [
        *shell.tools(launcher),
        *files.tools(db, settings, commands.own_skill),
        *messaging.tools(db, settings, {channel.name: channel.upload_limit for channel in channels}),
        *jobs.tools(db),
        *jobs.sub_agent_tools(settings.agents),
        *web.tools(db, settings, model),
        *browser.tools(settings, launcher),
        *memory.tools(db, settings),
        *schedules.tools(db, settings, model, has_sandbox=launcher.sandbox.kind != "none"),
        *(shell.named_job(entry, launcher) for entry in settings.jobs.named),
        *(remote_job(entry, db, settings.http) for entry in settings.jobs.remote),
    ]
    names = [tool.name for tool in tools]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise OperatorError(f"two tools are called {twice}; give the job in the config another name")
    toolbox = Toolbox()
    toolbox.provide(BUILT_IN, tools)
    return toolbox


def doubts(settings: Settings, toolbox: Toolbox) -> Iterator[str]:
    """Settings that lead nowhere, but do not keep the bot from running. An MCP server's tools are not known yet."""
    for pattern in (pattern for role in settings.roles for pattern in role.tools or ()):
        if pattern != "default" and "__" not in pattern and not fnmatch.filter(toolbox.names, pattern):
            yield f"`tools` names {pattern}, and there is no such tool; there are: {', '.join(toolbox.names)}"
    if settings.persona_dir and not settings.persona_dir.is_dir():
        yield f"the persona_dir {settings.persona_dir} does not exist; make it, or correct the setting"
    yield from unread_files.warnings(settings.persona, notes.names_in(settings.persona))


def make_model(settings: Settings, db: Database, provider: Provider | None = None) -> Model:
    return Model(settings, Ledger(db, settings, partial(control.warn_of_spend, settings)), provider)


class Daemon:
    """Building it blocks, and connects to nothing; `serve` does not block."""

    def __init__(
        self,
        settings: Settings,
        channels: Sequence[Channel],
        provider: Provider | None = None,
        terminal: Terminal | None = None,
    ) -> None:
        self.settings, self.db = settings, make_database(settings)
        self._launcher = Launcher(find_sandbox(settings))
        decoder.hide(settings.private_paths)
        model = make_model(settings, self.db, provider)
        by_name = {channel.name: channel for channel in channels}
        if terminal:
            by_name[terminal.channel.name] = terminal.channel
        self.tools = make_toolbox(settings, self.db, model, self._launcher, list(by_name.values()))
        self.runtime = Runtime(settings, self.db, by_name, model, self.tools, self._launcher.sandbox)
        self._channels, self._terminal = ChannelSet(self.runtime, channels), terminal
        self.runners = self._channels.runners
        self.listener = Listener(self.runtime, self.runners)
        self._listening = contextlib.AsyncExitStack()
        self.dispatcher: Dispatcher | None = None
        self._mcp: McpHub | None = None
        self.reloads = Reloads(self.db, self._reload)
        sandbox = self._launcher.sandbox.kind
        logger.info("sandbox: {}; time zone: {}; data: {}", sandbox, settings.zone, settings.data_dir)
        for doubt in doubts(settings, self.tools):
            logger.warning("{}", doubt)

    async def serve(self) -> None:
        """Until cancelled, or until the terminal's input ends."""
        settings, model = self.settings, self.runtime.model
        asyncio.get_running_loop().set_default_executor(FairExecutor())
        async with contextlib.AsyncExitStack() as stack:
            lock = sole_use(settings.data_dir, shared=bool(settings.database_url))
            await asyncio.to_thread(stack.enter_context, lock)
            await asyncio.to_thread(settings.spool.mkdir, exist_ok=True)
            stack.push_async_callback(self._channels.close)
            for runner in self.runners:
                await runner.check()
            await stack.enter_async_context(self._listening)
            await self._listening.enter_async_context(self.listener.listening())
            stack.push_async_callback(lambda: self._launcher.close())  # a reload may replace it
            stack.push_async_callback(model.close)
            while True:
                try:
                    async with open_database(settings, self.db):
                        return await self._work()
                except StoreError as why:
                    if not (settings.database_url and self.dispatcher):
                        raise
                    logger.error("{}; this node has let go of its work, and tries again", why)
                    await asyncio.sleep(0.5)

    async def loaded(self) -> None:
        """Returns once the last of the start-up imports is over."""
        while not self.dispatcher:
            await asyncio.sleep(0.05)
        await self.runtime.model.load()

    async def _work(self) -> None:
        runtime, db, settings = self.runtime, self.db, self.settings
        loading = asyncio.create_task(runtime.model.load())  # the channels listen meanwhile
        await restored.hold_if_restored(runtime)
        with contextlib.suppress(StoreError):  # with a full disk it must still start
            await db.write(control.end_unadmitted_work, settings, set(runtime.channels))
            await db.write(page_access.note_port, self.listener.port)
        self.dispatcher = Dispatcher(runtime)
        self._mcp = await McpHub.restored(settings.mcp_servers, db, self.tools)
        parts = [
            db.watch(),
            keep_house(db, settings),
            audit.relay(db),
            self._mcp.run(),
            self.reloads.run(),
            self.dispatcher.run(self._backlog_read),
            self._schedule(),
            self._channels.run(),
            sign_in.run(runtime, lambda: self.listener.port),
        ]
        if self._terminal:
            parts.append(self._terminal.serve(runtime))
        tasks = [asyncio.create_task(part) for part in parts]
        try:
            for ended in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0]:
                ended.result()
        finally:
            await cancel(loading, *tasks)
            await runtime.model.ledger.close()

    async def _backlog_read(self) -> None:
        """Stored work waits a little for what was sent while the daemon was down, since that may be a /stop."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(BACKLOG_S):
                while not all(runner.caught_up for runner in self.runners):
                    await asyncio.sleep(0.01)

    async def _schedule(self) -> None:
        await self._backlog_read()
        await run_schedules(self.runtime)

    async def _reload(self) -> str:
        """All that can be refused comes first, and changes nothing."""
        runtime, settings = self.runtime, self.settings
        read = await asyncio.to_thread(load_again, settings)
        changed, new = changes.between(settings, read), changes.as_running(read, settings)
        if lacking := lacks(new, platform=not (self._terminal and self._terminal.has_own)):
            raise OperatorError(lacking)
        sandbox = await asyncio.to_thread(find_sandbox, new)
        is_outdated = (new.sandbox.mode, new.proxies) != (settings.sandbox.mode, settings.proxies)
        launcher = Launcher(sandbox) if is_outdated else self._launcher  # its fork server keeps its first variables
        platforms = changes.changed_platforms(settings, new)
        fresh = [ChannelRunner(channel) for channel in await asyncio.to_thread(make_channels, new, platforms)]
        channels = [*(c for c in runtime.channels.values() if c.name not in platforms), *(r.channel for r in fresh)]
        built = await asyncio.to_thread(make_toolbox, new, self.db, runtime.model, launcher, channels)
        async with contextlib.AsyncExitStack() as undo:
            undo.callback(export_proxies, settings)
            export_proxies(new)
            for runner in fresh:
                undo.push_async_callback(runner.channel.close)
                await runner.check()
                if not runner.healthy and runner.channel.name in runtime.channels:  # nobody could send /reload again
                    raise OperatorError(f"{runner.channel.name} cannot be reached with its new settings; see the log")
            undo.pop_all()

        notes = [f"{runner.channel.name} cannot be reached yet" for runner in fresh if not runner.healthy]
        old, routes = settings.model_copy(), self._routes()
        settings.become(new)
        logs.change(settings.log)
        decoder.hide(settings.private_paths)
        self._channels.replace(platforms, fresh)
        self.tools.provide(BUILT_IN, built.of(BUILT_IN))
        old_launcher, self._launcher = self._launcher, launcher
        runtime.sandbox = launcher.sandbox
        if (old.model, old.providers, old.proxies) != (new.model, new.providers, new.proxies):
            await runtime.model.renew()
        if old_launcher is not launcher:
            await old_launcher.close()
        notes += await self._after_reload(routes, anew=old.proxies != new.proxies)
        return "\n".join([*changes.in_words(changed), *(f"Note: {note}." for note in notes)])

    async def _after_reload(self, routes: dict[str, Route], anew: bool) -> list[str]:
        """Tell the work that is under way. Returns what the owner should know."""
        assert self.dispatcher and self._mcp
        settings, notes = self.settings, await asyncio.to_thread(list, doubts(self.settings, self.tools))
        self.runtime.reloads.notify()
        self.db.publish(SCHEDULES_TOPIC, "")  # a new platform's may be due
        await self.dispatcher.refresh()
        await self._mcp.update(settings.mcp_servers, anew)
        await self.db.write_retrying(control.end_unadmitted_work, settings, set(self.runtime.channels))
        if routes != self._routes() or (settings.hooks and not self.listener.port):
            await self._listening.aclose()
            self.listener = Listener(self.runtime, self.runners)
            try:
                await self._listening.enter_async_context(self.listener.listening())
            except OperatorError as why:
                notes.append(f"{why}, and restart")
            await self.db.write_retrying(page_access.note_port, self.listener.port)
        servers = settings.mcp_servers.items()
        return notes + [f"the MCP server {name} cannot start: {each.problem}" for name, each in servers if each.problem]

    def _routes(self) -> dict[str, Route]:
        return {path: route for runner in self.runners for path, route in runner.channel.routes.items()}
