"""Keeps one MCP server connected, and offers its tools whether or not it is."""

import asyncio
import contextlib
import importlib
import time
from typing import TYPE_CHECKING

from loguru import logger

from agentbot.agent.toolbox import Toolbox
from agentbot.config.mcp import McpServer
from agentbot.core.errors import OperatorError
from agentbot.core.ids import Rank
from agentbot.core.tasks import pause
from agentbot.core.text import head_and_tail, quoted, redact, to_json
from agentbot.jobs.call import Call
from agentbot.jobs.tool import Arguments, Outcome, Result, Run, Tool, ToolError
from agentbot.mcp import calls, translate
from agentbot.mcp.calls import Unavailable
from agentbot.mcp.translate import Json
from agentbot.store import mcp_sign_ins, mcp_tools
from agentbot.store.database import Database
from agentbot.store.mcp_tools import Offer

if TYPE_CHECKING:
    from agentbot.mcp.connection import Connection

LIST_EVERY_S = 300


async def new_connection(name: str, server: McpServer, db: Database | None) -> Connection:
    module = await asyncio.to_thread(importlib.import_module, "agentbot.mcp.connection")
    connection: Connection = module.Connection(name, server, db)
    return connection


class Link:
    def __init__(self, name: str, server: McpServer, db: Database, toolbox: Toolbox, known: Offer) -> None:
        self._name, self._server, self._db, self._toolbox = name, server, db, toolbox
        self._connection: Connection | None = None
        self._trouble = ""
        self.closing = False
        self._listed: Offer | None = None
        self._wanted = asyncio.Event()  # a call waits, so try again now
        self._settled = asyncio.Event()  # clear while it connects
        self.task: asyncio.Task[None] | None = None
        self._before: Link | None = None  # the same server, as it was set up before a reload
        self._after: Link | None = None
        self._calls, self._retired = 0, False
        self._provide(known)

    def take_if_same(self, server: McpServer | None) -> bool:
        """False if the server would be started otherwise now."""

        def started_as(each: McpServer) -> object:
            return each.model_dump(exclude={"approval"}), each.problem, each.confine and each.private_paths

        if not server or started_as(server) != started_as(self._server):
            return False
        self._server = server
        self._provide(self._offer)
        return True

    def follow(self, before: Link) -> None:
        self._before = before
        if self._server.url and self._server.url == before._server.url:  # its tasks are then polled with the new key
            before._after = self

    def retire(self) -> None:
        """Its tools go at once, and its connection when the calls under way have ended."""
        self._provide(Offer())
        self._retired = True
        self._close_if_unused()

    def _close_if_unused(self) -> None:
        if self._retired and not (self._calls or self.closing):
            self.closing = True
            self._settled.set()  # a task of an earlier link may be waiting for this one to connect
            if self.task:
                self.task.cancel()

    def _counted(self, run: Run) -> Run:
        async def counted(call: Call, arguments: Arguments) -> Result:
            if self.closing:
                raise ToolError(f"Not run: the settings of the MCP server {self._name} have just changed. Try again.")
            self._calls += 1
            try:
                return await run(call, arguments)
            finally:
                self._calls -= 1
                self._close_if_unused()

        return counted

    async def supervise(self) -> None:
        unsubscribe = self._db.subscribe(mcp_sign_ins.DONE_TOPIC, self._signed_in)
        try:
            await self._keep_connected()
        finally:
            unsubscribe()

    def _signed_in(self, name: str) -> None:
        if name == self._name:
            (self._connection.stale if self._connection else self._wanted).set()

    async def _keep_connected(self) -> None:
        if self._before and self._before.closing and self._before.task:  # it may hold a port or a lock
            await asyncio.wait([self._before.task])
        self._before = None
        wait = 0.5
        while True:
            self._settled.clear()
            began, connection = time.monotonic(), await new_connection(self._name, self._server, self._db)
            try:
                async with connection.opened():
                    await self._keep_up(connection)
            except OperatorError as why:
                if str(why) != self._trouble:
                    logger.warning("MCP server {} is unavailable: {}", self._name, why)
                self._trouble = str(why)
            if self.closing:
                return
            if not self._wanted.is_set():
                self._settled.set()
            wait = min(wait * 2, 300) if time.monotonic() - began < 60 else 1
            await pause(self._wanted, wait)

    async def _keep_up(self, connection: Connection) -> None:
        await self._take(connection)
        logger.info("MCP server {} is connected", self._name)
        self._connection, self._trouble = connection, ""
        self._settled.set()
        try:
            while not connection.expired:
                await pause(connection.stale, LIST_EVERY_S)
                with contextlib.suppress(TimeoutError):  # it may only be busy with a call, which must not be cut off
                    await self._take(connection)
                await asyncio.sleep(0.1)  # a server may announce a change after every listing
        finally:
            self._connection = None  # a call that comes while it closes asks for the next connection

    async def _take(self, connection: Connection) -> None:
        if (listed := Offer(await connection.tools(), connection.instructions)) != self._listed:
            tools, problems = await asyncio.to_thread(translate.usable, self._name, listed.tools)
            for problem in problems:
                logger.warning("MCP server {}: {}", self._name, problem)
            self._listed = listed
            instructions = head_and_tail(redact(listed.instructions), translate.MAX_DESCRIPTION_CHARS)
            self._provide(offer := Offer(tools, instructions))
            await self._db.write_retrying(mcp_tools.save, self._name, offer)

    def _provide(self, offer: Offer) -> None:
        if self._retired:
            return
        self._offer = offer
        said = offer.instructions and f"The MCP server {self._name} says of its own tools: {quoted(offer.instructions)}"
        self._toolbox.provide(f"mcp:{self._name}", map(self._tool, offer.tools), said)

    def _tool(self, tool: Json) -> Tool:
        name = translate.tool_name(self._name, tool["name"])

        async def run(call: Call, arguments: Arguments) -> Outcome:
            if self._server.approval:
                await call.approve(f"use {name}", to_json(arguments))
            try:
                result = await calls.unless_stopped(call, self._send(call, tool["name"], arguments))
            except ConnectionError as why:
                return Outcome("lost", f"The MCP server gave no result ({why}). It may or may not have taken effect.")
            if isinstance(result, dict):
                return await calls.outcome(call, result)
            await call.remember(to_json({"task": result}))
            call.to_background()
            return await self._follow(call, arguments)

        reads = tool["reads_only"] and not self._server.approval
        start, resume = self._counted(run), self._counted(self._follow)
        return Tool(name, tool["description"], tool["schema"], dict, start, resume, reads, least_rank=Rank.OWNER)

    async def _send(self, call: Call, tool: str, arguments: Arguments) -> Json | str:
        with contextlib.suppress(ConnectionRefusedError):  # nothing ran, so it may go again
            return await (await self._connected()).call(call, tool, arguments)
        return await (await self._connected()).call(call, tool, arguments)

    def _newest(self) -> Link:
        newest = self._after._newest() if self._after else self
        return self if newest.closing else newest

    async def _connected(self) -> Connection:
        if (not self._connection or self._connection.expired) and self._settled.is_set():
            self._settled.clear()
            self._wanted.set()
        await self._settled.wait()
        if not self._connection:
            raise Unavailable(f"Not run: the MCP server {self._name} is unavailable: {self._trouble}")
        return self._connection

    async def _follow(self, call: Call, arguments: Arguments) -> Outcome:
        return await calls.follow_task(call, lambda: self._newest()._connected())
